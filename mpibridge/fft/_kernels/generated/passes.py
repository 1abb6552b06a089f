"""The complex DFT of a line of any length, as passes of butterflies.

A DFT gets its points from a function `load`, and gives its modes to a function `store`. It has
loaded all points before it stores any mode, so both may use the same memory.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from .butterflies import butterfly, prime_factors, roots
from .code import Code, Index
from .vectors import Complex, Factors, Vector, total

Load = Callable[[Index], Complex]
Store = Callable[[Index, Complex], None]

LAST_RADIX = 16
LARGEST_UNROLLED_PRIME = 13
LARGEST_DIRECT_PRIME = 97
"""A prime `p` costs about `p` operations a point. Beyond this, Bluestein's method is faster."""


class Line:
    """Scratch for a line: real vectors, of which each pair can be taken as one complex vector."""

    def __init__(self, code: Code, reals: int) -> None:
        self._size = code.target.vector_bytes
        self._address = code.allocate(reals * self._size)

    def load_real(self, j: Index) -> Vector:
        return Vector.load(self._address + j * self._size)

    def store_real(self, j: Index, x: Vector) -> None:
        x.store(self._address + j * self._size)

    def load(self, j: Index) -> Complex:
        return Complex(self.load_real(j * 2), self.load_real(j * 2 + 1))

    def store(self, j: Index, z: Complex) -> None:
        self.store_real(j * 2, z.re)
        self.store_real(j * 2 + 1, z.im)


class Passes:
    """Writes DFTs. Each step of the work first calls `meanwhile` with its share of a line's."""

    def __init__(self, code: Code, meanwhile: Callable[[float], None]) -> None:
        self.code, self.meanwhile = code, meanwhile

    def dft(self, n: int, sign: int, load: Load, store: Store, share: float = 1) -> None:
        with self.code.reusing_scratch():
            if max(prime_factors(n), default=1) > LARGEST_DIRECT_PRIME:
                self._bluestein(n, sign, load, store, share)
            else:
                chosen = radices(n, self.code.target.largest_radix)
                self._decimate(chosen, sign, load, store, share / (n * len(chosen)))

    def _decimate(
        self, chosen: tuple[int, ...], sign: int, load: Load, store: Store, share: float
    ) -> None:
        """Cooley and Tukey's decimation in frequency, for ``n = r * m``.

        `m` butterflies of `r` points, with twiddle factors, leave `r` DFTs of `m` points. Each DFT
        is finished before the next begins, so that it stays in the cache even for a long line.
        """
        code, r, m = self.code, chosen[0], math.prod(chosen[1:])
        if m == 1:
            self._butterfly(r, sign, load, store, share)
            return
        pitch = m | 1  # So that the outputs of a butterfly fall into different sets of the cache.
        parts = Line(code, 2 * r * pitch)
        twiddles = Factors(code, roots(np.outer(range(m), range(r)), r * m, sign))
        with code.loop(m) as j:

            def store_twiddled(k: Index, z: Complex) -> None:
                parts.store(k * pitch + j, z if k == 0 else z * twiddles[j * r + k])

            self._butterfly(r, sign, lambda i: load(j + i * m), store_twiddled, share)
        with code.loop(r) as k:
            self._decimate(
                chosen[1:],
                sign,
                lambda j: parts.load(k * pitch + j),
                lambda i, z: store(k + i * r, z),
                share,
            )

    def _butterfly(self, r: int, sign: int, load: Load, store: Store, share: float) -> None:
        self.meanwhile(r * share)
        if max(prime_factors(r), default=1) > LARGEST_UNROLLED_PRIME:
            self._large_prime(r, sign, load, store)
            return
        for k, z in butterfly([functools.partial(load, j) for j in range(r)], sign):
            store(k, z)

    def _large_prime(self, p: int, sign: int, load: Load, store: Store) -> None:
        """The butterfly of an odd prime, with a loop over its modes."""
        code, half = self.code, p // 2
        sums, differences = Line(code, 2 * half), Line(code, 2 * half)
        first = load(0)
        with code.loop(half) as j:
            low, high = load(j + 1), load(p - 1 - j)
            sums.store(j, low + high)
            differences.store(j, low - high)
        store(0, first + _sum_in_halves([sums.load(j) for j in range(half)]))
        modes = range(1, half + 1)
        factors = Factors(code, roots(np.outer(modes, modes), p, sign))
        with code.loop(half) as k:
            w = [factors[k * half + j] for j in range(half)]
            even = first + _sum_in_halves([sums.load(j) * w[j].re for j in range(half)])
            odd = _sum_in_halves([differences.load(j) * w[j].im for j in range(half)]).times_i()
            store(k + 1, even + odd)
            store(p - 1 - k, even - odd)

    def _bluestein(self, n: int, sign: int, load: Load, store: Store, share: float) -> None:
        """As ``2 j k = j**2 + k**2 - (k - j)**2``, a DFT is a convolution, which may be padded."""
        code, m = self.code, _fast_length(2 * n - 1)
        chirp = roots(np.arange(n) ** 2, 2 * n, sign)
        kernel = np.concatenate([chirp, np.zeros(m - 2 * n + 1), chirp[:0:-1]]).conj()
        chirps, response = Factors(code, chirp), Factors(code, np.fft.fft(kernel) / m)
        padded = Line(code, 2 * m)
        with code.loop(n) as j:
            padded.store(j, load(j) * chirps[j])
        with code.loop(m, n) as j:
            padded.store(j, Complex.of_real(Vector.constant(code, 0)))
        self.dft(m, -1, padded.load, lambda k, z: padded.store(k, z * response[k]), share / 2)
        self.dft(m, +1, padded.load, padded.store, share / 2)
        with code.loop(n) as k:
            store(k, padded.load(k) * chirps[k])


def radices(n: int, largest: int) -> tuple[int, ...]:
    """The butterfly of each pass. The last has no twiddles, so it can be larger to save a pass."""
    plain, (rest, remainder) = _split(n, largest), divmod(n, LAST_RADIX)
    if remainder:
        return plain
    return min(plain, (*_split(rest, largest), LAST_RADIX) if rest > 1 else (n,), key=len)


@functools.cache
def _split(n: int, largest: int) -> tuple[int, ...]:
    """The most even split of `n` into the fewest factors that are prime or at most `largest`."""
    primes = prime_factors(n)
    if n <= largest or len(primes) == 1:
        return (n,)
    firsts = {r for r in range(2, largest + 1) if n % r == 0} | {primes[-1]}
    options = (sorted((r, *_split(n // r, largest))) for r in firsts)
    return tuple(min(options, key=lambda option: (len(option), sum(option), option)))


def _fast_length(least: int) -> int:
    lengths = (odd << shift for odd in (1, 3, 5) for shift in range(least.bit_length() + 1))
    return min(length for length in lengths if length >= least)


def _sum_in_halves(terms: list[Complex]) -> Complex:
    """Two chains of additions run side by side, and each gathers less rounding error."""
    return total(terms[::2]) + total(terms[1::2])
