"""The functions that reorder, add, drop and broadcast axes."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from .. import _device
from .._array import DistArray
from .._array._elementwise import align
from .._boxes import Shape
from .._device import Array
from .placing import (
    Axes,
    Operand,
    as_array,
    block_on,
    first_distributed,
    keeping_whole,
    moved,
    partition_of,
    shape_only,
    watched_copy,
    wrapped,
)
from .reshaping import reshape
from .topics import AXES


def _numbered(u: DistArray) -> Array:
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
    kept = [new for new in range(len(shape)) if new not in added]
    block = a._local[tuple(None if new in added else slice(None) for new in range(len(shape)))]
    return wrapped(a, block, partition_of(a).renumber(shape, dict(enumerate(kept))))


_ADDED_AXES = {
    (1, 0): (0,),
    (2, 0): (0, 1),
    (2, 1): (0,),
    (3, 0): (0, 1, 2),
    (3, 1): (0, 2),
    (3, 2): (2,),
}
"""The axes that ``np.atleast_*d`` adds, by the ndim that is wanted and the array's own."""


def at_least(ndim: int, *arys: Operand) -> Array:
    arrays = [as_array(x) for x in arys]
    arrays = [np.expand_dims(x, _ADDED_AXES[ndim, x.ndim]) if x.ndim < ndim else x for x in arrays]
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


for _ndim, _original in enumerate([np.atleast_1d, np.atleast_2d, np.atleast_3d], start=1):
    AXES.local(_original)(functools.partial(at_least, _ndim))


@AXES.collective(np.squeeze)
def squeeze(a: DistArray, axis: int | tuple[int, ...] | None = None) -> Array:
    return reshape(a, np.squeeze(shape_only(a), axis).shape)


def _read_only(block: Array) -> Array:
    """As in NumPy, since elements share memory. A CuPy array cannot be marked so."""
    if _device.of(block) == "cpu":
        block = block.view()
        block.flags.writeable = False
    return block


@AXES.like_indexing(np.broadcast_to)
def broadcast_to(array: DistArray, shape: Axes, subok: bool = False) -> DistArray:
    new_shape: Shape = np.broadcast_to(shape_only(array), shape).shape
    old, shift = partition_of(array), len(new_shape) - array.ndim
    shifted = old.renumber((1,) * shift + old.shape, {axis: axis + shift for axis in old.split})
    layout = array._layout._with(shifted.resplit(new_shape, shifted.axes))
    is_local = all(old.shape[axis] == new_shape[axis + shift] for axis in old.split)
    with array._collective("numpy.broadcast_to", hot=is_local) as call:
        call.agree(shape=new_shape)
        return DistArray._wrap(_read_only(block_on(array, layout, array.device)), layout)


@AXES.local(np.broadcast_arrays)
def broadcast_arrays(*args: Operand, subok: bool = False) -> tuple[DistArray, ...]:
    layout, parts = align([as_array(x) for x in args])
    xp, shape = first_distributed(*args).xp, layout.local_shape
    blocks = (part if part.shape == shape else xp.broadcast_to(part, shape) for part in parts)
    return tuple(DistArray._wrap(block, layout) for block in blocks)


def unstack(x: DistArray, *, axis: int = 0) -> tuple[Array, ...]:
    axis = normalize_axis_index(axis, x.ndim)
    if axis in partition_of(x).split:
        with x._collective("numpy.unstack along a split axis") as call:
            call.agree(axis=axis)
            if (partition := keeping_whole(partition_of(x), [axis])) is None:
                return tuple(x[index] for index in range(len(x)))
            x = watched_copy(moved(x, partition), x)
    return tuple(moveaxis(x, axis, 0))


_unstack: Callable[..., object] | None = getattr(np, "unstack", None)  # NumPy has it from 2.1 on.
if _unstack:
    AXES.like_indexing(_unstack)(unstack)
