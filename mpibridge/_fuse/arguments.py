"""Calling a function with symbols in place of the arrays among its arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .. import _device
from .._array import DistArray
from .handles import cannot, current_trace, plain_array
from .isolation import is_isolated
from .symbols import Symbol, like
from .trace import Trace

_CONTAINERS = (tuple, list, dict)


def is_array(value: object) -> bool:
    return isinstance(value, DistArray) or _device.of(value) is not None


def is_sequence(value: object) -> bool:
    return type(value) in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_make"))


def mapped(function: Callable[[object], object], value: Any) -> Any:
    """`value` with `function` applied to what its tuples, lists and dicts hold."""
    if type(value) is dict:
        return {name: mapped(function, item) for name, item in value.items()}
    if is_sequence(value):
        return like(value, [mapped(function, item) for item in value])
    return function(value)


def leaves(values: Iterable[Any]) -> list[object]:
    """The `values`, with what they hold at any depth in the place of tuples, lists and dicts."""
    found: list[object] = []
    for value in values:
        if isinstance(value, _CONTAINERS) and (type(value) is dict or is_sequence(value)):
            found += leaves(value.values() if type(value) is dict else value)
        else:
            found.append(value)
    return found


def may_change_plain(function: Callable[..., object], given: Sequence[object]) -> bool:
    """Whether `function` could change a plain array among the `given` leaves of its arguments."""
    others = [x for x in given if not isinstance(x, DistArray)]
    harmless = [x for x in others if not _device.is_array(x)]
    return len(harmless) == len(others) or not is_isolated(function, *harmless)


def call_on_symbols(
    function: Callable[..., object],
    args: tuple[object, ...],
    options: dict[str, object],
    may_change: bool,
) -> object:
    """What `function` returns in the current trace. Plain arrays that `may_change` are copied."""
    trace, copies = current_trace(), list[tuple[object, list[object]]]()
    symbols = [_traced(x, trace, may_change, copies) for x in (*args, *options.values())]
    named = dict(zip(options, symbols[len(args) :], strict=True)) if options else options
    returned = function(*symbols[: len(args)], **named)
    for copy, before in copies:
        now = _contents(copy)
        if len(now) != len(before) or not all(map(operator.is_, now, before)):
            raise cannot(
                f"a change of a {type(copy).__name__} of arrays that is an argument",
                "Return the new values, and store them after the call.",
            )
    return returned


def _traced(
    value: Any, trace: Trace, may_change: bool, copies: list[tuple[object, list[object]]]
) -> Any:
    """An argument with symbols for its arrays. `copies` gets each new container and its items."""
    if isinstance(value, DistArray):
        return Symbol._of(value, trace)
    if _device.is_array(value):
        plain_array(value)
        return Symbol._of(value, trace, may_change)
    if not isinstance(value, _CONTAINERS) or not any(map(is_array, leaves([value]))):
        return value
    if type(value) is dict:
        copy: object = {name: _traced(x, trace, may_change, copies) for name, x in value.items()}
    else:
        copy = like(value, [_traced(x, trace, may_change, copies) for x in value])
    copies.append((copy, _contents(copy)))
    return copy


def _contents(container: Any) -> list[object]:
    return [*container, *container.values()] if type(container) is dict else [*container]
