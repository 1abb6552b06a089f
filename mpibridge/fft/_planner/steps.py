"""Putting a rank's schedule together from the route, the placement and the rounds."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from ... import _geometry
from ..._geometry.boxes import Box, Partition, Shape
from ..._geometry.pieces import INPUT, RESULT, Buffer, Piece, c_strides, within
from .._kinds import Inexact
from . import bands, placement
from .placement import Link
from .rounds import Round, Transpose, transpose
from .schedule import Block, Clear, Compute, Limits, Meet, Problem, Schedule, Stage, Step, Wait


def schedule(
    problem: Problem,
    stages: Sequence[Stage],
    forward: bool,
    limits: Limits,
    rank: int,
    node: Collection[int] = (),
    strides: tuple[Shape | None, Shape | None] = (None, None),
) -> Schedule:
    """What `rank` does to run `stages`, in O(ranks).

    The ranks of `node` reach each other's work spaces. `strides` are those of the input and the
    result, where they are not in C order.
    """
    start, end = (problem.physical, problem.spectral)[:: 1 if forward else -1]
    given = _callers_block(start, INPUT, stages[0].dtype, strides[0], rank)
    result = _callers_block(end, RESULT, stages[-1].output_dtype, strides[1], rank)
    inputs, results = [given], [result]
    if forward:
        results = bands.renumbered(results, end.shape, stages[-1].after.shape, problem.bands)
    else:
        inputs = bands.renumbered(inputs, start.shape, stages[0].before.shape, problem.bands)

    rests = placement.place(stages, limits)
    blocks = [inputs, *([rest.block(rank)] for rest in rests), results]
    links = [Link.STAY, *(rest.link for rest in rests), Link.STAY]
    steps: list[Step] = []
    message_bytes = 0
    for i, stage in enumerate(stages):
        writer = _Writer(problem, stage, blocks[i], blocks[i + 1])
        if links[i + 1] is Link.PUSH:
            move = transpose(stage, stages[i + 1], rests[i], limits, rank, node)
            steps += _among_neighbours(move, writer.pushing(move.rounds))
        elif links[i] is Link.PULL:
            move = transpose(stages[i - 1], stage, rests[i - 1], limits, rank, node)
            steps += _among_neighbours(move, writer.pulling(move.rounds))
        else:
            steps += writer.compute(stage.before.box(rank))
            continue
        message_bytes = max(message_bytes, move.message_bytes)
    if forward:
        dropped = (within([result], gap) for gap in bands.gaps(end.shape, problem.bands))
        steps += [Clear(piece, stages[-1].output_dtype) for gap in dropped for piece in gap]
    return Schedule(steps, placement.work_bytes(rests), message_bytes)


def _callers_block(
    partition: Partition, buffer: Buffer, dtype: Inexact, strides: Shape | None, rank: int
) -> Piece:
    box = partition.box(rank)
    return Piece(box, buffer, 0, strides or c_strides(_geometry.extent(box), dtype.itemsize))


def _among_neighbours(move: Transpose, steps: Iterator[Step]) -> list[Step]:
    """Synchronize with the node's peers before we use their work spaces, and again after."""
    meeting = [Meet(move.neighbours)] if move.neighbours else []
    return [*meeting, *steps, *meeting]


class _Writer:
    """Writes the steps of one stage, whose whole input and output lie in the given pieces."""

    def __init__(
        self, problem: Problem, stage: Stage, sources: list[Piece], sinks: list[Piece]
    ) -> None:
        self._stage, self._sources, self._sinks = stage, sources, sinks
        self._bands = {axis: problem.bands[axis] for axis in stage.axes if axis in problem.bands}

    def pushing(self, rounds: Sequence[Round]) -> Iterator[Step]:
        for i, round in enumerate(rounds):
            if i >= 2:
                yield from _waiting(rounds[i - 2])  # That round used the same buffer.
            yield from self.compute(round.region, sinks=round.pieces)
            yield from _posting(round)
        for round in rounds[-2:]:
            yield from _waiting(round)

    def pulling(self, rounds: Sequence[Round]) -> Iterator[Step]:
        for round in rounds[:2]:
            yield from _posting(round)
        for i, round in enumerate(rounds):
            yield from _waiting(round)
            yield from self.compute(round.region, sources=round.pieces)
            if i + 2 < len(rounds):
                yield from _posting(rounds[i + 2])  # That round will use the same buffer.

    def compute(
        self, region: Box, sources: list[Piece] | None = None, sinks: list[Piece] | None = None
    ) -> Iterator[Compute]:
        """The transforms of all lines that run through `region`, if there are any."""
        stage = self._stage
        before = self._lines(region, stage.before)
        after = self._lines(region, stage.after)
        sources = within(self._sources, before) if sources is None else sources
        sinks = within(self._sinks, after) if sinks is None else sinks
        if sources and sinks:
            inputs = {t.axis: t.input_length for t in stage.transforms}
            outputs = {t.axis: t.output_length for t in stage.transforms}
            yield Compute(
                stage,
                self._in_full(Block(before, stage.dtype, sources), stage.before, inputs),
                self._in_full(Block(after, stage.output_dtype, sinks), stage.after, outputs),
            )

    def _lines(self, region: Box, side: Partition) -> Box:
        axes = self._stage.axes
        return tuple((0, side.shape[a]) if a in axes else ends for a, ends in enumerate(region))

    def _in_full(self, block: Block, side: Partition, lengths: dict[int, int]) -> Block:
        """A kernel sees lines of their full `lengths`, with gaps where modes are dropped."""
        shape = tuple(lengths.get(axis, n) for axis, n in enumerate(side.shape))
        if shape == side.shape:
            return block
        box = tuple((0, lengths[a]) if a in lengths else ends for a, ends in enumerate(block.box))
        shortened = {a: band for a, band in self._bands.items() if shape[a] != side.shape[a]}
        pieces = bands.renumbered(block.pieces, side.shape, shape, shortened)
        return Block(box, block.dtype, pieces)


def _posting(round: Round) -> list[Step]:
    return [round.post] if round.post.sends or round.post.receives else []


def _waiting(round: Round) -> list[Step]:
    return [Wait(round.post)] if round.post.sends or round.post.receives else []
