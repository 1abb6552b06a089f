"""Noticing a write into a copy that NumPy would have made a view.

An index of a split axis gives a copy. When it is written, ``u[1:-1] += 1`` looks just like
``v = u[1:-1]; v += 1``. The first goes on to assign the copy back. So the verdict waits until the
copy or its source dies, or the program ends.

A change is forgiven when the copy is assigned back. It is also forgiven when its place in the
source is overwritten with other values, as in ``u[1:-1] = 2 * v``, unless the source was read in
between, as in ``u[...] = 2 * u``: that read has missed the change.
"""

from __future__ import annotations

import contextlib
import os
import types
import weakref
from typing import NamedTuple

import numpy as np

from .. import _device, _runtime, _warnings
from .._device import Array
from . import _held
from ._selection import Selection

LOST_IN_AN_INDEX = (
    "this index of a split axis gave a copy, where NumPy gives a view. The copy was changed and "
    "never assigned back, so the array itself is as it was. Write u[index] = values or "
    "u[index] += values with a single index, or take .copy() if you mean a copy."
)
LOST_IN_A_CALL = (
    "this call had to copy the array, where NumPy gives a view. The copy was changed and never "
    "assigned back, so the array itself is as it was. Write u[...] = v.reshape(u.shape) after "
    "changing a reshaped v, or take .copy() if you mean a copy."
)

watched: dict[int, _Watch] = {}
"""The copies that are being watched, by the id of the array that owns the copy's memory."""

# A program may keep a copy from every time step, and must not get slower with each. So reads and
# assignments go through only these two parts of `watched`.
_current: dict[int, _Watch] = {}
"""All but those whose place has been overwritten since a newer copy of it was made."""
unread: list[_Watch] = []
"""The latest few that may have changed since their place was last read."""
_MOST_UNREAD = 16

# A forked child must not report the changes that its parent has yet to assign back.
os.register_at_fork(after_in_child=watched.clear)


def _identity(block: Array) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    return _device.address(block), block.shape, block.strides


class Place(NamedTuple):
    """The elements that an index picks from an array."""

    block: tuple[int, tuple[int, ...], tuple[int, ...]]
    ranges: tuple[range, ...]
    memory: tuple[int, frozenset[tuple[int, int]]] | None
    """The address and strides of this rank's elements, if any: the same through every view."""

    @classmethod
    def of(cls, block: Array, selection: Selection) -> Place:
        address, shape, strides = _identity(block[selection.local])
        steps = frozenset((n, step) for n, step in zip(shape, strides, strict=True) if n > 1)
        memory = (address, steps) if all(shape) else None
        return cls(_identity(block), tuple(selection.ranges), memory)

    def covers(self, other: Place) -> bool:
        if self.block != other.block:
            return self.memory == other.memory
        pairs = zip(self.ranges, other.ranges, strict=True)
        return all(i in outer for outer, inner in pairs for i in (*inner[:2], *inner[-1:]))

    def meets(self, other: Place) -> bool:
        """Whether they are sure to share an element."""
        if self.block != other.block:
            return self.memory is not None and self.memory == other.memory
        return all(
            any(i in b for i in (*a[:2], *a[-1:])) or any(i in a for i in (*b[:2], *b[-1:]))
            for a, b in zip(self.ranges, other.ranges, strict=True)
        )


class _Watch:
    """Tracks whether one copy has been changed, and warns at its end if the change was lost.

    Our own calls report their writes. Once the user has the copy as a plain array, writes are found
    by comparing checksums.
    """

    def __init__(self, memory: Array, copy: Array, source: Array, place: Place, lost: str) -> None:
        self._lost = lost
        self.place, self.key, self.source_key = place, id(copy), id(_device.owner(source))
        self.written = self.missed = False
        self._memory, self._line = memory, _warnings.users_line()
        self._checksum: int | None = None
        # A copy of a copy stands for the first one's source, which may outlive that copy.
        parent = watched.get(self.source_key)
        original = parent and parent.original()
        self.original: weakref.ref[Array] = weakref.ref(
            _device.owner(source) if original is None else original
        )
        self._endings = [weakref.finalize(array, self._end) for array in (copy, self.original())]
        watched[self.key] = _current[self.key] = self

    def expose(self) -> None:
        if self._checksum is None:
            self._checksum = _device.checksum(self._memory)
            self.await_read()

    def await_read(self) -> None:
        if self not in unread:
            unread.append(self)
            del unread[:-_MOST_UNREAD]

    def stop_awaiting(self) -> None:
        with contextlib.suppress(ValueError):
            unread.remove(self)

    def has_changed(self) -> bool:
        exposed = self._checksum is not None
        return self.written or (exposed and self._checksum != _device.checksum(self._memory))

    def forgive(self) -> None:
        self.written = self.missed = False
        if self._checksum is not None:
            self._checksum = _device.checksum(self._memory)
            self.await_read()

    def _end(self) -> None:
        """Warn of a lost change, if there is one. Called when the copy or its source dies."""
        for ending in self._endings:
            ending.detach()
        self.stop_awaiting()
        _current.pop(self.key, None)
        if watched.pop(self.key, None) is None or not self.has_changed():
            return
        if _warnings.are_errors():  # Python would swallow an exception from here.
            _runtime.abort(f"lost a write. At {self._line.path}:{self._line.number}, {self._lost}")
        _warnings.warn(self._lost, self._line)


def watch(memory: Array, source: Array, place: Place, lost: str = LOST_IN_AN_INDEX) -> Array:
    """A watched view of `memory`, which is a contiguous copy of a `place` in `source`."""
    if isinstance(memory, np.ndarray):
        # NumPy sets a view's base to the last ndarray in the chain of bases. The namespace ends
        # that chain at `owner`, which therefore lives exactly as long as any view of the copy.
        data = _device.as_bytes(memory)
        holder = types.SimpleNamespace(data=data, __array_interface__=data.__array_interface__)
        owner = np.asarray(holder)
        copy = np.ndarray(memory.shape, memory.dtype, owner)
    else:
        owner = copy = _device.cupy().ndarray(memory.shape, memory.dtype, memory.data)
    _Watch(memory, owner, source, place, lost)
    return copy


def note_write(block: Array) -> None:
    """Record a write into `block`. It raises if a function being fused has used that block."""
    _held.refuse_write(block)
    if watched and (found := watched.get(id(_device.owner(block)))):
        found.written = True
        found.await_read()


def expose(block: Array) -> None:
    """The user gets `block` as a plain array, and can write to it unseen."""
    if found := watched.get(id(_device.owner(block))):
        found.expose()


def note_read(source: Array, place: Place | None = None) -> None:
    """The values at a `place` in `source`, by default all of them, are being used."""
    if not unread:
        return
    key = id(_device.owner(source))
    for found in [found for found in unread[:] if found.source_key == key]:
        if place.meets(found.place) if place else _identity(source) == found.place.block:
            found.stop_awaiting()
            found.missed = found.missed or found.has_changed()


def note_assignment(source: Array, place: Place, value: object) -> None:
    """`value` has been assigned to a `place` in `source`."""
    key = id(_device.owner(source))
    assigned = watched.get(id(_device.owner(value))) if _device.of(value) else None
    if assigned:
        _current[assigned.key] = assigned
    overwritten = set()
    for found in reversed(list(_current.values())):
        if found.source_key != key or not place.covers(found.place):
            continue
        if found is assigned or not found.missed:
            found.forgive()
        if found.place in overwritten:
            _current.pop(found.key, None)
            found.stop_awaiting()
        overwritten.add(found.place)
