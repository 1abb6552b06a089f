"""Copies that stand in for views, and the hook that sees every write.

NumPy gives a view of a plane, of a reversed axis and of most reshapes. Where those take a split
axis apart we must copy, and the copy is *linked* to its source. A write into it is written back. A
write to those elements of the source makes it *stale*, and then reading it raises. All of this goes
by global indices, so every rank finds the same. When the source dies, the link ends.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

from .. import _device
from .._device import Array
from .._geometry import places
from .._geometry.boxes import Shape
from .._geometry.pieces import c_strides
from .._geometry.places import Place
from . import held
from .layout import Layout

STALE = (
    "this array is a copy where NumPy gives a view, and its source has been written to since. It "
    "is a plane or a reversal of a split axis, or a reshape that moved data. Take .copy() of it to "
    "keep the old values, or take it anew for the current ones."
)


class Member(Protocol):
    """A linked copy, or a view of one."""

    def _go_stale(self) -> None: ...


class Linkable(Protocol):
    """What a link needs of a distributed array."""

    _local: Array
    _layout: Layout
    _root: Self | None
    _place: Place | None
    _link: Link | None
    _links: dict[Place | None, dict[int, Source]] | None
    _windows: tuple[Place, ...]

    def _view(self, block: Array, layout: Layout, place: Place | None) -> Self: ...


Assign = Callable[[Any, Place, Any], None]
"""A function that assigns a value to a place in a distributed array."""


class Source(NamedTuple):
    """What the owner of the memory keeps for a link, so that the link keeps no memory alive."""

    link: weakref.ref[Link]
    block: Array
    layout: Layout
    place: Place | None


class Link:
    """Ties a copy to the elements at a place within the array or view `source`.

    If it `is_reshaped`, the copy has all elements of the source in C order, but in another shape.
    """

    is_reshaped: bool
    within_source: Place

    def __init__(
        self, source: Linkable, place: Place, assign: Assign, is_reshaped: bool = False
    ) -> None:
        # A copy of a copy is linked to the first one's source if it can be, or chains would grow.
        if (earlier := root_of(source)._link) and (base := earlier.source()) is not None:
            if is_reshaped and earlier.is_reshaped and is_whole(source):
                source, place = base, earlier.within_source
            elif not earlier.is_reshaped and is_indexed(source):
                source, place = base, places.nested(earlier.within_source, within(source, place))
        root = root_of(source)
        self.within_source, self.place = place, within(source, place)
        self.is_reshaped, self._assign = is_reshaped, assign
        self.is_stale = self._is_writing = False
        self._root = weakref.ref(root)
        self._parent = root if root._link is not None and root._link.is_live else None
        self._members: dict[int, weakref.ref[Member]] = {}
        self._key: Place | None = self.place
        if root._links is None:
            root._links = {}
        entry = Source(weakref.ref(self), source._local, source._layout, source._place)
        root._links.setdefault(self._key, {})[id(self)] = entry

    @property
    def is_live(self) -> bool:
        """Whether the array that owns the first source's memory is still there."""
        if self._parent is not None and self._parent._link is not None:
            return self._parent._link.is_live
        return self._root() is not None

    def source(self) -> Linkable | None:
        """The source anew, unless it has died."""
        if (root := self._root()) is None or not root._links:
            return None
        _, block, layout, place = root._links[self._key][id(self)]
        return root._view(block, layout, place)

    def strides_in_numpy(self, itemsize: int) -> Shape | None:
        """Those of the view that the copy stands for. None stands for C order."""
        if self.is_reshaped or self.place.frame or (root := self._root()) is None:
            return None
        whole = c_strides(root._layout.shape, root._local.itemsize)
        return self.place.strides(whole) if itemsize == root._local.itemsize else None

    def adopt(self, member: Member) -> None:
        members, key = self._members, id(member)
        members[key] = weakref.ref(member, lambda _: members.pop(key, None))

    def check_write(self) -> None:
        if (source := self.source()) is not None:
            before_write(source, self.within_source)

    def write_back(self, copy: object) -> None:
        """Bring a write into the copy to the source. Collective."""
        if (source := self.source()) is not None:
            self._is_writing = True
            try:
                self._assign(source, self.within_source, copy)
            finally:
                self._is_writing = False

    def assign_past(self, place: Place, value: object) -> None:
        """Assign to a place in the stale copy, which needs none of its values. Collective."""
        if self.is_reshaped or (source := self.source()) is None:
            raise RuntimeError(STALE)
        self._assign(source, places.nested(self.within_source, place), value)

    def go_stale(self) -> None:
        if self._is_writing or self.is_stale:
            return
        self.is_stale = True
        # No later write needs to look at it.
        if (entry := self._detach()) and (root := self._root()) is not None:
            assert root._links is not None
            self._key = None
            root._links.setdefault(None, {})[id(self)] = entry
        for reference in list(self._members.values()):
            if (member := reference()) is not None:
                member._go_stale()

    def _detach(self) -> Source | None:
        if (root := self._root()) is None or not root._links:
            return None
        siblings = root._links.get(self._key, {})
        entry = siblings.pop(id(self), None)
        if not siblings:
            root._links.pop(self._key, None)
        return entry

    def __del__(self) -> None:
        self._detach()


def root_of(array: Linkable) -> Linkable:
    return array if array._root is None else array._root


def within(array: Linkable, place: Place | None = None) -> Place:
    """A place in an array, by default all of it, as one in the array that owns the memory."""
    place = place or places.whole(array._layout.shape)
    return place if array._place is None else places.nested(array._place, place)


def is_indexed(array: Linkable) -> bool:
    """Whether an index and a transposition make it from the array that owns its memory."""
    place = array._place
    return not place or not (place.frame or place.is_recast or place.shape != array._layout.shape)


def is_whole(array: Linkable) -> bool:
    return is_indexed(array) and within(array).equals(within(root_of(array)))


def before_write(target: Linkable, place: Place | None = None) -> None:
    """Refuse a write at a `place` in `target` that would be lost, alike on every rank."""
    block, root = target._local, target if target._root is None else target._root
    if root._windows and any(map(within(target, place).meets, root._windows)):
        raise ValueError(
            "the array is read-only while its window is open. Use the window's put, or write "
            "after the `with` block."
        )
    if not _device.writeable(block):
        raise ValueError("the array is read-only.")
    held.release(block)
    if root._link is not None:
        root._link.check_write()


def after_write(target: Linkable, place: Place | None = None, value: Link | None = None) -> None:
    """The hook, for a write at a `place` in `target`. Ranks that hold none of it call it too.

    `value` is the link of a copy that was assigned whole. It stays fresh if that is its own place.
    """
    root = target._root
    if root is None:
        root = target
    elif target._place is not None and target._place.fingerprint:
        target._layout._group.digest.add(target._place.fingerprint)
    if root._links:
        end_links(root, within(target, place), value)
    if root._link is not None:
        root._link.write_back(root)


def end_links(root: Linkable, written: Place | None = None, spared: Link | None = None) -> None:
    """Make the copies stale that have elements at a place, by default anywhere, in `root`."""
    for place, siblings in list((root._links or {}).items()):
        if place and (written is None or place.meets(written)):
            for source in list(siblings.values()):
                link = source.link()
                if link and not (link is spared and written and place.equals(written)):
                    link.go_stale()
