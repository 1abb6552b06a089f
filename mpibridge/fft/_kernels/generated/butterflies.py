"""Butterflies: the DFTs of a few points, written out in full so that they stay in registers.

All compute ``y[k] = sum(x[j] * exp(sign * 2 pi i j k / n))``.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .vectors import Complex, Vector, total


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


def butterfly(x: Sequence[Complex], sign: int) -> list[Complex]:
    n = len(x)
    if n == 1:
        return list(x)
    if n == 2:
        return [x[0] + x[1], x[0] - x[1]]
    smallest = prime_factors(n)[0]
    if smallest == n:
        return _odd_prime(x, sign)
    return _cooley_tukey(x, 4 if n % 4 == 0 and n > 4 else smallest, sign)


def _cooley_tukey(x: Sequence[Complex], p: int, sign: int) -> list[Complex]:
    """``n = p * q``: `p` DFTs of `q` points, and then `q` DFTs of `p` points."""
    n, q = len(x), len(x) // p
    if math.gcd(p, q) == 1:  # Good and Thomas number the points so that no twiddle is needed.
        inner = [butterfly([x[(q * j + p * i) % n] for i in range(q)], sign) for j in range(p)]
        outer = [butterfly([inner[j][k] for j in range(p)], sign) for k in range(q)]
        return [outer[k % q][k % p] for k in range(n)]
    inner = [butterfly(x[j::p], sign) for j in range(p)]
    twiddled = [[_turned(inner[j][k], j * k, n, sign) for j in range(p)] for k in range(q)]
    outer = [butterfly(points, sign) for points in twiddled]
    return [outer[k % q][k // q] for k in range(n)]


def _odd_prime(x: Sequence[Complex], sign: int) -> list[Complex]:
    """Points `j` and ``n - j`` share their cosines and sines, and so do modes `k` and ``n - k``."""
    n, half = len(x), range(1, len(x) // 2 + 1)
    sums, differences = [x[j] + x[n - j] for j in half], [x[j] - x[n - j] for j in half]
    y = {0: total([x[0], *sums])}
    for k in half:
        w = roots([j * k for j in half], n, sign)
        even = total([x[0], *(z * float(c) for z, c in zip(sums, w.real, strict=True))])
        odd = total([z * float(s) for z, s in zip(differences, w.imag, strict=True)]).times_i()
        y[k], y[n - k] = even + odd, even - odd
    return [y[k] for k in range(n)]


def _turned(z: Complex, k: int, n: int, sign: int) -> Complex:
    """`z` times a constant root of unity."""
    if 4 * k % n == 0:
        for _ in range(4 * k // n % 4):
            z = z.times_i(sign)
        return z
    w, code = complex(roots(k, n, sign)), z.re.code
    return z * Complex(Vector.constant(code, w.real), Vector.constant(code, w.imag))
