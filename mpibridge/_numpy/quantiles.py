"""Exact medians, percentiles and quantiles, with or without NaNs."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from .. import _device
from .._array import AnyArray, DistArray
from .._array.base import Outcome
from .._array.dispatch import unsupported
from .._array.outputs import deliver
from .._device import Array
from .._geometry.boxes import Partition, Shape
from .order_statistics import sum_over_ranks, values_at
from .placing import Axes, balanced_and_whole, partition_of, placed, split_only, tiny_like
from .topics import REDUCTIONS


def _continuous(alpha: float, beta: float) -> Callable[[Array, Array], Array]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _closest_observation(n: Array, q: Array) -> Array:
    """Halfway between two it is the one whose number, counted from 1, is even."""
    return np.rint(n * q) - 1


_METHODS: dict[str, Callable[[Array, Array], Array]] = {
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q - 1) + np.floor(n * q - 1) + 1) / 2,
    "closest_observation": _closest_observation,
    "interpolated_inverted_cdf": _continuous(0, 1),
    "hazen": _continuous(1 / 2, 1 / 2),
    "weibull": _continuous(0, 0),
    "linear": lambda n, q: (n - 1) * q,
    "median_unbiased": _continuous(1 / 3, 1 / 3),
    "normal_unbiased": _continuous(3 / 8, 3 / 8),
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "nearest": lambda n, q: np.rint((n - 1) * q),
}
"""Where the quantile `q` lies among `n` sorted values, by Hyndman and Fan's definitions."""

_PICKING = {"inverted_cdf", "closest_observation", "lower", "higher", "nearest"}
"""The methods that give one of the values, and never interpolate."""


class _Request:
    """The quantiles to take of each line. Its arrays have a row for each quantile."""

    def __init__(
        self, q: ArrayLike, method: str | None, skips_nans: bool, dtype: np.dtype[np.generic]
    ) -> None:
        """With no `method` it is the median."""
        self.q, self.dtype = np.asarray(q, float).reshape(-1, 1), dtype
        self._method, self._skips_nans = method, skips_nans
        self.met_only_nans = False

    def answer(self, length: int, nans: Array, pick: Callable[[Array], Array]) -> Array:
        """The quantiles of lines of `length` values, of which `nans` are NaN.

        `pick` gives the values at given positions of the sorted lines.
        """
        xp, counts = _device.xp_of(nans), length - nans
        if not (length and nans.size and self.q.size):
            return xp.full((len(self.q), nans.size), np.nan if not length else 0, self.dtype)
        last = xp.maximum(counts - 1, 0)
        place = _METHODS[self._method or "linear"](counts, xp.asarray(self.q))
        place = xp.minimum(xp.maximum(place, 0), last)
        below = xp.floor(place).astype(np.int64)
        above = xp.ceil(place) if self._method is None else xp.minimum(below + 1, last)
        low, high = pick(xp.stack([below, above.astype(np.int64)])).astype(self.dtype)
        result = self._between(low, high, place - below).astype(self.dtype, copy=False)
        self.met_only_nans |= self._skips_nans and not counts.all()
        if self._skips_nans or self.dtype.kind not in "fc":
            return result  # A line of only NaNs has given its first value, a NaN.
        return xp.where(nans > 0, self.dtype.type(np.nan), result)

    def _between(self, low: Array, high: Array, share: Array) -> Array:
        xp = _device.xp_of(low)
        if self._method in _PICKING:
            return low
        if self._method is None:
            return xp.where(share > 0, xp.stack([low, high]).mean(axis=0), low)
        # From the nearer end, so that the result is exact there.
        step = high - low
        return xp.where(share < 0.5, low + step * share, high - step * (1 - share))


def _count_nans(lines: Array) -> Array:
    if lines.dtype.kind not in "fc":
        return _device.xp_of(lines).zeros(len(lines), np.int64)
    return (lines != lines).sum(axis=1, dtype=np.int64)


def _lines_of(u: DistArray, axes: Shape) -> Array:
    """A view of the block, with the `axes` last."""
    return u._local.transpose([*(a for a in range(u.ndim) if a not in axes), *axes])


def _of_whole_lines(u: DistArray, axes: Shape, request: _Request) -> Array:
    """For a block that holds all of the `axes`."""
    view, length = _lines_of(u, axes), math.prod(u.shape[axis] for axis in axes)
    count = math.prod(view.shape[: u.ndim - len(axes)])
    lines = _device.copy(view).reshape(count, length)
    _device.sort(lines)
    return request.answer(length, _count_nans(lines), lambda at: lines[u.xp.arange(count), at])


def _of_split_lines(u: DistArray, axes: Shape, request: _Request) -> Array:
    """For an array that is split along no other axes. The ranks search each line together."""
    view, length = _lines_of(u, axes), math.prod(u.shape[axis] for axis in axes)
    others = view.shape[: u.ndim - len(axes)]
    answers = np.empty((len(request.q), math.prod(others)), request.dtype)
    for number, index in enumerate(np.ndindex(others)):
        line = _device.copy(view[index]).reshape(-1)
        _device.sort(line)
        nans = sum_over_ranks(u, _device.put(_count_nans(line[None]), "cpu"))
        pick = functools.partial(values_at, u, line)
        answers[:, number : number + 1] = request.answer(length, nans, pick)
    return _device.put(answers, u.device)


def _order_statistics(
    u: DistArray, axis: Axes | None, keepdims: bool, request: _Request, q_shape: Shape
) -> Outcome:
    """As with a sum, the result is distributed if it keeps a split axis."""
    axes = normalize_axis_tuple(range(u.ndim) if axis is None else axis, u.ndim)

    def left_of(partition: Partition) -> Partition:
        left = partition.collapse(axes, keepdims)
        return left.renumber(q_shape + left.shape, {a: a + len(q_shape) for a in left.split})

    home = left_of(partition_of(u))
    if (whole := balanced_and_whole(u, axes)) is not None:
        u = placed(u, whole)
        block = _of_whole_lines(u, axes, request)
    else:
        u = split_only(u, axes)
        block = _of_split_lines(u, axes, request)
    layout = u._layout._with(left_of(partition_of(u)))
    result = placed(DistArray._wrap(block.reshape(layout.local_shape), layout), home)
    # All ranks warn, since a filter may turn the warning into an error.
    if any(u._layout._group.allgather(request.met_only_nans)):
        warnings.warn("All-NaN slice encountered", RuntimeWarning, stacklevel=2)
    return u._result(result._local, home)


def _median(
    original: Callable[..., Outcome],
    a: DistArray,
    axis: Axes | None = None,
    out: AnyArray | None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Outcome:
    dtype = original(tiny_like(a), axis, keepdims=True).dtype
    request = _Request(0.5, None, original is np.nanmedian, dtype)
    return deliver(_order_statistics(a, axis, keepdims, request, ()), out, "unsafe")


def _quantile(
    original: Callable[..., Outcome],
    a: DistArray,
    q: ArrayLike,
    axis: Axes | None = None,
    out: AnyArray | None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Outcome:
    if isinstance(q, DistArray) or not isinstance(a, DistArray):
        raise unsupported(f"numpy.{original.__name__} with a distributed q, or of a plain array,")
    q = _device.put(q, "cpu") if _device.of(q) else q
    dtype = np.asarray(original(tiny_like(a), q, axis, method=method)).dtype
    skips_nans = original in (np.nanpercentile, np.nanquantile)
    if skips_nans and not a.size:  # NumPy gives this, which has no axes for `q`.
        return np.nanmean(a, axis, out=out, keepdims=keepdims)  # type: ignore[type-var]
    fractions = np.divide(q, 100) if original in (np.percentile, np.nanpercentile) else q
    request = _Request(fractions, method, skips_nans, dtype)
    return deliver(_order_statistics(a, axis, keepdims, request, np.shape(q)), out, "unsafe")


_original: Callable[..., Outcome]
for _original in (np.median, np.nanmedian):
    REDUCTIONS.collective(_original)(functools.partial(_median, _original))
for _original in (np.percentile, np.nanpercentile, np.quantile, np.nanquantile):
    REDUCTIONS.collective(_original)(functools.partial(_quantile, _original))
