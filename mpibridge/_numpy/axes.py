"""The functions that reorder, add, drop and broadcast axes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import NDArray

from .. import _device
from .._array import DistArray
from .._array.aligning import Operands, is_shifted
from .._array.base import Outcome
from .._array.layout import Layout
from .._device import Array
from .._geometry import places
from .._geometry.boxes import Shape
from .placing import (
    Axes,
    Operand,
    as_array,
    block_on,
    keeping_whole,
    moved,
    partition_of,
    selection_of,
    shape_only,
)
from .reshaping import reshape, stand_in_for_view
from .topics import AXES


def _numbered(u: DistArray) -> NDArray[np.float64]:
    """An empty array whose axis ``i`` has length ``i``, so its shape shows a permutation."""
    return np.empty(range(u.ndim))


@AXES.local(np.transpose)
def transpose(a: DistArray, axes: Axes | None = None) -> DistArray:
    return a.transpose(axes)


@AXES.local(np.moveaxis)
def moveaxis(a: DistArray, source: Axes, destination: Axes) -> DistArray:
    return a.transpose(np.moveaxis(_numbered(a), source, destination).shape)


@AXES.local(np.swapaxes)
def swapaxes(a: DistArray, axis1: int, axis2: int) -> DistArray:
    return a.transpose(np.swapaxes(_numbered(a), axis1, axis2).shape)


@AXES.local(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: DistArray) -> DistArray:
    return x.transpose(np.matrix_transpose(_numbered(x)).shape)


@AXES.local(np.expand_dims)
def expand_dims(a: DistArray, axis: Axes) -> DistArray:
    shape = np.expand_dims(shape_only(a), axis).shape
    added = normalize_axis_tuple(axis, len(shape))
    index = tuple(None if new in added else slice(None) for new in range(len(shape)))
    return a._selected(selection_of(a._layout, index))


_ADDED_AXES = {
    (1, 0): (0,),
    (2, 0): (0, 1),
    (2, 1): (0,),
    (3, 0): (0, 1, 2),
    (3, 1): (0, 2),
    (3, 2): (2,),
}
"""The axes that ``np.atleast_*d`` adds, by the ndim that is wanted and the array's own."""


def at_least(ndim: int, *arys: Operand) -> Outcome:
    arrays = [as_array(x) for x in arys]
    arrays = [np.expand_dims(x, _ADDED_AXES[ndim, x.ndim]) if x.ndim < ndim else x for x in arrays]
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


for _ndim, _original in enumerate([np.atleast_1d, np.atleast_2d, np.atleast_3d], start=1):
    AXES.local(_original)(functools.partial(at_least, _ndim))


@AXES.collective(np.squeeze)
def squeeze(a: DistArray, axis: int | tuple[int, ...] | None = None) -> Outcome:
    return reshape(a, np.squeeze(shape_only(a), axis).shape)


@AXES.like_indexing(np.broadcast_to)
def broadcast_to(array: DistArray, shape: Axes, subok: bool = False) -> DistArray:
    new_shape: Shape = np.broadcast_to(shape_only(array), shape).shape
    old, shift = partition_of(array), len(new_shape) - array.ndim
    shifted = old.renumber((1,) * shift + old.shape, {axis: axis + shift for axis in old.split})
    layout = array._layout._with(shifted.resplit(new_shape, shifted.axes))
    is_local = all(old.shape[axis] == new_shape[axis + shift] for axis in old.split)
    with array._collective("numpy.broadcast_to", hot=is_local) as call:
        call.agree(shape=new_shape)
        block = _device.read_only(block_on(array, layout, array.device))
    if is_local:
        return _broadcast_view(array, block, layout)
    return stand_in_for_view(DistArray._wrap(block, layout), array)


def _broadcast_view(u: DistArray, block: Array, layout: Layout) -> DistArray:
    axes = zip(range(u.ndim - len(layout.shape), u.ndim), layout.shape, strict=True)
    spanned = tuple(axis if axis >= 0 and u.shape[axis] == n else None for axis, n in axes)
    return u._view(block, layout, places.whole(u.shape, spanned))


@AXES.like_indexing(np.broadcast_arrays)
def broadcast_arrays(*args: Operand, subok: bool = False) -> tuple[DistArray, ...]:
    operands = Operands([as_array(x) for x in args])
    layout = operands.layout

    def broadcast(x: Any) -> DistArray:
        if not isinstance(x, DistArray):
            return DistArray._wrap(block_on(x, layout, operands.device), layout)
        if not is_shifted(x, layout):
            return _broadcast_view(x, block_on(x, layout, x.device), layout)
        return x if x.shape == layout.shape else broadcast_to(x, layout.shape)

    return tuple(map(broadcast, operands.values))


def unstack(x: DistArray, *, axis: int = 0) -> tuple[Outcome, ...]:
    axis = normalize_axis_index(axis, x.ndim)
    if axis in partition_of(x).split:
        with x._collective("numpy.unstack along a split axis") as call:
            call.agree(axis=axis)
            if (partition := keeping_whole(partition_of(x), [axis])) is None:
                return tuple(x[index] for index in range(len(x)))
            x = stand_in_for_view(moved(x, partition), x)
    return tuple(moveaxis(x, axis, 0))


_unstack: Callable[..., object] | None = getattr(np, "unstack", None)  # NumPy has it from 2.1 on.
if _unstack:
    AXES.like_indexing(_unstack)(unstack)
