"""Pieces: boxes of an array, each with the memory that holds it."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .boxes import Box, Shape, extent, intersect


class Buffer(NamedTuple):
    """The name of some memory: this rank's own, or that of a `peer` on the same node."""

    name: str
    peer: int | None = None


INPUT, RESULT = Buffer("input"), Buffer("result")
"""The caller's blocks."""

WORK = Buffer("work")
"""Where the block rests between two stages. Peers on the node may reach it."""

MESSAGES = Buffer("messages")
"""Room for the messages that are under way."""


class Piece(NamedTuple):
    """A `box` of the whole array, which starts `offset` bytes into a buffer."""

    box: Box
    buffer: Buffer
    offset: int
    strides: Shape

    @property
    def shape(self) -> Shape:
        return extent(self.box)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        """The bytes from its first element to the end of its last."""
        last = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        return last + self.strides[-1]

    def part(self, box: Box) -> Piece:
        """The piece that holds `box`, which lies within this one's."""
        offset = self.offset
        for (start, _), (corner, _), stride in zip(box, self.box, self.strides, strict=True):
            offset += (start - corner) * stride
        return Piece(box, self.buffer, offset, self.strides)


class Message(NamedTuple):
    """A piece that goes to a peer, or comes from one."""

    peer: int
    piece: Piece
    with_padding: bool
    """Both ends have the same strides, so the piece's whole span travels, and nothing is packed."""


@dataclass(frozen=True, eq=False)
class Post:
    """Messages that start together. As a step of a schedule, it starts them."""

    sends: list[Message]
    receives: list[Message]
    dtype: np.dtype[np.inexact]


def c_strides(shape: Shape, itemsize: int) -> Shape:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def within(pieces: Sequence[Piece], box: Box) -> list[Piece]:
    """The parts of `pieces` that lie in `box`."""
    return [piece.part(shared) for piece in pieces if (shared := intersect(piece.box, box))]


class Cell(NamedTuple):
    """A set of whole lines, with the pieces that hold them before and after a transform."""

    box: Box
    sources: list[Piece]
    sinks: list[Piece]


def cells(sources: Sequence[Piece], sinks: Sequence[Piece], axes: Collection[int]) -> list[Cell]:
    """Group the lines along `axes` by the pieces that they run through.

    The other axes are cut wherever a piece ends, so that every piece of a cell spans it along
    them. Lines that have no source or no sink are left out.
    """
    boxes = [piece.box for piece in (*sources, *sinks)]
    edges = [sorted({edge for box in boxes for edge in box[axis]}) for axis in range(len(boxes[0]))]
    edges = [[cuts[0], cuts[-1]] if axis in axes else cuts for axis, cuts in enumerate(edges)]
    ranges = [list(itertools.pairwise(cuts)) for cuts in edges]
    found = {box: Cell(box, [], []) for box in itertools.product(*ranges)}
    for pieces in (sources, sinks):
        for piece in pieces:
            crossed = (
                ranges[axis][bisect.bisect(cuts, start) - 1 : bisect.bisect_left(cuts, stop)]
                for axis, (cuts, (start, stop)) in enumerate(zip(edges, piece.box, strict=True))
            )
            for box in itertools.product(*crossed):
                part = tuple(piece.box[a] if a in axes else ends for a, ends in enumerate(box))
                side = found[box].sources if pieces is sources else found[box].sinks
                side.append(piece if part == piece.box else piece.part(part))
    return [cell for cell in found.values() if cell.sources and cell.sinks]
