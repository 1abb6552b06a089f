"""Containers that hold distributed arrays, of which each language has one of its own.

What Julia changes in its container reaches Python's, and a container that has come from Julia goes
back as the very one that it was.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Hashable, Iterable

from ._bridge import Key, Value
from ._session import bridge

Container = list[object] | dict[Hashable, object] | tuple[object, ...]


class Symbol(str):
    """A key of a dict that is a ``Symbol`` in Julia."""


def key_in_python(key: Key) -> Hashable:
    value, is_symbol = key
    return Symbol(value) if is_symbol else value


def key_in_julia(key: Hashable) -> object:
    return bridge().Symbol(str(key)) if isinstance(key, Symbol) else key


def _pairs(container: Container) -> Iterable[tuple[Hashable, object]]:
    return container.items() if isinstance(container, dict) else enumerate(container)


class Counterpart:
    """Julia's counterpart of a container, and what both held when they were last alike."""

    def __init__(self, container: Container, in_julia: Value) -> None:
        self.in_julia = in_julia
        self._remember(container)

    def _remember(self, container: Container) -> None:
        self._pythons, self._julias = dict(_pairs(container)), bridge().snapshot(self.in_julia)

    def matches(self, container: Container) -> bool:
        """Whether Python has left `container` as it was."""
        now, before = dict(_pairs(container)), self._pythons
        return now.keys() == before.keys() and all(now[key] is before[key] for key in now)

    def update(self, container: Container, convert: Callable[[object, str], object]) -> None:
        """Do to `container` what Julia has done to its counterpart."""
        if isinstance(container, tuple):
            return
        removed, written = bridge().changes(self.in_julia, self._julias)
        if not (removed or written):
            return
        items = {
            key_in_python(key): convert(item, "an item that Julia has put into an argument")
            for key, item in written
        }
        if isinstance(container, dict):
            for key in removed:
                del container[key_in_python(key)]
            container.update(items)
        else:
            items = dict(enumerate(container[: len(container) - len(removed)], 1)) | items
            container[:] = items.values()
        self._remember(container)


class FromJulia:
    """Mixed into the class of a list, dict or named tuple that was converted from Julia's."""

    _counterpart: Counterpart | None = None

    def __getstate__(self) -> None:
        """A copy is a container of its own, with no counterpart."""


class List(FromJulia, list[object]):
    pass


class Dict(FromJulia, dict[Hashable, object]):
    pass


@functools.cache
def named_tuple(names: tuple[str, ...]) -> Callable[..., tuple[object, ...]]:
    return type("NamedTuple", (FromJulia, collections.namedtuple("NamedTuple", names)), {})


def counterparts_in(value: object) -> list[tuple[Container, Counterpart]] | None:
    """The counterparts in a value from Julia, outermost first. None if Python has changed one."""
    if not isinstance(value, list | dict | tuple):
        return []
    if isinstance(value, FromJulia):
        if value._counterpart is None or not value._counterpart.matches(value):
            return None
        counterparts: list[tuple[Container, Counterpart]] = [(value, value._counterpart)]
    elif isinstance(value, tuple):
        counterparts = []
    else:  # One of Python's own, which Julia has by reference.
        return []
    for _, item in _pairs(value):
        if (inner := counterparts_in(item)) is None:
            return None
        counterparts += inner
    return counterparts
