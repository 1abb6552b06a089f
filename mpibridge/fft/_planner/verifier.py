"""Checking the schedules of all ranks, without MPI, by playing them on labels instead of values.

Every word of memory holds a label: which stage wrote it, and for which element of the array. So a
stage that reads anything but the last stage's element finds the wrong label, be it that a piece was
never written, lies elsewhere, or was overwritten while it was live.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ... import _geometry
from ..._geometry.boxes import Box, Partition
from ..._geometry.pieces import INPUT, MESSAGES, RESULT, WORK, Message, Piece, Post
from .._kinds import Inexact
from . import bands
from .schedule import Block, Clear, Compute, Meet, Problem, Schedule, Stage, Wait

Labels = NDArray[np.int64]

_WORD = 4
"""Bytes: the size of the smallest element."""

_UNWRITTEN, _UNDER_WAY, _CLEARED = -1, -2, -3
_STAGE = 2**48
"""A label is this times the number of the stage that is to read it, plus the element's index."""


class Fault(Exception):
    """A schedule would hang, race or give wrong values."""


def verify(
    problem: Problem, stages: Sequence[Stage], forward: bool, schedules: Sequence[Schedule]
) -> None:
    """Raise `Fault` unless the schedules, one for each rank, are right together.

    They are played twice, with each rank running as far ahead as it can: in rising order of the
    ranks, and in falling order. The caller's blocks must be in C order.
    """
    ranks = range(len(schedules))
    for order in (ranks, ranks[::-1]):
        play = _Play(problem, stages, forward, schedules)
        running = {rank: play.run(rank) for rank in order}
        while running:
            progress = play.progress
            running = {rank: run for rank, run in running.items() if next(run, False)}
            if running and play.progress == progress:
                raise Fault(f"ranks {sorted(running)} wait for ever.")
        play.check_end()


class _Play:
    """The memory of all ranks, and their messages that are under way."""

    def __init__(
        self,
        problem: Problem,
        stages: Sequence[Stage],
        forward: bool,
        schedules: Sequence[Schedule],
    ) -> None:
        self._problem, self._stages, self._schedules = problem, stages, schedules
        self.progress = 0
        end = problem.spectral if forward else problem.physical
        self._memory: dict[tuple[int, str], Labels] = {}
        for rank, schedule in enumerate(schedules):
            result = math.prod(_geometry.extent(end.box(rank))) * stages[-1].output_dtype.itemsize
            sizes = {RESULT: result, WORK: schedule.work_bytes, MESSAGES: schedule.message_bytes}
            for buffer, size in sizes.items():
                self._memory[rank, buffer.name] = np.full(size // _WORD, _UNWRITTEN)
        # By sender and receiver, in the order in which MPI would match them.
        self._sends: dict[tuple[int, int], list[Message]] = collections.defaultdict(list)
        self._receives: dict[tuple[int, int], list[Message]] = collections.defaultdict(list)
        self._delivered: collections.Counter[tuple[int, int]] = collections.Counter()
        self._meetings: collections.Counter[tuple[int, int]] = collections.Counter()

    def run(self, rank: int) -> Iterator[bool]:
        """Play one rank's steps, and pause whenever it has to wait."""
        posted: dict[Post, dict[tuple[int, int], int]] = {}
        for step in self._schedules[rank].steps:
            match step:
                case Compute():
                    self._compute(rank, step)
                case Clear():
                    self._write(rank, step.piece, step.dtype, np.int64(_CLEARED))
                case Post():
                    posted[step] = self._post(rank, step)
                case Wait():
                    for pair, count in posted.pop(step.post).items():
                        while min(len(self._sends[pair]), len(self._receives[pair])) < count:
                            yield True
                        self._deliver(pair, count, step.post.dtype)
                case Meet():
                    self._meetings.update((rank, peer) for peer in step.peers)
                    self.progress += 1
                    for peer in step.peers:
                        while self._meetings[peer, rank] < self._meetings[rank, peer]:
                            yield True
            self.progress += 1
        if posted:
            raise Fault(f"rank {rank} does not wait for all that it has posted.")

    def check_end(self) -> None:
        for rank in range(len(self._schedules)):
            if (self._memory[rank, RESULT.name] == _UNWRITTEN).any():
                raise Fault(f"rank {rank} leaves a part of its result unwritten.")

    def _words(self, rank: int, piece: Piece, dtype: Inexact) -> Labels:
        """The labels of a piece, with a last axis for the words of each element."""
        buffer = piece.buffer
        memory = self._memory[rank if buffer.peer is None else buffer.peer, buffer.name]
        if piece.offset < 0 or piece.offset + piece.span > memory.size * _WORD:
            raise Fault(f"rank {rank} reaches outside its buffer with {piece}.")
        scale = memory.itemsize // _WORD
        shape, strides = (*piece.shape, dtype.itemsize // _WORD), (*piece.strides, _WORD)
        offset, strides = piece.offset * scale, tuple(stride * scale for stride in strides)
        return np.ndarray(shape, memory.dtype, memory, offset, strides)

    def _labels(self, box: Box, reader: int) -> Labels:
        stages = self._stages
        shape = stages[reader].before.shape if reader < len(stages) else stages[-1].after.shape
        index = np.ravel_multi_index(np.ogrid[_geometry.slices(box)], shape)
        return np.asarray(reader * _STAGE + index)[..., None]

    def _compact(self, block: Block, stage: Stage, side: Partition) -> list[Piece]:
        """The pieces as `side` numbers them, without the modes that the stage drops."""
        shape = tuple(block.box[a][1] if a in stage.axes else n for a, n in enumerate(side.shape))
        shortened = {a: b for a, b in self._problem.bands.items() if shape[a] != side.shape[a]}
        pieces = bands.renumbered(block.pieces, shape, side.shape, shortened)
        lines = (side.shape[a] if a in stage.axes else n for a, n in enumerate(block.shape))
        if sum(piece.size for piece in pieces) != math.prod(lines):
            raise Fault(f"the pieces of {block} do not make it up.")
        return pieces

    def _compute(self, rank: int, step: Compute) -> None:
        number = next(i for i, stage in enumerate(self._stages) if stage is step.stage)
        for piece in self._compact(step.source, step.stage, step.stage.before):
            if piece.buffer != INPUT:
                found = self._words(rank, piece, step.source.dtype)
                if (found != self._labels(piece.box, number)).any():
                    raise Fault(f"stage {number} of rank {rank} reads wrong data from {piece}.")
        for piece in self._compact(step.sink, step.stage, step.stage.after):
            self._write(rank, piece, step.sink.dtype, self._labels(piece.box, number + 1))

    def _write(self, rank: int, piece: Piece, dtype: Inexact, labels: Labels | np.int64) -> None:
        words = self._words(rank, piece, dtype)
        is_result = piece.buffer == RESULT
        if (words != _UNWRITTEN if is_result else words == labels).any():
            raise Fault(f"rank {rank} writes {piece} twice.")
        if (words == _UNDER_WAY).any():
            raise Fault(f"rank {rank} writes {piece} while a message arrives in it.")
        words[...] = labels

    def _post(self, rank: int, post: Post) -> dict[tuple[int, int], int]:
        """A receive may overwrite its memory at once. Gives how many messages it must wait for."""
        counts = {}
        for message in post.sends:
            self._sends[rank, message.peer].append(message)
            counts[rank, message.peer] = len(self._sends[rank, message.peer])
        for message in post.receives:
            self._travelling(rank, message, post.dtype)[...] = _UNDER_WAY
            self._receives[message.peer, rank].append(message)
            counts[message.peer, rank] = len(self._receives[message.peer, rank])
        return counts

    def _deliver(self, pair: tuple[int, int], count: int, dtype: Inexact) -> None:
        """A send may read its memory as late as this, when one of the two ends waits for it."""
        for i in range(self._delivered[pair], count):
            send, receive = self._sends[pair][i], self._receives[pair][i]
            source = self._travelling(pair[0], send, dtype)
            target = self._travelling(pair[1], receive, dtype)
            if (send.piece.box, source.shape) != (receive.piece.box, target.shape):
                raise Fault(f"rank {pair[0]} sends {send}, but rank {pair[1]} expects {receive}.")
            target[...] = np.where(source == _UNDER_WAY, _UNWRITTEN, source)
            self._delivered[pair] += 1

    def _travelling(self, rank: int, message: Message, dtype: Inexact) -> Labels:
        piece = message.piece
        if message.with_padding:
            run = ((0, piece.span // dtype.itemsize),)
            piece = Piece(run, piece.buffer, piece.offset, (dtype.itemsize,))
        return self._words(rank, piece, dtype)
