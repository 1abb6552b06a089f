"""The functions that ask what an array is like, or that make another like it."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from .._array import DistArray, check_array
from .._array.base import Outcome, check_dtype
from .._array.creation import filled
from .._array.dispatch import unsupported
from .placing import Operand
from .topics import ATTRIBUTES


def as_function(method: str) -> Callable[..., Outcome]:
    """A method as a function, with the method's own signature."""

    def function(a: DistArray, *args: object, **options: object) -> Outcome:
        return getattr(check_array(a, "a"), method)(*args, **options)

    first, *rest = inspect.signature(getattr(DistArray, method)).parameters.values()
    vars(function)["__signature__"] = inspect.Signature([first.replace(name="a"), *rest])
    return function


def _like(name: str, a: DistArray, dtype: DTypeLike | None = None) -> DistArray:
    return filled(
        name, a.layout, a.dtype if dtype is None else check_dtype(dtype), a.device, a._halo
    )


for _name in ("empty", "zeros", "ones"):
    ATTRIBUTES.local(getattr(np, _name + "_like"))(functools.partial(_like, _name))
ATTRIBUTES.local(np.copy)(as_function("copy"))
ATTRIBUTES.collective_method(np.astype)(as_function("astype"))
ATTRIBUTES.local(np.shape)(lambda a: a.shape)
ATTRIBUTES.local(np.ndim)(lambda a: a.ndim)
ATTRIBUTES.local(np.real)(lambda val: val.real)
ATTRIBUTES.local(np.imag)(lambda val: val.imag)
ATTRIBUTES.local(np.iscomplexobj)(lambda x: x.dtype.kind == "c")
ATTRIBUTES.local(np.isrealobj)(lambda x: x.dtype.kind != "c")


@ATTRIBUTES.local(np.result_type)
def result_type(*operands: DistArray | DTypeLike) -> np.dtype[np.generic]:
    return np.result_type(*(x.dtype if isinstance(x, DistArray) else x for x in operands))


@ATTRIBUTES.local(np.size)
def size(a: DistArray, axis: int | Sequence[int] | None = None) -> int:
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
    return math.prod(a.shape[axis] for axis in axes)


@ATTRIBUTES.local(np.full_like)
def full_like(a: DistArray, fill_value: Operand, dtype: DTypeLike | None = None) -> DistArray:
    result = _like("empty", a, dtype)
    result[...] = fill_value
    return result


@ATTRIBUTES.local(np.ascontiguousarray)
def ascontiguousarray(a: Operand, dtype: DTypeLike | None = None) -> DistArray:
    """NumPy asks us only if the call has ``like=`` a distributed array."""
    if not isinstance(a, DistArray):
        raise unsupported("numpy.ascontiguousarray of a plain array", "Use mpibridge.scatter.")
    block = a._local.astype(a.dtype if dtype is None else check_dtype(dtype), "C", copy=False)
    return a if block is a._local else DistArray._wrap(block, a._layout._in_c_order)
