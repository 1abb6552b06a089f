"""The transform of one long signal, in natural order, built from transforms of a matrix."""

from __future__ import annotations

import math
from types import ModuleType

import numpy as np

from ... import _device, _geometry, _transport
from ..._array import DistArray
from ..._array.layout import Layout
from ..._base.choices import Norm
from ..._device import Array
from ..._geometry.boxes import Partition
from .._kinds import Inexact
from .._transform import Transform
from . import native

_TILE = (64, 256)
"""The CPU transposes a matrix in tiles of this shape, which stay in its cache."""


def _onto(u: DistArray, layout: Layout, copy: bool = True) -> DistArray:
    """`u` on another layout, cut or padded with zeros to its length."""
    if not copy and u.layout._partition == layout._partition:
        return u
    block = _transport.moved(u.local, u.layout._partition, layout._partition, layout._group)
    return DistArray._wrap(block, layout)


def _indices(layout: Layout, axis: int, xp: ModuleType) -> Array:
    return xp.arange(*layout._box[axis], dtype=np.int64)


class _Factored:
    """The four-step FFT of ``n = rows * columns`` points, taken as a matrix in C order.

    The columns are transformed, multiplied by twiddle factors, and transposed. Transforming the
    columns of that leaves the modes in their natural order.
    """

    def __init__(
        self, rows: int, columns: int, like: Transform, dtype: Inexact, norm: Norm
    ) -> None:
        given, xp = like.physical, _device.namespace(like.device)
        grid = (given._group.size,)

        def matrix(shape: tuple[int, int], axis: int) -> Layout:
            return given._with(Partition.even(shape, grid, [axis]))

        def flat(of: Layout) -> Layout:
            edges = tuple(edge * of.shape[1] for edge in of._partition.edges[0])
            return given._with(Partition((rows * columns,), grid, (0,), (edges,)))

        self._by_row, self._by_column = matrix((rows, columns), 0), matrix((rows, columns), 1)
        self._turned = matrix((columns, rows), 0)
        self.layout, self.result_layout = flat(self._by_row), flat(self._turned)
        self._like = like._replace(dtype=dtype, axes=(0,), kinds=("fft",), norm=norm)
        self._engines: dict[bool, list[native.NativeEngine]] = {}
        turns = _indices(self._turned, 0, xp)[:, None] * xp.arange(rows) / (rows * columns)
        self._twiddles = xp.exp(-2j * math.pi * turns).astype(dtype)

    def prepare(self, forward: bool) -> None:
        if forward in self._engines:
            return
        engines = []
        for ends in ((self._by_row, self._by_column), (self._turned, self._turned)):
            physical, spectral = ends if forward else ends[::-1]
            engines.append(
                native.NativeEngine(self._like._replace(physical=physical, spectral=spectral))
            )
            engines[-1].prepare(forward)
        self._engines[forward] = engines

    def connect(self) -> None:
        """Ranks may have cached other directions than this call's, so they prepare them all."""
        for forward in sorted(
            {f for fs in self.layout._group.allgather([*self._engines]) for f in fs}
        ):
            self.prepare(forward)
            for engine in self._engines[forward]:
                engine.connect()

    def explain(self) -> list[str]:
        lines = [
            f"The signal is transformed in two steps, as a matrix of shape {self._by_row.shape}."
        ]
        for engines in self._engines.values():
            for step, engine in enumerate(engines, start=1):
                lines += [f"Step {step}:", *("  " + line for line in engine.explain())]
        return lines

    def __call__(self, u: DistArray, forward: bool = True, out: Array | None = None) -> DistArray:
        """The result is on `result_layout`, in the contiguous block `out` if that is given."""
        first, second = self._engines[forward]
        block = _onto(u, self.layout, copy=False).local.reshape(self._by_row.local_shape)
        block = first.run(forward, DistArray._wrap(block, self._by_row), None).local.T
        out = _device.aligned(block.shape, block.dtype, u.device) if out is None else out
        turned = DistArray._wrap(out.reshape(block.shape), self._turned)
        tiles = (
            _geometry.tiles(block.shape, _TILE)
            if u.device == "cpu"
            else [_geometry.whole(block.shape)]
        )
        for tile in map(_geometry.slices, tiles):
            twiddles = self._twiddles[tile] if forward else self._twiddles[tile].conj()
            u.xp.multiply(block[tile], twiddles, out=turned.local[tile])
        second.run(forward, turned, turned)
        return DistArray._wrap(turned.local.reshape(-1), self.result_layout)


class _Chirped:
    """Bluestein's forward FFT of any length: a convolution, of a length that factors."""

    def __init__(self, n: int, like: Transform, dtype: Inexact) -> None:
        rows = 1 << (max(2 * n - 2, 1).bit_length() + 1) // 2
        columns = -(-(2 * n - 1) // rows // 16) * 16 if n > 256 else rows
        self._fft, self._n, self._dtype = (
            _Factored(rows, columns, like, dtype, "backward"),
            n,
            dtype,
        )
        self._xp = _device.namespace(like.device)
        self._fft.prepare(forward=True)
        self.layout = self._fft.layout
        self._chirp = self._chirp_at(_indices(self.layout, 0, self._xp))
        self._response: DistArray | None = None

    def _chirp_at(self, j: Array) -> Array:
        """``exp(-i pi j**2 / n)`` below `n`, with the square reduced before it can overflow."""
        period, high, low = 2 * self._n, j >> 20, j & (2**20 - 1)
        square = ((j * high % period << 20) + j * low) % period
        return (self._xp.exp(-2j * math.pi * (square / period)) * (j < self._n)).astype(self._dtype)

    def connect(self) -> None:
        """Transform the kernel of the convolution, unless every rank's cache still has it."""
        self._fft.connect()
        if not any(self.layout._group.allgather(self._response is None)):
            return
        (length,), j = self.layout.shape, _indices(self.layout, 0, self._xp)
        kernel = self._chirp_at(self._xp.minimum(j, length - j)).conj() / length
        self._response = self._fft(DistArray._wrap(kernel, self.layout))

    def explain(self) -> list[str]:
        reason = "does not factor into enough rows, so Bluestein's convolution pads it"
        return [f"The length {self._n} {reason}.", *self._fft.explain()]

    def __call__(self, u: DistArray) -> DistArray:
        assert self._response is not None
        u = _onto(u, self.layout)
        u.local *= self._chirp
        u = self._fft(u)
        u.local *= self._response.local
        # The inverse, by the forward transform.
        u = _onto(self._fft(u.conj()), self.layout, copy=False).conj()
        u.local *= self._chirp
        return u


class LineEngine:
    """Every kind of 1-D transform, through one complex FFT."""

    def __init__(self, transform: Transform) -> None:
        self._transform, length = transform, transform.along(0).period
        self._dtype = np.result_type(transform.dtype, np.complex64)
        rows = next(d for d in range(math.isqrt(length), 0, -1) if length % d == 0)
        self._fft: _Factored | _Chirped
        self._plain: _Factored | None = None
        """The FFT, if it is the whole transform, scaling included."""
        # With fewer rows than ranks, some would hold far more than their share.
        if rows < min(transform.physical._group.size, math.isqrt(length) // 2):
            self._fft = _Chirped(length, transform, self._dtype)
        elif transform.kind_of(0) == "fft":
            self._fft = self._plain = _Factored(
                rows, length // rows, transform, self._dtype, transform.norm
            )
        else:
            self._fft = _Factored(rows, length // rows, transform, self._dtype, "backward")
            self._fft.prepare(forward=True)

    def prepare(self, forward: bool) -> None:
        if self._plain:
            self._plain.prepare(forward)

    def connect(self) -> None:
        self._fft.connect()

    def explain(self) -> list[str]:
        return self._fft.explain()

    def run(self, forward: bool, u: DistArray, out: DistArray | None) -> DistArray:
        layout, dtype = self._transform.result(forward)
        with _device.current(u.local):
            if self._plain:
                has_room = (
                    out is not None
                    and out.local.flags.c_contiguous
                    and layout._is(self._plain.result_layout)
                )
                result = self._plain(
                    u, forward, out.local if out is not None and has_room else None
                )
                if out is not None and has_room:
                    return out
                block = _onto(result, layout, copy=False)._local
            else:
                way = self._trig if self._transform.trigs(forward) else self._fourier
                block = way(forward, u, layout) * self._transform.scale(forward)
            if out is None:
                return DistArray._wrap(block.astype(dtype, copy=False), layout)
            out.local[...] = block
            return out

    def _apply(self, block: Array, source: Layout, target: Layout) -> Array:
        signal = DistArray._wrap(block.astype(self._dtype, copy=False), source)
        return _onto(self._fft(signal), target, copy=False).local

    def _fourier(self, forward: bool, u: DistArray, layout: Layout) -> Array:
        if forward:
            return self._apply(u.local, u.layout, layout)
        if self._transform.halved is None:
            return self._apply(u.local.conj(), u.layout, layout).conj()
        k = _indices(u.layout, 0, u.xp)
        mirrored = (k != 0) & (2 * k != layout.shape[0])  # These modes stand for two.
        return self._apply(u.local.conj() * (1 + mirrored), u.layout, layout).real

    def _trig(self, forward: bool, u: DistArray, layout: Layout) -> Array:
        trig, (n,), xp = self._transform.trigs(forward)[0], u.shape, u.xp
        before, after = trig.twiddles(_indices(u.layout, 0, xp), _indices(layout, 0, xp), n, xp)
        block: Array = u.local.astype(self._transform.dtype)
        trig.weigh_ends(block, 0, n, output=False, start=u.layout._box[0][0])
        parts = [block.real, block.imag] if block.dtype.kind == "c" else [block]
        real, *imag = (
            (self._apply(part * before, u.layout, layout) * after).real for part in parts
        )
        block = real + 1j * imag[0] if imag else real
        trig.weigh_ends(block, 0, n, output=True, start=layout._box[0][0])
        return block
