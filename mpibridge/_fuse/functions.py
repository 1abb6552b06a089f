"""NumPy's elementwise functions that are no ufuncs, written in terms of ufuncs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import _device
from .._array.dispatch import Function
from . import drafting
from .drafting import CannotCompile
from .symbols import FUNCTIONS, Symbol, recorded

Term = Any
"""A `Symbol`, or a plain array or a number beside one. NumPy's stubs know nothing of symbols."""


def fuses(original: Callable[..., object]) -> Callable[[Function], Function]:
    def enter(function: Function) -> Function:
        FUNCTIONS[original] = function
        return function

    return enter


FUNCTIONS[np.real] = lambda val: val.real
FUNCTIONS[np.imag] = lambda val: val.imag
FUNCTIONS[np.copy] = lambda a: a.copy()
FUNCTIONS[np.astype] = lambda x, dtype, copy=True: x.astype(dtype, copy=copy)
FUNCTIONS[np.shape] = lambda a: a.shape
FUNCTIONS[np.size] = lambda a: a.size
FUNCTIONS[np.ndim] = lambda a: a.ndim
FUNCTIONS[np.iscomplexobj] = lambda x: x.dtype.kind == "c"
FUNCTIONS[np.isrealobj] = lambda x: x.dtype.kind != "c"
FUNCTIONS[np.iscomplex] = lambda x: x.imag != 0
FUNCTIONS[np.isreal] = lambda x: x.imag == 0
FUNCTIONS[np.isposinf] = lambda x: np.isinf(x) & ~np.signbit(x)
FUNCTIONS[np.isneginf] = lambda x: np.isinf(x) & np.signbit(x)
FUNCTIONS[np.fix] = lambda x: np.trunc(x)


@fuses(np.result_type)
def result_type(*operands: Term) -> np.dtype[np.generic]:
    return np.result_type(*(x.dtype if isinstance(x, Symbol) else x for x in operands))


@fuses(np.full_like)
def full_like(a: Symbol, fill_value: object, dtype: DTypeLike | None = None) -> Symbol:
    dtype = a.dtype if dtype is None else np.dtype(dtype)
    if type(fill_value) in (int, float, complex):
        fill_value = np.full((), fill_value, dtype)[()]
    return recorded(drafting.filled, [a, fill_value], dtype)


FUNCTIONS[np.zeros_like] = lambda a, dtype=None: full_like(a, 0, dtype)
FUNCTIONS[np.empty_like] = lambda prototype, dtype=None: full_like(prototype, 0, dtype)
FUNCTIONS[np.ones_like] = lambda a, dtype=None: full_like(a, 1, dtype)


@fuses(np.where)
def where(condition: object, x: object, y: object) -> Symbol:
    return recorded(drafting.where, [condition, x, y])


@fuses(np.select)
def select(condlist: Sequence[Term], choicelist: Sequence[Term], default: Term = 0) -> Term:
    dtype = np.result_type(*choicelist, default)
    result = recorded(drafting.converted, [default], dtype)
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = where(condition, choice, result)
    return result


@fuses(np.clip)
def clip(
    a: Term, a_min: Term = None, a_max: Term = None, *, min: Term = None, max: Term = None
) -> Term:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    result = a.copy() if isinstance(a, Symbol) else np.asarray(a)
    for ufunc, bound in _device.clipping(result.dtype, low, high):
        result = ufunc(result, bound)
    return result


@fuses(np.angle)
def angle(z: Term, deg: bool = False) -> Term:
    radians = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return radians * (180 / math.pi) if deg else radians


@fuses(np.sinc)
def sinc(x: Term) -> Term:
    x = math.pi * x
    x = np.where(x, x, np.finfo(x.dtype).eps)
    return np.sin(x) / x


@fuses(np.polyval)
def polyval(p: Term, x: Term) -> Term:
    if isinstance(p, Symbol):
        raise CannotCompile
    total = np.zeros_like(x)
    for coefficient in np.asarray(p):
        total = total * x + coefficient
    return total


@fuses(np.isclose)
def isclose(
    a: Term, b: Term, rtol: Term = 1e-5, atol: Term = 1e-8, equal_nan: bool = False
) -> Term:
    b = (np.asarray(b) if isinstance(b, list | tuple) else b) * 1.0
    close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


def _on_both_parts(function: Callable[[Term], Term], z: Term) -> Term:
    if z.dtype.kind != "c":
        return function(z)
    return recorded(drafting.from_parts, [function(z.real), function(z.imag)])


@fuses(np.round)
@fuses(np.around)
def round_(a: Term, decimals: int = 0) -> Term:
    if a.dtype.kind in "iu":
        return a.copy() if decimals >= 0 else round_(a.astype(float), decimals).astype(a.dtype)
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return _on_both_parts(lambda x: np.rint(x / scale) * scale, a)
    return _on_both_parts(lambda x: np.rint(x * scale) / scale if decimals else np.rint(x), a)


@fuses(np.nan_to_num)
def nan_to_num(
    x: Term,
    copy: bool = True,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Term:
    if not copy:
        raise CannotCompile
    if x.dtype.kind not in "fc":
        return x.copy()
    limits = np.finfo(x.dtype)
    values = nan, limits.max if posinf is None else posinf, limits.min if neginf is None else neginf

    def finite(part: Term) -> Term:
        conditions = np.isnan(part), np.isposinf(part), np.isneginf(part)
        return select(conditions, [limits.dtype.type(value) for value in values], part)

    return _on_both_parts(finite, x)
