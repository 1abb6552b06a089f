"""The order in which a rank works through a loop.

A kernel's points are cut into *cells*, within which each input lies in one piece, and into *tiles*,
which fit into the cache. A *job* is a cell's part of a tile. A tile of a delayed output goes into a
buffer, which is *drained* into its place once the last job that reads the old values has run. So an
update in place keeps a few tiles. A reduction drains its buffer in the same way.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .. import _geometry
from .._geometry import access
from .._geometry.access import Access
from .._geometry.boxes import Box, Shape, extent, relative, volume
from .fetching import Fetches
from .graph import Memory
from .lowering import Load, Slot
from .pieces import Buffer, Piece, Scratch, own_indices, piece_of
from .scheduling import Kernel, Loop, Output

TILE_POINTS = 2**15
MOST_TILES = 256
"""Tiles grow beyond their size where there would be more, so that planning stays quick."""

STRIP_POINTS = 2**13
"""A stencil goes through larger planes in strips, so that the few that it reads stay in L2."""


@dataclass(eq=False)
class Cell:
    box: Box
    inputs: list[Piece | Slot]
    waits: bool


class Job(NamedTuple):
    cell: Cell
    box: Box
    """Within the cell."""
    outputs: list[Piece]


class Drain(NamedTuple):
    output: Output
    buffer: Piece
    target: Piece | None
    """None for a reduction."""


@dataclass
class Turn:
    """Some jobs of one kernel, with what comes before and after them."""

    kernel: int
    jobs: slice
    waits: bool
    """Whether the messages must have arrived."""
    drains: list[Drain] = field(default_factory=list)


class _Visit(NamedTuple):
    """The cells of a tile that are computed together."""

    waits: bool
    progress: float
    kernel: int
    tile: Box
    cells: list[Cell]


class Order:
    """The `jobs` of each kernel, and the `turns` in which they run."""

    def __init__(self, loop: Loop, fetches: Fetches, scratch: Scratch) -> None:
        self._kernels, self._scratch = loop.kernels, scratch
        self.jobs: list[list[Job]] = [[] for _ in loop.kernels]
        self.turns: list[Turn] = []
        self.buffers: list[Buffer] = []
        self._free = collections.defaultdict[tuple[int, int], list[Buffer]](list)
        self._filling: dict[tuple[int, Box], list[Buffer | None]] = {}
        self._tiles: dict[int, Shape] = {}
        visits = sorted(self._visits(loop, fetches), key=lambda visit: visit[:3])
        drained = _drained_after(loop.kernels, visits)
        for number, visit in enumerate(visits):
            self._visit(visit)
            self.turns[-1].drains += [self._drain(*due) for due in drained[number]]

    def _visits(self, loop: Loop, fetches: Fetches) -> Iterator[_Visit]:
        is_delayed = any(x.is_delayed for kernel in loop.kernels for x in kernel.outputs)
        for number, kernel in enumerate(loop.kernels):
            if not volume(box := kernel.box_of(fetches.rank)):
                continue
            cells = _cells(kernel, box, fetches)
            tiles = [box] if loop.gpu is not None else _tiles(loop, kernel, box, is_delayed)
            self._tiles[number] = extent(tiles[0])
            # Waiting cells that span many tiles would keep all of those from being drained.
            is_whole = len(tiles) > 1 and (is_delayed or any(x.reduction for x in kernel.outputs))
            for position, tile in enumerate(tiles):
                inside = [cell for cell in cells if _geometry.intersect(cell.box, tile) is not None]
                has_to_wait = is_whole and any(cell.waits for cell in inside)
                for waits in (False, True):
                    if some := [cell for cell in inside if (cell.waits or has_to_wait) == waits]:
                        yield _Visit(waits, position / len(tiles), number, tile, some)

    def _visit(self, visit: _Visit) -> None:
        outputs, jobs = self._kernels[visit.kernel].outputs, self.jobs[visit.kernel]
        if (visit.kernel, visit.tile) not in self._filling:
            self._filling[visit.kernel, visit.tile] = [
                self._buffer(visit.kernel, number) if output.is_buffered else None
                for number, output in enumerate(outputs)
            ]
        start, buffers = len(jobs), self._filling[visit.kernel, visit.tile]
        for cell in visit.cells:
            box = _geometry.intersect(cell.box, visit.tile) or ()
            pieces = [
                _in_place(output, box) if buffer is None else _in_buffer(buffer, box, visit.tile)
                for output, buffer in zip(outputs, buffers, strict=True)
            ]
            jobs.append(Job(cell, relative(box, cell.box), pieces))
        last = self.turns[-1] if self.turns else None
        if last and not last.drains and (last.kernel, last.waits) == (visit.kernel, visit.waits):
            start = self.turns.pop().jobs.start
        self.turns.append(Turn(visit.kernel, slice(start, len(jobs)), visit.waits))

    def _buffer(self, kernel: int, output: int) -> Buffer:
        if free := self._free[kernel, output]:
            return free.pop()
        dtype = self._kernels[kernel].outputs[output].memory.dtype
        self.buffers.append(self._scratch.buffer(self._tiles[kernel], dtype))
        return self.buffers[-1]

    def _drain(self, kernel: int, tile: Box, number: int) -> Drain:
        output, buffer = self._kernels[kernel].outputs[number], self._filling[kernel, tile][number]
        assert buffer is not None
        self._free[kernel, number].append(buffer)
        target = None if output.reduction else _in_place(output, tile)
        return Drain(output, _in_buffer(buffer, tile, tile), target)


def _in_place(output: Output, box: Box) -> Piece:
    return piece_of(output.memory, own_indices(output.memory), output.at, box)


def _in_buffer(buffer: Buffer, box: Box, tile: Box) -> Piece:
    return Piece(buffer, _geometry.view_index(relative(box, tile)))


def _cells(kernel: Kernel, box: Box, fetches: Fetches) -> list[Cell]:
    """The longest rows come first, and so bring into the cache what the thin cells read."""
    boxes, cells = access.cells(box, [(x.at, x.memory.partition) for x in kernel.loads]), []
    for cell in sorted(boxes, key=lambda cell: extent(cell)[::-1], reverse=True):
        found = [
            fetches.piece(x, cell) if isinstance(x, Load) else (x, False) for x in kernel.inputs
        ]
        cells.append(Cell(cell, [piece for piece, _ in found], any(waits for _, waits in found)))
    return cells


def _tiles(loop: Loop, kernel: Kernel, box: Box, is_delayed: bool) -> list[Box]:
    """The tiles of this rank's box, in their order."""
    is_buffered = is_delayed or any(output.reduction for output in kernel.outputs)
    if not (kernel.is_stencil or is_buffered or len(loop.kernels) > 1):
        return [box]
    axes = _slowest_first(kernel)
    shape, points = tuple(extent(box)[axis] for axis in axes), volume(box)
    size = max(TILE_POINTS, points // MOST_TILES)
    tiles = list(_geometry.tiles(shape, _geometry.tile_shape(shape, size)))
    # The strips of several kernels would not lie on each other.
    is_alone = len(loop.kernels) == 1 and not is_delayed
    if is_alone and len(shape) > 2 and math.prod(shape[1:]) > 2 * STRIP_POINTS:
        strip = _geometry.tile_shape(shape[1:], STRIP_POINTS)
        tile = -(-size // math.prod(strip)), *strip
        tiles = sorted(_geometry.tiles(shape, tile), key=lambda tile: (tile[1:], tile[0]))
    corners = [(axes.index(axis), start) for axis, (start, _) in enumerate(box)]
    return [tuple((tile[n][0] + at, tile[n][1] + at) for n, at in corners) for tile in tiles]


def _slowest_first(kernel: Kernel) -> list[int]:
    """The loop's axes in the order in which they lie in the memory of a field."""
    for array in kernel.arrays:
        axes = (along.axis for along in array.at)
        strides = dict(zip(axes, array.memory.strides or (), strict=False))
        if strides.keys() >= set(range(len(kernel.shape))):
            return sorted(range(len(kernel.shape)), key=lambda axis: -abs(strides[axis]))
    return list(range(len(kernel.shape)))


def _bounds(at: Access, tile: Box) -> Iterator[Box]:
    """Boxes of an array around all that a loop reaches in a tile."""
    along_axes = ([run.indices for run in along.runs_in(tile)] for along in at)
    return itertools.product(*([(r.start, r.stop) for r in ranges] for ranges in along_axes))


def _drained_after(kernels: list[Kernel], visits: list[_Visit]) -> list[list[tuple[int, Box, int]]]:
    """For each visit, the kernel, tile and output of each buffer that no later one needs."""
    delayed = {x.memory for kernel in kernels for x in kernel.outputs if x.is_delayed}
    reads: dict[Memory, list[tuple[int, Box]]] = {memory: [] for memory in delayed}
    for number, visit in enumerate(visits if delayed else ()):
        for load in (load for load in kernels[visit.kernel].loads if load.memory in delayed):
            reads[load.memory] += [(number, box) for box in _bounds(load.at, visit.tile)]
    times = {x: np.array([number for number, _ in reads[x]], int) for x in delayed}
    boxes = {x: np.array([box for _, box in reads[x]], int) for x in delayed}
    drained: list[list[tuple[int, Box, int]]] = [[] for _ in visits]
    last_visits = {(visit.kernel, visit.tile): number for number, visit in enumerate(visits)}
    for (kernel, tile), filled in last_visits.items():
        for number, output in enumerate(kernels[kernel].outputs):
            due = len(visits) - 1 if output.has_aliases else filled
            if output.is_delayed and reads[output.memory]:
                written = np.array(next(_bounds(output.at, tile)), int).reshape(-1, 2)
                read = boxes[output.memory].reshape(len(reads[output.memory]), -1, 2)
                meets = ((read[..., 0] < written[:, 1]) & (written[:, 0] < read[..., 1])).all(1)
                due = times[output.memory][meets].max(initial=due)
            if output.is_buffered:
                drained[due].append((kernel, tile, number))
    return drained
