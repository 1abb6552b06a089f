"""Messages between ranks: contiguous buffers that go straight to MPI, or through the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .. import _device, _runtime
from .._device import Array
from . import staging
from .staging import Part

if TYPE_CHECKING:
    from mpi4py.MPI import Request

MESSAGE_BYTES = 2**30
"""Longer data goes in several messages, because before version 4 MPI counts in 32 bits."""

STAGED_BYTES = 2**23
"""Staged data goes in parts of this size, so that copying one overlaps sending another."""

CUT_UP_TO = 2**23
"""Data up to this size goes to another node in parts that need no handshake, where that matters."""

DRIVEN_ROUNDS_FROM = 2**24
"""The waits between a transform's shorter rounds call MPI often enough, and a thread would cost."""

_NOTHING = np.empty(0, np.uint8)


class Transfer:
    """C-contiguous buffers that go to and come from peers, as often as it is started.

    On a GPU it follows the work that the current stream has at `start`, and what it receives is
    there for work after `finish`. MPI knows nothing of streams, so the host has to wait for that
    work. It does so only in `finish`, when the caller has given the GPU something else to do.
    If a user's code runs in between, which may fail or wait for a peer, it must be `eager`.

    On the CPU, a thread keeps large messages between nodes moving from `start` to `finish`.
    """

    def __init__(
        self,
        group: _runtime.Group,
        sends: Sequence[tuple[int, Array]],
        receives: Sequence[tuple[int, Array]],
        eager: bool = False,
        is_round: bool = False,
    ) -> None:
        self._group = group
        self._on_gpu = any(_device.of(buffer) == "gpu" for _, buffer in (*sends, *receives))
        self._is_deferred = self._on_gpu and not eager
        self._is_direct = direct = not self._on_gpu or group.direct
        limit = MESSAGE_BYTES if direct else min(MESSAGE_BYTES, STAGED_BYTES)
        distant: set[int] = set()
        self._is_driven = False
        if group.spans_nodes and not self._on_gpu:
            nodes, here, both = group.nodes, group.nodes[group.rank], (*sends, *receives)
            distant = {peer for peer, _ in both if nodes[peer] != here}
            least = DRIVEN_ROUNDS_FROM if is_round else _runtime.driven_from()
            self._is_driven = sum(x.nbytes for peer, x in both if peer in distant) >= least

        def is_staged(data: Array) -> bool:
            return _device.on_gpu(data) and not (direct and _device.mpi_can_share(data))

        def limit_for(peer: int, whole: Array) -> int:
            is_cut = peer in distant and whole.nbytes <= CUT_UP_TO
            return (is_cut and group.eager_bytes) or limit

        self._outgoing, self._incoming = (
            [
                Part(p, data, is_staged(data))
                for p, whole in side
                for data in _messages(whole, limit_for(p, whole))
            ]
            for side in (sends, receives)
        )
        # A rank that has finished watches for messages, and ends the job if one comes. So each peer
        # that we receive from must get a message from us, if only an empty one. Data that is sent
        # at once will do, but staged data may have to queue.
        targets, sources = ({peer for peer, _ in side} for side in (sends, receives))
        self._peers = targets | sources
        self._greeted = sources - targets if direct else sources
        self._greeting = targets - sources if direct else targets
        self._stages = any(part.is_staged for part in self._outgoing + self._incoming)
        self._requests: list[Request] = []
        self._staging: staging.Exchange | None = None

    def start(self) -> Transfer:
        self._tag = self._group.digest.tag
        if self._on_gpu:
            self._group.direct  # noqa: B018  It raises if the setting has changed.
            self._ready = _device.mark()
        if not self._is_deferred:
            self._begin()
        if self._is_driven:
            _runtime.progress.drive(self, self._requests)
        return self

    def finish(self) -> None:
        if self._is_driven:
            _runtime.progress.release(self)
        if self._is_deferred:
            self._begin()
        on_delay = self._group.on_delay(set(self._peers))
        if self._staging:
            self._staging.finish(on_delay)
        _runtime.wait(self._requests, on_delay)
        self._requests, self._staging = [], None

    def _begin(self) -> None:
        self._requests = self._greet()
        if self._on_gpu and self._is_direct:
            self._ready.synchronize()
        if not self._stages:
            self._requests += self._post()
            return
        parts = self._outgoing, self._incoming
        # A direct peer's parts are large, and it posts them all at once.
        may_queue = self._is_deferred and not self._is_direct
        buffers = staging.BUFFERS if may_queue else max(map(len, parts))
        self._staging = staging.Exchange(self._group.comm, self._tag, *parts, self._ready, buffers)

    def _greet(self) -> list[Request]:
        comm = self._group.comm
        requests = [comm.Irecv(_NOTHING, peer, self._tag) for peer in self._greeting]
        return requests + [comm.Isend(_NOTHING, peer, self._tag) for peer in self._greeted]

    def _post(self) -> list[Request]:
        comm = self._group.comm
        requests = [comm.Irecv(data, peer, self._tag) for peer, data, _ in self._incoming]
        return requests + [comm.Isend(data, peer, self._tag) for peer, data, _ in self._outgoing]


def _messages(buffer: Array, limit: int) -> list[Array]:
    if not buffer.size:
        return [_NOTHING]
    data = _device.as_bytes(buffer)
    return [data[start : start + limit] for start in range(0, data.size, limit)]


def allgather(block: Array, group: _runtime.Group) -> Array:
    """Every rank's small `block`, stacked, in O(log ranks) messages."""
    mine = np.ascontiguousarray(_device.put(block, "cpu"))
    stack = np.empty((group.size, *block.shape), block.dtype)
    _runtime.wait([group.comm.Iallgather(*map(_device.as_bytes, (mine, stack)))])
    return _device.put(stack, _device.of(block) or "cpu")
