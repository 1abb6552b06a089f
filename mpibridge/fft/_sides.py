"""A block as pieces: boxes of it that lie in different memory. No MPI, no arrays."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _boxes
from .._boxes import Box, Shape

INPUT, RESULT = "input", "result"
"""The homes that are the caller's blocks. All others are bytes."""


class Piece(NamedTuple):
    """A `box` of a block, which is ``frame[place]`` of a C-ordered array at `offset` in `home`."""

    box: Box
    home: str
    offset: int
    frame: Shape
    place: Box

    def part(self, box: Box) -> Piece:
        """The piece that holds `box`, which lies within this one's."""
        place = _boxes.carried(box, self.box, self.place)
        return Piece(box, self.home, self.offset, self.frame, place)


class Side(NamedTuple):
    """The block that a stage reads or writes."""

    shape: Shape
    dtype: np.dtype[Any]
    pieces: list[Piece]
    sparse: bool = False
    """Whether the pieces leave gaps, which stand for zeros."""

    @property
    def boxes(self) -> list[Box]:
        return [piece.box for piece in self.pieces]

    def spread(self, runs: dict[int, list[tuple[int, int]]], shape: Shape) -> Side:
        """This side, which holds only the `runs` along some axes, within the whole `shape`."""
        moves = []  # For each axis and run: where it lies here, and how far it is shifted.
        for axis, n in enumerate(self.shape):
            whole = runs.get(axis, [(0, n)])
            starts = itertools.accumulate((b - a for a, b in whole), initial=0)
            moves.append(
                [((s, s + b - a), a - s) for (a, b), s in zip(whole, starts, strict=False)]
            )
        pieces = []
        for piece, choice in itertools.product(self.pieces, itertools.product(*moves)):
            if shared := _boxes.intersect(piece.box, tuple(run for run, _ in choice)):
                box = tuple(
                    (a + by, b + by) for (a, b), (_, by) in zip(shared, choice, strict=True)
                )
                pieces.append(piece.part(shared)._replace(box=box))
        return Side(shape, self.dtype, pieces, sparse=True)


class Cell(NamedTuple):
    """A box of a stage's block, and the pieces that hold it before and after."""

    box: Box
    sources: list[Piece]
    sinks: list[Piece]


def cells(source: Side, sink: Side, axes: Collection[int], regions: Sequence[Box]) -> list[Cell]:
    """Cut a block across all but `axes`, wherever a piece or a region ends.

    Along the other axes, every piece of a cell then spans it.
    """
    boxes = (*source.boxes, *sink.boxes, *regions)
    edges = [
        [0, max(n, sink.shape[axis])]
        if axis in axes
        else sorted({edge for box in boxes for edge in box[axis]})
        for axis, n in enumerate(source.shape)
    ]
    spans = [list(itertools.pairwise(cuts)) for cuts in edges]
    found = {box: Cell(box, [], []) for box in itertools.product(*spans)}
    for side in (source, sink):
        for piece in side.pieces:
            crossed = (
                spans[axis][bisect.bisect(cuts, start) - 1 : bisect.bisect_left(cuts, stop)]
                for axis, (cuts, (start, stop)) in enumerate(zip(edges, piece.box, strict=True))
            )
            for box in itertools.product(*crossed):
                part = tuple(piece.box[a] if a in axes else ends for a, ends in enumerate(box))
                cell = found[box]
                (cell.sources if side is source else cell.sinks).append(
                    piece if part == piece.box else piece.part(part)
                )
    return list(found.values())
