"""Where the elements of a split array belong when it takes another shape in C order."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from .boxes import Box, Partition, Shape, whole

MOST_COMPONENTS = 16
"""Leading axes with no more elements than this may stay unsplit, at the cost of a move for each."""


def is_view_in_numpy(old: Shape, strides: Shape, new: Shape) -> bool:
    """Whether the axes that a reshape merges follow each other in memory."""
    starts = {math.prod(new[:axis]) for axis in range(len(new) + 1)}
    return all(
        math.prod(old[:inner]) in starts or strides[outer] == strides[inner] * old[inner]
        for outer, inner in itertools.pairwise(axis for axis, n in enumerate(old) if n > 1)
    )


def strides_after(old: Shape, strides: Shape, new: Shape) -> Shape:
    """Those of a reshape that is a view."""
    steps = [(math.prod(old[axis + 1 :]), strides[axis]) for axis, n in enumerate(old) if n > 1]

    def stride(elements: int) -> int:
        return next((size * elements // step for step, size in steps if step <= elements), 0)

    return tuple(stride(math.prod(new[axis + 1 :])) for axis in range(len(new)))


def has_no_gaps(shape: Shape, strides: Shape, itemsize: int) -> bool:
    """Whether ``ravel`` gives a view in NumPy, which takes an array in C order."""
    return all(
        n == 1 or stride == itemsize * math.prod(shape[axis + 1 :])
        for axis, (n, stride) in enumerate(zip(shape, strides, strict=True))
    )


def fitting(old: Partition, shape: Shape) -> Partition | None:
    """The partition of `shape` under which every element stays on its rank, if there is one."""
    new_axes: list[int | None] = []
    new_edges: list[Shape] = []
    for axis, edges in zip(old.axes, old.edges, strict=True):
        new_axis = None if axis is None else _axis_in_its_place(old.shape, axis, shape, new_axes)
        if axis is not None:
            if new_axis is None:
                return _fitting_without_single_parts(old, shape)
            old_step, step = math.prod(old.shape[axis + 1 :]), math.prod(shape[new_axis + 1 :])
            if any(edge * old_step % step for edge in edges):
                return None
            edges = tuple(edge * old_step // step for edge in edges)
        new_axes.append(new_axis)
        new_edges.append(edges)
    return Partition(shape, old.grid, tuple(new_axes), tuple(new_edges))


def _axis_in_its_place(old: Shape, axis: int, new: Shape, taken: list[int | None]) -> int | None:
    """The new axis with as many elements before it. Axes of length 1 make for a choice."""
    before = math.prod(old[:axis])
    choices = [a for a in range(len(new)) if math.prod(new[:a]) == before and a not in taken]
    return max(choices, key=lambda a: (new[a] == old[axis], new[a]), default=None)


def _fitting_without_single_parts(old: Partition, shape: Shape) -> Partition | None:
    """An n x 1 pencil fits wherever the slab with the same blocks does."""
    dims = [dim for dim, parts in enumerate(old.grid) if parts > 1]
    if len(dims) == len(old.grid) or all(old.axes[dim] is None for dim in dims):
        return None
    grid, axes = tuple(old.grid[dim] for dim in dims), tuple(old.axes[dim] for dim in dims)
    return fitting(Partition(old.shape, grid, axes, tuple(old.edges[dim] for dim in dims)), shape)


class Reshaping(NamedTuple):
    """A reshape onto even slabs. In C order, a new block is a few runs of the old array.

    Both shapes start with the same number of elements before any split, such as the components of
    a field. The runs are counted within one component.
    """

    new: Partition
    outer: Shape
    """The leading axes of the old shape, which count the components."""
    inner: Shape
    """The other axes of the old shape."""
    runs: int
    """The number of runs in each block."""

    @classmethod
    def planned(cls, old: Partition, shape: Shape) -> Reshaping:
        first_new_axis = {math.prod(shape[:axis]): axis for axis in range(len(shape))}
        shared = [a for a in range(min(old.split) + 1) if math.prod(old.shape[a:]) > 1]
        count = max((a for a in shared if math.prod(old.shape[:a]) in first_new_axis), default=0)
        first = first_new_axis[math.prod(old.shape[:count])]
        axis = _axis_to_split(shape, first, old.ranks)
        new = Partition.even(shape, (old.ranks,), (axis,))
        return cls(new, old.shape[:count], old.shape[count:], math.prod(shape[first:axis]))

    def boxes(self, rank: int, run: int) -> list[Box]:
        """The boxes of the old array that make up one run of a rank's block, in order."""
        (axis,) = self.new.split
        length, step = self.new.shape[axis], math.prod(self.new.shape[axis + 1 :])
        start, stop = ((run * length + edge) * step for edge in self.new.box(rank)[axis])
        return [whole(self.outer) + box for box in boxes_of_run(start, stop, self.inner)]


def _axis_to_split(shape: Shape, first: int, ranks: int) -> int:
    """The first one that keeps at least half of the ranks busy."""
    near = [a for a in range(first, len(shape)) if math.prod(shape[first:a]) <= MOST_COMPONENTS]
    return next((a for a in near if shape[a] > 1 and 2 * shape[a] >= ranks), first)


def boxes_of_run(start: int, stop: int, shape: Shape) -> list[Box]:
    """The elements from `start` to `stop` in C order: a part of a row, whole rows, and a part."""
    if start >= stop:
        return []
    if len(shape) == 1:
        return [((start, stop),)]
    step = math.prod(shape[1:])
    first_whole, last_whole = -(-start // step), stop // step

    def within(row: int, start: int, stop: int) -> list[Box]:
        boxes = boxes_of_run(start - row * step, stop - row * step, shape[1:])
        return [((row, row + 1), *box) for box in boxes]

    if first_whole > last_whole:
        return within(last_whole, start, stop)
    rows = [((first_whole, last_whole), *whole(shape[1:]))] if first_whole < last_whole else []
    head = within(first_whole - 1, start, first_whole * step)
    return head + rows + within(last_whole, last_whole * step, stop)
