"""What an index of integers, slices, None and ``...`` selects, and on which ranks that lies."""

from __future__ import annotations

import bisect
import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from .. import _geometry
from .._base.memo import Memo
from .._geometry import alignment, moves
from .._geometry.boxes import Box, Boxes, Partition, Shape
from .._geometry.moves import Move
from .._geometry.places import Place
from .._runtime import fingerprint
from .layout import Layout

_SIMPLE = frozenset({int, type(None), type(...)})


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
                f"least one axis; not with {type(entry).__name__}."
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


class Assignment(NamedTuple):
    """How the ranks get their parts of a distributed value that is assigned to a selection."""

    shape: Shape
    move: Move
    is_aligned: bool
    """Whether the value is split along the same axes, so that only the cuts can differ."""
    fingerprint: int


class Selection:
    """What an index selects of the arrays on a layout.

    Attributes
    ----------
    ranges : list of range
        The selected indices of each axis.
    is_view : bool
        Whether every element stays on its rank: each split axis has a slice with a positive step.
    index : tuple or None
        This rank's elements within its block. None if it is no view, and the rank has none.
    layout : Layout
        Of the result. Every rank gets what an integer picks of a split axis.
    place : Place
        Of the result within the array.
    stored : Partition
        Where the elements lie now, as an array with every axis still there and split axes rising.
    """

    def __init__(self, key: object, source: Layout) -> None:
        self.source, old, entries = source, source._partition, expand(key, len(source.shape))
        self.keeps_array = any(e is ... for e in (key if isinstance(key, tuple) else (key,)))
        """Whether one element is given as an array without axes, and not as a scalar."""
        place = place_of(tuple(entries), old.shape)
        self.ranges, axes = list(place.ranges), place.axes
        sliced = [axis for axis in axes if axis is not None]
        self._mirrored = frozenset(axis for axis in old.split if self.ranges[axis].step < 0)
        self.is_view = not self._mirrored and old.split.issubset(sliced)

        rising = [r[::-1] if axis in self._mirrored else r for axis, r in enumerate(self.ranges)]
        shape = tuple(map(len, rising))
        edges = tuple(
            () if axis is None else tuple(bisect.bisect_left(rising[axis], edge) for edge in cuts)
            for axis, cuts in zip(old.axes, old.edges, strict=True)
        )
        self.stored = Partition(shape, old.grid, old.axes, edges)
        self._spread = self.stored.resplit(shape, [a if a in sliced else None for a in old.axes])

        numbers = iter(range(len(old.shape)))
        numbered = [None if entry is None else next(numbers) for entry in entries]
        result = self._spread.renumber(
            tuple(1 if axis is None else shape[axis] for axis in axes),
            {axis: new for new, axis in enumerate(axes) if axis is not None},
        )
        self.layout = source._picked(result)
        self.fingerprint = fingerprint(source, self.ranges)
        is_cut = any(self.ranges[axis] != range(old.shape[axis]) for axis in old.split)
        self.place = Place(tuple(self.ranges), axes, self.fingerprint * is_cut)

        held = self.stored.box(source._group.rank)
        mine = [
            range(r.start - corner, r.stop - corner, r.step)[start:stop]
            for r, (start, stop), (corner, _) in zip(rising, held, source._box, strict=True)
        ]
        self.rising = tuple(map(as_slice, mine))
        """This rank's elements within its block, as its block of `stored`."""
        collected = _geometry.extent(self._spread.box(source._group.rank))
        self.arranging = self._index(numbered, sliced, list(map(range, collected)))
        """What turns the elements that this rank has collected into its block of the result."""
        self.index = self._index(numbered, sliced, mine) if self.is_view or all(mine) else None

    def _index(self, numbered: list[int | None], sliced: list[int], ranges: list[range]) -> Any:
        """The index that takes these rising `ranges`, and gives them the result's axes."""

        def entry(axis: int) -> int | slice:
            if axis not in sliced:
                return ranges[axis].start
            return as_slice(ranges[axis][::-1] if axis in self._mirrored else ranges[axis])

        return *(None if axis is None else entry(axis) for axis in numbered), ...

    @functools.cached_property
    def collecting(self) -> tuple[Shape, Move]:
        """The shape of the copy that this rank collects, and the move from `stored`."""
        rank, shape = self.source._group.rank, self.stored.shape
        wanted = tuple(_mirror(box, shape, self._mirrored) for box in self._spread.boxes)
        return _geometry.extent(wanted[rank]), moves.from_blocks(self.stored, wanted, rank)

    def wanted(self, shape: Shape, rank: int) -> Box:
        """The part of a value of `shape` that a rank needs to assign it to its own elements."""
        result = self.layout.shape
        shift = len(result) - len(shape)
        sizes = (1,) * -shift + result[max(shift, 0) :]
        if any(n not in (1, size) for n, size in zip(shape, sizes, strict=True)):
            raise ValueError(f"could not broadcast a value of shape {shape} into shape {result}.")
        held = self.stored.box(rank)
        if not _geometry.volume(held):
            return ((0, 0),) * len(shape)
        held = _mirror(held, self.stored.shape, self._mirrored)
        box = [(0, 1) if axis is None else held[axis] for axis in self.place.axes]
        return alignment.needed(shape, (*[(0, 1)] * -shift, *box))

    def wanted_by_all(self, shape: Shape) -> Boxes:
        return tuple(self.wanted(shape, rank) for rank in range(self.stored.ranks))


@functools.lru_cache(maxsize=1024)
def plain_part(selection: Selection, shape: Shape) -> Any:
    """The index of what this rank assigns of a plain value of `shape`."""
    box = selection.wanted(shape, selection.source._group.rank)
    return *_geometry.slices(box), ...


@functools.lru_cache(maxsize=1024)
def assignment(selection: Selection, value: Partition) -> Assignment:
    rank, wanted = selection.source._group.rank, selection.wanted_by_all(value.shape)
    move = moves.plan(value.boxes, wanted, rank, value.ranks_of_copy(rank))
    try:
        is_aligned = bool(alignment.common((selection.layout._partition, value), ()))
    except ValueError:
        is_aligned = False
    step = fingerprint(selection.fingerprint, value)
    return Assignment(_geometry.extent(wanted[rank]), move, is_aligned, step)


_selections = Memo[tuple[object, ...], Selection](4096)


def select(layout: Layout, key: object) -> Selection | None:
    """The cached selection of an index, or None if the index holds arrays."""
    signature: list[object] = [id(layout)]
    for entry in key if type(key) is tuple else (key,):
        if type(entry) is slice:  # Python before 3.12 cannot hash one.
            signature.append((entry.start, entry.stop, entry.step))
        elif type(entry) in _SIMPLE or isinstance(entry, np.integer):
            signature.append(entry)
        else:
            return None if has_arrays(key) else Selection(key, layout)
    try:
        return _selections[tuple(signature)]
    except KeyError:
        return _selections.keep(tuple(signature), Selection(key, layout))
    except TypeError:  # An end of a slice is an array.
        return Selection(key, layout)


def place_of(key: object, shape: Shape) -> Place:
    """What an index selects of an array of `shape`."""
    ranges: list[range] = []
    axes: list[int | None] = []
    for entry in expand(key, len(shape)):
        axis = None if entry is None else len(ranges)
        if entry is None or isinstance(entry, slice):
            axes.append(axis)
        if axis is not None:
            ranges.append(_range_of(entry, axis, shape[axis]))
    return Place(tuple(ranges), tuple(axes))


def index_of(place: Place) -> tuple[list[int], tuple[Any, ...]]:
    """An order of the axes, and an index after that transposition, which select a place."""
    kept = [axis for axis in place.axes if axis is not None]
    picked = [axis for axis in range(len(place.ranges)) if axis not in kept]
    index = [None if axis is None else as_slice(place.ranges[axis]) for axis in place.axes]
    return kept + picked, (*index, *(place.ranges[axis].start for axis in picked))


def _range_of(entry: Any, axis: int, length: int) -> range:
    if isinstance(entry, slice):
        return range(length)[entry]
    if not -length <= entry < length:
        raise IndexError(f"index {entry} is out of bounds for axis {axis} with size {length}")
    start = operator.index(entry) % length
    return range(start, start + 1)


def as_slice(indices: range) -> slice:
    if not indices:
        return slice(0)
    stop = indices[-1] + (1 if indices.step > 0 else -1)
    return slice(indices.start, stop if stop >= 0 else None, indices.step)
