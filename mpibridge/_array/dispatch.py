"""The table of the NumPy functions that take a `DistArray`, and the refusal of all others."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .. import _device
from .._runtime import Collective, fingerprint
from .base import Base, check_together

Function = TypeVar("Function", bound=Callable[..., Any])


class Communicates(enum.Enum):
    NEVER = enum.auto()
    ON_A_SPLIT_AXIS = enum.auto()
    ALWAYS = enum.auto()


class Entry(NamedTuple):
    function: Callable[..., Any]
    """What stands in for NumPy's. Its signature says which of NumPy's arguments it takes."""
    topic: str
    communicates: Communicates
    is_compared: bool
    """Whether `dispatch` compares the ranks' arguments before the call."""
    is_hot: bool
    """Whether the arguments are compared by the digest, without a reduction."""


FUNCTIONS: dict[Callable[..., Any], Entry] = {}


class Topic:
    """Decorators that enter a function into the table, under one heading of the docs."""

    def __init__(self, title: str) -> None:
        self._title = title

    def local(self, *originals: Callable[..., Any]) -> Callable[[Function], Function]:
        """For a function that never communicates."""
        return self._entering(originals, Communicates.NEVER, False)

    def like_indexing(self, *originals: Callable[..., Any]) -> Callable[[Function], Function]:
        """For a function that gives a view, unless it has to take a split axis apart."""
        return self._entering(originals, Communicates.ON_A_SPLIT_AXIS, False)

    def collective(self, *originals: Callable[..., Any]) -> Callable[[Function], Function]:
        """For a collective function. It is called only if all ranks have the same arguments.

        So it can check them with a plain ``raise``. Only a check of distributed *values* needs
        `Group.agreeing`.
        """
        return self._entering(originals, Communicates.ALWAYS, True)

    def shifting(self, *originals: Callable[..., Any]) -> Callable[[Function], Function]:
        """For a collective function of stencils, which sends only what shifted slices would."""
        return self._entering(originals, Communicates.ALWAYS, True, is_hot=True)

    def collective_method(self, *originals: Callable[..., Any]) -> Callable[[Function], Function]:
        """For a function that only calls a collective method, and so is the same call as that."""
        return self._entering(originals, Communicates.ALWAYS, False)

    def _entering(
        self,
        originals: Sequence[Callable[..., Any]],
        communicates: Communicates,
        compared: bool,
        is_hot: bool = False,
    ) -> Callable[[Function], Function]:
        def enter(function: Function) -> Function:
            for original in originals:
                FUNCTIONS[original] = Entry(function, self._title, communicates, compared, is_hot)
            return function

        return enter


def unsupported(name: str, instead: str = "") -> TypeError:
    return TypeError(
        f"{name} is not supported for a DistArray. {instead and instead + ' '}If every "
        "rank has room for the whole array, apply it to .gather(root=None)."
    )


def dispatch(
    name: str, original: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    """Call what stands in for `original`, which the user knows as `name`."""
    if (entry := FUNCTIONS.get(original)) is None:
        raise unsupported(name)
    if not entry.is_compared:
        _check_fit(name, entry, args, options)
        return entry.function(*args, **options)
    arrays = list(distributed([*args, *options.values()]))
    group = arrays[0]._layout._group
    with Collective(name, group, arrays[0]._local, hot=entry.is_hot) as call:
        _check_fit(name, entry, args, options)
        check_together(arrays)
        if call.compares or (entry.is_hot and group.size > 1):
            given = _signature(entry.function).bind(*args, **options)
            given.apply_defaults()
            notes = {key: described(x, key != "out") for key, x in given.arguments.items()}
            call.agree(**notes)
            if entry.is_hot:
                group.digest.add(fingerprint(name, *notes.values()))
        return entry.function(*args, **options)


def distributed(values: Sequence[object]) -> Iterator[Base]:
    """The distributed arrays among `values`, and in the lists and tuples among them."""
    for value in values:
        if isinstance(value, Base):
            yield value
        elif isinstance(value, list | tuple):
            yield from distributed(value)


_ARRAY_LIKE = ("__array__", "__dlpack__", "__cuda_array_interface__")


def described(value: Any, by_value: bool = True) -> object:
    """A small summary of an argument, whose ``repr`` the ranks compare as a note."""
    if isinstance(value, Base):
        cut = value._place.ranges if value._place and value._place.fingerprint else ()
        return value._layout, value.dtype, value.device, *cut, *value._origin
    if isinstance(value, list | tuple):
        return tuple(described(item, by_value) for item in value)
    if isinstance(value, dict):
        return {key: described(item) for key, item in value.items()}
    if isinstance(value, np.generic):
        return value.item()
    if _device.of(value):
        if not by_value or value.dtype.hasobject:
            return value.shape, value.dtype, _device.writeable(value)
        return value.shape, value.dtype, f"checksum {_device.checksum_of_values(value)}"
    if not isinstance(value, type) and any(hasattr(value, name) for name in _ARRAY_LIKE):
        return described(_device.admit(value), by_value)
    is_literal = isinstance(value, int | float | complex | str | slice | range | type | np.dtype)
    return value if is_literal or value is None else type(value).__name__


_signature = functools.cache(inspect.signature)


def _check_fit(name: str, entry: Entry, args: Sequence[Any], options: Mapping[str, Any]) -> None:
    if problem := misfit(entry.function, len(args), tuple(options)):
        raise unsupported(f"{name} with {problem}")
    _device.bare([x for x in (*args, *options.values()) if not isinstance(x, Base)])


@functools.cache
def misfit(function: Callable[..., Any], count: int, keywords: tuple[str, ...]) -> str | None:
    """What is wrong with calling `function` with `count` positional arguments and `keywords`."""
    signature = _signature(function)
    try:
        signature.bind(*range(count), **dict.fromkeys(keywords))
    except TypeError:
        unknown = [f"{keyword}=" for keyword in keywords if keyword not in signature.parameters]
        return " and ".join(unknown) or f"{count} positional arguments"
    return None
