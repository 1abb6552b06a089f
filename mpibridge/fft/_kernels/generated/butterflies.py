"""Butterflies: the DFTs of a few points, written out in full so that they stay in registers.

All compute ``y[k] = sum(x[j] * exp(sign * 2 pi i j k / n))``.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .vectors import Complex, total

Point = Callable[[], Complex]
"""It writes the instructions that load or compute a point."""

Modes = Iterator[tuple[int, Complex]]


def roots(exponents: ArrayLike, n: int, sign: int) -> NDArray[np.clongdouble]:
    """``exp(sign * 2 pi i exponents / n)``, in extended precision. Quarter turns are exact."""
    quarters, rest = np.divmod(4 * sign * np.asarray(exponents) % (4 * n), n)
    turned = np.exp(1j * np.arcsin(np.longdouble(1)) * rest / n)
    return np.asarray(np.array([1, 1j, -1, -1j])[quarters] * turned)


def prime_factors(n: int) -> list[int]:
    """The prime factors of `n`, in rising order."""
    factors, p = [], 2
    while p * p <= n:
        while n % p == 0:
            factors.append(p)
            n //= p
        p += 1
    return factors + [n] * (n > 1)


def butterfly(x: Sequence[Point], sign: int) -> Modes:
    """Each mode with its number. All points are loaded before the first mode is given.

    A point is loaded only when it is needed, and a mode is given as soon as it is known. LLVM keeps
    that order, which with 16 registers spills a sixth as much as loading all points first.
    """
    n = len(x)
    if n == 1:
        yield 0, x[0]()
    elif n == 2:
        yield from enumerate(_sum_and_difference(x[0](), x[1]()))
    elif (smallest := prime_factors(n)[0]) == n:
        yield from _odd_prime(x, sign)
    else:
        yield from _cooley_tukey(x, 4 if n % 4 == 0 and n > 4 else smallest, sign)


def _sum_and_difference(x: Complex, y: Complex) -> tuple[Complex, Complex]:
    return x + y, x - y


def _cooley_tukey(x: Sequence[Point], p: int, sign: int) -> Modes:
    """``n = p * q``: `p` DFTs of `q` points, and then `q` DFTs of `p` points."""
    n, q = len(x), len(x) // p
    if math.gcd(p, q) == 1:  # Good and Thomas number the points so that no twiddle is needed.
        parts = [[x[(q * j + p * i) % n] for i in range(q)] for j in range(p)]
        numbers, turn = {(k % q, k % p): k for k in range(n)}, 0
    else:
        parts = [list(x[j::p]) for j in range(p)]
        numbers, turn = {(k % q, k // q): k for k in range(n)}, 1
    inner = [dict(butterfly(part, sign)) for part in parts]
    for k in range(q):
        twiddled = [partial(_turned, inner[j][k], turn * j * k, n, sign) for j in range(p)]
        for i, z in butterfly(twiddled, sign):
            yield numbers[k, i], z


def _odd_prime(x: Sequence[Point], sign: int) -> Modes:
    """Points `j` and ``n - j`` share their cosines and sines, and so do modes `k` and ``n - k``."""
    n, half = len(x), range(1, len(x) // 2 + 1)
    sums, differences = zip(*(_sum_and_difference(x[j](), x[n - j]()) for j in half), strict=True)
    first = x[0]()
    yield 0, total([first, *sums])
    for k in half:
        w = roots([j * k for j in half], n, sign)
        even = total([first, *(z * float(c) for z, c in zip(sums, w.real, strict=True))])
        odd = total([z * float(s) for z, s in zip(differences, w.imag, strict=True)]).times_i()
        yield k, even + odd
        yield n - k, even - odd


def _turned(z: Complex, k: int, n: int, sign: int) -> Complex:
    """`z` times a constant root of unity."""
    if 4 * k % n == 0:
        for _ in range(4 * k // n % 4):
            z = z.times_i(sign)
        return z
    w = roots(k, n, sign)  # The cosine is taken out, since the next sum multiplies for free.
    return (z + z.times_i() * float(w.imag / w.real)) * float(w.real)
