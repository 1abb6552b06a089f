"""Finding the values that would stand at given positions if all ranks' values were sorted."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _device
from .._array import DistArray, combine
from .._device import Array

Positions = NDArray[np.int64]


def sum_over_ranks(u: DistArray, partial: Array) -> Array:
    """The sum of an array from each block of `u`, on every rank. Copies count once."""
    return combine.across(
        u, tuple(range(u.ndim)), partial, lambda s: s.sum(0, s.dtype, keepdims=True)
    )


def values_at(u: DistArray, ordered: Array, positions: Positions) -> Array:
    """The values at `positions`, on the host. `ordered` holds the block of `u`, sorted.

    This is a bisection for all positions at once. Each rank offers the middle one of its values
    that are still in question, and the offers' weighted median rules out a quarter or more.
    """
    low, high = np.zeros_like(positions), np.full_like(positions, ordered.size)
    offers = np.zeros(positions.shape, [("value", ordered.dtype), ("weight", np.int64)])
    while True:
        if ordered.size:
            middles = np.minimum((low + high) // 2, ordered.size - 1)
            offers["value"] = _device.put(ordered[middles], "cpu")
        offers["weight"] = high - low
        pivots = combine.across(u, tuple(range(u.ndim)), offers, _weighted_median)["value"].copy()
        ours = _equal_range(ordered, pivots)
        first, stop = sum_over_ranks(u, ours)
        is_too_large, is_too_small = positions < first, positions >= stop
        if not (is_too_large | is_too_small).any():
            return pivots
        # Where the pivot is right, only its equals stay in question.
        low = np.where(is_too_large, low, np.maximum(low, np.where(is_too_small, ours[1], ours[0])))
        high = np.where(
            is_too_small, high, np.minimum(high, np.where(is_too_large, ours[0], ours[1]))
        )


def counts_before(u: DistArray, ordered: Array, positions: Positions) -> Positions:
    """How many of this rank's values stand before each position. Equal ones go in rank order."""
    counts = np.full_like(positions, ordered.size)
    inside = positions < u.size
    if inside.any():
        first, stop = _equal_range(ordered, values_at(u, ordered, positions[inside]))
        equals = stop - first
        earlier = combine.across(u, tuple(range(u.ndim)), equals, lambda s: s.cumsum(0) - s)
        counts[inside] = first + np.clip(
            positions[inside] - sum_over_ranks(u, first) - earlier, 0, equals
        )
    return counts


def _equal_range(ordered: Array, values: Array) -> Positions:
    """Where the equals of each value start, and where they stop."""
    ends = [_device.searchsorted(ordered, values, side) for side in ("left", "right")]
    return np.array([_device.put(end, "cpu") for end in ends], np.int64)


def _weighted_median(offers: Any) -> Array:
    """The weighted median of each column. There is a row for each rank."""
    offers = np.take_along_axis(offers, offers["value"].argsort(axis=0), axis=0)
    weights = offers["weight"].cumsum(axis=0)
    return np.take_along_axis(offers, (2 * weights >= weights[-1]).argmax(0, keepdims=True), axis=0)
