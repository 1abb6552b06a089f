"""Sums with no rounding until the end, which therefore do not depend on the order."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .. import _device
from .._device import Array
from .._geometry.boxes import Shape
from . import combine
from .base import Base

_POINT = 1200
"""Binary places of the running total: more than any float64 has."""


def _rounded(total: int) -> float:
    try:
        return total / (1 << _POINT)  # Python rounds this division correctly.
    except OverflowError:
        return math.inf if total > 0 else -math.inf


def exact_sum(u: Base, block: Array, axes: Shape) -> Array:
    """The float64 or complex128 sum of blocks laid out like `u`'s, with the `axes` kept.

    Each round cuts the leading bits off all terms, as integers so small that their sum cannot
    overflow. Rounds go on until nothing is left; typical data takes two or three.
    """
    xp, group = u.xp, u._layout._group
    if block.dtype.kind == "c":
        real, imag = (exact_sum(u, part, axes) for part in (block.real, block.imag))
        result = real.astype(complex)
        result.imag[...] = imag
        return result
    finite = xp.isfinite(block)
    special = combine.reduce(u, xp.where(finite, 0, block), "sum", axes, np.float64)
    rest = xp.where(finite, block, 0).astype(np.float64, copy=False)
    count = math.prod(u.shape[axis] for axis in axes)
    bits = min(53, 62 - count.bit_length())
    total: Any = np.zeros(special.shape, object)
    while count:
        largest = combine.reduce(u, abs(rest), "max", axes)
        if not any(group.allgather(bool(xp.any(largest > 0)))):
            break
        shift = xp.frexp(largest)[1] - bits
        leading = xp.trunc(xp.ldexp(rest, -shift))
        rest -= xp.ldexp(leading, shift)
        limb = combine.reduce(u, leading.astype(np.int64), "sum", axes)
        total += _device.put(limb, "cpu").astype(object) << (
            _device.put(shift, "cpu") + _POINT
        ).astype(object)
    rounded = _device.put(np.vectorize(_rounded, otypes=[float])(total), u.device)
    return xp.where(special == 0, rounded, xp.where(special == special, special, np.nan))
