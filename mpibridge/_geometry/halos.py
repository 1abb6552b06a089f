"""The plan of a halo exchange.

Along an axis that is not periodic, the array counts as longer by a wall at each end, which is as
wide as the halo. The block at that end owns the wall beside it.
"""

from __future__ import annotations

import functools

from . import boxes, moves
from .boxes import Box, Partition, Shape
from .moves import Move


@functools.lru_cache(maxsize=64)
def plan(
    partition: Partition, widths: Shape, periodic: tuple[bool, ...], rank: int
) -> tuple[Move, Move]:
    """Two moves within a padded block: around the unsplit axes, and then along the split ones.

    The second takes the halos of the first along. That fills the corners, and makes the messages of
    a slab contiguous.
    """
    shape, split = partition.shape, partition.split
    padded = tuple(
        tuple((a - width, b + width) for (a, b), width in zip(box, widths, strict=True))
        for box in partition.boxes
    )
    owned = [_with_walls(box, partition, widths, periodic) for box in partition.boxes]
    wrapped = tuple(
        tuple(ours[axis] if axis in split else wide[axis] for axis in range(len(shape)))
        for ours, wide in zip(owned, padded, strict=True)
    )
    along_unsplit, along_split = (
        tuple(n * (periodic[axis] and (axis in split) == is_split) for axis, n in enumerate(shape))
        for is_split in (False, True)
    )
    wrap = moves.plan((owned[rank],), (wrapped[rank],), 0, periods=along_unsplit)
    exchange = moves.plan(wrapped, padded, rank, partition.ranks_of_copy(rank), along_split)
    return (
        _in_place(wrap, owned[rank], wrapped[rank], padded[rank]),
        _in_place(exchange, wrapped[rank], padded[rank], padded[rank]),
    )


def _with_walls(box: Box, partition: Partition, widths: Shape, periodic: tuple[bool, ...]) -> Box:
    return tuple(
        (a, b)
        if wraps or (a == b and axis in partition.split)
        else (a - width * (a == 0), b + width * (b == partition.shape[axis]))
        for axis, ((a, b), width, wraps) in enumerate(zip(box, widths, periodic, strict=True))
    )


def _in_place(move: Move, source: Box, target: Box, block: Box) -> Move:
    """`move` between two boxes of one block, counted from its corner, less what stays put."""

    def counted(box: Box, within: Box) -> Box:
        return boxes.carried(box, block, within)

    kept = [(counted(old, source), counted(new, target)) for old, new in move.kept]
    return move._replace(
        sends=tuple((peer, counted(box, source)) for peer, box in move.sends),
        receives=tuple((peer, counted(box, target)) for peer, box in move.receives),
        kept=tuple((old, new) for old, new in kept if old != new),
    )
