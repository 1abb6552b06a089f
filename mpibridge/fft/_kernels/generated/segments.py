"""Reading a task's segments, and prefetching the memory that they describe."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

from .code import Code, Index, Int, Record, Variable
from .records import SEGMENT

_ENTRY = 2**16
"""A cursor counts what falls due in such fractions of an entry."""


class End(NamedTuple):
    """The source or the sink of the task that a sweep is called with."""

    task: Record
    repeat: Int
    buffers: Int
    name: str
    length: int
    """The elements of a line."""
    reals: int
    """The real numbers in an element: 1 or 2."""
    is_prefetched: bool

    @contextlib.contextmanager
    def segments(self) -> Iterator[tuple[Record, Int]]:
        """A loop over the segments, each with the address at which it starts in this repeat."""
        code = self.repeat.code
        with code.loop(self.task[f"{self.name}_count"]) as i:
            segment = Record(self.task[f"{self.name}s"], SEGMENT, i)
            base = code.load(self.buffers + segment["buffer"] * 8)
            yield segment, base + segment["offset"] + self.repeat * segment["step"]

    @property
    def gap(self) -> Int:
        return self.task[f"{self.name}_gap"]


class Cursor:
    """Walks through a table at an even pace, in between the other work on a bundle.

    Prefetches that are spread out like this wait for memory while the core computes.
    """

    def __init__(self, code: Code, about: int) -> None:
        self._code, self._about = code, about
        self._left, self._due = Variable(code, 0), Variable(code, 0)
        self._entries: Index | None = None

    def rewind(self, entries: Index) -> None:
        """Start a walk through so many entries, which are `about` as many as expected, or none."""
        self._entries = entries
        self._left.set(entries)
        self._due.set(0)

    def advance(self, share: float) -> Iterator[Int]:
        """The next entries, which are that share of them. The body is written once for each."""
        if self._entries is None:  # There is no walk.
            return
        count = min(math.ceil(share * self._about), self._about)
        with self._paced(share * self._about), self._code.when(~((left := self._left.get()) < 1)):
            self._left.set(left - count)
            start = (self._entries - left.at_least(count)).at_least(0)
            for i in range(count):
                yield start + i

    @contextlib.contextmanager
    def _paced(self, entries: float) -> Iterator[None]:
        """For less than one entry, the body runs only that share of the times."""
        if entries >= 1:
            yield
            return
        self._due.set(due := self._due.get() + math.ceil(entries * _ENTRY))
        with self._code.when(~(due < 0)):
            self._due.set(due - _ENTRY)
            yield
