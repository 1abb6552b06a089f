"""A round of cosine and sine transforms. cuFFT has none, so they follow their `Recipe`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .... import _device, _geometry
from ...._device import Array
from ...._geometry.boxes import Shape
from ...._geometry.pieces import Piece
from ...._transport import Memory
from ..._kinds import AxisTransform, Trig
from ..._planner.schedule import Compute
from . import layouts
from .layouts import Call, Strided
from .resources import SCRATCH, Copies, Resources, in_one_piece, in_scratch

SMALLEST_TILE, TILE_SHARE = 2**22, 1 / 16
"""Lines go through complex scratch in tiles of so many points, or of that share of the round."""


class TrigRound:
    """The axes are transformed one after another, in the sink if that is one piece."""

    def __init__(self, compute: Compute, resources: Resources) -> None:
        stage, source, sink = compute.stage, compute.source, compute.sink
        self._resources, self._dtype = resources, source.dtype
        given, wanted = in_one_piece(source), in_one_piece(sink)
        if source.has_gaps:  # The sink may lie where the kept modes do.
            wanted = None
        self._has_gaps = source.has_gaps
        self._second = wanted or in_scratch(sink.box, sink.dtype, range(len(sink.box)))
        self._first = given or self._second
        self._collect = None if given else Copies(source.pieces, [self._second], source.dtype)
        self._deal = None if wanted else Copies([self._second], sink.pieces, sink.dtype)
        resources.require([self._second])
        taken = None if wanted else self._second
        self._axes = [
            _Axis(transform, compute, stage.scale if i == 0 else 1, taken, resources)
            for i, transform in enumerate(stage.transforms)
        ]

    def __call__(self, memory: Memory) -> None:
        memory.arrays[SCRATCH] = self._resources.scratch
        source, sink = (memory.view(piece, self._dtype) for piece in (self._first, self._second))
        if self._collect:
            if self._has_gaps:
                source[...] = 0
            self._collect(memory)
        for axis in self._axes:
            axis(memory, source, sink)
            source = sink
        if self._deal:
            self._deal(memory)


class _Tile(NamedTuple):
    place: tuple[slice, ...]
    modes: Piece
    calls: list[Call]


class _Axis:
    """The transforms along one axis, a tile of whole lines at a time."""

    def __init__(
        self,
        transform: AxisTransform,
        compute: Compute,
        scale: float,
        taken: Piece | None,
        resources: Resources,
    ) -> None:
        axis, n, kind = transform
        assert isinstance(kind, Trig)
        shape, recipe = compute.source.shape, kind.recipe(n)
        self._resources, self._n, self._slots = resources, n, len(recipe.takes)
        self._dtype = np.result_type(compute.source.dtype, np.complex64)
        # Lines come last in the scratch only if they do in the block, so that accesses coalesce.
        self._is_last = axis == len(shape) - 1
        others = [a for a in range(len(shape)) if a != axis]
        self._order = [*others, axis] if self._is_last else [axis, *others]

        def table(values: Array, dtype: np.dtype[np.generic]) -> Array:
            along = (n,) if self._is_last else (n, *[1] * len(others))
            return _device.put(values.astype(dtype).reshape(along), "gpu")

        # For each point, the first slot of the FFT that takes it, or that gives it.
        ins, outs = (np.unique(x, return_index=True)[1][:n] for x in (recipe.takes, recipe.puts))
        index = np.dtype(np.int64)
        self._inwards = table(ins, index), table(recipe.before[ins], self._dtype)
        self._outwards = table(outs, index), table(recipe.after[outs] * scale, self._dtype)
        points = min(max(SMALLEST_TILE, TILE_SHARE * math.prod(shape)), layouts.MOST_POINTS)
        tile_shape = _geometry.tile_shape(shape, int(points * n / self._slots), [axis])
        self._tiles = [
            _Tile(_geometry.slices(box), *self._modes(_geometry.extent(box), axis, taken))
            for box in _geometry.tiles(shape, tile_shape)
        ]

    def _modes(self, shape: Shape, axis: int, taken: Piece | None) -> tuple[Piece, list[Call]]:
        lines = math.prod(shape) // shape[axis]
        matrix = (lines, self._slots) if self._is_last else (self._slots, lines)
        piece = in_scratch(_geometry.whole(matrix), self._dtype, (0, 1), taken)
        strided = Strided(matrix, piece.strides, self._dtype)
        if not (calls := layouts.calls(strided, strided, (int(self._is_last),))):
            raise ValueError(f"cuFFT takes at most {layouts.MOST_POINTS} points along an axis.")
        self._resources.require([piece], calls)
        return piece, calls

    def __call__(self, memory: Memory, source: Array, sink: Array) -> None:
        parts = [(source, sink)]
        if source.dtype.kind == "c":
            parts = [(source.real, sink.real), (source.imag, sink.imag)]
        for place, piece, calls in self._tiles:
            modes = memory.view(piece, self._dtype)
            sizes = self._n, self._slots, 1 if self._is_last else piece.shape[1]
            for ends in parts:
                x, y = (end[place].transpose(self._order) for end in ends)
                if self._slots > self._n:
                    modes[...] = 0
                _spread()(x, *self._inwards, *sizes, modes)
                self._resources.transform(calls, modes, modes, -1)
                _pick()(modes, *self._outwards, *sizes, y)


# The points of a line lie `step` apart, in the tile and in its modes.
_PARAMETERS = "int64 slot, C factor, int64 n, int64 slots, int64 step"
_MODE = "modes[(i / (n * step) * slots + slot) * step + i % step]"


@functools.cache
def _spread() -> Callable[..., Array]:
    kernel: Callable[..., Array] = _device.cupy().ElementwiseKernel(
        f"T x, {_PARAMETERS}", "raw C modes", f"{_MODE} = factor * x", "mpibridge_trig_in"
    )
    return kernel


@functools.cache
def _pick() -> Callable[..., Array]:
    kernel: Callable[..., Array] = _device.cupy().ElementwiseKernel(
        f"raw C modes, {_PARAMETERS}", "T y", f"y = (factor * {_MODE}).real()", "mpibridge_trig_out"
    )
    return kernel
