"""``np.sort``, ``np.argsort`` and ``np.unique``.

If there are enough lines, each rank gets whole lines and sorts them alone. Otherwise all ranks sort
one line after another together.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .. import _device
from .._array import DistArray
from .._array.base import Outcome
from .._array.dispatch import unsupported
from .._base.choices import SortKind
from .._device import Array
from .._geometry.boxes import Partition
from .._transport import items
from .merging import merged
from .order_statistics import counts_before
from .placing import (
    allocated,
    balanced_and_whole,
    moved,
    partition_of,
    placed,
    slabs,
    split_only,
    tiny_like,
    unmarked,
    wrapped,
)
from .reshaping import flat, reshaped
from .topics import BY_VALUE


def _delivery(u: DistArray, ordered: Array, target: Partition) -> items.Delivery:
    """The delivery that gives each rank the values of its block of the sorted line."""
    cuts = counts_before(u, ordered, np.array(target.edges[0][1:-1], np.int64))
    return items.delivery(u._layout._group, np.diff(cuts, prepend=0, append=ordered.size))


def _sorted_line(u: DistArray, target: Partition) -> Array:
    """This rank's part of all values of `u`, each of which lies on one rank, in order."""
    values = _device.copy(u._local).reshape(-1)
    _device.sort(values)
    delivery = _delivery(u, values, target)
    values = delivery.send(values)
    return merged(values, delivery.incoming.values())


def _order_of_line(u: DistArray, target: Partition) -> Array:
    """This rank's block of the stable ``argsort`` of a 1-D array."""
    order = _device.argsort(u._local)
    values = u._local[order]
    order += u._layout._box[0][0]
    delivery = _delivery(u, values, target)
    # One at a time, so that no more than three such arrays are alive.
    values = delivery.send(values)
    order = delivery.send(order)
    merging = _device.argsort(values)
    del values
    return order[merging]


def _sorted_lines(u: DistArray, axis: int, whole: Partition) -> DistArray:
    result = moved(u, whole)
    _device.sort(result._local, axis)
    return result


def _order_of_lines(u: DistArray, axis: int, whole: Partition) -> DistArray:
    return wrapped(u, _device.argsort(placed(u, whole)._local, axis), whole)


class _Ways(NamedTuple):
    one_line: Callable[[DistArray, Partition], Array]
    whole_lines: Callable[[DistArray, int, Partition], DistArray]


def _along(u: DistArray, axis: int, dtype: np.dtype[np.generic], ways: _Ways) -> DistArray:
    """The result lies on the layout of `u`."""
    axis, home = normalize_axis_index(axis, u.ndim), partition_of(u)
    u = unmarked(u) if axis in home.split else u
    if (whole := balanced_and_whole(u, [axis])) is not None:
        return placed(ways.whole_lines(u, axis, whole), home)
    u = split_only(u, [axis])
    line = partition_of(u).collapse(set(range(u.ndim)) - {axis}, keepdims=False)
    if u.size == u.shape[axis]:
        block = ways.one_line(wrapped(u, u._local.reshape(-1), line), line)
        return placed(wrapped(u, block.reshape(u._local.shape), partition_of(u)), home)
    result = allocated(u, partition_of(u), dtype)
    sources, targets = (u.xp.moveaxis(x._local, axis, -1) for x in (u, result))
    for index in np.ndindex(sources.shape[:-1]):
        targets[index] = ways.one_line(wrapped(u, sources[index], line), line)
    return placed(result, home)


@BY_VALUE.collective(np.sort)
def sort(
    a: DistArray, axis: int | None = -1, kind: SortKind | None = None, *, stable: bool | None = None
) -> DistArray:
    np.sort(tiny_like(a), axis, kind, stable=stable)
    if axis is not None:
        return _along(a, axis, a.dtype, _Ways(_sorted_line, _sorted_lines))
    line = slabs(a, (a.size,))
    return wrapped(unmarked(a), _sorted_line(split_only(a, range(a.ndim)), line), line)


@BY_VALUE.collective(np.argsort)
def argsort(
    a: DistArray, axis: int | None = -1, kind: SortKind | None = None, *, stable: bool | None = None
) -> DistArray:
    np.argsort(tiny_like(a), axis, kind, stable=stable)
    if axis is not None:
        return _along(a, axis, np.dtype(np.intp), _Ways(_order_of_line, _order_of_lines))
    line = slabs(a, (a.size,))
    return wrapped(unmarked(a), _order_of_line(flat(a), line), line)


@BY_VALUE.collective(np.unique)
def unique(
    ar: DistArray,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> DistArray | tuple[DistArray, ...]:
    if axis is not None and not (ar.ndim == 1 and axis in (0, -1)):
        raise unsupported("numpy.unique with axis=")
    values = sort(ar, None)
    is_first = _differs_from_previous(values, equal_nan)
    results: list[Outcome] = [values[is_first]]
    order = argsort(ar, None) if return_index or return_inverse else None
    if order is not None and return_index:
        results.append(order[is_first])
    if order is not None and return_inverse:
        inverse = allocated(order, partition_of(order))
        inverse[order] = is_first.cumsum() - 1
        results.append(placed(reshaped(inverse, ar.shape), partition_of(ar)))
    if return_counts:
        results.append(np.diff(np.flatnonzero(is_first), append=ar.size))
    return tuple(results) if len(results) > 1 else results[0]


def _differs_from_previous(values: DistArray, equal_nan: bool) -> DistArray:
    previous: Outcome = np.roll(values, 1)
    differs = values != previous
    if equal_nan:
        differs &= (values == values) | (previous == previous)
    differs[:1] = True
    return differs
