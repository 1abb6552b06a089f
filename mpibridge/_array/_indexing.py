"""Reading and assigning by global index."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from .. import _boxes, _device, _transport
from .._device import Array
from .._layout import check_same_particles
from .._warnings import warn
from . import _copies, _held, _masks
from ._base import Base, check_together, on_its_gpu
from ._dispatch import dispatch
from ._elementwise import align, check_target, summary
from ._selection import Selection, expand, has_arrays, reaches_across

LARGEST_QUIET_COPY = 2**24
"""An index that copies more bytes than this to every rank gives a warning."""


class Indexing(Base):
    @on_its_gpu
    def __getitem__(self, key: Any) -> Any:
        """Read by global index: a view if no split axis is touched, else a copy. Collective."""
        if _masks.is_whole_mask(key, self):
            return _masks.read(self, key)
        if has_arrays(key):
            return dispatch("indexing with arrays", operator.getitem, (self, key), {})
        entries = expand(key, self.ndim)
        if reaches_across(entries, self._layout._partition):
            return self._copy_of(entries)
        selection = Selection(entries, self._layout)
        if self._layout._group.checks:
            with self._collective("indexing") as call:
                call.notes["the index"] = selection.ranges
        return self._result(self._local[selection.local][selection.reshaping], selection.result)

    def _copy_of(self, entries: list[Any]) -> Any:
        with self._collective("indexing of a split axis") as call:
            selection = Selection(entries, self._layout)
            call.notes["the index"] = selection.ranges, selection.result.shape
            call.agree()
            result, group = selection.result, self._layout._group
            size = math.prod(result.shape)
            if not result.split and size * self.dtype.itemsize > LARGEST_QUIET_COPY:
                warn(
                    f"this index leaves no split axis, so every rank gets all {result.shape} "
                    "values. Split another axis, with .redistribute or mpibridge.load's layout."
                )
            place = _copies.Place.of(self._local, selection)
            _copies.note_read(self._local, place)
            block = self._local[selection.local]
            block = _transport.moved(block, selection.stored, selection.spread, group)[
                selection.flips
            ]
            block = block if block.flags.c_contiguous else _device.copy(block)
            if size and result.shape:
                block = _copies.watch(block, self._local, place)
                if not result.split:
                    _copies.expose(block)
            return self._result(block[selection.reshaping], result)

    @on_its_gpu
    def __setitem__(self, key: Any, value: Any) -> None:
        """Assign by global index. Collective."""
        if not _device.writeable(self._local):
            raise ValueError("assignment destination is read-only")
        _held.refuse_write(self._local)
        if self._layout._migration and isinstance(value, Base):
            check_same_particles([self._layout, value._layout])
        if _masks.is_whole_mask(key, self):
            _masks.assign(self, key, value)
            _copies.note_write(self._local)
            return
        if has_arrays(key):
            dispatch("assigning through arrays", operator.setitem, (self, key, value), {})
            return
        entries = expand(key, self.ndim)
        if self._layout._group.checks:
            with self._collective("an assignment") as call:
                call.notes["the index"] = Selection(entries, self._layout).ranges
                call.notes["the value"] = summary(value)
        if not isinstance(value, Base):
            selection = self._assign_plain(entries, value)
        elif reaches_across(entries, self._layout._partition):
            selection = self._assign_moving(entries, value)
        else:
            selection = self._assign_in_place(entries, value) or self._assign_moving(entries, value)
        _copies.note_write(self._local)
        if _copies.watched:
            values = value._local if isinstance(value, Base) else value
            _copies.note_assignment(self._local, _copies.Place.of(self._local, selection), values)

    def _assign_plain(self, entries: list[Any], value: Any) -> Selection:
        """Ranks that own none of it go through the same checks, and so raise the same errors."""
        selection, value = Selection(entries, self._layout), plain_value(value, self.dtype)
        box = selection.wanted(value.shape, self._layout._group.rank)
        self._store(selection, _device.put(value[(*_boxes.slices(box), ...)], self.device))
        return selection

    def _assign_in_place(self, entries: list[Any], value: Base) -> Selection | None:
        """Assign without messages, or on all ranks give None if the splits differ."""
        selection = Selection(entries, self._layout)
        target = self._wrap(self._local, self._layout._with(selection.result))
        while (
            value.ndim > target.ndim and len(value) == 1 and 0 not in value._layout._partition.split
        ):
            value = value[0, ...]  # type: ignore[index]
        try:
            common, (_, part) = align([target, value])
            check_target(target, common)
        except ValueError:
            return None
        self._store(selection, part)
        return selection

    def _assign_moving(self, entries: list[Any], value: Base) -> Selection:
        group = self._layout._group
        with self._collective("assigning to a split axis") as call:
            selection = Selection(entries, self._layout)
            check_together([self, value])
            wanted = selection.wanted_by_all(value.shape)
            call.agree(index=selection.ranges, value=summary(value))
            source, target = value._local, self._selected(selection)
            shape = _boxes.extent(wanted[group.rank])
            fits = target is not None and (target.shape, target.dtype) == (shape, value.dtype)
            arrives_in_place = fits and not _device.overlap(target, source)
            part = target if arrives_in_place else self.xp.empty(shape, value.dtype)
            _transport.move_into(part, source, value._layout._partition, wanted, group)
            if not arrives_in_place:
                self._store(selection, part)
            return selection

    def _selected(self, selection: Selection) -> Array | None:
        """A view of this rank's elements of a selection, if it has any."""
        elements = self._local[selection.local]
        return elements[selection.flips][selection.reshaping] if elements.size else None

    def _store(self, selection: Selection, part: Array) -> None:
        if (target := self._selected(selection)) is not None:
            extra = max(0, part.ndim - target.ndim)  # NumPy lets a value have leading axes of 1.
            _device.assign(target, part.reshape(part.shape[extra:]) if extra else part)


def plain_value(value: Any, dtype: np.dtype[Any]) -> Array:
    """A plain value as an array. One that could fail to convert does so here, on every rank."""
    if _device.of(value) == "gpu":
        return value
    value = _device.bare(_device.fetched(value))
    if isinstance(value, np.ndarray) and np.can_cast(value.dtype, dtype, "same_kind"):
        return _device.admit(value)
    converted = np.empty(np.shape(value), dtype)
    converted[...] = value
    return converted
