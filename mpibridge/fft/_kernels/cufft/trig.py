"""A round of cosine and sine transforms. cuFFT has none, so they follow `trig_tables`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .... import _device, _geometry
from ...._device import Array
from ...._geometry.pieces import Piece
from ...._transport import Memory
from ..._kinds import AxisTransform, Inexact, Trig
from ..._planner.schedule import Compute
from . import layouts
from .layouts import Call, Strided
from .resources import SCRATCH, Copies, Resources, in_one_piece, in_scratch
from .trig_tables import Table, tables

SMALLEST_TILE, TILE_SHARE = 2**22, 1 / 16
"""Lines go through complex scratch in tiles of so many points, or of that share of the round."""

_WARP = 32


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
            _Axis(transform, self._second, source.dtype, 1 if i else stage.scale, taken, resources)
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
    """The transforms along one axis, a tile of whole lines at a time.

    The real and the imaginary parts of complex data are lines of their own.
    """

    def __init__(
        self,
        transform: AxisTransform,
        sink: Piece,
        dtype: Inexact,
        scale: float,
        taken: Piece | None,
        resources: Resources,
    ) -> None:
        axis, n, kind = transform
        assert isinstance(kind, Trig)
        spread, pick = tables(kind, n)
        self._resources, self._axis, self._n = resources, axis, n
        self._dtype, self._parts = np.result_type(dtype, np.complex64), 1 + (dtype.kind == "c")
        self._slots = spread.places.shape[1]
        self._inwards, self._outwards = self._uploaded(spread, 1), self._uploaded(pick, scale)
        # Lines lie side by side in the scratch if they do in the sink, so that accesses coalesce.
        shape = sink.shape
        order = sorted(range(len(shape)), key=lambda a: (shape[a] > 1, -sink.strides[a]))
        self._is_last, self._others = order[-1] == axis, [a for a in order if a != axis]
        points = min(max(SMALLEST_TILE, TILE_SHARE * math.prod(shape)), layouts.MOST_POINTS)
        tile_shape = _geometry.tile_shape(
            shape, int(points * n / self._slots / self._parts), [axis]
        )
        self._tiles = [
            _Tile(_geometry.slices(box), *self._modes(_geometry.volume(box) // n, taken))
            for box in _geometry.tiles(shape, tile_shape)
        ]

    def _uploaded(self, table: Table, scale: float) -> tuple[Array, Array, int]:
        places, weights = (
            table.places.astype(np.uint32),
            (table.weights * scale).astype(self._dtype),
        )
        return _device.put(places.ravel(), "gpu"), _device.put(weights.ravel(), "gpu"), len(places)

    def _modes(self, lines: int, taken: Piece | None) -> tuple[Piece, list[Call]]:
        """A matrix with a row for each line."""
        matrix, order = (lines * self._parts, self._slots), (0, 1) if self._is_last else (1, 0)
        piece = in_scratch(_geometry.whole(matrix), self._dtype, order, taken)
        strided = Strided(matrix, piece.strides, self._dtype)
        if not (calls := layouts.calls(strided, strided, (1,))):
            raise ValueError(f"cuFFT takes at most {layouts.MOST_POINTS} points along an axis.")
        self._resources.require([piece], calls)
        return piece, calls

    def _lines(self, tile: Array) -> tuple[Array, int]:
        """The first real number of each line, and the step to its next, in numbers."""
        real = np.finfo(self._dtype).dtype
        shape = (*(tile.shape[a] for a in self._others), self._parts)
        strides = (*(tile.strides[a] for a in self._others), real.itemsize)
        return _device.view(tile, shape, real, 0, strides), tile.strides[
            self._axis
        ] // real.itemsize

    def __call__(self, memory: Memory, source: Array, sink: Array) -> None:
        for place, piece, calls in self._tiles:
            modes, lines = memory.view(piece, self._dtype), piece.shape[0]
            steps = (stride // self._dtype.itemsize for stride in piece.strides)
            lanes = self._parts if self._is_last else min(_WARP, lines)
            sizes, threads = (self._n, self._slots, lanes, *steps), -(-lines // lanes) * lanes
            flat = _device.view(modes, (modes.size,), self._dtype, 0, (self._dtype.itemsize,))
            (x, x_step), (y, y_step) = self._lines(source[place]), self._lines(sink[place])
            _spread()(x, x_step, *self._inwards, *sizes, flat, size=threads * self._slots)
            self._resources.transform(calls, modes, modes, -1)
            _pick()(flat, y_step, *self._outwards, *sizes, y, size=threads * ((self._n + 1) // 2))


_PARAMETERS = (
    "int64 step, raw uint32 places, raw C weights, int32 terms, "
    "uint32 n, uint32 slots, uint32 lanes, int64 line_step, int64 slot_step"
)

# So many `lanes` of lines go together from end to end, so what is read twice is still in the cache.
_THREAD = """
    const unsigned thread = i, point = thread / lanes % count;
    const ptrdiff_t line = thread / lanes / count * lanes + thread % lanes;
    if (line >= firsts.size()) continue;
"""


@functools.cache
def _spread() -> Callable[..., Array]:
    code = f"""
        const unsigned count = slots;
        {_THREAD}
        const T* x = &firsts[line];
        C sum(0);
        for (ptrdiff_t t = 0, at = point; t < terms; t++, at += slots) {{
            sum += weights[at] * x[places[at] * step];
        }}
        modes[line * line_step + point * slot_step] = sum;
    """
    kernel: Callable[..., Array] = _device.cupy().ElementwiseKernel(
        f"raw T firsts, {_PARAMETERS}", "raw C modes", code, "mpibridge_trig_in"
    )
    return kernel


@functools.cache
def _pick() -> Callable[..., Array]:
    """A thread writes two real numbers, half a line apart."""
    code = f"""
        const unsigned count = (n + 1) / 2;
        {_THREAD}
        T* y = &firsts[line];
        for (ptrdiff_t k = point; k < n; k += count) {{
            T sum = 0;
            for (ptrdiff_t t = 0, at = k; t < terms; t++, at += n) {{
                sum += (weights[at] * modes[line * line_step + places[at] * slot_step]).real();
            }}
            y[k * step] = sum;
        }}
    """
    kernel: Callable[..., Array] = _device.cupy().ElementwiseKernel(
        f"raw C modes, {_PARAMETERS}", "raw T firsts", code, "mpibridge_trig_out"
    )
    return kernel
