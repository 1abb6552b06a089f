"""One stage on the CPU, a cache-sized tile at a time.

A tile is collected from the incoming pieces into scratch memory, transformed there, and dealt out
to the outgoing pieces. So the block passes through main memory once per stage, and packing and
unpacking cost no pass of their own. Where a side is one piece, FFTW can also reach it directly.
That saves a copy, but its accesses suit some caches and strides badly, so it has to be timed.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Executor, wait
from operator import setitem
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _boxes
from .._boxes import Box, Shape
from . import _sides
from ._fftw import Chain, Method, Tile, scratch_bytes
from ._sides import Piece, Side
from ._transform import Call, View, Work, perform

RUN_BYTES = 256
"""The shortest run of memory worth fetching: a few cache lines."""

Index = tuple[slice, ...]
Job = tuple[int, Shape, Index]
"""A tile: the number of its cell, its shape, and where it lies in the cell's pieces."""


class Tiling:
    """The cells of a stage, and the ways to cut them into tiles."""

    def __init__(self, source: Side, sink: Side, regions: Sequence[Box], work: Work) -> None:
        self.source, self.sink, self.work = source, sink, work
        self.axes = axes = {*work.fourier, *work.trigs}
        self.cells = _sides.cells(source, sink, axes, regions)
        self.rounds = [
            [i for i, cell in enumerate(self.cells) if _boxes.intersect(cell.box, region)]
            for region in regions
        ]
        # The axes behind these are joined, so that a tile can have any width there.
        self.lead = lead = max(axes) + 1
        for cell in self.cells:
            for piece in (*cell.sources, *cell.sinks):
                for axis in range(lead + 1, len(piece.frame)):
                    if piece.place[axis] != (0, piece.frame[axis]):
                        self.lead = lead = axis
        self._itemsize = max(source.dtype.itemsize, sink.dtype.itemsize)
        self._shape = (sink if work.forward else source).shape
        self.extents = [self._joined(_boxes.extent(cell.box)) for cell in self.cells]
        self.reads, self.writes = (
            len(side.pieces) == 1 and not side.sparse and not work.trigs for side in (source, sink)
        )
        # A sole pass that is complex-to-real would overwrite its input, and scaling needs scratch.
        if len(axes) == 1 and (sink.dtype.kind == "f" or (self.writes and work.scale != 1)):
            self.reads = False

    def _joined(self, shape: Shape) -> Shape:
        shape = tuple(self._shape[a] if a in self.axes else n for a, n in enumerate(shape))
        return (*shape[: self.lead], math.prod(shape[self.lead :]))[: len(shape)]

    def tile(self, method: Method) -> Shape:
        extent = max(self.extents, key=math.prod)
        run = max(1, RUN_BYTES // self._itemsize)
        elements = max(method.tile_bytes // self._itemsize, 1)
        return _boxes.tile_shape(extent, elements, self.axes, run)

    def ends(self, shape: Shape) -> tuple[Tile, Tile]:
        """A tile before and after its transforms."""
        before, after = (
            Tile(tuple(s.shape[a] if a in self.axes else n for a, n in enumerate(shape)), s.dtype)
            for s in (self.source, self.sink)
        )
        return before, after

    def scratch_bytes(self, method: Method) -> int:
        """A remainder can need more than a whole tile, if only its rows are padded."""
        tile = self.tile(method)
        widths = {extent[-1] % tile[-1] or tile[-1] for extent in self.extents} | {tile[-1]}
        return max(scratch_bytes(*self.ends((*tile[:-1], n)), self.work, method) for n in widths)

    def jobs(self, method: Method) -> list[list[Job]]:
        """The tiles of each round."""
        tile = self.tile(method)
        batch = set(range(len(tile))) - self.axes
        tiles = {
            extent: [
                (_boxes.extent(box), _across(box, batch)) for box in _boxes.tiles(extent, tile)
            ]
            for extent in set(self.extents)
        }
        return [[(i, *t) for i in cells for t in tiles[self.extents[i]]] for cells in self.rounds]

    def arrays(self, pieces: Sequence[Piece], side: Side, view: View) -> list[NDArray[Any]]:
        arrays = [view(piece, side.dtype) for piece in pieces]
        if self.lead + 1 >= len(side.shape):
            return arrays
        return [array.reshape(*array.shape[: self.lead], -1) for array in arrays]


class Kernel:
    """A stage by one method, with a thread for each of `scratch`.

    `model` gives views like those of a real call, which planning may overwrite.
    """

    def __init__(
        self,
        tiling: Tiling,
        method: Method,
        scratch: Sequence[NDArray[np.uint8]],
        model: View,
        pool: Executor | None = None,
    ) -> None:
        self._tiling, self._pool, self.jobs = tiling, pool, tiling.jobs(method)
        self._chains: list[dict[Shape, tuple[Chain, Chain]]] = [{} for _ in scratch]
        self._indices = [
            [[_across(p.box[: tiling.lead], tiling.axes) for p in pieces] for pieces in cell[1:]]
            for cell in tiling.cells
        ]
        jobs = [job for jobs in self.jobs for job in jobs]
        counts, examples = Counter(job[1] for job in jobs), {job[1]: job for job in reversed(jobs)}
        total = sum(math.prod(shape) * count for shape, count in counts.items())
        for shape, (cell, _, where) in examples.items():
            work, reader, writer = tiling.work, None, None
            if math.prod(shape) * counts[shape] < total / 8:  # A remainder is not worth a search.
                work = work._replace(effort="estimate")
            elif method.keen and work.effort == "measure":
                work = work._replace(effort="keen")
            if method.direct and tiling.reads:
                reader = tiling.arrays(tiling.cells[cell].sources, tiling.source, model)[0][where]
            if method.direct and tiling.writes:
                writer = tiling.arrays(tiling.cells[cell].sinks, tiling.sink, model)[0][where]
            for chains, memory in zip(self._chains, scratch, strict=True):
                arguments = (*tiling.ends(shape), work, memory, method)
                copying = Chain(*arguments)
                chains[shape] = (
                    Chain(*arguments, reader, writer) if method.direct else copying,
                    copying,
                )

    def calls(self, round: int, view: View) -> Iterator[Call]:
        jobs, workers = self.jobs[round], len(self._chains)
        if self._pool is None or len(jobs) < 2:
            yield from self.calls_for(jobs, view)
        else:
            shares = [
                list(self.calls_for(share(jobs, i, workers), view, i)) for i in range(workers)
            ]
            yield _side_by_side, (self._pool, shares)

    def calls_for(self, jobs: Sequence[Job], view: View, worker: int = 0) -> Iterator[Call]:
        tiling, chains = self._tiling, self._chains[worker]
        bound, current = -1, None
        for cell, shape, where in jobs:
            if cell != bound:
                bound, current = cell, None
                sources = tiling.arrays(tiling.cells[cell].sources, tiling.source, view)
                sinks = tiling.arrays(tiling.cells[cell].sinks, tiling.sink, view)
            chain, copying = chains[shape]
            if chain is not copying:
                aiming = chain.aim(sources[0][where], sinks[0][where])
                chain = chain if aiming else copying
                yield from aiming or ()
            if chain is not current:
                current, (reads, writes) = chain, self._indices[cell]
                collect = [] if chain.reads else _pairs(chain.first, reads, sources)
                deal = [] if chain.writes else _pairs(chain.last, writes, sinks)
            for scratch, piece in collect:
                yield setitem, (scratch, ..., piece[where])
            yield from chain.calls
            for scratch, piece in deal:
                yield setitem, (piece[where], ..., scratch)


def share(jobs: list[Job], number: int, parts: int) -> list[Job]:
    return jobs[len(jobs) * number // parts : len(jobs) * (number + 1) // parts]


def _side_by_side(pool: Executor, shares: list[list[Call]]) -> None:
    """FFTW and NumPy's copies let go of the interpreter's lock."""
    others = [pool.submit(perform, calls) for calls in shares[1:] if calls]
    try:
        perform(shares[0])
    finally:
        wait(others)
    for other in others:
        other.result()


def _pairs(
    scratch: NDArray[Any], indices: list[Index], pieces: list[NDArray[Any]]
) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    return [(scratch[index], piece) for index, piece in zip(indices, pieces, strict=True)]


def _across(box: Box, axes: Collection[int]) -> Index:
    """An index that selects `box` along `axes`, and everything along the others."""
    return tuple(slice(*ends) if axis in axes else slice(None) for axis, ends in enumerate(box))
