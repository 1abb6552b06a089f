"""The memory of a window, which is freed only once all ranks have agreed to leave it."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from .. import _runtime
from .._runtime.aborting import GRACE
from .._runtime.group import _builtin_kind
from .._transport import shared_memory

if TYPE_CHECKING:
    from mpi4py.MPI import Win

_NOTE_BYTES, _MESSAGE_LENGTH = 2048, 400
"""Each rank's window ends with room for its error, which the other ranks can read there."""


@contextlib.contextmanager
def _explaining_lack_of_room(group: _runtime.Group) -> Iterator[None]:
    with group.agreeing("window"):
        try:
            yield
        except OSError as lack:
            raise OSError(
                f"a window holds a copy of the array, but {lack}. Enlarge it, as with "
                "docker's --shm-size, or open the window on a part of the array."
            ) from None


def _allocated(group: _runtime.Group, size: int) -> Win:
    mpi = _runtime.mpi()
    try:
        window, reason = mpi.Win.Allocate(size, 1, comm=group.comm), ""
    except mpi.Exception as refusal:
        window, reason = mpi.WIN_NULL, refusal.Get_error_string().splitlines()[0]
    # Freeing a window takes all its ranks, so one that only some of them got is left.
    with group.agreeing("window"):
        if reason:
            vendor, (version, *_) = mpi.get_vendor()
            remedy = "Use an MPI whose one-sided calls work on this network."
            if (vendor, version) == ("Open MPI", 4):
                remedy = "Set MPI4PY_RC_THREAD_LEVEL=serialized OMPI_MCA_osc=sm,pt2pt on all ranks."
            raise RuntimeError(f"MPI refuses a window on these ranks with {reason!r}. {remedy}")
    return window


class WindowMemory:
    """A copy of `block` that every rank can reach. Making one is collective."""

    def __init__(self, group: _runtime.Group, block: NDArray[np.generic]) -> None:
        group.free_abandoned()
        mpi, self._group = _runtime.mpi(), group
        self._note_at: list[int] = group.allgather(block.nbytes)
        here = group.nodes[group.rank]
        sharing = [n for node, n in zip(group.nodes, self._note_at, strict=True) if node == here]
        with _explaining_lack_of_room(group):
            if len(sharing) > 1:  # MPI then takes the memory from what the node shares.
                shared_memory.check_room(sum(sharing))
        self.window = _allocated(group, block.nbytes + _NOTE_BYTES)
        try:
            with _explaining_lack_of_room(group):
                shared_memory.claim(np.asarray(self.window.tomemory()))
        except OSError:
            self.window.Free()
            raise
        self.values = np.ndarray(block.shape, block.dtype, np.asarray(self.window.tomemory()))
        self.values[...] = block
        self.window.Lock_all(mpi.MODE_NOCHECK)
        self.window.Sync()

    def free(self) -> None:
        """Collective."""
        self.window.Unlock_all()
        self.window.Free()

    @contextlib.contextmanager
    def until_all_leave(self) -> Iterator[None]:
        """An error of one rank in the body is raised on all, but that rank waits only briefly."""
        desertions = self._group.desertions
        try:
            with self._leaving_together():
                yield
        except BaseException:
            self._group.abandoned.append(self.free)
            # All ranks leave this window, so for one around it they are in step again.
            self._group.desertions = desertions
            raise

    @contextlib.contextmanager
    def _leaving_together(self) -> Iterator[None]:
        group, desertions = self._group, self._group.desertions
        try:
            yield
        except BaseException as error:
            if group.desertions == desertions:  # Otherwise all ranks know already.
                self._leave_note(error)
                group.desert(patience=GRACE)
            raise
        if group.desertions != desertions:
            raise RuntimeError("another rank has left this window by an error.")
        try:
            with group.agreeing("the end of a window"):
                pass
        except _runtime.Deserted as deserted:
            raise self._error_of(deserted.rank) from None

    def _leave_note(self, error: BaseException) -> None:
        message = str(error) if isinstance(error, Exception) else repr(error)
        kind = _builtin_kind(error) if isinstance(error, Exception) else RuntimeError
        note = pickle.dumps((kind, message[:_MESSAGE_LENGTH]))
        start = self._note_at[self._group.rank]
        self.window.tomemory()[start : start + len(note)] = note
        self.window.Sync()

    def _error_of(self, rank: int) -> Exception:
        note = bytearray(_NOTE_BYTES)
        self.window.Get(note, rank, self._note_at[rank])
        self.window.Flush(rank)
        kind, message = pickle.loads(note)
        return kind(f"{message} (seen by rank {rank} in a window)")
