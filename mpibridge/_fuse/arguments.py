"""Calling a function with symbols in place of the arrays among its arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from .. import _device
from .._array import DistArray
from .handles import cannot, current_trace, plain_array
from .isolation import is_isolated
from .symbols import Symbol


def is_array(value: object) -> bool:
    return isinstance(value, DistArray) or _device.of(value) is not None


def is_sequence(value: object) -> bool:
    return type(value) in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_make"))


def like(sequence: Any, items: list[object]) -> object:
    """A list, tuple or named tuple of the same type as `sequence`."""
    return getattr(sequence, "_make", type(sequence))(items)


def mapped(function: Callable[[object], object], value: Any) -> Any:
    """`value` with `function` applied to what its tuples, lists and dicts hold."""
    if type(value) is dict:
        return {name: mapped(function, item) for name, item in value.items()}
    if is_sequence(value):
        return like(value, [mapped(function, item) for item in value])
    return function(value)


def leaves(value: Any) -> list[object]:
    """What the tuples, lists and dicts of `value` hold, at any depth."""
    if type(value) is not dict and not is_sequence(value):
        return [value]
    found: list[object] = []
    for item in value.values() if type(value) is dict else value:
        found += leaves(item) if isinstance(item, tuple | list | dict) else [item]
    return found


def call_on_symbols(
    function: Callable[..., object], args: tuple[object, ...], options: dict[str, object]
) -> object:
    """What `function` returns in the current trace."""
    trace, given = current_trace(), (args, options)
    is_outermost = not trace.symbols and not trace.tape.arrays
    if is_outermost and any(map(_device.is_array, leaves(given))):
        others = mapped(lambda x: None if is_array(x) else x, given)
        trace.may_change_plain = not is_isolated(function, others)
    copies: list[tuple[object, list[object]]] = []

    def traced(value: Any) -> Any:
        if isinstance(value, DistArray):
            return Symbol._of(value, trace)
        if _device.is_array(value):
            plain_array(value)
            return Symbol._of(value, trace, trace.may_change_plain or not is_outermost)
        if not any(map(is_array, leaves(value))):
            return value
        if type(value) is dict:
            copy: object = {name: traced(item) for name, item in value.items()}
        else:
            copy = like(value, [traced(item) for item in value])
        copies.append((copy, _contents(copy)))
        return copy

    returned = function(*map(traced, args), **{name: traced(x) for name, x in options.items()})
    for copy, before in copies:
        now = _contents(copy)
        if len(now) != len(before) or not all(map(operator.is_, now, before)):
            raise cannot(
                f"a change of a {type(copy).__name__} of arrays that is an argument",
                "Return the new values, and store them after the call.",
            )
    return returned


def _contents(container: Any) -> list[object]:
    return [*container, *container.values()] if type(container) is dict else [*container]
