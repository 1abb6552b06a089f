"""Messages from and to a GPU that pass through a few pinned buffers on the host."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _device, _runtime

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm, Request

BUFFERS = 4
"""So many parts are under way in each direction, so that copying some overlaps sending others."""

COPIES = 2
"""So many more are queued for copying in each direction, so that neither engine runs dry."""


class Part(NamedTuple):
    """One message."""

    peer: int
    data: Any
    """The bytes, which are a `GpuArray` if they are staged."""
    is_staged: bool


class Exchange:
    """Starts to send and receive parts, whose memory is `ready` when that event is done.

    Only so many `buffers` are under way at once, so a send must not wait for a receive that is
    never posted. Therefore every rank turns to the peers in the same order: it sends to the next
    rank first, and receives from the previous one first.
    """

    def __init__(
        self,
        comm: Intracomm,
        tag: int,
        outgoing: Sequence[Part],
        incoming: Sequence[Part],
        ready: _device.Event,
        buffers: int,
    ) -> None:
        outgoing = sorted(outgoing, key=lambda part: (part.peer - comm.rank) % comm.size)
        receives = iter(sorted(incoming, key=lambda part: (comm.rank - part.peer) % comm.size))
        self._comm, self._tag, self._link = comm, tag, _device.HostLink(after=ready)
        self._uploads = collections.deque[_device.HostCopy]()
        sends = self._downloaded(outgoing)
        lanes = [self._receiving(receives) for _ in range(buffers)]
        lanes += [self._sending(sends) for _ in range(buffers)]
        self._busy: list[tuple[Request, Iterator[Request]]] = []
        for lane in lanes:
            self._advance(lane)

    def finish(self, on_delay: Callable[[], None]) -> None:
        while self._busy:
            done = _runtime.wait_any([request for request, _ in self._busy], on_delay)
            self._advance(self._busy.pop(done)[1])
        self._link.join()

    def _advance(self, lane: Iterator[Request]) -> None:
        if (request := next(lane, None)) is not None:
            self._busy.append((request, lane))

    def _downloaded(self, parts: Sequence[Part]) -> Iterator[tuple[int, Any]]:
        """Each peer with bytes that MPI can read. The next downloads are queued meanwhile."""
        link, staged = self._link, (part.data for part in parts if part.is_staged)
        downloads = collections.deque(map(link.download, itertools.islice(staged, COPIES - 1)))
        for peer, data, is_staged in parts:
            if is_staged:
                downloads.extend(map(link.download, itertools.islice(staged, 1)))
                downloads[0].event.synchronize()
            yield peer, downloads.popleft().host if is_staged else data

    def _sending(self, parts: Iterator[tuple[int, Any]]) -> Iterator[Request]:
        """Send the next part whenever the last is complete. Other lanes share the `parts`."""
        for peer, data in parts:
            yield self._comm.Isend(data, peer, self._tag)
            del data

    def _receiving(self, parts: Iterator[Part]) -> Iterator[Request]:
        for peer, data, is_staged in parts:
            if not is_staged:
                yield self._comm.Irecv(data, peer, self._tag)
                continue
            while len(self._uploads) >= COPIES:
                self._uploads.popleft().event.synchronize()  # Its buffer is free again.
            host = _device.pinned_bytes(data.nbytes)
            yield self._comm.Irecv(host, peer, self._tag)
            self._uploads.append(self._link.upload(host, data))
            del host
