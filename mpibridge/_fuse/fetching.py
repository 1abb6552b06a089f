"""Getting what a loop reads and this rank does not hold, in one message from each peer."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .. import _device
from .._array.selection import as_slice
from .._device import Array
from .._geometry import access
from .._geometry.access import Run
from .._geometry.boxes import Box, volume
from .._geometry.moves import Move
from .._transport import Mover, Task
from .graph import Memory
from .lowering import Load
from .pieces import Blocks, Buffer, Piece, Scratch, counted_in, own_indices, piece_of
from .scheduling import Loop

_OTHER_DEVICE = -1
"""Stands for the rank that holds a plain array which is not on the loop's device."""


class Part(NamedTuple):
    """Some elements of a memory, by their rising global indices along each axis."""

    memory: Memory
    ranges: tuple[range, ...]

    @property
    def size(self) -> int:
        return math.prod(map(len, self.ranges))

    def hull(self, other: Part) -> Part:
        return Part(self.memory, tuple(map(_hull, self.ranges, other.ranges)))

    def has(self, other: Part) -> bool:
        return self.memory is other.memory and self.hull(other).size == self.size

    def in_own_block(self) -> Piece:
        runs = (Run(len(r), r.start, r.step) for r in self.ranges)
        key = map(as_slice, map(counted_in, own_indices(self.memory), runs))
        return Piece(self.memory, (*key, ...))


def _hull(one: range, other: range) -> range:
    step = math.gcd(one.start - other.start, *(r.step for r in (one, other) if len(r) > 1))
    return range(min(one[0], other[0]), max(one[-1], other[-1]) + 1, step or 1)


def _joined(parts: Sequence[Part]) -> list[Part]:
    """Parts that overlap or touch become one, as those of a stencil's corners do."""
    found: list[Part] = []
    for part in parts:
        for other in found[:]:
            if other.memory is part.memory and part.hull(other).size <= part.size + other.size:
                found.remove(other)
                part = part.hull(other)
        found.append(part)
    return found


class Message(NamedTuple):
    """Its parts lie one after another in the scratch memory."""

    parts: list[Part]
    buffers: list[Buffer]

    @property
    def span(self) -> tuple[int, int]:
        return self.buffers[0].offset, self.buffers[-1].offset + self.buffers[-1].nbytes


class Fetches:
    """The messages of one loop on this rank. Planning them costs O(ranks)."""

    def __init__(self, loop: Loop, scratch: Scratch) -> None:
        self._loop = loop
        self.rank, size = (loop.group.rank, loop.group.size) if loop.group else (0, 1)
        lacking = [self._lacking(rank) for rank in range(size)]

        def message(parts: list[Part]) -> Message:
            shapes = [tuple(map(len, part.ranges)) for part in parts]
            dtypes = [part.memory.dtype for part in parts]
            return Message(parts, list(map(scratch.buffer, shapes, dtypes)))

        self.sends = {
            peer: message(theirs[self.rank])
            for peer, theirs in enumerate(lacking)
            if self.rank in theirs
        }
        self._sources = {peer: message(parts) for peer, parts in lacking[self.rank].items()}
        self.receives = {p: x for p, x in self._sources.items() if p != _OTHER_DEVICE}
        self._uploads = _pairs([x for p, x in self._sources.items() if p == _OTHER_DEVICE])
        self._packed = _pairs(list(self.sends.values()))
        self.traffic = max(
            sum(_nbytes(part) for p, parts in theirs.items() if p >= 0 for part in parts)
            for theirs in lacking
        )
        """The most bytes that any rank gets."""
        read = {load.memory for kernel in loop.kernels for load in kernel.loads}
        largest = sum(
            math.prod(x.partition.largest) * x.dtype.itemsize
            for x in read
            if x.partition is not None
        )
        self._move = Move(
            tuple((peer, (message.span,)) for peer, message in self.sends.items()),
            tuple((peer, (message.span,)) for peer, message in self.receives.items()),
            largest=largest,
            traffic=self.traffic,
        )

    def _lacking(self, rank: int) -> dict[int, list[Part]]:
        """What a rank reads and does not hold, by its holder."""
        found: dict[int, list[Part]] = {}
        for holder, part in self._reads(rank):
            if holder != rank:
                found.setdefault(holder, []).append(part)
        return {holder: _joined(parts) for holder, parts in sorted(found.items())}

    def _reads(self, rank: int) -> Iterator[tuple[int, Part]]:
        for kernel in self._loop.kernels:
            box = kernel.box_of(rank)
            for load in kernel.loads if volume(box) else ():
                partition = load.memory.partition
                if partition is None and rank != self.rank:
                    continue
                for cell in access.cells(box, [(load.at, partition)]):
                    yield self._whereabouts(load, cell, rank)

    def _whereabouts(self, load: Load, cell: Box, rank: int) -> tuple[int, Part]:
        """Who holds what `rank` reads in a cell. Each copy of an array serves its own ranks."""
        part = Part(load.memory, tuple(along.runs_in(cell)[0].indices for along in load.at))
        if (partition := load.memory.partition) is None:
            return rank if load.memory.home.gpu == self._loop.gpu else _OTHER_DEVICE, part
        holder = 0
        for dim, here in enumerate(partition.position(rank)):
            axis, edges = partition.axes[dim], partition.edges[dim]
            there = here if axis is None else bisect.bisect_right(edges, part.ranges[axis][0]) - 1
            holder = holder * partition.grid[dim] + there
        return holder, part

    def piece(self, load: Load, cell: Box) -> tuple[Piece, bool]:
        """Where this rank finds what it reads in a cell, and whether it has to wait for that."""
        holder, part = self._whereabouts(load, cell, self.rank)
        if holder == self.rank:
            return piece_of(load.memory, own_indices(load.memory), load.at, cell), False
        sent, buffer = next(x for x in zip(*self._sources[holder], strict=True) if x[0].has(part))
        return piece_of(buffer, sent.ranges, load.at, cell), holder != _OTHER_DEVICE

    def start(self, blocks: Blocks, scratch: Array) -> Mover | None:
        """Collective if there is any traffic. The blocks may change once it has returned."""
        for piece, buffer in self._uploads:
            blocks[buffer][...] = _device.put(piece.of(blocks), _device.of(scratch) or "cpu")
        if not (self.traffic and self._loop.group):
            return None
        _device.copying([(piece.of(blocks), blocks[buffer]) for piece, buffer in self._packed])()
        return Mover(self._loop.group, [Task(self._move, scratch, scratch)]).start()


def _nbytes(part: Part) -> int:
    return part.size * part.memory.dtype.itemsize


def _pairs(messages: Sequence[Message]) -> list[tuple[Piece, Buffer]]:
    return [
        (part.in_own_block(), buffer)
        for message in messages
        for part, buffer in zip(*message, strict=True)
    ]
