"""One-sided access: a rank reads or changes any box, and its owners take no part."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import _device, _geometry, _runtime
from .base import Base, Outcome
from .links import after_write, before_write, root_of, within
from .selection import Selection
from .window_memory import WindowMemory

if TYPE_CHECKING:
    from mpi4py.MPI import Win

_TILE_BYTES = 2**30


class Window:
    """What ``with u.window() as w`` gives. None of its methods is collective.

    An index is made of integers and of slices with no step. A call is complete when it returns.
    """

    def __init__(self, u: Base, window: Win) -> None:
        self._u, self._window = u, window

    def get(self, index: Any) -> Outcome:
        """A copy of ``u[index]``, as a plain array on the array's device. Not collective."""
        selection = self._select(index)
        values = np.empty(selection.stored.shape, self._u.dtype)
        self._access("Get", selection, values)
        result = values.reshape(selection.layout.shape)
        return _device.put(result, self._u.device) if result.ndim else result[()]

    def put(self, index: Any, values: Any) -> None:
        """``u[index] = values``. Not collective.

        Ranks must not put to the same element at the same time.
        """
        self._change("Put", index, values)

    def add(self, index: Any, values: Any) -> None:
        """``u[index] += values``. Not collective.

        Any number of ranks may add to an element at the same time.
        """
        if self._u.dtype.char not in "bBhHiIlLqQfdFD" or not self._u.dtype.isnative:
            raise TypeError(f"MPI cannot add values of {self._u.dtype}. Use .astype.")
        self._change("Accumulate", index, values)

    __getitem__, __setitem__ = get, put

    def _select(self, index: Any) -> Selection:
        if not self._window:
            raise RuntimeError("the window is closed. Use it inside its `with` block.")
        selection = Selection(index, self._u._layout)
        if any(indices.step != 1 for indices in selection.ranges):
            raise TypeError("a window takes slices with no step. Get the box, and slice that.")
        return selection

    def _change(self, call: str, index: Any, values: Any) -> None:
        selection = self._select(index)
        given = np.empty(selection.stored.shape, self._u.dtype)
        values = _device.bare(_device.fetched(values))
        values = _device.put(values, "cpu") if _device.of(values) else values
        np.copyto(
            given.reshape(selection.layout.shape),
            values,
            "unsafe" if call == "Put" else "same_kind",
        )
        self._access(call, selection, given)

    def _access(self, call: str, selection: Selection, values: NDArray[Any]) -> None:
        mpi, partition = _runtime.mpi(), self._u._layout._partition
        wanted = tuple(
            (indices.start, indices.start + len(indices)) for indices in selection.ranges
        )
        unit = values.real.dtype if call == "Accumulate" else np.dtype(np.uint8)
        plain = mpi.Datatype.fromcode(unit.char)
        for rank in range(partition.ranks):
            block = partition.box(rank)
            shared = _geometry.intersect(wanted, block)
            if not shared or (call == "Get" and not partition.holds_first_copy(rank)):
                continue
            mine = values[_geometry.slices(_geometry.relative(shared, wanted))]
            theirs, shape = _geometry.relative(shared, block), _geometry.extent(block)
            tile = _geometry.tile_shape(mine.shape, _TILE_BYTES // values.itemsize)
            for part in _geometry.tiles(mine.shape, tile):
                data = np.ascontiguousarray(mine[_geometry.slices(part)])
                box = tuple((a + at, b + at) for (a, b), (at, _) in zip(part, theirs, strict=True))
                with _runtime.box_type(box, shape, values.itemsize, plain) as (start, target):
                    origin = [data.reshape(-1).view(unit), plain]
                    getattr(self._window, call)(origin, rank, (start, 1, target))
                    self._window.Flush(rank)
                if call == "Get":
                    mine[_geometry.slices(part)] = data


class Windows(Base):
    @contextlib.contextmanager
    def window(self) -> Iterator[Window]:
        """Let any rank ``get``, ``put`` or ``add`` to any box. Entering and leaving are collective.

        The window holds a copy of the block in memory that MPI has allocated, since only that can
        be reached while its owner is busy. The array takes the copy's values when the ``with``
        ends, so a write to the array itself is refused. An error of one rank is raised on all.

        Examples
        --------
        >>> u = mb.zeros(mb.slab((4, 3)))
        >>> with u.window() as w:
        ...     w.add(np.s_[1:3, 0], 2.0)
        >>> float(u.sum())
        4.0
        """
        group, block = self._layout._group, self._local
        with self._collective("window") as call:
            before_write(self)
            call.agree()
            memory = WindowMemory(group, _device.put(block, "cpu"))
            before = _device.checksum(memory.values)
            with group.agreeing("window"):  # Nobody reads a block before its owner has filled it.
                self._lock(True)
        window = Window(self, memory.window)
        root, place = root_of(self), within(self)
        root._windows += (place,)
        try:
            with memory.until_all_leave():
                yield window
                if _device.checksum(block) != before:
                    raise RuntimeError(
                        "the array's memory was written inside its window, and now takes the "
                        "window's values. Use the window's put, or write after the `with` block."
                    )
        finally:
            window._window = _runtime.mpi().WIN_NULL
            root._windows = root._windows[:-1]
            self._lock(False)
            memory.window.Sync()
            with _device.current(block):
                _device.assign(block, _device.put(memory.values, self.device))
        memory.free()
        after_write(self)

    def _lock(self, locked: bool) -> None:
        """A write to the array itself would be lost, so NumPy is made to refuse it."""
        if isinstance(self._local, np.ndarray):
            self._local.flags.writeable = not locked
