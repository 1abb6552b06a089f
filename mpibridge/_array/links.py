"""Copies that stand in for views, and the one hook that sees every write.

NumPy gives a view of a plane, of a reversed axis and of most reshapes. Where those take a split
axis apart we must copy, and the copy is *linked* to its source. A write into it is written back. A
write to those elements of the source makes it *stale*, and then any use of it raises. All of this
goes by global indices, so every rank finds the same. When the source dies, the link ends.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

from .._device import Array
from .._geometry import places
from .._geometry.places import Place
from .layout import Layout

STALE = (
    "this array is a copy of elements that have changed since, where NumPy gives a view: a plane "
    "or a reversal of a split axis, or a reshape that moved data. Take .copy() of it to keep the "
    "old values, or take it anew for the current ones."
)


class Linkable(Protocol):
    """What a link needs of a distributed array."""

    _local: Array
    _layout: Layout
    _root: Self | None
    _place: Place | None
    _link: Link | None
    _links: dict[Place, dict[int, Source]] | None

    def _view(self, block: Array, layout: Layout, place: Place | None) -> Self: ...


WriteBack = Callable[[Array, Array], None]
"""It gets the source and the copy."""


class Source(NamedTuple):
    """What the owner of the memory keeps for a link, so that the link keeps no memory alive."""

    link: weakref.ref[Link]
    block: Array
    layout: Layout
    place: Place | None


class Link:
    """Ties a copy to the elements at `place` within the array or view `source`."""

    def __init__(self, source: Linkable, place: Place, write_back: WriteBack) -> None:
        root = source if source._root is None else source._root
        self.place, self._write_back = _within(source, place), write_back
        self.is_stale = self._is_writing = False
        self._root = weakref.ref(root)
        # A copy of a copy stands for the first one's source, even if nothing else holds that one.
        self._parent = root if root._link is not None and root._link.is_live else None
        self._arrays: dict[int, weakref.ref[Linkable]] = {}
        if root._links is None:
            root._links = {}
        entry = Source(weakref.ref(self), source._local, source._layout, source._place)
        root._links.setdefault(self.place, {})[id(self)] = entry

    @property
    def is_live(self) -> bool:
        return not self.is_stale and self._root() is not None

    def adopt(self, array: Linkable) -> None:
        """Make `array`, which is the copy or a view of it, go stale with it."""
        arrays, key = self._arrays, id(array)
        arrays[key] = weakref.ref(array, lambda _: arrays.pop(key, None))

    def written(self, copy: Array) -> None:
        """Bring a write into the copy to the source. Collective."""
        if (root := self._root()) is None or self.is_stale:
            return
        assert root._links is not None
        _, block, layout, place = root._links[self.place][id(self)]
        self._is_writing = True
        try:
            self._write_back(root._view(block, layout, place), copy)
        finally:
            self._is_writing = False

    def go_stale(self) -> None:
        if self._is_writing:
            return
        self.is_stale, self._parent = True, None
        self._detach()
        for reference in list(self._arrays.values()):
            if (array := reference()) is not None:
                del array._local  # Every use reads this.
                _end_links(array, None, None)

    def _detach(self) -> None:
        if (root := self._root()) is not None and root._links:
            siblings = root._links.get(self.place, {})
            if siblings.pop(id(self), None) and not siblings:
                root._links.pop(self.place, None)

    __del__ = _detach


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
        _end_links(root, _within(target, place or places.whole(target._layout.shape)), value)
    if root._link is not None:
        root._link.written(root)


def _within(array: Linkable, place: Place) -> Place:
    return place if array._place is None else places.nested(array._place, place)


def _end_links(root: Linkable, written: Place | None, spared: Link | None) -> None:
    for place, siblings in list((root._links or {}).items()):
        if written is None or place.meets(written):
            for source in list(siblings.values()):
                link = source.link()
                if link and not (link is spared and written and place.equals(written)):
                    link.go_stale()
