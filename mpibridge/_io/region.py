"""Reading the part of a stored array that an index of integers and slices selects."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType
from typing import SupportsIndex

import numpy as np
from numpy.typing import NDArray

from .. import _geometry
from .._array.selection import expand
from .._geometry.boxes import Box, Shape
from . import raw

_Entry = SupportsIndex | slice | EllipsisType
Index = _Entry | tuple[_Entry, ...]
Values = NDArray[np.generic]
Ranges = Sequence[range]
"""Indices for each axis of a stored array. Each range rises, and is not empty."""

_WIDE_GAP = 2**12
"""Skipping fewer bytes than a page saves no reading."""


def as_slices(ranges: Ranges) -> tuple[slice, ...]:
    """With a step only where one is needed, and no bound past the array's end."""
    return tuple(
        slice(r[0], r[-1] + 1, r.step if min(len(r), r.step) > 1 else None) for r in ranges
    )


def fortran_chunks(shape: Shape) -> Shape:
    """Parts that are contiguous in Fortran order."""
    return (*shape[:-1], 1)


class Region:
    """What an index selects of an array of the shape `stored`. The result has the `shape`."""

    def __init__(self, index: Index | None, stored: Shape) -> None:
        given = () if index is None else index if isinstance(index, tuple) else (index,)
        for entry in given:
            is_integer = isinstance(entry, int | np.integer) and not isinstance(entry, bool)
            if not (is_integer or entry is ... or isinstance(entry, slice)):
                raise TypeError(
                    f"region holds {entry!r}, but takes only integers, slices and `...`, "
                    "as in numpy.s_[0, ::2]. Index the result for anything else."
                )
        self.ranges: list[range] = []
        self._kept: list[int] = []
        for axis, (entry, n) in enumerate(zip(expand(given, len(stored)), stored, strict=True)):
            if isinstance(entry, slice):
                self._kept.append(axis)
                self.ranges.append(range(n)[entry])
            elif -n <= (at := operator.index(entry)) < n:
                self.ranges.append(range(at % n, at % n + 1))
            else:
                raise IndexError(f"index {at} is out of bounds for axis {axis} with size {n}")
        self.shape = tuple(len(self.ranges[axis]) for axis in self._kept)

    def pieces(
        self, box: Box, take: Callable[[Ranges], Values], itemsize: int, chunks: Shape | None
    ) -> Iterator[tuple[tuple[slice | EllipsisType, ...], Values]]:
        """The values in `box` of the result, a tile at a time, each after its place in the box.

        No tile is smaller than one of the stored array's `chunks`, which are unpacked whole.
        """
        sizes = _geometry.extent(box)
        if 0 in sizes:
            return
        for part in _geometry.tiles(sizes, self._tile(sizes, itemsize, chunks)):
            ranges = list(self.ranges)
            for axis, (corner, _), (start, stop) in zip(self._kept, box, part, strict=True):
                ranges[axis] = ranges[axis][corner + start : corner + stop]
            flips = tuple(slice(None, None, 1 if r.step > 0 else -1) for r in ranges)
            values = take([r[flip] for r, flip in zip(ranges, flips, strict=True)])
            yield _geometry.view_index(part), values[flips].reshape(_geometry.extent(part))

    def _tile(self, sizes: Shape, itemsize: int, chunks: Shape | None) -> Shape:
        grain = [
            min(n, math.ceil(chunks[axis] / abs(self.ranges[axis].step))) if chunks else 1
            for axis, n in zip(self._kept, sizes, strict=True)
        ]
        grains = tuple(math.ceil(n / length) for n, length in zip(sizes, grain, strict=True))
        most = raw.tile_elements(math.prod(sizes), max(itemsize, 1)) // math.prod(grain)
        return tuple(map(operator.mul, _geometry.tile_shape(grains, max(most, 1)), grain))


def take_by_boxes(
    read: Callable[[Box], Values], ranges: Ranges, stored: Shape, itemsize: int
) -> Values:
    """The values at `ranges`, from an array in C order that can only be read in boxes.

    Wide gaps are skipped. Narrow ones are read and dropped, which takes fewer calls.
    """
    sizes = tuple(map(len, ranges))
    tile, room = list(sizes), raw.tile_elements(math.prod(sizes), itemsize)
    for axis, r in reversed(list(enumerate(ranges))):
        gap = (r.step - 1) * math.prod(stored[axis + 1 :]) * itemsize
        tile[axis] = 1 if gap >= _WIDE_GAP else min(len(r), max(1, room // r.step))
        room //= (tile[axis] - 1) * r.step + 1
    thinning = tuple(slice(None, None, r.step) for r in ranges)

    def thinned(part: Box) -> Values:
        box = tuple((r[a], r[b - 1] + 1) for r, (a, b) in zip(ranges, part, strict=True))
        return read(box)[thinning]

    parts = _geometry.tiles(sizes, tuple(tile))
    pieces = ((part, thinned(part)) for part in parts)
    first = next(pieces)
    values = np.empty_like(first[1], shape=sizes)  # A reader may change the dtype.
    for part, piece in itertools.chain([first], pieces):
        values[_geometry.slices(part)] = piece
    return values
