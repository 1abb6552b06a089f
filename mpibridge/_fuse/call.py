"""Calling a fused function: tracing it, and finding a place for each of its results."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, Protocol, cast

import numpy as np

from .. import _device
from .._array import AnyArray, DistArray
from .arguments import (
    call_on_symbols,
    is_array,
    is_sequence,
    leaves,
    mapped,
    may_change_plain,
)
from .drafting import CannotCompile, Value
from .explain import Explained, instead_of_running
from .symbols import Symbol, like
from .tape import root_of
from .trace import Trace, run


class Fused(Protocol):
    """What `fuse` makes of a function."""

    def __call__(self, *args: Any, **options: Any) -> Any: ...
    def __get__(self, instance: object, owner: type | None = None) -> Fused: ...
    def explain(self, *args: Any, **options: Any) -> str:
        """The loops, stored intermediates and messages of such a call. Not collective."""


def fuse(function: Callable[..., Any]) -> Fused:
    """Make a NumPy function, such as a time step, run as a few compiled loops on the CPU or a GPU.

    This is not collective. A call of the result is collective if the same lines without `fuse` are:
    if they shift a split axis, assign to a slice of one, or reduce a distributed array.

    Parameters
    ----------
    function : callable
        It computes with operators, NumPy's functions, slices and reductions, may assign to its
        arguments, and returns arrays, tuples of them, or nothing. It is called at every call, with
        symbols in place of its array arguments, so it always sees the current values of global and
        captured variables. What cannot be compiled runs by itself, between the loops.

    Returns
    -------
    callable
        It takes the arguments of `function`: distributed and plain arrays, scalars, and tuples of
        them. It also takes ``out=``, which is an array for each result, or for a tuple of results
        one stacked array. These may be among the inputs. Its ``explain`` takes the same arguments,
        and gives the loops, stored intermediates and this rank's messages of such a call as text.
        That changes none of its arguments, and is not collective.

    Raises
    ------
    TypeError
        From the call, if `function` branches on an array's values, or uses a symbol that an
        earlier call has kept.
    ValueError
        From the call, if `function` makes more than 100,000 operations.

    Examples
    --------
    >>> @mb.fuse
    ... def step(p, v, dt):
    ...     v[1:-1] -= dt * (p[1:] - p[:-1])
    ...     p -= dt * (v[1:] - v[:-1])
    ...     return abs(v).max()
    >>> p, v = mb.zeros(mb.slab(8)), mb.zeros(mb.slab(8).staggered(0))
    >>> p[4] = 1
    >>> float(step(p, v, 0.5))
    0.5
    """
    if not callable(function):
        raise TypeError(f"mpibridge.fuse takes a function, not a {type(function).__name__}.")

    @functools.wraps(function)
    def fused(*args: object, out: object = None, **options: object) -> object:
        given = leaves((*args, *options.values()))
        for value in given if out is None else leaves([*given, out]):
            if isinstance(value, Symbol):  # The call is part of the caller's trace.
                value._check_alive()
                return _delivered(call_on_symbols(function, args, options, True), out, False)
        return _traced(Trace(run, may_change_plain(function, given)), function, args, options, out)

    def explain(*args: object, out: object = None, **options: object) -> str:
        """The loops, stored intermediates and messages of such a call. Not collective."""
        given = inspect.signature(function).bind(*args, **options).arguments | {"out": out}
        names: dict[int, str] = {}
        for name, value in given.items():
            for array in filter(is_array, leaves([value])):
                names.setdefault(id(root_of(array)), name)  # type: ignore[arg-type]
        may_change = may_change_plain(function, leaves([args, options]))
        try:
            trace = Trace(functools.partial(instead_of_running, names), may_change)
            _traced(trace, function, args, options, out)
        except Explained as text:
            return str(text)
        raise AssertionError

    fused.explain = explain  # type: ignore[attr-defined]
    return cast(Fused, fused)


def _traced(
    trace: Trace,
    function: Callable[..., object],
    args: tuple[object, ...],
    options: dict[str, object],
    out: object,
) -> object:
    with trace:
        returned = call_on_symbols(function, args, options, trace.may_change_plain)
        if type(returned) is Symbol and out is None and returned._is_computed():
            return _as_returned(returned._value, *trace.finish([returned._value]))
        if returned is not None or out is not None:
            returned = _delivered(returned, out, is_last=True)
        if returned is out:
            trace.finish([])
            return out
        symbols = [x for x in leaves([returned]) if isinstance(x, Symbol)]
        variables = [x._value.variable for x in symbols if x._source is None]
        if len(set(variables)) < len(variables) or any(x._trace is not trace for x in symbols):
            for symbol in symbols:
                symbol._check_alive()
            trace.catch_up("it returns two views of one array")
        new = [x for x in symbols if x._source is None and x._trace is trace]
        values = [symbol._value for symbol in new]
        arrays = dict(
            zip(map(id, new), map(_as_returned, values, trace.finish(values)), strict=True)
        )

        def result(x: object) -> object:
            if not isinstance(x, Symbol):
                return x
            return arrays[id(x)] if id(x) in arrays else x._real()

        return mapped(result, returned)


def _as_returned(value: Value, array: AnyArray) -> object:
    is_number = value.is_scalar or (not value.shape and isinstance(array, np.ndarray))
    return _device.put(array, "cpu")[()] if is_number else array


def _is_array(value: object) -> bool:
    return isinstance(value, Symbol) or is_array(value)


def _delivered(returned: Any, out: Any, is_last: bool) -> object:
    """What the call gives, after the results have been assigned to their `out`."""
    pairs: list[tuple[Symbol, object]] = []
    placed = _placed(returned, out, pairs)
    # Each result is read before any is written.
    if len(pairs) > 1:
        pairs = [(target, x.copy() if isinstance(x, Symbol) else x) for target, x in pairs]
    try:
        for target, result in pairs:
            target._assign(result, is_out=True, is_last=is_last)
    except CannotCompile:
        raise ValueError("the results and out lie on different communicators.") from None
    return placed


def _placed(returned: Any, out: Any, pairs: list[tuple[Symbol, object]]) -> object:
    if isinstance(returned, Symbol):
        if returned._value.mask:
            returned._trace.catch_up("it returns the elements that a mask chooses")
    elif is_sequence(returned):
        outs = [None] * len(returned) if out is None else _one_for_each(out, len(returned))
        placed = [_placed(*pair, pairs) for pair in zip(returned, outs, strict=True)]
        return out if _is_array(out) else like(returned, placed)
    elif returned is None and out is None:
        return None
    elif not (is_array(returned) or isinstance(returned, int | float | complex | np.generic)):
        raise TypeError(
            f"a fused function must return arrays or tuples of them, not {type(returned).__name__}."
        )
    if out is None:
        return returned
    if is_sequence(out):
        (out,) = _one_for_each(out, 1)
    if is_array(returned):
        returned = Symbol._standing_for(returned)
    pairs.append((Symbol._standing_for(out), returned))
    return out


def _one_for_each(out: Any, count: int) -> list[object]:
    layout = out.layout if isinstance(out, DistArray) else None
    is_split = layout is not None and 0 in layout._partition.split
    if is_split or not (is_sequence(out) or (_is_array(out) and out.ndim > 1)):
        raise TypeError(
            f"there are {count} results, so out must be a tuple of arrays, or a stacked array."
        )
    if len(out) != count:
        raise ValueError(f"there are {count} results, but out has room for {len(out)}.")
    return list(out if is_sequence(out) else Symbol._standing_for(out))
