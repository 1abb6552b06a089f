"""Indexing with a boolean mask of the whole shape."""

from __future__ import annotations

from typing import Any

from .. import _device, _transport
from .._boxes import Partition
from .._device import Array
from ._base import Base
from ._combine import flatten
from ._elementwise import align, check_target, summary


def is_whole_mask(key: Any, u: Base) -> bool:
    array = isinstance(key, Base) or _device.of(key) is not None
    return array and key.dtype == bool and key.ndim == u.ndim


def _local_mask(u: Base, mask: Any) -> Array:
    if mask.shape != u.shape:
        raise IndexError(f"a mask of shape {mask.shape} does not fit the shape {u.shape}.")
    _device.check_kernels_take(u._local)
    layout, (_, part) = align([u, mask])
    check_target(u, layout)
    return u.xp.broadcast_to(part, u._local.shape)


def _chosen(u: Base, mask: Array) -> tuple[Base, Array, Partition]:
    """`u` and `mask` flattened, and the partition of the selected elements. Collective."""
    flat, marks = flatten(u), flatten(u._wrap(mask, u._layout))._local
    count, partition = int(marks.sum()), flat._layout._partition
    if not partition.split:
        return flat, marks, partition.renumber((count,), {})
    counts = u._layout._group.allgather(count)
    return flat, marks, Partition.slabs((sum(counts),), 0, counts)


def read(u: Base, mask: Any) -> Any:
    with u._collective("indexing with a mask") as call:
        local = _local_mask(u, mask)
        call.agree()
        flat, marks, stored = _chosen(u, local)
        even = Partition.even(stored.shape, stored.grid, stored.axes)
        return u._result(_transport.moved(flat._local[marks], stored, even, u._layout._group), even)


def assign(u: Base, mask: Any, value: Any) -> None:
    xp, group = u.xp, u._layout._group
    with u._collective("assigning through a mask") as call:
        local = _local_mask(u, mask)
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
        if not isinstance(value, Base) and value.size == 1:
            xp.copyto(u._local, value.reshape(()), "unsafe", local)
            return
        flat, marks, stored = _chosen(u, local)
        if value.shape != stored.shape:
            raise ValueError(
                f"cannot assign {value.size} values to the {stored.shape[0]} that are chosen."
            )
        if isinstance(value, Base):
            mine = _transport.moved(value._local, value._layout._partition, stored, group)
        else:
            mine = value[slice(*stored.box(group.rank)[0])]
        flat._local[marks] = mine
        # Flattening may have moved or copied the elements, so they are brought back.
        partition = u._layout._partition
        if partition.split and partition.axes != (0,):
            slabs = Partition.even(u.shape, (group.size,), (0,))
            block = flat._local.reshape(u._layout._with(slabs).local_shape)
            _transport.move_into(u._local, block, slabs, partition, group)
        else:
            u._local[...] = flat._local.reshape(u._local.shape)
