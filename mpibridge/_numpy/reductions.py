"""The reductions that are methods, and the functions that are made of them."""

from __future__ import annotations

import functools
import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .. import _device
from .._array import AnyArray, DistArray, check_array
from .._array.base import Outcome
from .._array.outputs import deliver
from .._array.reducing import Axis
from .attributes import as_function
from .blockwise import isclose
from .placing import Operand, as_array, block_on, first_distributed
from .topics import REDUCTIONS

_METHODS = "sum prod mean var std min max any all argmin argmax cumsum cumprod"
for _name in _METHODS.split():
    REDUCTIONS.collective_method(getattr(np, _name))(as_function(_name))
REDUCTIONS.collective_method(np.amin)(as_function("min"))
REDUCTIONS.collective_method(np.amax)(as_function("max"))


def _masking_nans(method: str, u: DistArray, options: dict[str, Any]) -> Outcome:
    out, is_known = options.pop("out", None), (u == u) & options.pop("where", True)
    result = getattr(u, method)(**options, where=is_known)
    if options.get("ddof"):  # With too few values, `var` gives infinity and `nanvar` NaN.
        result = _nan_where(is_known.sum(**_axes_in(options)) <= options["ddof"], result)
    return deliver(result, out, "unsafe")


def _axes_in(options: dict[str, Any]) -> dict[str, Any]:
    return {key: options[key] for key in ("axis", "keepdims") if key in options}


def _nan_where(condition: Outcome, values: Outcome) -> Outcome:
    result = np.where(condition, values.dtype.type(np.nan), values)
    return result if result.ndim else result[()]


def _replacing_nans(value: float, method: str, u: DistArray, options: dict[str, Any]) -> Outcome:
    known: Outcome = np.where(u == u, u, value)
    return getattr(known, method)(**options)


def _extreme_without_nans(
    beyond: float, method: str, u: DistArray, options: dict[str, Any]
) -> Outcome:
    """NaNs are replaced by `beyond`: infinity for a minimum, and its negative for a maximum."""
    out = options.pop("out", None)
    result = _replacing_nans(beyond, method, u, options)
    if "initial" not in options:
        is_unknown = (u != u).all(**_axes_in(options))
        if is_unknown.any():
            if method.startswith("arg"):
                raise ValueError("All-NaN slice encountered")
            warnings.warn("All-NaN slice encountered", RuntimeWarning, stacklevel=2)
            result = _nan_where(is_unknown, result)
    return deliver(result, out, "unsafe")


_Way = Callable[[str, DistArray, dict[str, Any]], Outcome]
_WITHOUT_NANS: dict[str, _Way] = {
    **dict.fromkeys(["mean", "var", "std"], _masking_nans),
    **dict.fromkeys(["sum", "cumsum"], functools.partial(_replacing_nans, 0)),
    **dict.fromkeys(["prod", "cumprod"], functools.partial(_replacing_nans, 1)),
    **dict.fromkeys(["min", "argmin"], functools.partial(_extreme_without_nans, np.inf)),
    **dict.fromkeys(["max", "argmax"], functools.partial(_extreme_without_nans, -np.inf)),
}
"""How the ``nan`` version of each method ignores NaNs."""


def _without_nans(method: str) -> Callable[..., Outcome]:
    signature = inspect.signature(as_function(method))

    def function(*args: object, **options: object) -> Outcome:
        given = dict(signature.bind(*args, **options).arguments)
        u = check_array(given.pop("a"), "a")
        if u.dtype.kind not in "fc":
            return getattr(u, method)(**given)
        return _WITHOUT_NANS[method](method, u, given)

    vars(function)["__signature__"] = signature
    return function


for _name in _WITHOUT_NANS:
    REDUCTIONS.collective(getattr(np, "nan" + _name))(_without_nans(_name))


@REDUCTIONS.collective(np.ptp)
def ptp(
    a: DistArray, axis: Axis = None, out: AnyArray | None = None, keepdims: bool = False
) -> Outcome:
    return deliver(np.subtract(a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims)), out)


@REDUCTIONS.collective(np.count_nonzero)
def count_nonzero(a: DistArray, axis: Axis = None, *, keepdims: bool = False) -> Outcome:
    return a.astype(bool, copy=False).sum(axis, np.intp, keepdims=keepdims)


@REDUCTIONS.collective(np.array_equal)
def array_equal(a1: Operand, a2: Operand, equal_nan: bool = False) -> bool:
    if as_array(a1).shape != as_array(a2).shape:
        return False
    u = first_distributed(a1, a2)
    x, y = (DistArray._wrap(block_on(a, u.layout, u.device), u.layout) for a in (a1, a2))
    return bool(((x == y) | (x != x) & (y != y) if equal_nan else x == y).all())


@REDUCTIONS.collective(np.allclose)
def allclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> bool:
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


@REDUCTIONS.collective(np.average)
def average(
    a: AnyArray,
    axis: Axis = None,
    weights: AnyArray | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Outcome:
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
    terms: Outcome = np.multiply(a, weights, dtype=dtype)
    total = (np.zeros_like(terms) + weights).sum(axes, keepdims=keepdims)
    if (total == 0).any():
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    mean = terms.sum(axes, keepdims=keepdims) / total
    return (mean, total) if returned else mean
