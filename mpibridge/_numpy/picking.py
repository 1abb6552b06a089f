"""Reading and writing through index arrays.

An *entry* is one position of the broadcast index arrays, and picks one *row* of the indexed array,
the *table*. Each entry is sent to the rank that owns its row.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .. import _device
from .._array import AnyArray, DistArray
from .._array.base import Outcome
from .._array.dispatch import distributed
from .._array.indexing import plain_value
from .._array.layout import Layout
from .._array.links import before_write
from .._array.outputs import deliver
from .._array.selection import has_arrays
from .._base.choices import Device, IndexMode
from .._device import Array
from .._geometry.boxes import Partition, Shape
from .._transport import items
from .axes import moveaxis
from .index_arrays import Picking, in_range, read_index
from .placing import (
    Operand,
    allocated,
    as_array,
    block_on,
    first_distributed,
    partition_of,
    placed,
    slabs,
    split_only,
    tiny_like,
    wrapped,
)
from .reshaping import flat
from .topics import BY_VALUE

BATCHES, SMALLEST_BATCH = 16, 2**16
"""To save memory, a rank sends its entries in so many batches, unless their order matters."""


def _sliced(u: DistArray, index: Picking) -> DistArray:
    """The first step of an index, with the axes to pick from in front. It may be a copy."""
    part = u[index.slices]
    if not isinstance(part, DistArray):  # No axis of `u` is split.
        part = wrapped(u, part, partition_of(u).renumber(part.shape, {}))
    return moveaxis(part, index.axes, range(len(index.axes)))


def _needs_no_messages(table: DistArray, index: Picking) -> bool:
    return index.is_plain and partition_of(table).split.isdisjoint(range(len(index.axes)))


def _layout_of_entries(u: DistArray, index: Picking, in_c_order: bool = False) -> Layout:
    """Which rank handles which entries: if possible, the one that holds them already."""
    like = next((array._layout._in_c_order for array in distributed(index.arrays)), u._layout)
    first = next((axis for axis, n in enumerate(index.shape) if n > 1), 0)
    for array in distributed(index.arrays):
        axes = array._layout._partition.axes
        if array._layout._is_lopsided:
            continue
        if array.shape == index.shape and (axes == (first,) if in_c_order else None not in axes):
            return like._with(array._layout._partition)
    axis = first if in_c_order else index.shape.index(max(index.shape))
    return like._with(slabs(u, index.shape, axis))


def _entries(table: DistArray, index: Picking, layout: Layout) -> tuple[Array, ...]:
    """This rank's entries of each index array, flattened and checked against the bounds."""
    blocks = [block_on(array, layout, table.device) for array in index.arrays]
    with table._layout._group.agreeing("indexing with arrays"):
        return tuple(in_range(b, n).reshape(-1) for b, n in zip(blocks, table.shape, strict=False))


def _everywhere(table: DistArray, index: Picking) -> Layout:
    """The layout in which every rank handles all entries."""
    return table._layout._with(partition_of(table).renumber(index.shape, {}))


def _layout_of_rows(table: DistArray, index: Picking, index_layout: Layout) -> Layout:
    """The layout of what is picked, with the axes of the index in front."""
    count, old = len(index.axes), partition_of(table)
    shape = index.shape + table.shape[count:]
    if split := index_layout._partition.split:
        return index_layout._with(index_layout._partition.renumber(shape, {a: a for a in split}))
    shift = len(index.shape) - count
    return index_layout._with(old.renumber(shape, {axis: axis + shift for axis in old.split}))


class _Requests:
    """A batch of this rank's entries, sorted by the ranks that own their rows of `table`."""

    def __init__(self, table: DistArray, entries: tuple[Array, ...], batch: slice) -> None:
        self._layout, self._most = table._layout, 2 * (batch.stop - batch.start)
        owners = self._layout._owners([entry[batch] for entry in entries])
        self.order, self._counts = items.by_owner(owners, self._layout._group.size)
        self.order += batch.start
        self._entries = [entry[self.order] for entry in entries]

    def rounds(self) -> Iterator[tuple[items.Delivery, tuple[Array, ...]]]:
        """Each delivery, with the index into this rank's block that it has brought."""
        corner = [start for start, _ in self._layout._box]
        for delivery in items.deliveries(self._layout._group, self._counts, self._most):
            pairs = zip(self._entries, corner, strict=False)
            yield delivery, tuple(delivery.send(entry) - start for entry, start in pairs)


def _batches(index_layout: Layout, count: int = BATCHES) -> list[slice]:
    """Ranges of a rank's entries. All ranks have the same, even if they lie beyond its last."""
    most = math.prod(index_layout._partition.largest)
    size = max(math.ceil(most / count), SMALLEST_BATCH)
    return [slice(start, start + size) for start in range(0, most, size)]


@BY_VALUE.collective(operator.getitem)
def read(u: DistArray, key: object) -> Outcome:
    index = read_index(key, u._layout)
    table, count = _sliced(u, index), len(index.axes)
    is_local = _needs_no_messages(table, index)
    layout = _everywhere(table, index) if is_local else _layout_of_entries(u, index)
    entries = _entries(table, index, layout)
    if is_local or not partition_of(table).split:
        rows = table._local[entries]
    else:
        rows = _rows_from_owners(split_only(table, range(count)), entries, layout)
    layout = _layout_of_rows(table, index, layout)
    result = DistArray._wrap(rows.reshape(layout.local_shape), layout)
    new_axes = range(len(index.shape))
    result = moveaxis(result, new_axes, [index.position + axis for axis in new_axes])
    return result._result(u.xp.ascontiguousarray(result._local), partition_of(result))


def _rows_from_owners(table: DistArray, entries: tuple[Array, ...], layout: Layout) -> Array:
    xp, row = table.xp, table.shape[len(entries) :]
    rows = xp.empty((len(entries[0]), *row), table.dtype)
    for batch in _batches(layout):
        requests = _Requests(table, entries, batch)
        answers = xp.empty((len(requests.order), *row), table.dtype)
        for delivery, places in requests.rounds():
            delivery.reply(xp.ascontiguousarray(table._local[places]), answers)
        rows[requests.order] = answers
    return rows


def _rows_to_owners(
    table: DistArray, entries: tuple[Array, ...], rows: Array | None, batches: list[slice]
) -> Iterator[tuple[tuple[Array, ...], Array | None]]:
    """Round by round, an index into this rank's block, and the rows that belong there."""
    for batch in batches:
        requests = _Requests(table, entries, batch)
        leaving = None if rows is None else table.xp.ascontiguousarray(rows[requests.order])
        for delivery, places in requests.rounds():
            yield places, None if leaving is None else delivery.send(leaving)


def _rows_to_write(value: AnyArray, layout: Layout, index: Picking, device: Device) -> Array:
    """The value's row for each of this rank's entries."""
    old_axes = range(len(index.shape))
    new_axes = [index.position + axis for axis in old_axes]
    order = np.moveaxis(np.empty(range(len(layout.shape))), old_axes, new_axes).shape
    partition = layout._partition.renumber(
        tuple(layout.shape[axis] for axis in order), {old: new for new, old in enumerate(order)}
    )
    block = block_on(value, layout._with(partition), device).transpose(np.argsort(order).tolist())
    entries, row = block.shape[: len(old_axes)], block.shape[len(old_axes) :]
    return block.reshape(math.prod(entries), *row)


def _write(ufunc: np.ufunc | None, u: DistArray, key: object, value: AnyArray | None) -> None:
    """Assign, or apply ``ufunc.at``. Except for sums, repeated entries arrive in C order."""
    with u._layout._group.agreeing("writing through index arrays"):
        before_write(u)
    index = read_index(key, u._layout)
    part, count = _sliced(u, index), len(index.axes)
    is_local = _needs_no_messages(part, index)
    in_c_order = ufunc is not np.add
    layout = _everywhere(part, index) if is_local else _layout_of_entries(u, index, in_c_order)
    entries = _entries(part, index, layout)
    rows_layout = _layout_of_rows(part, index, layout)
    rows = None if value is None else _rows_to_write(value, rows_layout, index, u.device)
    table = part if is_local else split_only(part, range(count))
    # The value or the index may be a view of `u`.
    rows = rows.copy() if rows is not None and _device.overlap(rows, u._local) else rows
    lines = tuple(x.copy() if _device.overlap(x, u._local) else x for x in entries)
    batches = _batches(layout, 1 if in_c_order else BATCHES)
    rounds = [(lines, rows)] if is_local else _rows_to_owners(table, lines, rows, batches)
    failures = []
    for places, arrived in rounds:
        try:
            _device.write_at(ufunc, table._local, places, arrived)
        except Exception as failure:  # The other ranks need our part in the rounds that are left.
            failures.append(failure)
    with u._layout._group.agreeing("writing through index arrays"):
        if failures:
            raise failures[0]
    u[index.slices] = moveaxis(table, range(count), index.axes)  # `table` may be a copy.


@BY_VALUE.collective(operator.setitem)
def assign(u: DistArray, key: object, value: Operand) -> None:
    _write(None, u, key, value if isinstance(value, DistArray) else plain_value(value, u.dtype))


@BY_VALUE.collective(np.ufunc.at)
def at(ufunc: np.ufunc, a: AnyArray, indices: object, b: Operand | None = None) -> None:
    ufunc.at(np.ones(1, a.dtype), [], *([] if b is None else [tiny_like(b).ravel()[:0]]))
    value = None if b is None else as_array(b)
    if not isinstance(a, DistArray):  # Every rank's array gets the entries of all.
        shared = _as_slabs(a, first_distributed(*distributed([indices, b])))
        at(ufunc, shared, indices, b)
        a[...] = _device.put(shared.gather(root=None), _device.of(a) or "cpu")
    elif has_arrays(indices):
        _write(ufunc, a, indices, value)
    else:  # No element is named twice.
        a[indices] = ufunc(a[indices], *([] if value is None else [value]))


def _as_slabs(plain: AnyArray, like: DistArray) -> DistArray:
    result = allocated(like, slabs(like, plain.shape), plain.dtype)
    result[...] = plain
    return result


@BY_VALUE.collective(np.take)
def take(
    a: Operand,
    indices: Operand,
    axis: int | None = None,
    out: AnyArray | None = None,
    mode: IndexMode = "raise",
) -> Outcome:
    u = a if isinstance(a, DistArray) else _as_slabs(as_array(a), first_distributed(indices, out))
    u, axis = (flat(u), 0) if axis is None else (u, normalize_axis_index(axis, u.ndim))
    index, length = as_array(indices), u.shape[axis]
    if index.size or hasattr(indices, "dtype"):
        np.take([0], tiny_like(index), mode=mode)
    index = index.astype(np.intp)
    if mode != "raise" and length:
        index = index % length if mode == "wrap" else np.clip(index, 0, length - 1)
    result = u[(slice(None),) * axis + (index if index.ndim else int(index),)]  # type: ignore[operator,arg-type]
    return deliver(result.copy() if result.ndim and not index.ndim else result, out)


@BY_VALUE.collective(np.flatnonzero)
def flatnonzero(a: DistArray) -> DistArray:
    line = flat(a)
    found = a.xp.flatnonzero(line._local) + line._layout._box[0][0]
    counts = a._layout._group.allgather(len(found))
    shape: Shape = (sum(counts),)
    return placed(wrapped(a, found, Partition.slabs(shape, 0, counts)), slabs(a, shape))


@BY_VALUE.collective(np.nonzero)
def nonzero(a: DistArray) -> tuple[DistArray, ...]:
    rest: Outcome = flatnonzero(a)
    indices = []
    for length in reversed(a.shape[1:]):
        rest, index = divmod(rest, max(length, 1))
        indices.append(index)
    return rest, *reversed(indices)


@BY_VALUE.collective(np.argwhere)
def argwhere(a: DistArray) -> Outcome:
    return np.stack(nonzero(a), axis=1)
