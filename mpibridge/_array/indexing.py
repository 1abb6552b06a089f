"""Reading and assigning by global index."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from types import EllipsisType
from typing import Any, Self, overload

import numpy as np

from .. import _device, _geometry, _transport
from .._base.warnings import warn
from .._device import Array
from .._geometry.places import Place
from .._runtime import Collective
from . import masks, planes
from .base import Base, Outcome, check_together, on_its_gpu, refuse
from .dispatch import dispatch
from .elementwise import NUMBERS, summary
from .layout import check_same_particles
from .links import Link, after_write, before_write, is_indexed, root_of, within
from .selection import Selection, assignment, index_of, plain_part, select

Slices = slice | EllipsisType | None
"""An index that keeps every axis, and so gives a distributed array."""

LARGEST_QUIET_COPY = 2**24
"""An index that copies more bytes than this to every rank gives a warning."""


class Indexing(Base):
    @overload
    def __getitem__(self, key: Slices | tuple[Slices, ...]) -> Self: ...
    @overload
    def __getitem__(self: Self, key: object) -> Outcome: ...
    def __getitem__(self, key: Any) -> Outcome:
        """Read by global index, as in NumPy. Collective, except for slices with positive steps."""
        selection = select(self._layout, key)
        if selection is None:
            if (symbol := _symbol_in(None, key)) is not None:
                return symbol._standing_for(self)[key]
            if masked := masks.masked_view(self, key):
                return masks.read(*masked)
            return dispatch("indexing with arrays", operator.getitem, (self, key), {})
        if self._layout._group.checks:
            with self._collective("indexing") as call:
                call.notes["the index"] = selection.ranges
        if not selection.is_view:
            return self._copy_of(selection)
        if not selection.layout._partition.split:
            return self._result(self._local[selection.index], selection.layout._partition)
        return self._selected(selection)

    def __iter__(self) -> Iterator[Outcome]:
        """Views along an unsplit axis 0, as in ``x, y, z = field``. Not collective."""
        if 0 in self._layout._partition.split:
            refuse("iterated over along a split axis")
        return map(self._component, range(len(self)))

    def __reversed__(self) -> Iterator[Outcome]:
        return iter(list(self)[::-1])

    def _component(self, index: int) -> Outcome:
        """``self[index]``, where axis 0 is not split. It never communicates."""
        selection = select(self._layout, index)
        assert selection is not None
        view = self._selected(selection)
        partition = selection.layout._partition
        return view if partition.split else self._result(view._local, partition)

    def _copy_of(self, selection: Selection) -> Outcome:
        """A plane or a reversal of a split axis, linked to this array, or one element."""
        layout = selection.layout
        size = _geometry.volume(_geometry.whole(layout.shape))
        with self._collective("indexing of a split axis", hot=bool(layout.shape)) as call:
            call.agree(index=selection.ranges)
            if not layout._partition.split and size * self.itemsize > LARGEST_QUIET_COPY:
                warn(
                    f"this index leaves no split axis, so every rank gets all {layout.shape} "
                    "values. Split another axis, with .redistribute or mpibridge.load's layout."
                )
            layout._group.digest.add(selection.fingerprint + 1)
            shape, move = selection.collecting
            block = self.xp.empty(shape, self.dtype)
            _transport.run(layout._group, move, self._local[selection.rising], block)
            block = block[selection.arranging]
            block = block if block.flags.c_contiguous else _device.copy(block)
        if not layout.shape and block.dtype.names:  # NumPy's record is a view, and ours is not.
            block = _device.put(block, "cpu")
            block.flags.writeable = False
        if not size or not (layout.shape or selection.keeps_array):
            return self._result(block, layout._partition)
        copy = self._wrap(block, layout) if layout._partition.split else block
        return linked(copy, self, Link(self, selection.place, assign_at))

    def __setitem__(self, key: Any, value: Any) -> None:
        """Assign by global index, as in NumPy. Collective."""
        if self._layout._migration and isinstance(value, Base):
            check_same_particles([self._layout, value._layout])
        selection, link = select(self._layout, key), root_of(self)._link
        if (symbol := _symbol_in(value, key if selection is None else None)) is not None:
            symbol._standing_for(self)[key] = value
        elif selection is not None and link is not None and link.is_stale and is_indexed(self):
            link.assign_past(within(self, selection.place), value)
        elif selection is not None:
            _assign(self, value, selection)
        elif masked := masks.masked_view(self, key):
            masks.assign(*masked, value)
        else:
            dispatch("assigning through arrays", operator.setitem, (self, key, value), {})


def _symbol_in(value: object, key: object) -> Any:
    """The value or an entry of the index, if that is the symbol of a fused function's array."""
    if hasattr(type(value), "_is_traced"):
        return value
    entries = key if type(key) is tuple else (key,)
    return (
        None if key is None else next((x for x in entries if hasattr(type(x), "_is_traced")), None)
    )


def linked(copy: Base | Array, source: Base, link: Link) -> Outcome:
    """`copy`, a new array with elements of `source`, as a stand-in for a view."""
    block = copy._local if isinstance(copy, Base) else copy
    block = block if _device.writeable(source._local) else _device.read_only(block)
    if not isinstance(copy, Base):
        return planes.plane(block, link, block)
    copy._local = block
    copy._link = link
    link.adopt(copy)
    return copy


def assign_at(u: Any, place: Place, value: object) -> None:
    """Assign to the view of `u` that has this place. Collective."""
    order, index = index_of(place)
    u.transpose(order)[index] = value


@on_its_gpu
def _assign(u: Base, value: Any, selection: Selection) -> None:
    """Ranks that own none of the elements go through the same checks, and raise the same errors."""
    group, block = u._layout._group, u._local
    before_write(u, selection.place)
    if group.checks:
        with u._collective("an assignment") as call:
            call.notes.update({"the index": selection.ranges, "the value": summary(value)})
    target = None if selection.index is None else block[selection.index]
    if isinstance(value, Base):
        if value._layout._group is not group or {type(block), type(value._local)} != {np.ndarray}:
            check_together([u, value])
        link, part = value._link, fetched_part(value, selection, target)
    else:
        link, value = planes.link_of_whole(value), plain_value(value, block.dtype)
        part = value[plain_part(selection, value.shape)]
        part = part if type(part) is type(block) else _device.put(part, u.device)
    fold = group.digest.add if selection.place.fingerprint else group.digest.add_local_write
    fold(selection.fingerprint)
    if target is not None and target.size and part is not target:
        extra = part.ndim - target.ndim  # NumPy lets a value have leading axes of 1.
        _device.assign(target, part.reshape(part.shape[extra:]) if extra > 0 else part)
    after_write(u, selection.place, link)


def fetched_part(value: Base, selection: Selection, target: Array | None) -> Array:
    """What this rank needs to assign `value` to a selection. Collective.

    It is `target` itself if the values have arrived there.
    """
    group, source = value._layout._group, value._local
    shape, move, is_aligned, step = assignment(selection, value._layout._partition)
    if not move.traffic:
        return source[_geometry.slices(move.kept[0][0])] if move.kept else target  # type: ignore[return-value]
    with Collective("an assignment", group, hot=is_aligned) as call:
        call.agree(index=selection.ranges, value=summary(value))
        group.digest.add(step + (value._place.fingerprint if value._place else 0))
        if (
            target is None
            or (target.shape, target.dtype) != (shape, source.dtype)
            or _device.overlap(target, source)
        ):
            target = value.xp.empty(shape, source.dtype)
        _transport.run(group, move, source, target)
    return target


def plain_value(value: Any, dtype: np.dtype[Any]) -> Array:
    """A plain value as an array. One that could fail to convert does so here, on every rank."""
    if type(value) not in NUMBERS:
        value = _device.bare(_device.fetched(value))
    if _device.of(value) == "gpu":
        return value
    if isinstance(value, np.ndarray) and np.can_cast(value.dtype, dtype, "same_kind"):
        return _device.admit(value)
    if dtype.names and not isinstance(value, np.ndarray):  # A tuple is one record.
        return np.array(value, dtype)
    converted = np.empty(() if type(value) in NUMBERS else np.shape(value), dtype)
    converted[...] = value
    return converted
