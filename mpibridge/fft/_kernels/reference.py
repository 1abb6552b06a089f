"""The reference kernel: `numpy.fft` on tiles of a block, and SciPy for cosines and sines."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ... import _geometry
from ..._geometry.boxes import Box, Shape
from ..._geometry.pieces import Piece, cells
from ..._transport import Memory
from .._kinds import AxisTransform, Fourier, Trig
from .._planner.schedule import Compute, Stage
from . import Prepared
from .workers import Workers

TILE_BYTES = 2**18

Values = NDArray[np.inexact]


class _Tile(NamedTuple):
    """Whole lines, with the pieces that hold them and the place of each within the tile."""

    shape: Shape
    sources: list[tuple[Piece, tuple[slice, ...]]]
    sinks: list[tuple[Piece, tuple[slice, ...]]]


class Reference:
    def __init__(self, workers: Workers, reason: str) -> None:
        self._workers, self._reason = workers, reason

    def describe(self, stage: Stage) -> str:
        uses_scipy = any(isinstance(t.kind, Trig) for t in stage.transforms)
        return f"reference, on {'scipy' if uses_scipy else 'numpy'}.fft, because {self._reason}"

    def prepare(self, compute: Compute) -> Prepared:
        return _Round(compute, self._workers)


class _Round:
    def __init__(self, compute: Compute, workers: Workers) -> None:
        self._stage, self._workers = compute.stage, workers
        self._dtypes = compute.source.dtype, compute.sink.dtype
        self._functions = [_function(transform) for transform in compute.stage.transforms]
        tiles = _tiles(compute)
        self._shares = [tiles[i :: workers.count] for i in range(min(workers.count, len(tiles)))]

    def __call__(self, memory: Memory) -> None:
        self._workers.run(self._transform, [(tiles, memory) for tiles in self._shares])

    @np.errstate(all="ignore")  # A NaN or an overflow is no more worth a warning than on a GPU.
    def _transform(self, tiles: list[_Tile], memory: Memory) -> None:
        (source_dtype, sink_dtype), scale = self._dtypes, self._stage.scale
        for shape, sources, sinks in tiles:
            values: Any = memory.view(sources[0][0], source_dtype)
            if values.shape != shape:
                values = np.zeros(shape, source_dtype)
                for piece, place in sources:
                    values[place] = memory.view(piece, source_dtype)
            for function in self._functions:
                values = function(values)
            if scale != 1:
                values *= scale
            for piece, place in sinks:
                memory.view(piece, sink_dtype)[...] = values[place]


def _tiles(compute: Compute) -> list[_Tile]:
    axes, found = compute.stage.axes, []
    elements = TILE_BYTES // compute.source.dtype.itemsize

    def with_lines(box: Box, lines: Box) -> Box:
        return tuple(lines[axis] if axis in axes else ends for axis, ends in enumerate(box))

    def parts(pieces: list[Piece], box: Box) -> list[tuple[Piece, tuple[slice, ...]]]:
        cut = (piece.part(with_lines(box, piece.box)) for piece in pieces)
        return [(piece, _geometry.slices(_geometry.relative(piece.box, box))) for piece in cut]

    for cell in cells(compute.source.pieces, compute.sink.pieces, axes):
        whole = with_lines(cell.box, compute.source.box)
        shape = _geometry.extent(whole)
        for tile in _geometry.tiles(shape, _geometry.tile_shape(shape, elements, axes, run=8)):
            box = _geometry.carried(tile, _geometry.whole(shape), whole)
            found.append(
                _Tile(_geometry.extent(box), parts(cell.sources, box), parts(cell.sinks, box))
            )
    return found


def _function(transform: AxisTransform) -> Callable[[Values], Values]:
    """The unscaled transform, which gives a new array."""
    axis, n, kind = transform
    if isinstance(kind, Fourier):
        norm = "backward" if kind.sign < 0 else "forward"
        return functools.partial(getattr(np.fft, kind.value), n=n, axis=axis, norm=norm)
    import scipy.fft  # The import takes a third of a second.

    function = scipy.fft.dst if kind.sine else scipy.fft.dct

    def trig(values: Values) -> Values:
        values = values.copy()
        kind.weigh_ends(values, axis, n, output=False)
        values = function(values, kind.type, axis=axis, overwrite_x=True)
        kind.weigh_ends(values, axis, n, output=True)
        return values

    return trig
