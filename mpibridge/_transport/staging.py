"""Messages from and to a GPU that pass through a few pinned buffers on the host."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _device, _runtime

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm, Request

BUFFERS = 4
"""So many parts are under way in each direction, so that copying some overlaps sending others."""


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
        sends = iter(sorted(outgoing, key=lambda part: (part.peer - comm.rank) % comm.size))
        receives = iter(sorted(incoming, key=lambda part: (comm.rank - part.peer) % comm.size))
        lanes = [_receiving(comm, tag, receives) for _ in range(buffers)]
        lanes += [_sending(comm, tag, sends) for _ in range(buffers)]
        self._ready = ready
        self._busy: list[tuple[Request, Iterator[Request]]] = []
        with _device.beside_the_stream(after=ready):
            for lane in lanes:
                self._advance(lane)

    def finish(self, on_delay: Callable[[], None]) -> None:
        with _device.beside_the_stream(after=self._ready):
            while self._busy:
                done = _runtime.wait_any([request for request, _ in self._busy], on_delay)
                self._advance(self._busy.pop(done)[1])

    def _advance(self, lane: Iterator[Request]) -> None:
        if (request := next(lane, None)) is not None:
            self._busy.append((request, lane))


def _sending(comm: Intracomm, tag: int, parts: Iterator[Part]) -> Iterator[Request]:
    """Send the next part whenever the last request is complete. Other lanes share the `parts`."""
    for peer, data, is_staged in parts:
        yield comm.Isend(_device.download(data) if is_staged else data, peer, tag)


def _receiving(comm: Intracomm, tag: int, parts: Iterator[Part]) -> Iterator[Request]:
    uploaded = None
    for peer, data, is_staged in parts:
        if not is_staged:
            yield comm.Irecv(data, peer, tag)
            continue
        if uploaded:
            uploaded.synchronize()  # The last upload's buffer is free again.
        host = _device.pinned_bytes(data.nbytes)
        yield comm.Irecv(host, peer, tag)
        uploaded = _device.upload(host, data)
        del host
