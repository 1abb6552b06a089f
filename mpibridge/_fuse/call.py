"""Calling a fused function: tracing it, and finding a place for each of its results."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._array import DistArray
from .arguments import call_on_symbols, is_array, is_sequence, leaves, like, mapped
from .evaluation import Result, evaluate
from .symbols import Symbol, cannot
from .trace import tracing


def fuse(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make an elementwise function run as one pass over memory, on the CPU or the GPU.

    Neither this nor a call of the result is collective.

    Parameters
    ----------
    function : callable
        It computes with operators, NumPy's elementwise functions and `numpy.where`, and returns
        an array or a tuple of them. It is called at every call, with symbols in place of its
        array arguments, so it always sees the current values of global and captured variables.

    Returns
    -------
    callable
        It takes the arguments of `function`: distributed and plain arrays, scalars, and tuples of
        them. It also takes ``out=``, which is an array for each result, or for a tuple of results
        one stacked array. These may be among the inputs.

    Raises
    ------
    TypeError
        From the call, if `function` branches on an array's values, reduces an array, indexes
        across points, or uses a symbol that an earlier call has kept.
    ValueError
        From the call, if `function` makes more than 100,000 operations.

    Examples
    --------
    >>> @mb.fuse
    ... def advance(u, v, dt):
    ...     return u + dt * v, v - dt * np.sin(u)
    >>> u, v = mb.zeros(mb.slab((4, 3))), mb.ones(mb.slab((4, 3)))
    >>> _ = advance(u, v, 0.5, out=(u, v))
    >>> float(u.max())
    0.5
    """
    if not callable(function):
        raise TypeError(f"mpibridge.fuse takes a function, not a {type(function).__name__}.")

    @functools.wraps(function)
    def fused(*args: object, out: object = None, **options: object) -> object:
        if symbols := [x for x in leaves((args, options)) if isinstance(x, Symbol)]:
            for symbol in symbols:
                symbol.check_alive()
            if out is not None:
                raise cannot("a call with out= inside another fused function", "Use its result.")
            return call_on_symbols(function, args, options)  # Part of the caller's formula.
        results: list[Result] = []
        with tracing():
            placed = _placed(call_on_symbols(function, args, options), out, results)
        evaluate(results)
        return mapped(lambda x: x.array if isinstance(x, Result) else x, placed)

    return fused


def _placed(returned: Any, out: Any, results: list[Result]) -> object:
    """What the call will give, with a `Result` for each new array. All are added to `results`."""
    if is_sequence(returned):
        outs = [None] * len(returned) if out is None else _one_for_each(out, len(returned))
        placed = [_placed(*pair, results) for pair in zip(returned, outs, strict=True)]
        return out if is_array(out) else like(returned, placed)
    if not (
        is_array(returned) or isinstance(returned, Symbol | int | float | complex | np.generic)
    ):
        raise TypeError(
            f"a fused function must return arrays or tuples of them, not {type(returned).__name__}."
        )
    if out is None and not (is_array(returned) or isinstance(returned, Symbol)):
        return returned
    if is_sequence(out):
        (out,) = _one_for_each(out, 1)
    if out is not None and not is_array(out):
        raise TypeError(f"out must be an array, not {type(out).__name__}.")
    results.append(Result(returned, out))
    return results[-1]


def _one_for_each(out: Any, count: int) -> list[object]:
    is_split = isinstance(out, DistArray) and 0 in out.layout._partition.split
    if is_split or not (is_sequence(out) or (is_array(out) and out.ndim > 1)):
        raise TypeError(
            f"there are {count} results, so out must be a tuple of arrays, or a stacked array."
        )
    if len(out) != count:
        raise ValueError(f"there are {count} results, but out has room for {len(out)}.")
    return list(out)
