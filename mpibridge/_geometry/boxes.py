"""Index arithmetic: boxes, and how a process grid cuts a shape into them. No MPI, no arrays."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from types import EllipsisType

Shape = tuple[int, ...]
Box = tuple[tuple[int, int], ...]
"""A half-open range ``(start, stop)`` for each axis."""
Boxes = tuple[Box, ...]
"""A box for each rank."""


def even_edges(length: int, parts: int) -> Shape:
    """The split rule: part ``i`` is ``[edges[i], edges[i + 1])``."""
    return tuple(length * i // parts for i in range(parts + 1))


def balanced_grid(ranks: int, ndim: int) -> Shape:
    """The factors of `ranks`, in falling order, whose largest is the smallest possible."""
    if ndim == 1:
        return (ranks,)
    grids = (
        (first, *balanced_grid(ranks // first, ndim - 1))
        for first in range(1, ranks + 1)
        if ranks % first == 0
    )
    return next(grid for grid in grids if grid[0] >= grid[1])


def whole(shape: Shape) -> Box:
    return tuple((0, n) for n in shape)


def extent(box: Box) -> Shape:
    return tuple(stop - start for start, stop in box)


def volume(box: Box) -> int:
    return math.prod(extent(box))


@functools.lru_cache(maxsize=4096)
def slices(box: Box) -> tuple[slice, ...]:
    return tuple(slice(start, stop) for start, stop in box)


def view_index(box: Box) -> tuple[slice | EllipsisType, ...]:
    """The index of a box, which gives a view even of an array with no axes."""
    return *slices(box), ...


def intersect(a: Box, b: Box) -> Box | None:
    """What the boxes share, or None if that holds no element."""
    box = tuple((max(a0, b0), min(a1, b1)) for (a0, a1), (b0, b1) in zip(a, b, strict=True))
    return box if all(start < stop for start, stop in box) else None


def relative(box: Box, block: Box) -> Box:
    """`box`, counted from the corner of `block`."""
    return tuple((a - origin, b - origin) for (a, b), (origin, _) in zip(box, block, strict=True))


def carried(box: Box, old: Box, new: Box) -> Box:
    """Where `box` goes when the box `old` around it is moved onto `new`."""
    return tuple(
        (a - start + corner, b - start + corner)
        for (a, b), (start, _), (corner, _) in zip(box, old, new, strict=True)
    )


def is_contiguous(box: Box, shape: Shape) -> bool:
    """Whether `box` is one run of memory in a C-ordered array of `shape`."""
    sizes = extent(box)
    first = next((axis for axis, n in enumerate(sizes) if n != 1), len(sizes))
    return sizes[first + 1 :] == shape[first + 1 :]


def tile_shape(shape: Shape, elements: int, uncut: Collection[int] = (), run: int = 1) -> Shape:
    """A tile of about `elements` that spans the `uncut` axes and is widest along the last ones.

    The last axis is cut at multiples of `run`, even if the tile then comes out larger.
    """
    tile = [n if axis in uncut else 1 for axis, n in enumerate(shape)]
    for axis in reversed(range(len(shape))):
        if axis not in uncut:
            n, step = shape[axis], run if axis == len(shape) - 1 else 1
            count = math.ceil(n / max(step, elements // math.prod(tile)))
            tile[axis] = min(n, math.ceil(n / count / step) * step)
    return tuple(tile)


def tiles(shape: Shape, tile: Shape) -> Iterator[Box]:
    """Cover `shape` with tiles, in C order. Tiles at the far edges may be smaller."""
    return itertools.product(
        *(
            [(start, min(start + step, n)) for start in range(0, n, step)]
            for n, step in zip(shape, tile, strict=True)
        )
    )


@dataclass(frozen=True)
class Partition:
    """Which rank owns which box of a shape.

    Ranks are numbered in C order over `grid`. Dimension ``d`` of the grid cuts the array's axis
    ``axes[d]`` at ``edges[d]``. Where that axis is None, the ranks along ``d`` hold copies.
    """

    shape: Shape
    grid: Shape
    axes: tuple[int | None, ...]
    edges: tuple[Shape, ...]

    @classmethod
    def even(cls, shape: Shape, grid: Shape, axes: Sequence[int | None]) -> Partition:
        edges = tuple(
            () if axis is None else even_edges(shape[axis], parts)
            for axis, parts in zip(axes, grid, strict=True)
        )
        return cls(shape, grid, tuple(axes), edges)

    @classmethod
    def slabs(cls, shape: Shape, axis: int, sizes: Sequence[int]) -> Partition:
        return cls(shape, (len(sizes),), (axis,), ((0, *itertools.accumulate(sizes)),))

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return self._text

    # Both take O(ranks) to work out, and are asked for in every operation.
    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.shape, self.grid, self.axes, self.edges))

    @functools.cached_property
    def _text(self) -> str:
        text = f"shape={self.shape}, split axes={self.axes}, grid={self.grid}"
        if self != self.evened:
            sizes = [tuple(b - a for a, b in itertools.pairwise(edges)) for edges in self.edges]
            text += f", sizes={sizes[0] if len(sizes) == 1 else sizes}"
        return f"Layout({text})"

    @functools.cached_property
    def ranks(self) -> int:
        return math.prod(self.grid)

    @functools.cached_property
    def split(self) -> frozenset[int]:
        """The axes that are split, even if only into one part."""
        return frozenset(axis for axis in self.axes if axis is not None)

    @functools.cached_property
    def largest(self) -> Shape:
        """The shape of the largest block."""
        shape = list(self.shape)
        for axis, edges in zip(self.axes, self.edges, strict=True):
            if axis is not None:
                shape[axis] = max(b - a for a, b in itertools.pairwise(edges))
        return tuple(shape)

    @functools.cached_property
    def evened(self) -> Partition:
        """The same splits, cut by the split rule."""
        return Partition.even(self.shape, self.grid, self.axes)

    @functools.cached_property
    def is_lopsided(self) -> bool:
        """Whether the largest block is half as large again as it need be."""
        return 2 * math.prod(self.largest) > 3 * math.prod(self.evened.largest)

    def position(self, rank: int) -> Shape:
        """Where `rank` lies in the grid."""
        position = []
        for parts in reversed(self.grid):
            rank, index = divmod(rank, parts)
            position.append(index)
        return tuple(reversed(position))

    def holds_first_copy(self, rank: int) -> bool:
        """Of the ranks that hold the same box, this is true of one."""
        places = zip(self.axes, self.position(rank), strict=True)
        return not any(place for axis, place in places if axis is None)

    def box(self, rank: int) -> Box:
        box = list(whole(self.shape))
        for axis, edges, i in zip(self.axes, self.edges, self.position(rank), strict=True):
            if axis is not None:
                box[axis] = edges[i : i + 2]  # type: ignore[assignment]
        return tuple(box)

    @functools.cached_property
    def boxes(self) -> Boxes:
        return tuple(map(self.box, range(self.ranks)))

    def ranks_of_copy(self, rank: int) -> list[int]:
        """The ranks that hold the array once between them, with `rank` among them."""
        return self.line(rank, [dim for dim, axis in enumerate(self.axes) if axis is not None])

    def line(self, rank: int, dims: Collection[int]) -> list[int]:
        """The ranks, in order, that differ from `rank` only along the grid dimensions `dims`."""
        ranks = [0]
        for dim, (parts, here) in enumerate(zip(self.grid, self.position(rank), strict=True)):
            steps = range(parts) if dim in dims else [here]
            ranks = [r * parts + step for r in ranks for step in steps]
        return ranks

    def same_boxes(self, other: Partition) -> bool:
        return self == other or (self.shape == other.shape and self.boxes == other.boxes)

    def is_split_like(self, other: Partition) -> bool:
        """Whether the ranks lie along the same axes, as on a slab and on an n x 1 pencil."""
        ours, theirs = (
            [(axis, parts) for axis, parts in zip(p.axes, p.grid, strict=True) if parts > 1]
            for p in (self, other)
        )
        return ours == theirs and (self.split <= other.split or other.split <= self.split)

    def resplit(self, shape: Shape, axes: Sequence[int | None]) -> Partition:
        """The same grid over `shape` and `axes`. A split that changes in any way becomes even."""
        even = Partition.even(shape, self.grid, axes)
        edges = tuple(
            old if axis is not None and axis == before and shape[axis] == old[-1] else new
            for axis, before, old, new in zip(axes, self.axes, self.edges, even.edges, strict=True)
        )
        return Partition(shape, self.grid, even.axes, edges)

    def window(self, box: Box) -> Partition:
        """The partition of a part of the array, every element of which stays on its rank."""
        edges = tuple(
            ()
            if axis is None
            else tuple(min(max(e, box[axis][0]), box[axis][1]) - box[axis][0] for e in cuts)
            for axis, cuts in zip(self.axes, self.edges, strict=True)
        )
        return Partition(extent(box), self.grid, self.axes, edges)

    def renumber(self, shape: Shape, new_axis: dict[int, int]) -> Partition:
        """The same cuts on `shape`. A split axis that `new_axis` lacks turns into copies."""
        axes = tuple(None if axis is None else new_axis.get(axis) for axis in self.axes)
        edges = tuple(() if a is None else e for a, e in zip(axes, self.edges, strict=True))
        return Partition(shape, self.grid, axes, edges)

    def collapse(self, axes: Collection[int], keepdims: bool) -> Partition:
        """What is left when `axes` are reduced away, or to length 1."""
        return _collapsed(self, tuple(axes), keepdims)


@functools.lru_cache(maxsize=256)
def _collapsed(old: Partition, axes: Shape, keepdims: bool) -> Partition:
    kept = [axis for axis in range(len(old.shape)) if axis not in axes]
    if keepdims:
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(old.shape))
        return old.renumber(shape, {axis: axis for axis in kept})
    shape = tuple(old.shape[axis] for axis in kept)
    return old.renumber(shape, {axis: i for i, axis in enumerate(kept)})
