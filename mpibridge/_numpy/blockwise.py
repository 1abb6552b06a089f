"""The NumPy functions that take a `DistArray`."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from .. import _device
from .._array._base import check_dtype
from .._array._combine import summing_dtype
from .._array._core import DistArray, check_array
from .._array._creation import filled
from .._array._dispatch import Topic, unsupported
from .._array._elementwise import align, apply

_TABLE = Topic("Blockwise")


def _method(name: str) -> Callable[..., Any]:
    """A method as a function, with the method's own signature."""

    def function(a: DistArray, *args: Any, **options: Any) -> Any:
        return getattr(check_array(a, "a"), name)(*args, **options)

    first, *rest = inspect.signature(getattr(DistArray, name)).parameters.values()
    vars(function)["__signature__"] = inspect.Signature([first.replace(name="a"), *rest])
    return function


def _like(name: str, a: DistArray, dtype: Any = None) -> DistArray:
    dtype = a.dtype if dtype is None else check_dtype(dtype)
    return filled(name, a.layout, dtype, a.device, a._halo)


for _name in "sum mean var std min max any all argmin argmax cumsum cumprod copy astype".split():  # noqa: SIM905
    _TABLE.local(getattr(np, _name))(_method(_name))
_TABLE.local(np.amin)(_method("min"))
_TABLE.local(np.amax)(_method("max"))
for _name in ("empty", "zeros", "ones"):
    _TABLE.local(getattr(np, _name + "_like"))(functools.partial(_like, _name))
_TABLE.local(np.shape)(lambda a: a.shape)
_TABLE.local(np.ndim)(lambda a: a.ndim)
_TABLE.local(np.real)(lambda val: val.real)
_TABLE.local(np.imag)(lambda val: val.imag)
_TABLE.local(np.iscomplexobj)(lambda x: x.dtype.kind == "c")
_TABLE.local(np.isrealobj)(lambda x: x.dtype.kind != "c")


def _xp(*operands: Any) -> Any:
    return next(operand for operand in operands if isinstance(operand, DistArray)).xp


@_TABLE.local(np.result_type)
def result_type(*operands: Any) -> np.dtype[Any]:
    return np.result_type(*(x.dtype if isinstance(x, DistArray) else x for x in operands))


@_TABLE.local(np.size)
def size(a: DistArray, axis: Any = None) -> int:
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
    return math.prod(a.shape[axis] for axis in axes)


@_TABLE.local(np.full_like)
def full_like(a: DistArray, fill_value: Any, dtype: Any = None) -> DistArray:
    result = _like("empty", a, dtype)
    result[...] = fill_value
    return result


@_TABLE.local(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        raise unsupported("numpy.where with one argument")
    if len(choices) == 1:
        raise ValueError("either both or neither of x and y should be given")
    return apply(_device.where, condition, *choices)


@_TABLE.local(np.angle)
def angle(z: DistArray, deg: bool = False) -> Any:
    return apply(lambda block: _device.angle(block, deg), z)


@_TABLE.local(np.round)
@_TABLE.local(np.around)
def round_(a: DistArray, decimals: int = 0) -> Any:
    rounded = apply(lambda block: a.xp.round(block, decimals), a)
    return rounded.copy() if rounded.local is a.local else rounded


@_TABLE.local(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    bounds = (min if a_min is None else a_min, max if a_max is None else a_max)
    return apply(_device.clip, a, *bounds)


@_TABLE.local(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    xp = _xp(a, b, rtol, atol)
    return apply(lambda *parts: xp.isclose(*parts, equal_nan), a, b, rtol, atol)


@_TABLE.local(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> bool:
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


@_TABLE.local(np.stack)
def stack(arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None) -> DistArray:
    if isinstance(arrays, DistArray):
        raise unsupported("numpy.stack of a single array")
    shapes = [np.shape(array) for array in arrays]
    if len(set(shapes)) > 1:
        raise ValueError(f"all input arrays must have the same shape, but have {shapes}.")
    layout, parts = align(arrays)
    shape, xp = layout.shape, _xp(*arrays)
    axis = normalize_axis_index(axis, len(shape) + 1)
    block = xp.stack([xp.broadcast_to(p, layout.local_shape) for p in parts], axis, dtype=dtype)
    partition = layout._partition.renumber(
        (*shape[:axis], len(parts), *shape[axis:]), {a: a + (a >= axis) for a in range(len(shape))}
    )
    return DistArray._wrap(xp.ascontiguousarray(block), layout._with(partition))


@_TABLE.local(np.transpose)
def transpose(a: DistArray, axes: Any = None) -> DistArray:
    return a.transpose(axes)


@_TABLE.local(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    axes = normalize_axis_tuple(range(np.ndim(a)) if axis is None else axis, np.ndim(a))
    if weights is None:
        mean = a.mean(axes, keepdims=keepdims)
        count = mean.dtype.type(math.prod(a.shape[axis] for axis in axes))
        return (mean, (mean != mean) * mean.dtype.type(0) + count) if returned else mean
    weights = weights if isinstance(weights, DistArray) else _device.admit(weights)
    if weights.shape != np.shape(a):
        if axis is None:
            raise TypeError("Axis must be specified when shapes of a and weights differ.")
        if weights.shape != tuple(np.shape(a)[axis] for axis in axes):
            raise ValueError(
                "Shape of weights must be consistent with shape of a along specified axis."
            )
        index = tuple(slice(None) if axis in axes else None for axis in range(np.ndim(a)))
        weights = weights.transpose(np.argsort(axes).tolist())[index]
    given = a.dtype if hasattr(a, "dtype") else np.asarray(a).dtype
    dtype = np.result_type(given, weights.dtype, *(["f8"] if given.kind in "biu" else []))
    terms: Any = np.multiply(a, weights, dtype=dtype)
    total = (np.zeros_like(terms) + weights).sum(axes, keepdims=keepdims)
    if (total == 0).any():
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    mean = terms.sum(axes, keepdims=keepdims) / total
    return (mean, total) if returned else mean


@_TABLE.local(np.vdot)
def vdot(a: Any, b: Any) -> Any:
    if np.shape(a) != np.shape(b):
        kind = ValueError if np.size(a) != np.size(b) else TypeError
        raise kind(f"vdot needs operands of one shape, not {np.shape(a)} and {np.shape(b)}.")
    layout, (ours, theirs) = align([a, b])
    xp = _xp(a, b)
    # One partial product on each rank, laid out as an array with the shape of the grid.
    dtype = np.result_type(ours.dtype, theirs.dtype)
    blocks = (part.astype(summing_dtype(dtype), copy=False) for part in (ours, theirs))
    partial = xp.vdot(*(xp.broadcast_to(block, layout.local_shape) for block in blocks))
    grid, axes = layout._partition.grid, layout._partition.axes
    shape = tuple(1 if axis is None else parts for axis, parts in zip(axes, grid, strict=True))
    dims = [None if axis is None else dim for dim, axis in enumerate(axes)]
    partials = layout._with(layout._partition.even(shape, grid, dims))
    block = xp.asarray(partial).reshape(partials.local_shape)
    return DistArray._wrap(block, partials).sum(dtype=block.dtype).astype(dtype)
