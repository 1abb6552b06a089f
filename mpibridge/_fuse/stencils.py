"""NumPy's functions that reach across points: shifts, stacks and reductions."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from . import drafting, graph
from .drafting import CannotCompile
from .functions import Term, fuses
from .handles import values_of
from .symbols import FUNCTIONS, Symbol, recorded

MOST_PADDING = 1024
"""A wider margin is not compiled."""


def _integers(value: Term) -> tuple[int, ...]:
    if type(value) is int:
        return (value,)
    if isinstance(value, Symbol) or np.ndim(value) > 1 or np.asarray(value).dtype.kind not in "iu":
        raise CannotCompile
    return tuple(np.ravel(value).tolist())


@fuses(np.roll)
def roll(a: Term, shift: Term, axis: Term = None) -> Symbol:
    if not isinstance(a, Symbol) or (axis is None and a.ndim != 1):
        raise CannotCompile
    steps, axes = _integers(shift), _integers(0 if axis is None else axis)
    if len(steps) != len(axes):
        steps, axes = np.broadcast_arrays(steps, axes)  # type: ignore[assignment]
    shifts = [0] * a.ndim
    for step, along in zip(steps, axes, strict=True):
        shifts[normalize_axis_index(along, len(shifts))] += int(step)
    return recorded(drafting.rolled, [a], tuple(shifts))


@fuses(np.pad)
def pad(
    array: Term, pad_width: Term, mode: Term = "constant", constant_values: Term = None
) -> Symbol:
    modes = ("constant",) + ("edge", "wrap", "reflect", "symmetric") * (constant_values is None)
    widths = np.asarray(pad_width)
    if mode not in modes or widths.dtype.kind != "i" or isinstance(constant_values, Symbol):
        raise CannotCompile
    if np.ndim(constant_values) or not 0 <= widths.min() <= widths.max() <= MOST_PADDING:
        raise CannotCompile
    pairs = tuple(map(tuple, np.broadcast_to(widths, (array.ndim, 2)).tolist()))
    constant = np.array(0 if constant_values is None else constant_values, array.dtype)[()]
    return recorded(drafting.padded, [array, constant], pairs, mode)


@fuses(np.diff)
def diff(a: Term, n: int = 1, axis: int = -1) -> Term:
    if n < 0 or not a.ndim:
        raise CannotCompile
    before = (slice(None),) * normalize_axis_index(axis, a.ndim)
    difference = np.not_equal if a.dtype == bool else np.subtract
    for _ in range(n):
        a = difference(a[(*before, slice(1, None))], a[(*before, slice(-1))])
    return a


@fuses(np.stack)
def stack(arrays: Sequence[Term], axis: int = 0) -> Symbol:
    if axis != 0:
        raise CannotCompile
    parts = list(arrays)
    result: Symbol = recorded(drafting.stacked, parts)
    for number, part in enumerate(parts):
        result[number] = part
    return result


_PAIRWISE: dict[str, Callable[[Term, Term], Term]] = {
    "sum": operator.add,
    "min": np.minimum,
    "max": np.maximum,
    "any": operator.or_,
    "all": operator.and_,
}


@functools.lru_cache(maxsize=256)
def _dtypes(name: str, given: np.dtype[np.generic]) -> tuple[np.dtype[np.generic], ...]:
    """The dtype that a reduction works in, and that of its result."""
    if given.kind not in "biufc":
        raise CannotCompile
    result = getattr(np, name)(np.zeros(1, given)).dtype
    return np.dtype(np.float32) if result == np.float16 and name in (
        "sum",
        "mean",
    ) else result, result


def _reduction(name: str, a: Term, axis: Term = None) -> Term:
    """Of all elements, or of the components of a field."""
    working, result = _dtypes(name, a.dtype)
    combining = "sum" if name == "mean" else name
    (value,) = values_of([a])[1]
    if value.mask and axis is None and name in ("sum", "any", "all"):
        a = recorded(drafting.unmasked, [a, name == "all"])
    elif value.mask:
        raise CannotCompile
    if axis is None:
        total, count = recorded(drafting.reduced, [a], combining, working), math.prod(value.shape)
    elif type(axis) is int and 0 <= axis < graph.components(value.shape, value.home) and a.size:
        count, before = value.shape[axis], (slice(None),) * axis
        parts = [a[(*before, i)].astype(working) for i in range(count)]
        total = functools.reduce(_PAIRWISE[combining], parts)
    else:
        raise CannotCompile
    return (total / count if name == "mean" else total).astype(result, copy=False)


for _name in ("sum", "mean", "min", "max", "any", "all"):
    FUNCTIONS[getattr(np, _name)] = functools.partial(_reduction, _name)
FUNCTIONS[np.amin], FUNCTIONS[np.amax] = FUNCTIONS[np.min], FUNCTIONS[np.max]
