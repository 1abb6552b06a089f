"""Indexing with a boolean mask that spans the array, or a view that integers pick of it.

On slabs along the mask's first axis, the chosen elements stay on their ranks.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from .. import _device, _transport
from .._device import Array
from .._geometry.boxes import Partition
from .aligning import Operands
from .base import Base
from .combine import flatten
from .elementwise import summary
from .links import after_write, before_write
from .selection import select


def masked_view(u: Base, key: Any) -> tuple[Base, Any] | None:
    """The view and its mask, for an index such as ``[mask]`` or ``[2, mask]``."""
    entries = key if isinstance(key, tuple) else (key,)
    arrays = [x for x in entries if isinstance(x, bool) or not isinstance(x, int | np.integer)]
    mask: Any = arrays[0]
    if len(arrays) > 1 or not (isinstance(mask, Base) or _device.of(mask)) or mask.dtype != bool:
        return None
    if mask.ndim + len(entries) - 1 != u.ndim:
        return None
    spans = ([slice(None)] * mask.ndim if entry is mask else [entry] for entry in entries)
    selection = select(u._layout, tuple(itertools.chain.from_iterable(spans)))
    return (u._selected(selection), mask) if selection and selection.is_view else None


def _operands(u: Base, mask: Any) -> Operands:
    if mask.shape != u.shape:
        raise IndexError(f"a mask of shape {mask.shape} does not fit the shape {u.shape}.")
    _device.check_kernels_take(u._local)
    return Operands([mask], u)


def _local_mask(u: Base, operands: Operands) -> Array:
    (part,) = operands.parts()
    return part if part.shape == u._local.shape else u.xp.broadcast_to(part, u._local.shape)


def _in_rows(u: Base, mask: Array) -> tuple[Base, Array]:
    """`u` and its mask on blocks that follow each other in C order. Collective."""
    partition = u._layout._partition
    if partition.axes == (0,) or not partition.split:
        return u, mask
    return flatten(u), flatten(u._wrap(mask, u._layout))._local


def _chosen(rows: Base, count: int) -> Partition:
    """The partition of the chosen elements, of which this rank has `count`. Collective."""
    if not rows._layout._partition.split:
        return rows._layout._partition.renumber((count,), {})
    counts = _transport.allgather(np.array(count), rows._layout._group).tolist()
    return Partition.slabs((sum(counts),), 0, counts)


def read(u: Base, mask: Any) -> Any:
    with u._collective("indexing with a mask") as call:
        operands = _operands(u, mask)
        call.agree()
        rows, marks = _in_rows(u, _local_mask(u, operands))
        values = rows._local[marks]
        chosen = _chosen(rows, len(values))
        return u._wrap(values, u._layout._picked(chosen)) if chosen.split else values


def assign(u: Base, mask: Any, value: Any) -> None:
    xp, group = u.xp, u._layout._group
    with u._collective("assigning through a mask") as call:
        before_write(u)
        operands = _operands(u, mask)
        if not isinstance(value, Base):
            value = _device.put(_device.admit(value, u.dtype), u.device)
        elif value._layout._group is not group or value.device != u.device:
            raise ValueError("the values lie on another communicator or device than the array.")
        if value.ndim > 1:
            raise TypeError(f"the values for a mask must have 0 or 1 dimensions, not {value.ndim}.")
        call.notes["the values"] = value.shape, getattr(value, "_layout", None)
        if group.checks:
            call.notes["the value"] = summary(value)
        call.agree()
        local = _local_mask(u, operands)
        if value.size == 1:
            number = value[0] if isinstance(value, Base) else value.reshape(())  # type: ignore[index]
            xp.copyto(u._local, xp.asarray(number), "unsafe", local)
        else:
            _assign_each(u, local, value)
        after_write(u)


def _assign_each(u: Base, mask: Array, value: Any) -> None:
    rows, marks = _in_rows(u, mask)
    group, chosen = u._layout._group, _chosen(rows, int(u.xp.count_nonzero(marks)))
    if value.shape != chosen.shape:
        raise ValueError(
            f"cannot assign {value.size} values to the {chosen.shape[0]} that are chosen."
        )
    if isinstance(value, Base):
        mine = _transport.moved(value._local, value._layout._partition, chosen, group)
    else:
        mine = value[slice(*chosen.box(group.rank)[0])]
    rows._local[marks] = mine
    if rows is not u:
        slabs = Partition.even(u.shape, (group.size,), (0,))
        block = rows._local.reshape(u._layout._with(slabs).local_shape)
        _transport.move_into(u._local, block, slabs, u._layout._partition, group)
