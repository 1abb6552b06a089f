"""The plan of an elementwise operation whose operands may be cut in different places.

Each operand has a *part*, which is what a rank needs of it for its block of the result. A part lies
in *pieces*: one in the rank's own memory, and one from each peer that holds some of it. The
result's block is cut into *cells*, within each of which every operand lies in one piece.
"""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

import numpy as np

from . import moves
from .boxes import Box, Partition, Shape, extent, intersect, relative, slices, volume
from .moves import Move

Index = tuple[slice, ...]


@functools.lru_cache(maxsize=1024)
def common(partitions: tuple[Partition, ...], plain: tuple[Shape, ...]) -> Partition:
    """The partition of the result, for distributed operands and plain ones of these shapes.

    Along each dimension of the grid, it has the cuts of the first operand that is split there at
    full length, and even ones if there is none.
    """
    shape = np.broadcast_shapes(*(p.shape for p in partitions), *plain)
    split = [p for p in partitions if p.split]
    if not split:
        return partitions[0].renumber(shape, {})
    first = split[0]
    axes: list[int | None] = [None] * len(first.grid)
    edges: list[Shape] = [()] * len(first.grid)
    for operand in split:
        shift = len(shape) - len(operand.shape)
        lifted = operand.renumber(shape, {axis: axis + shift for axis in operand.split})
        if operand.grid == first.grid and _can_join(axes, lifted.axes):
            for dim, axis in enumerate(lifted.axes):
                if axis is not None:
                    is_full = operand.shape[axis - shift] == shape[axis]
                    axes[dim], edges[dim] = axis, edges[dim] or lifted.edges[dim] * is_full
        elif not lifted.is_split_like(Partition.even(shape, first.grid, axes)):
            raise ValueError(
                f"the operands are split in different ways: {first} and {operand}. "
                "Use .redistribute to bring them onto one layout."
            )
    even = Partition.even(shape, first.grid, axes)
    cuts = tuple(given or default for given, default in zip(edges, even.edges, strict=True))
    return Partition(shape, first.grid, even.axes, cuts)


def _can_join(ours: list[int | None], theirs: tuple[int | None, ...]) -> bool:
    """Whether no dimension of the grid would split two axes, and no two the same one."""
    pairs = {pair for axes in (ours, theirs) for pair in enumerate(axes) if pair[1] is not None}
    return len(pairs) == len(dict(pairs)) == len({axis for _, axis in pairs})


def needed(shape: Shape, box: Box) -> Box:
    """The box of an operand of `shape` that is broadcast over a `box` of the result."""
    ranges = zip(shape, box[len(box) - len(shape) :], strict=True)
    return tuple((0, min(1, b - a)) if n == 1 else (a, b) for n, (a, b) in ranges)


class Fetch(NamedTuple):
    """How a rank gets its part of a distributed operand."""

    shape: Shape
    move: Move
    """From the operand's block to the part. It has no traffic if every rank holds its own."""


@functools.lru_cache(maxsize=1024)
def fetch(operand: Partition, result: Partition, rank: int) -> Fetch:
    nothing = ((0, 0),) * len(operand.shape)
    parts = [needed(operand.shape, box) for box in result.boxes]
    wanted = tuple(
        part if volume(box) else nothing for part, box in zip(parts, result.boxes, strict=True)
    )
    move = moves.plan(operand.boxes, wanted, rank, operand.ranks_of_copy(rank))
    return Fetch(extent(parts[rank]), move)


class Pieces(NamedTuple):
    """The boxes of a part of `shape`. The first `own` of them lie in this rank's memory."""

    shape: Shape
    boxes: tuple[Box, ...]
    own: int


class Cell(NamedTuple):
    box: Index
    """In this rank's block of the result."""
    reads: tuple[tuple[int, Index], ...]
    """For each operand, the number of a piece and the index into that."""
    waits: bool
    """Whether any of these pieces comes from a peer."""


@functools.lru_cache(maxsize=1024)
def cells(shape: Shape, operands: tuple[Pieces, ...]) -> list[Cell]:
    """The cells of a block of `shape`."""
    cuts = [{0, n} for n in shape]
    for part in operands:
        for box in part.boxes:
            for axis in range(-len(box), 0):
                cuts[axis].update(box[axis] if part.shape[axis] > 1 else ())
    found = []
    for cell in itertools.product(*(itertools.pairwise(sorted(edges)) for edges in cuts)):
        reads = tuple(_read(part, needed(part.shape, cell)) for part in operands)
        waits = any(piece >= part.own for (piece, _), part in zip(reads, operands, strict=True))
        found.append(Cell(slices(cell), reads, waits))
    return found


def _read(part: Pieces, box: Box) -> tuple[int, Index]:
    number = next(n for n, piece in enumerate(part.boxes) if intersect(box, piece) == box)
    return number, slices(relative(box, part.boxes[number]))
