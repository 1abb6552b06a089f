"""Every kind of transform of a line, by way of one complex DFT.

No transform mixes two lines, so a NaN stays in its own.
"""

from __future__ import annotations

from typing import Protocol

import numpy as np

from ..._kinds import Fourier, Trig
from .butterflies import roots
from .code import Code, Index
from .passes import Line, Passes
from .records import Sweep
from .vectors import Complex, Factors, Vector

UNTANGLING = 0.3
"""The share of the work of a real transform that is not its DFT."""


class Source(Protocol):
    def load(self, j: Index) -> Complex: ...
    def load_real(self, j: Index) -> Vector: ...


class Sink(Protocol):
    def store(self, j: Index, z: Complex) -> None: ...
    def store_real(self, j: Index, x: Vector) -> None: ...


def spare_line(code: Code, sweep: Sweep) -> Line:
    """Room for a line at any point of its transform, and for a square of vectors beyond it."""
    is_halved = isinstance(sweep.kind, Fourier) and sweep.kind.is_real and sweep.points % 2 == 0
    return Line(code, (sweep.points + 2) * (1 if is_halved else 2) + code.lanes)


def transform(passes: Passes, sweep: Sweep, source: Source, sink: Sink, spare: Line) -> None:
    """`source`, `sink` and `spare` may all be the same memory."""
    kind, n = sweep.kind, sweep.points
    if isinstance(kind, Trig):
        _trig(passes, kind, n, sweep.dtype.kind == "c", source, sink, spare)
    elif kind is Fourier.REAL_TO_COMPLEX:
        (_odd_real_to_complex if n % 2 else _real_to_complex)(passes, n, source, sink, spare)
    elif kind is Fourier.COMPLEX_TO_REAL:
        (_odd_complex_to_real if n % 2 else _complex_to_real)(passes, n, source, sink, spare)
    else:
        passes.dft(n, kind.sign, source.load, sink.store)


def _real_to_complex(passes: Passes, n: int, source: Source, sink: Sink, spare: Line) -> None:
    """The even and the odd points are the real and imaginary parts of a line half as long."""

    def pair(j: Index) -> Complex:
        return Complex(source.load_real(j * 2), source.load_real(j * 2 + 1))

    passes.dft(n // 2, -1, pair, spare.store, 1 - UNTANGLING)
    first = spare.load(0)
    sink.store(0, Complex.of_real(first.re + first.im))
    sink.store(n // 2, Complex.of_real(first.re - first.im))
    _untangle(passes, n, -1, spare, sink)


def _complex_to_real(passes: Passes, n: int, source: Source, sink: Sink, spare: Line) -> None:
    """The imaginary parts of the first and the last mode are ignored, as NumPy ignores them."""

    def unpair(j: Index, z: Complex) -> None:
        sink.store_real(j * 2, z.re)
        sink.store_real(j * 2 + 1, z.im)

    first, last = source.load(0).re, source.load(n // 2).re
    spare.store(0, Complex(first + last, first - last))
    _untangle(passes, n, +1, source, spare)
    passes.dft(n // 2, +1, spare.load, unpair, 1 - UNTANGLING)


def _untangle(passes: Passes, n: int, sign: int, source: Source, sink: Sink) -> None:
    """Convert between the half-length line's modes and the real line's, but for mode 0."""
    code, m, weight = passes.code, n // 2, 0.5 if sign < 0 else 1
    twiddles = Factors(code, weight * sign * 1j * roots(np.arange(m // 2 + 1), n, sign))
    with code.loop(m // 2 + 1, 1) as k:
        passes.meanwhile(UNTANGLING / max(m // 2, 1))
        low, high = source.load(k), source.load(m - k).conjugate()
        even, odd = (low + high) * weight, (low - high) * twiddles[k]
        sink.store(k, even + odd)
        sink.store(m - k, (even - odd).conjugate())


def _odd_real_to_complex(passes: Passes, n: int, source: Source, sink: Sink, spare: Line) -> None:
    passes.dft(n, -1, lambda j: Complex.of_real(source.load_real(j)), spare.store)
    sink.store(0, Complex.of_real(spare.load(0).re))
    with passes.code.loop(n // 2 + 1, 1) as k:
        sink.store(k, spare.load(k))


def _odd_complex_to_real(passes: Passes, n: int, source: Source, sink: Sink, spare: Line) -> None:
    spare.store(0, Complex.of_real(source.load(0).re))
    with passes.code.loop(n // 2 + 1, 1) as k:
        mode = source.load(k)
        spare.store(k, mode)
        spare.store(n - k, mode.conjugate())
    passes.dft(n, +1, spare.load, lambda j, z: sink.store_real(j, z.re))


def _trig(
    passes: Passes, trig: Trig, n: int, is_complex: bool, source: Source, sink: Sink, spare: Line
) -> None:
    """Follow the kind's `Recipe`, for the real and the imaginary parts in turn."""
    code, recipe, parts = passes.code, trig.recipe(n), 1 + is_complex
    takes, puts = code.table(recipe.takes * parts), code.table(recipe.puts * parts)
    before, after = Factors(code, recipe.before), Factors(code, recipe.after)
    if source is not spare:
        _copy(code, n, is_complex, source, spare)
    with code.loop(parts) as part:

        def load(j: Index) -> Complex:
            return before[j] * spare.load_real(code.load(takes + j * 8) + part)

        def store(k: Index, z: Complex) -> None:
            spare.store_real(code.load(puts + k * 8) + part, (z * after[k]).re)

        passes.dft(len(recipe.takes), -1, load, store)
    if sink is not spare:
        _copy(code, n, is_complex, spare, sink)


def _copy(code: Code, n: int, is_complex: bool, source: Source, sink: Sink) -> None:
    with code.loop(n) as j:
        if is_complex:
            sink.store(j, source.load(j))
        else:
            sink.store_real(j, source.load_real(j))
