"""A strided view as a slice of a dense array, which is the only kind of view that Julia has."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from .._geometry.boxes import Shape


class Slice(NamedTuple):
    """All of it is in Julia's order, from the fastest dimension to the slowest."""

    dims: Shape
    """The size of the dense array, which is the whole allocation."""
    ranges: tuple[range, ...]
    """What the view takes of each of its dimensions."""
    axes: Shape
    """The view's dimension ``d`` is the dense array's dimension ``axes[d]``."""


def as_slice(shape: Shape, strides: Sequence[int], offset: int, total: int) -> Slice | None:
    """A view that starts at `offset` in an allocation of `total` elements, if it is a slice.

    Strides count elements too. A view whose elements repeat or interleave is no slice.
    """
    # A dimension of length 1 has no stride that matters, so it stays in its place.
    long = [d for d, n in enumerate(shape) if n > 1]
    by_stride = sorted(long, key=lambda d: abs(strides[d]))
    place = dict(zip(by_stride, long, strict=True))
    dims, ranges = [1] * len(shape), [range(1)] * len(shape)
    outer = total  # The stride of the next slower dimension of the dense array.
    for d in reversed(by_stride):
        inner = 1 if d == by_stride[0] else math.gcd(outer, strides[d])
        length, step = outer // inner, strides[d] // inner
        start, offset = divmod(offset, inner)
        last = start + step * (shape[d] - 1)
        if step == 0 or not (0 <= start < length and 0 <= last < length):
            return None
        dims[place[d]], ranges[place[d]] = length, range(start, last + step, step)
        outer = inner
    if not long:
        return None
    return Slice(tuple(dims), tuple(ranges), tuple(place.get(d, d) for d in range(len(shape))))
