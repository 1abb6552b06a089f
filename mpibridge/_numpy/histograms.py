"""Histograms. Each rank counts its block into the same bins, and every rank gets the sum."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _device, _geometry
from .._array import AnyArray, DistArray
from .._array.dispatch import distributed, unsupported
from .._device import Array
from .order_statistics import sum_over_ranks
from .placing import (
    Operand,
    as_array,
    block_on,
    first_distributed,
    split_only,
    tiny_like,
)
from .topics import REDUCTIONS

TILE = {"cpu": 2**15, "gpu": 2**24}
"""The number of values that are put into their bins at a time."""

Limits = tuple[float, float]


def _blocks(*operands: Operand) -> tuple[DistArray, list[Array]]:
    """The first distributed operand, and each operand's block on its layout. Collective."""
    arrays = [as_array(x) for x in operands]
    if len(shapes := {x.shape for x in arrays}) > 1:
        raise ValueError(f"the values and weights must have one shape, but have {sorted(shapes)}.")
    u = first_distributed(*arrays)
    return u, [block_on(x, u.layout, u.device) for x in arrays]


def _on_host(bins: Any) -> Any:
    if any(True for _ in distributed([bins])):
        raise unsupported("a histogram with distributed bins", "Gather the bins.")
    if isinstance(bins, list | tuple):
        return [_on_host(item) for item in bins]
    return _device.put(bins, "cpu") if _device.of(bins) else bins


def _extremes(x: DistArray) -> NDArray[Any]:
    """The minimum and the maximum, from which NumPy makes the same edges as from all values."""
    if not x.size:
        return tiny_like(x).ravel()
    return np.array([_device.put(end, "cpu") for end in (x.min(), x.max())], x.dtype)


def _searched_bins(values: Array, edges: Array) -> Array:
    """Each value's bin, from 1. Values below and above the edges get 0 and ``len(edges)``."""
    return _device.searchsorted(edges, values, "right") - (values == edges[-1])


class _Axis:
    """Finds the bins of values along one axis, as `_searched_bins` numbers them.

    A CPU computes each bin as if the edges were even, and searches only where that is in doubt.
    """

    def __init__(self, edges: Array) -> None:
        self._edges, self.bins = edges, len(edges) + 1
        self._margin = math.inf
        """How far an edge can be from where an even one would lie, in widths of a bin."""
        if _device.of(edges) == "cpu" and len(edges) > 1 and edges.dtype.kind in "iuf":
            with np.errstate(all="ignore"):
                width = np.subtract(edges[-1], edges[0], dtype=float) / (len(edges) - 1)
                self._origin, self._scale = float(edges[0]) - width, 1 / width
                self._margin = abs(self._places(edges) - np.arange(1, self.bins)).max()

    def _places(self, values: Array) -> NDArray[np.float64]:
        """Each value's place, whose whole part is its bin. Rounding cannot pass an edge's place."""
        places = np.subtract(values, self._origin, dtype=float)
        places *= self._scale
        return places

    def bins_of(self, values: Array) -> Array:
        if not (self._margin < 0.5 and values.dtype.kind in "iuf"):
            return _searched_bins(values, self._edges)
        with np.errstate(all="ignore"):
            places = self._places(values)
            places.clip(0.5, self.bins - 0.5, out=places)
            bins = places.astype(np.intp)
            places -= np.rint(places)
            (doubtful,) = (~(np.abs(places, out=places) > self._margin)).nonzero()  # With the NaNs
        if doubtful.size:
            bins[doubtful] = _searched_bins(values[doubtful], self._edges)
        return bins


def _totals(columns: Sequence[Array], edges: Sequence[Array], weights: Array | None) -> Array:
    """The weight in each bin, of points with a coordinate in each of the blocks `columns`."""
    xp, shape = _device.xp_of(columns[0]), columns[0].shape
    dtype = np.dtype(np.intp) if weights is None else np.result_type(weights.dtype, np.intp)
    axes = [_Axis(xp.asarray(e)) for e in edges]
    totals = xp.zeros([axis.bins for axis in axes], dtype)
    tile = TILE[_device.of(totals) or "cpu"]
    for box in _geometry.tiles(shape, _geometry.tile_shape(shape, tile)) if all(shape) else ():
        index = _geometry.slices(box)
        bins = axes[0].bins_of(columns[0][index].ravel())
        for column, axis in zip(columns[1:], axes[1:], strict=True):
            bins = bins * axis.bins + axis.bins_of(column[index].ravel())
        _device.add_to_bins(totals.reshape(-1), bins, None if weights is None else weights[index])
    # The first and last bin of each axis hold the values beyond its edges.
    return xp.ascontiguousarray(totals[(slice(1, -1),) * len(edges)])


def _density(totals: Array, edges: Sequence[Array]) -> Array:
    widths = np.ix_(*(np.diff(e).astype(float) for e in edges))
    return totals / _device.xp_of(totals).asarray(math.prod(widths)) / totals.sum()


@REDUCTIONS.collective(np.histogram)
def histogram(
    a: Operand,
    bins: int | ArrayLike = 10,
    range: Limits | None = None,
    density: bool | None = None,
    weights: Operand | None = None,
) -> tuple[Array, Array]:
    if isinstance(bins, str):
        raise unsupported(f"numpy.histogram with bins={bins!r}", "Give a number of bins, or edges.")
    bins = _on_host(bins)
    u, (block, *weight) = _blocks(a, *([] if weights is None else [weights]))
    needs_limits = range is None and np.ndim(bins) == 0
    ends = _extremes(DistArray._wrap(block, u.layout)) if needs_limits else tiny_like(block).ravel()
    edges = np.histogram_bin_edges(ends, bins, range)
    if weight:
        dtype = weight[0].dtype
        totals = sum_over_ranks(u, _totals([block], [edges], weight[0])).astype(dtype)
    elif u.device == "cpu" and np.ndim(bins):  # For uneven edges, NumPy's sorting is faster.
        totals = sum_over_ranks(u, np.histogram(block, edges)[0])
    else:
        totals = sum_over_ranks(u, _totals([block], [edges], None))
    return _density(totals, [edges]) if density else totals, _device.put(edges, u.device)


def _columns(sample: Operand | Sequence[Operand]) -> list[AnyArray]:
    if not hasattr(sample, "ndim"):
        return list(sample)  # type: ignore[arg-type]
    points = as_array(sample)  # type: ignore[arg-type]
    if points.ndim > 2:
        raise ValueError(f"the sample must have the shape (points, axes), not {points.shape}.")
    if points.ndim == 1:
        return [points]
    return list((split_only(points, [0]) if isinstance(points, DistArray) else points).T)


@REDUCTIONS.collective(np.histogramdd)
def histogramdd(
    sample: Operand | Sequence[Operand],
    bins: int | ArrayLike = 10,
    range: Sequence[Limits | None] | None = None,
    density: bool | None = None,
    weights: Operand | None = None,
) -> tuple[Array, list[Array]]:
    bins, columns = _on_host(bins), _columns(sample)
    u, blocks = _blocks(*columns, *([] if weights is None else [weights]))
    if u.ndim != 1:
        raise ValueError(
            f"each coordinate must have one axis, not the shape {u.shape}. Use .ravel()."
        )
    weight = None if weights is None else blocks.pop()
    if weight is not None and weight.dtype.kind == "c":
        raise TypeError(f"the weights must be real, not {weight.dtype}.")
    ends = np.transpose([_extremes(DistArray._wrap(block, u.layout)) for block in blocks])
    edges = np.histogramdd(ends, bins, range)[1]  # type: ignore[arg-type]
    totals = sum_over_ranks(u, _totals(blocks, edges, weight)).astype(float)
    return _density(totals, edges) if density else totals, [_device.put(e, u.device) for e in edges]


@REDUCTIONS.collective(np.histogram2d)
def histogram2d(
    x: Operand,
    y: Operand,
    bins: int | ArrayLike = 10,
    range: Sequence[Limits | None] | None = None,
    density: bool | None = None,
    weights: Operand | None = None,
) -> tuple[Array, ...]:
    given = _on_host(bins)
    are_edges_of_both = hasattr(given, "__len__") and len(given) > 2
    totals, edges = histogramdd(
        [x, y], [given] * 2 if are_edges_of_both else given, range, density, weights
    )
    return totals, *edges


@REDUCTIONS.collective(np.bincount)
def bincount(x: Operand, weights: Operand | None = None, minlength: int = 0) -> Array:
    rehearsed = np.bincount(tiny_like(x), weights if weights is None else tiny_like(weights))
    u, (block, *weight) = _blocks(x, *([] if weights is None else [weights]))
    ends = _extremes(DistArray._wrap(block, u.layout)).tolist()
    if (least := min([*ends, minlength])) < 0:
        raise ValueError(f"bincount takes no negative value or minlength, but got {least}.")
    totals = u.xp.zeros(max(ends[1] + 1 if ends else 0, operator.index(minlength)), rehearsed.dtype)
    _device.add_to_bins(totals, block.astype(np.intp, copy=False), weight[0] if weight else None)
    return sum_over_ranks(u, totals)
