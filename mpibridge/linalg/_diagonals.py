"""``np.diag``, ``np.trace`` and ``np.fill_diagonal``."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import _device, _transport
from .._array import DistArray, check_array, combine
from .._array.dispatch import unsupported
from .._array.links import after_write, before_write
from .._device import Array
from .._numpy.placing import partition_of, placed, slabs, wrapped
from .._numpy.topics import PRODUCTS


def _square(a: DistArray, k: int) -> tuple[Array, int]:
    """The square view whose diagonal is our part of diagonal `k`, and its first row."""
    (top, bottom), (left, right) = a.layout._box
    first = max(top, left - k)
    count = max(0, min(bottom, right - k) - first)
    return a.local[first - top :, first + k - left :][:count, :count], first


def _span(shape: tuple[int, ...], k: int) -> tuple[int, int]:
    """The first row of diagonal `k`, and its length."""
    first = max(0, -k)
    return first, max(0, min(shape[0], shape[1] - k) - first)


@PRODUCTS.collective(np.diag)
def diag(v: DistArray, k: int = 0) -> Any:
    k = operator.index(k)
    if v.ndim > 2:
        raise ValueError("Input must be 1- or 2-d.")
    partition, group = partition_of(v), v.layout._group
    if v.ndim == 1:
        n = v.size + abs(k)
        rows = v.layout._with(slabs(v, (n, n)))
        matrix = DistArray._wrap(v.xp.zeros(rows.local_shape, v.dtype), rows)
        first = max(0, -k)
        wanted = rows._partition.collapse([1], keepdims=False).window(((first, first + v.size),))
        values = _transport.moved(v.local, partition, wanted, group)
        if values.size:
            v.xp.fill_diagonal(_square(matrix, k)[0], values)
        return matrix
    if 0 not in partition.split and 1 in partition.split:
        return diag(v.T, -k)
    square, row = _square(v, k)
    column = v.xp.zeros((v.local.shape[0], 1), v.dtype)
    column[row - v.layout._box[0][0] :][: len(square), 0] = square.diagonal()
    if 1 in partition.split:  # Of the ranks that share a row, one has its element.
        column = combine.reduce(v, column, "sum", (1,), v.dtype)
    first, count = _span(v.shape, k)
    whole = wrapped(v, column[:, 0], partition.collapse([1], keepdims=False))
    diagonal = whole[first : first + count]
    if not isinstance(diagonal, DistArray):
        return diagonal
    return placed(diagonal, partition_of(diagonal).evened)


@PRODUCTS.collective(np.trace)
def trace(a: DistArray, offset: int = 0, *, dtype: DTypeLike | None = None) -> Any:
    if a.ndim != 2:
        raise (
            unsupported("numpy.trace of more than two axes", 'Use numpy.einsum("ii...", a).')
            if a.ndim > 2
            else ValueError("trace needs a matrix.")
        )
    return _device.put(diag(a, offset).sum(dtype=dtype), "cpu")[()]


@PRODUCTS.collective(np.fill_diagonal)
def fill_diagonal(a: DistArray, val: Any) -> None:
    if check_array(a, "a").ndim != 2:
        raise (
            unsupported("numpy.fill_diagonal of more than two axes")
            if a.ndim > 2
            else ValueError("array must be at least 2-d")
        )
    before_write(a)
    if isinstance(val, DistArray):
        if val.shape != (min(a.shape),):
            raise ValueError(
                f"the diagonal has {min(a.shape)} elements, the values shape {val.shape}."
            )
    else:
        val = _device.put(_device.admit(val, a.dtype), "cpu").astype(a.dtype).ravel()
    square, first = _square(a, 0)
    if isinstance(val, DistArray):
        rows = partition_of(a).collapse([1], keepdims=False).window(((0, val.size),))
        mine = _transport.moved(val.local, partition_of(val), rows, a.layout._group)
        values = mine[first - a.layout._box[0][0] :][: len(square)]
    else:  # As in NumPy, too few values are repeated.
        values = val[np.arange(first, first + len(square)) % max(val.size, 1)] if val.size else val
    if values.size:
        a.xp.fill_diagonal(square, _device.put(values, a.device))
    after_write(a)
