"""Reading an index that holds arrays, by NumPy's rules for advanced indexing."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from .. import _device
from .._array import AnyArray, DistArray
from .._array.layout import Layout, check_same_particles
from .._array.selection import expand, has_arrays
from .._geometry.boxes import Shape
from .placing import as_array

_WHOLE = slice(None)

_Entry = Any
"""One entry of an index: an integer, a slice, None, an ellipsis, or an array of either kind."""


class Picking(NamedTuple):
    """An index in two steps: first its slices and None, and then its arrays and integers."""

    slices: tuple[slice | None, ...]
    """The first step, which keeps the axes of the second whole."""
    axes: Shape
    arrays: list[AnyArray]
    """The axes of the first step's result that the second picks from, and an array for each."""
    shape: Shape
    """What the arrays broadcast to."""
    position: int
    """Where that shape stands among the axes of the result."""

    @property
    def is_plain(self) -> bool:
        return not any(isinstance(array, DistArray) for array in self.arrays)


def read_index(key: object, layout: Layout) -> Picking:
    """An index into an array on `layout`. Collective if the index holds a distributed mask."""
    shape = layout.shape
    given = [_entry(entry) for entry in (key if isinstance(key, tuple) else (key,))]
    # An integer in the place of each axis that an array takes lets `expand` fill in the slices.
    widths = [entry.ndim if _is_mask(entry) else 1 for entry in given]
    holders = [[0] * w if _is_array(e) else [e] for e, w in zip(given, widths, strict=True)]
    entries = expand(tuple(holder for some in holders for holder in some), len(shape))
    axes = tuple(axis for axis, e in enumerate(entries) if not isinstance(e, slice | None))
    lengths = [
        n
        for n, e in zip(shape, [e for e in entries if e is not None], strict=True)
        if not isinstance(e, slice)
    ]

    arrays: list[AnyArray] = []
    for entry in filter(_picks, given):
        if not _is_mask(entry):
            arrays.append(entry if _is_array(entry) else np.array(operator.index(entry)))
            continue
        covered = tuple(lengths[len(arrays) : len(arrays) + entry.ndim])
        if entry.shape != covered:
            raise IndexError(
                f"a mask of shape {entry.shape} does not fit axes of lengths {covered}."
            )
        if isinstance(entry, DistArray):
            check_same_particles([layout, entry._layout])
        arrays += entry.nonzero()
    try:
        common = np.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError:
        shapes = [array.shape for array in arrays]
        raise IndexError(f"index arrays of shapes {shapes} cannot be broadcast together.") from None

    places = [place for place, entry in enumerate(given) if _picks(entry)]
    are_neighbours = places[-1] - places[0] + 1 == len(places)
    slices = tuple(_WHOLE if axis in axes else entry for axis, entry in enumerate(entries))
    return Picking(slices, axes, arrays, common, axes[0] if are_neighbours else 0)


def _entry(entry: object) -> _Entry:
    if not has_arrays((entry,)):
        return entry
    array = as_array(entry)  # type: ignore[arg-type]
    if not array.size and not hasattr(entry, "dtype"):  # An empty list would be one of floats.
        return array.astype(np.intp)
    if array.dtype.kind not in "biu":
        raise IndexError(f"an index array must hold integers or booleans, not {array.dtype}.")
    return array


def _is_array(entry: _Entry) -> bool:
    return isinstance(entry, DistArray) or bool(_device.of(entry) and entry.ndim)


def _is_mask(entry: _Entry) -> bool:
    return _is_array(entry) and entry.dtype == bool


def _picks(entry: _Entry) -> bool:
    return not (entry is ... or isinstance(entry, slice | None))


def in_range(index: AnyArray, length: int) -> AnyArray:
    """A block of an index array, with negative entries counted from the end."""
    low, high = (int(index.min()), int(index.max())) if index.size else (0, -1)
    if low < -length or high >= length:
        bad = low if low < -length else high
        raise IndexError(f"index {bad} is out of bounds for an axis with size {length}")
    index = index.astype(np.intp, copy=False)
    return index % length if low < 0 else index
