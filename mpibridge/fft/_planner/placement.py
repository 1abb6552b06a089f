"""Where the array rests between two stages, in the ranks' work spaces.

A transpose needs no pass of its own. Either the stage before it *pushes*: it writes each piece to
the rank that needs it next. Or the stage after it *pulls*: it reads each piece from the rank that
made it. The first transpose pushes and the last pulls, so the stages between them can work in
place, and one block of work space is enough. Any further transpose needs a second block.
"""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ... import _geometry
from ..._geometry.boxes import Partition, Shape
from ..._geometry.pieces import WORK, Buffer, Piece
from .schedule import Limits, Stage

MOST_PADDING = 1 / 9
"""Rows that padding would lengthen by more than this are left as they are."""


class Link(enum.Enum):
    """How the output of a stage becomes the input of the next."""

    STAY = enum.auto()
    PUSH = enum.auto()
    PULL = enum.auto()


class Area(NamedTuple):
    """A padded array in each rank's work space, in which stages may follow each other in place."""

    blocks: tuple[tuple[Partition, int], ...]
    """The blocks that the area holds in turn, each as a partition and the size of an element."""
    outermost: int
    """The axis with the largest stride. The others are in C order."""
    alignment: int
    offset: int = 0

    def pitches(self, rank: int) -> Shape:
        """The strides along all axes but the last."""
        shapes = tuple((_geometry.extent(block.box(rank)), size) for block, size in self.blocks)
        return _padded_array(shapes, self.outermost, self.alignment)[0]

    @property
    def bytes(self) -> int:
        """Enough for every rank."""
        shapes = tuple((block.largest, size) for block, size in self.blocks)
        return _padded_array(shapes, self.outermost, self.alignment)[1]


class Rest(NamedTuple):
    """Where and how the array is stored between two stages."""

    link: Link
    partition: Partition
    itemsize: int
    area: Area

    def block(self, rank: int, buffer: Buffer = WORK) -> Piece:
        strides = (*self.area.pitches(rank), self.itemsize)
        return Piece(self.partition.box(rank), buffer, self.area.offset, strides)


def place(stages: Sequence[Stage], limits: Limits) -> list[Rest]:
    """One rest after each stage but the last. They are the same on all ranks."""
    joints = links(stages, limits)
    blocks = [
        (second.before if link is Link.PUSH else first.after, second.dtype.itemsize)
        for link, (first, second) in zip(joints, itertools.pairwise(stages), strict=True)
    ]
    chains: list[list[int]] = []  # The rests that share an area.
    for i, link in enumerate(joints):
        if i and link is not Link.PUSH and _can_work_in_place(stages[i]):
            chains[-1].append(i)
        else:
            chains.append([i])
    areas = []
    for chain in chains:
        held = tuple(blocks[i] for i in chain)
        axes = (transposed_axis(stages[i], stages[i + 1], joints[i]) for i in chain)
        outermost = next((axis for axis in axes if axis is not None), 0)
        areas.append(Area(held, outermost, _affordable(held, limits.alignment)))
    # A stage reads one area while it writes the next, so they take turns in two halves.
    second_half = max((area.bytes for area in areas[::2]), default=0)
    return [
        Rest(joints[i], *blocks[i], area._replace(offset=number % 2 * second_half))
        for number, (chain, area) in enumerate(zip(chains, areas, strict=True))
        for i in chain
    ]


def work_bytes(rests: Sequence[Rest]) -> int:
    return max((rest.area.offset + rest.area.bytes for rest in rests), default=0)


def transposed_axis(first: Stage, second: Stage, link: Link) -> int | None:
    """An axis that is whole where the array rests, and split for the stage that pushes or pulls.

    With that axis outermost, each message is one run of memory. It cannot be the last axis.
    """
    if link is Link.STAY:
        return None
    resting, other = first.after, second.before
    if link is Link.PUSH:
        resting, other = other, resting
    return min(other.split - resting.split - {len(other.shape) - 1}, default=None)


def links(stages: Sequence[Stage], limits: Limits) -> list[Link]:
    found = [
        Link.STAY if first.after.same_boxes(second.before) else Link.PUSH
        for first, second in itertools.pairwise(stages)
    ]
    if found[-1:] == [Link.PUSH]:
        would_pack = transposed_axis(stages[-2], stages[-1], Link.PUSH) is None
        collects = limits.collects_for_real and stages[-1].dtype != stages[-1].output_dtype
        is_longer = limits.hides_messages and len(stages[-1].axes) > len(stages[-2].axes)
        if len(found) > 1 or would_pack or collects or is_longer:
            found[-1] = Link.PULL
    return found


def _can_work_in_place(stage: Stage) -> bool:
    """A line must be written where it was read, which a real one is only if it is a row."""
    last_axis = len(stage.before.shape) - 1
    return all(t.axis == last_axis for t in stage.transforms if t.is_real)


def _affordable(blocks: Sequence[tuple[Partition, int]], alignment: int) -> int:
    row = max(partition.largest[-1] * itemsize for partition, itemsize in blocks)
    return alignment if padded(row, alignment) <= row * (1 + MOST_PADDING) else 0


def padded(size: int, alignment: int) -> int:
    """The next odd multiple. Rows a power of two apart would compete for a few sets of a cache."""
    return (-(-size // alignment) | 1) * alignment if alignment else size


@functools.lru_cache(maxsize=64)
def _padded_array(
    shapes: tuple[tuple[Shape, int], ...], outermost: int, alignment: int
) -> tuple[Shape, int]:
    """The strides before the last axis, and the size, of an array that holds each of `shapes`."""
    widest = max(itemsize for _, itemsize in shapes)
    size = -(-max(shape[-1] * itemsize for shape, itemsize in shapes) // widest) * widest
    strides = [0] * (len(shapes[0][0]) - 1)
    for axis in sorted(range(len(strides)), key=lambda axis: (axis == outermost, -axis)):
        strides[axis] = padded(size, alignment)
        size = strides[axis] * max(shape[axis] for shape, _ in shapes)
    return tuple(strides), -(-size // 64) * 64
