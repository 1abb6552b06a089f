"""The work space that the ranks of a node share on the CPU, in an MPI shared window."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from .. import _runtime
from .._geometry.pieces import WORK, Buffer
from .shared import SharedWorkSpace

if TYPE_CHECKING:
    from mpi4py.MPI import Win

SHARED_MEMORY = "/dev/shm"
"""Where MPI libraries on Linux keep their windows."""

LEFT_FOR_MPI = 2**25
"""Bytes of it that stay free, since MPI's own buffers lie there too, and fill as they are used."""

_SMALLEST, _ALIGNMENT = 2**20, 64


class CpuWorkSpace(SharedWorkSpace):
    place = "in a window that the node's ranks share"

    def __init__(self, group: _runtime.Group) -> None:
        super().__init__(group)
        self._window: Win | None = None
        self._size = 0

    def reserve(self, size: int) -> None:
        if self._window is not None and size <= self._size:
            return
        size, mpi = max(size, _SMALLEST), _runtime.mpi()
        with self._group.agreeing("making room in shared memory"):
            _check_room(len(self.node) * size)
        near_each_rank = mpi.Info.Create({"alloc_shared_noncontig": "true"})
        window = mpi.Win.Allocate_shared(size + _ALIGNMENT, 1, near_each_rank, self._comm)
        near_each_rank.Free()
        segments = {rank: _segment(window, i, size) for i, rank in enumerate(self._ranks)}
        try:
            with self._group.agreeing("claiming shared memory"):
                _claim(own := segments.pop(self._group.rank))
        except OSError:
            window.Free()
            raise
        self._free_segments()
        window.Lock_all(mpi.MODE_NOCHECK)
        self._window, self._size = window, size
        self.buffers = {WORK: own} | {Buffer(WORK.name, peer): s for peer, s in segments.items()}

    def meet(self, peers: Sequence[int]) -> None:
        assert self._window is not None
        self._window.Sync()
        self._greet(peers)
        self._window.Sync()

    def _free_segments(self) -> None:
        if self._window is not None:
            self._window.Unlock_all()
            self._window.Free()
        self._window, self.buffers = None, {}


def _segment(window: Win, rank: int, size: int) -> NDArray[np.uint8]:
    memory = window.Shared_query(rank)[0]
    start = -memory.address % _ALIGNMENT
    return np.asarray(memory, np.uint8)[start : start + size]


def _check_room(size: int) -> None:
    if os.path.isdir(SHARED_MEMORY):
        free = shutil.disk_usage(SHARED_MEMORY).free
        if free < size + LEFT_FOR_MPI:
            raise OSError(
                f"{SHARED_MEMORY} has {free / 2**20:.0f} MiB free, and the node's work space needs "
                f"{size / 2**20:.0f} MiB beside {LEFT_FOR_MPI / 2**20:.0f} MiB for MPI"
            )


def _claim(segment: NDArray[np.uint8]) -> None:
    """Get the pages now. If there are none, a read into them fails, but a store gets SIGBUS."""
    filled = 0
    with contextlib.suppress(OSError), open("/dev/zero", "rb", buffering=0) as zeros:
        while filled < segment.size:
            filled += zeros.readinto(segment[filled:].data)
    if filled < segment.size:
        raise OSError(f"shared memory ran out after {filled / 2**20:.0f} MiB of the work space")
