"""When the pieces of a transform are sent, and where they wait in between. No MPI, no arrays.

A stage runs in rounds, each on a slice of its block. What goes to a peer is written straight into
one of two small send buffers, and travels while the next round fills the other. What arrives, and
what stays, is stored where the next stage reads it: in turn in the work space and in the memory of
the result. So the work space is one block and a little more.

The last move can be the mirror image of that, which is called late: a stage stores all of its
output, and the next gets each slice in a small buffer just before it needs it.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _boxes, _exchange
from .._boxes import Box, Shape
from ._route import Stage
from ._sides import RESULT, Piece, Side

BORROWED = "borrowed"
"""The result's memory, used as work space before anything is written to it."""

SEND_SHARE = 0.13
"""Of a block, for both small buffers together."""

ROUND_BYTES = 2**21
"""A move that sends no more than this takes one round: shorter messages cost more per byte."""

HOT_BYTES = 2**22
"""A buffer of this size is still in the cache when it is read."""

MOST_MESSAGES = 4096
"""In one move. With very many peers this limits the rounds, at the price of larger buffers."""

Message = tuple[int, Piece]
Corners = Sequence[tuple[Box, Box]]
"""Boxes of a block, each with its place in a larger one."""


class Round(NamedTuple):
    region: Box
    """The slice of the block that the stage computes."""
    sends: list[Message]
    receives: list[Message]


class Step(NamedTuple):
    """A stage, and the move that follows it, or if that is `late` the one that leads to it."""

    source: Side
    sink: Side
    rounds: list[Round]
    late: bool = False


def end(home: str, side: Side, frame: Shape, corners: Corners) -> Side:
    """A side that lies in the caller's block, which has the shape `frame`."""
    return side._replace(pieces=[Piece(box, home, 0, frame, place) for box, place in corners])


def schedule(
    stages: Sequence[Stage], given: Side, result: Side, rank: int, in_rounds: bool
) -> tuple[list[Step], dict[str, int]]:
    """The steps of one direction, and the size in bytes of each buffer of the work space."""
    dtypes = [given.dtype]
    for stage in stages:
        dtypes.append(result.dtype if stage.real else dtypes[-1])
    moves = range(len(stages) - 1)
    lates = [in_rounds and i == moves[-1] and _is_late(*stages[i : i + 2]) for i in moves]
    counts = [_count(stages[i], stages[i + 1], lates[i], dtypes[i + 1]) for i in moves]
    borrowable = math.prod(result.pieces[0].frame) * result.dtype.itemsize if result.pieces else 0
    sizes: Counter[str] = Counter()
    steps: list[Step] = []
    sink, rounds, home = result, _at_once(result), RESULT
    # Backwards, because where a stage may store its output depends on where the next one does.
    for i in reversed(moves):
        old, new, dtype = stages[i].after, stages[i + 1].before, dtypes[i + 1]
        # Alike in all moves, so that what arrives in one round of a stage leaves in one.
        late, count = lates[i], max(counts) if in_rounds and counts[i] > 1 else 1
        sliced, whole = (new, old) if late else (old, new)
        slices = _exchange.plan_rounds(sliced, whole, rank, _axis(stages[i + late], count), count)
        kept = _exchange.plan(sliced, whole, rank).kept
        boxes = [box for _, move in slices for _, box in move.receives] + [box for _, box in kept]
        shape = _boxes.extent(whole.box(rank))
        storage = end(RESULT, Side(shape, dtype, []), shape, [(_boxes.whole(shape),) * 2])
        if not late and storage == sink and all(_boxes.is_contiguous(b, shape) for b in boxes):
            stored = dict.fromkeys(boxes, storage.pieces)  # The next stage works in place.
        else:
            memory, home = _Memory(dtype), BORROWED if home == "stored" else "stored"
            stored = memory.store(boxes, home, borrowable, bool(kept))
            storage = storage._replace(pieces=memory.pieces)
            sizes |= memory.used
        stream = Side(_boxes.extent(sliced.box(rank)), dtype, [])
        streamed = _stream(stream, slices, kept, stored, sizes)
        if late:
            steps.append(Step(stream, sink, [Round(r, b, a) for r, a, b in streamed], late))
            sink, rounds = storage, _at_once(storage)
        else:
            steps.append(Step(storage, sink, rounds))
            sink, rounds = stream, streamed
    steps.append(Step(given, sink, rounds))
    del sizes[BORROWED]
    return steps[::-1], dict(sizes)


def _at_once(sink: Side) -> list[Round]:
    return [Round(_boxes.whole(sink.shape), [], [])]


def _is_late(first: Stage, second: Stage) -> bool:
    """Whether a block can be written whole, in C order, and sent from there in slices."""
    old, new = first.after, second.before
    return 0 in new.split - old.split and None not in old.axes + new.axes


def _stream(
    side: Side,
    slices: list[tuple[Box, _exchange.Move]],
    kept: Corners,
    stored: dict[Box, list[Piece]],
    sizes: Counter[str],
) -> list[Round]:
    """The rounds that take `side` to storage. This gives `side` its pieces, and adds to `sizes`."""
    rounds = []
    for number, (region, move) in enumerate(slices):
        buffer = _Memory(side.dtype)
        found = buffer.stack([box for _, box in move.sends], f"buffer {number % 2}")
        side.pieces.extend(buffer.pieces)
        sizes |= buffer.used
        sends = [(peer, found[box].part(box)) for peer, box in move.sends]
        receives = [(peer, stored[box][0].part(box)) for peer, box in move.receives]
        rounds.append(Round(region, sends, receives))
    for here, there in kept:
        for piece in stored[there]:
            if box := _boxes.intersect(piece.box, there):
                side.pieces.append(piece.part(box)._replace(box=_boxes.carried(box, there, here)))
    return rounds


def _count(first: Stage, second: Stage, late: bool, dtype: np.dtype[Any]) -> int:
    """The rounds that a move wants, from figures that are the same on all ranks."""
    old, new, sliced = first.after, second.before, second if late else first
    cuts = list(zip(old.grid, old.axes, old.edges, strict=True))
    if old.grid == new.grid:
        cuts = [cut for d, cut in enumerate(cuts) if cut[1:] != (new.axes[d], new.edges[d])]
    peers = math.prod(parts for parts, _, _ in cuts)
    block = math.prod(old.largest) * dtype.itemsize
    sent = block * (1 - 1 / peers)
    if sent <= ROUND_BYTES:
        return 1
    small, hot = math.ceil(2 * sent / (SEND_SHARE * block)), math.ceil(sent / HOT_BYTES)
    length = sliced.before.largest[_axis(sliced, small)]
    small = math.ceil(length / max(1, length // small))  # So that the thickest slice fits too.
    # The next stage collects every tile from the pieces of all peers and rounds.
    return max(1, min(max(small, min(hot, 128 // peers)), MOST_MESSAGES // peers))


def _axis(stage: Stage, count: int) -> int:
    """The axis to slice: the first that cuts evenly enough, which leaves the longest runs."""
    sizes = stage.before.largest
    free = [axis for axis in range(len(sizes)) if axis not in stage.axes]
    return max(free, key=lambda axis: min(sizes[axis], 2 * count), default=0)


class _Memory:
    """Room for boxes of one block."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._itemsize = dtype.itemsize
        self.used: Counter[str] = Counter()
        self.pieces: list[Piece] = []

    def _bytes(self, box: Box) -> int:
        return -(-math.prod(_boxes.extent(box)) * self._itemsize // 64) * 64

    def stack(self, boxes: Sequence[Box], home: str) -> dict[Box, Piece]:
        """Give each box a piece that holds it contiguously; one for all that adjoin on axis 0."""
        piles: list[list[Box]] = []
        for box in sorted(boxes, key=lambda box: (box[1:], box[0])):
            if piles and (piles[-1][-1][1:], piles[-1][-1][0][1]) == (box[1:], box[0][0]):
                piles[-1].append(box)
            else:
                piles.append([box])
        found = {}
        for pile in piles:
            box = ((pile[0][0][0], pile[-1][0][1]), *pile[0][1:])
            frame = _boxes.extent(box)
            self.pieces.append(Piece(box, home, self.used[home], frame, _boxes.whole(frame)))
            self.used[home] += self._bytes(box)
            found.update(dict.fromkeys(pile, self.pieces[-1]))
        return found

    def store(
        self, boxes: list[Box], home: str, borrowable: int, keeps: bool
    ) -> dict[Box, list[Piece]]:
        """The pieces that hold each box. What the result has no room for spills into work space."""
        parts = {box: [box] for box in boxes}
        room = borrowable if home == BORROWED else math.inf
        if keeps and sum(map(self._bytes, boxes)) > room:  # The last box is no message: cut it.
            own, shape = boxes[-1], _boxes.extent(boxes[-1])
            tile = _boxes.tile_shape(shape, max(1, math.prod(shape) // 32))
            tiles = _boxes.tiles(shape, tile)
            parts[own] = [_boxes.carried(box, _boxes.whole(shape), own) for box in tiles]
        fitting, spilt = [], []
        for box in (box for group in parts.values() for box in group):
            if self._bytes(box) <= room:
                room -= self._bytes(box)
                fitting.append(box)
            else:
                spilt.append(box)
        found = self.stack(fitting, home) | self.stack(spilt, "spilt")
        return {box: list({found[part]: 0 for part in group}) for box, group in parts.items()}
