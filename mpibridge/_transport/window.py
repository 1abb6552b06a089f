"""The work space that the ranks of a node share on the CPU, in an MPI shared window."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from .. import _runtime
from .._geometry.pieces import WORK, Buffer
from . import shared_memory
from .shared import SharedWorkSpace

if TYPE_CHECKING:
    from mpi4py.MPI import Win

_SMALLEST, _ALIGNMENT = 2**20, 64


class CpuWorkSpace(SharedWorkSpace):
    place = "in a window that the node's ranks share"

    def __init__(self, group: _runtime.Group) -> None:
        super().__init__(group)
        self._window: Win | None = None

    def _grow(self, size: int) -> None:
        size, mpi = max(size, _SMALLEST), _runtime.mpi()
        with self._group.agreeing("making room in shared memory"):
            shared_memory.check_room(len(self.node) * size)
        near_each_rank = mpi.Info.Create({"alloc_shared_noncontig": "true"})
        try:
            window = mpi.Win.Allocate_shared(size + _ALIGNMENT, 1, near_each_rank, self._comm)
        except mpi.Exception as refusal:
            window, reason = mpi.WIN_NULL, refusal.Get_error_string().splitlines()[0]
        near_each_rank.Free()
        # Freeing a window takes all its ranks, so one that only some of them got is left.
        with self._group.agreeing("making a shared window"):
            if not window:
                raise OSError(f"MPI refuses a shared window with {reason!r}")
        segments = {rank: _segment(window, i, size) for i, rank in enumerate(self._ranks)}
        try:
            with self._group.agreeing("claiming shared memory"):
                shared_memory.claim(own := segments.pop(self._group.rank))
        except OSError:
            window.Free()
            raise
        self._free_segments()
        window.Lock_all(mpi.MODE_NOCHECK)
        self._window, self._size = window, size
        self.buffers = {WORK: own, **{Buffer(WORK.name, peer): s for peer, s in segments.items()}}

    def meet(self, peers: Sequence[int], words: Sequence[bytes] = ()) -> list[bytearray]:
        assert self._window is not None
        self._window.Sync()
        answers = self.greet(peers, words)
        self._window.Sync()
        return answers

    def _free_segments(self) -> None:
        if self._window is not None:
            self._window.Unlock_all()
            self._window.Free()
        self._window, self.buffers = None, {}


def _segment(window: Win, rank: int, size: int) -> NDArray[np.uint8]:
    memory = window.Shared_query(rank)[0]
    start = -memory.address % _ALIGNMENT
    return np.asarray(memory, np.uint8)[start : start + size]
