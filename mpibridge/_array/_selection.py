"""What an index of integers, slices, None and ``...`` selects, and on which ranks that lies."""

from __future__ import annotations

import bisect
import operator
from typing import Any

import numpy as np

from .._boxes import Box, Boxes, Partition, Shape, extent
from .._layout import Layout


def _mirror(box: Box, shape: Shape, axes: frozenset[int]) -> Box:
    pairs = enumerate(zip(box, shape, strict=True))
    return tuple((n - b, n - a) if axis in axes else (a, b) for axis, ((a, b), n) in pairs)


def has_arrays(key: object) -> bool:
    """Whether an index is what NumPy calls advanced."""
    entries = key if isinstance(key, tuple) else (key,)
    return any(isinstance(e, list | tuple | range) or getattr(e, "ndim", 0) for e in entries)


def expand(key: object, ndim: int) -> list[Any]:
    """One integer or slice for each axis, with any None between them."""
    entries = list(key) if isinstance(key, tuple) else [key]
    for entry in entries:
        if isinstance(entry, float | complex | str | np.inexact):
            raise IndexError(f"{entry!r} is not a valid index. Use integers, slices and `...`.")
        simple = entry is ... or entry is None or isinstance(entry, slice | int | np.integer)
        if isinstance(entry, np.ndarray):
            simple = entry.ndim == 0 and entry.dtype.kind in "iu"
        if not simple or isinstance(entry, bool):
            raise TypeError(
                "a DistArray is indexed with integers, slices, None, `...`, and arrays with at "
                f"least one axis; not with {type(entry).__name__}. Otherwise index .local."
            )
    dots = [i for i, entry in enumerate(entries) if entry is ...]
    if len(dots) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    missing = ndim - sum(entry is not None for entry in entries) + len(dots)
    if missing < 0:
        raise IndexError(f"too many indices: {ndim - missing} for an array of {ndim} dimensions.")
    at = dots[0] if dots else len(entries)
    entries[at : at + 1] = [slice(None)] * missing
    return entries


def reaches_across(entries: list[Any], partition: Partition) -> bool:
    """Whether the index takes anything but the whole of a split axis."""
    own = [entry for entry in entries if entry is not None]
    return any(
        not isinstance(own[axis], slice) or range(n)[own[axis]] != range(n)
        for axis, n in enumerate(partition.shape)
        if axis in partition.split
    )


class Selection:
    """The selected elements, first as an array with every axis still there and split axes rising.

    Attributes
    ----------
    ranges : list of range
        The selected indices of each axis.
    local, stored : index, Partition
        This rank's part within its block, and where all parts lie.
    moves, spread : bool, Boxes
        Whether the result lies elsewhere, and where. A sliced axis is split evenly again, so that
        ``u[1:] - u[:-1]`` works, and every rank gets what an integer picks.
    flips, reshaping, result : index, index, Partition
        What turns a block under `spread` into one of the result.
    """

    def __init__(self, entries: list[Any], layout: Layout) -> None:
        partition = layout._partition
        own = [entry for entry in entries if entry is not None]
        self.moves, self.ranges = reaches_across(entries, partition), []
        for axis, (entry, n) in enumerate(zip(own, partition.shape, strict=True)):
            if not isinstance(entry, slice):
                if not -n <= entry < n:
                    raise IndexError(
                        f"index {entry} is out of bounds for axis {axis} with size {n}"
                    )
                entry = slice(operator.index(entry) % n, operator.index(entry) % n + 1)
            self.ranges.append(range(n)[entry])
        mirrored = frozenset(axis for axis in partition.split if self.ranges[axis].step < 0)
        rising = [r[::-1] if axis in mirrored else r for axis, r in enumerate(self.ranges)]
        shape = tuple(map(len, rising))
        edges = (
            tuple(
                ()
                if axis is None
                else tuple(bisect.bisect_left(rising[axis], edge) for edge in cuts)
                for axis, cuts in zip(partition.axes, partition.edges, strict=True)
            )
            if self.moves
            else partition.edges
        )
        self.stored = Partition(shape, partition.grid, partition.axes, edges)
        held = self.stored.box(layout._group.rank)
        self.local = tuple(
            _as_slice(r[a:b], start)
            for r, (a, b), (start, _) in zip(rising, held, layout._box, strict=True)
        )
        self.flips = tuple(
            slice(None, None, -1 if axis in mirrored else 1) for axis in range(len(shape))
        )

        kept = [
            axis if axis is not None and isinstance(own[axis], slice) else None
            for axis in partition.axes
        ]
        spread = partition.resplit(shape, kept)
        self._spread = spread
        self.reshaping = (
            *(e if e is None else slice(None) if isinstance(e, slice) else 0 for e in entries),
            ...,
        )
        axes, lengths, new_axis = iter(range(len(shape))), [], {}
        for entry in entries:
            if entry is None:
                lengths.append(1)
            elif isinstance(own[axis := next(axes)], slice):
                new_axis[axis] = len(lengths)
                lengths.append(shape[axis])
        self.result = spread.renumber(tuple(lengths), new_axis)
        self._mirrored, self._stored_axis = mirrored, {new: old for old, new in new_axis.items()}

    @property
    def spread(self) -> Boxes:
        return tuple(_mirror(box, self.stored.shape, self._mirrored) for box in self._spread.boxes)

    def wanted(self, shape: Shape, rank: int) -> Box:
        """The part of a value of `shape` that a rank needs to assign it to its own elements."""
        shift = len(self.result.shape) - len(shape)
        sizes = (1,) * -shift + self.result.shape[max(shift, 0) :]
        if any(n not in (1, size) for n, size in zip(shape, sizes, strict=True)):
            raise ValueError(
                f"could not broadcast a value of shape {shape} into shape {self.result.shape}."
            )
        held = self.stored.box(rank)
        if not all(extent(held)):
            return ((0, 0),) * len(shape)
        held = _mirror(held, self.stored.shape, self._mirrored)
        return tuple(
            (0, 1) if n == 1 else held[self._stored_axis[axis + shift]]
            for axis, n in enumerate(shape)
        )

    def wanted_by_all(self, shape: Shape) -> Boxes:
        return tuple(self.wanted(shape, rank) for rank in range(self.stored.ranks))


def _as_slice(indices: range, origin: int) -> slice:
    if not indices:
        return slice(0)
    stop = indices[-1] - origin + (1 if indices.step > 0 else -1)
    return slice(indices.start - origin, stop if stop >= 0 else None, indices.step)
