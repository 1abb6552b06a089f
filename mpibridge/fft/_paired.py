"""Real transforms, two lines at a time as one complex line.

For a length with a large prime factor, FFTW's real transform can take twice as long as this.
The lines of a pair share their rounding errors and NaNs, so they must be neighbours along an axis
that is transformed too.
"""

from __future__ import annotations

from operator import setitem
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._boxes import Shape
from ._transform import Call

LARGEST_FAST_FACTOR = 13


def helps(n: int) -> bool:
    for factor in range(2, LARGEST_FAST_FACTOR + 1):
        while n % factor == 0:
            n //= factor
    return n > 1


def shape(real: Shape, axes: Shape) -> Shape:
    """That of the complex lines. They lie along the last of `axes`, and pair along the other."""
    return tuple((n + 1) // 2 if axis == axes[0] else n for axis, n in enumerate(real))


def around(
    real: NDArray[Any], lines: NDArray[Any], modes: NDArray[Any], axes: Shape, forward: bool
) -> tuple[list[Call], list[Call]]:
    """What comes before and after the transform of `lines`. The two ends may share memory."""
    x, z, y = (np.moveaxis(array, axes, (0, -1)) for array in (real, lines, modes))
    half, n, kept = len(z), x.shape[-1], y.shape[-1]
    pairs = len(x) - half
    a, b, low = y[:half], y[half:], z[..., :kept]
    if forward:  # a = (z[k] + conj(z[-k])) / 2, and b = (z[k] - conj(z[-k])) / 2i
        return [
            (np.multiply, (x[:half], 0.5, z.real)),
            (np.multiply, (x[half:], 0.5, z.imag[:pairs])),
            (setitem, (z.imag[pairs:], ..., 0)),
        ], [
            (np.conjugate, (z[..., :1], a[..., :1])),
            (np.conjugate, (z[..., : n - kept : -1], a[..., 1:])),
            (np.subtract, (low[:pairs], a[:pairs], b)),
            (np.multiply, (b, -1j, b)),
            (np.add, (a, low, a)),
        ]
    return (
        [  # z[k] = a + ib, and z[-k] = conj(a - ib)
            (setitem, (y.imag[..., :: (n + 1) // 2], ..., 0)),  # Their own mirror images.
            (np.multiply, (b, 1j, b)),
            (setitem, (low, ..., a)),
            (np.add, (low[:pairs], b, low[:pairs])),
            (np.subtract, (a[:pairs], b, a[:pairs])),
            (np.conjugate, (a[..., n - kept : 0 : -1], z[..., kept:])),
        ],
        [(setitem, (x[:half], ..., z.real)), (setitem, (x[half:], ..., z.imag[:pairs]))],
    )
