"""A cache with a bound, whose lookups cost no more than a dict's."""

from __future__ import annotations

from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Memo(dict[Key, Value]):
    """A cache that empties when full. A key may hold an ``id`` if the value holds that object."""

    def __init__(self, most: int) -> None:
        self._most = most

    def keep(self, key: Key, value: Value) -> Value:
        if len(self) >= self._most:
            self.clear()
        self[key] = value
        return value
