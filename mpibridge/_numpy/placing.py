"""Shared helpers: choosing a partition, moving an array onto it, and views of boxes."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .. import _device, _geometry, _transport
from .._array import AnyArray, DistArray
from .._array.indexing import fetched_part
from .._array.layout import Layout, check_same_particles
from .._array.selection import Selection, plain_part, select
from .._base.choices import Device
from .._device import Array
from .._geometry.boxes import Box, Boxes, Partition, Shape

Operand = DistArray | ArrayLike
"""A distributed array, a NumPy or CuPy array, or whatever NumPy makes an array of."""

Axes = int | Sequence[int]

MOST_IMBALANCE = 1.25
"""How much the largest block may grow when an array is moved to make some axes unsplit."""


def as_array(x: Operand) -> AnyArray:
    """A distributed array as it is, and anything else as a plain one."""
    return x if isinstance(x, DistArray) else _device.admit(x)


def first_distributed(*operands: object) -> DistArray:
    return next(x for x in operands if isinstance(x, DistArray))


def shape_only(x: Operand, shape: Shape | None = None) -> NDArray[np.generic]:
    """An array like `x` that takes no memory, for NumPy to work out a result's shape."""
    x = as_array(x)
    return np.broadcast_to(np.zeros((), x.dtype), x.shape if shape is None else shape)


def tiny_like(x: Operand, longest: int = 1) -> NDArray[Any]:
    """Zeros with the dtype and ndim of `x`, for NumPy to check arguments and pick a dtype."""
    x = as_array(x)
    return np.zeros([min(n, longest) for n in x.shape], x.dtype)


def partition_of(u: DistArray) -> Partition:
    return u._layout._partition


def wrapped(like: DistArray, block: Array, partition: Partition) -> DistArray:
    """`block` as this rank's under `partition`, on the communicator of `like`."""
    return DistArray._wrap(block, like._layout._with(partition))


def unmarked(u: DistArray) -> DistArray:
    """`u` without the mark of a migration, for a call that puts its particles in another order."""
    return DistArray._wrap(u._local, u._layout._after(None))


def allocated(like: DistArray, partition: Partition, dtype: DTypeLike | None = None) -> DistArray:
    layout = like._layout._with(partition)
    dtype = like.dtype if dtype is None else dtype
    return DistArray._wrap(layout._allocate(like.xp.empty, layout.local_shape, dtype), layout)


def resized(u: DistArray, shape: Shape) -> Partition:
    """Split along the same axes as `u`, and evenly along any whose length changes."""
    old = u._layout._balanced if math.prod(shape) > u.size else partition_of(u)
    return old.resplit(shape, old.axes)


def slabs(like: DistArray, shape: Shape, axis: int = 0) -> Partition:
    return Partition.even(shape, (like._layout._group.size,), (axis,))


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def move_into(
    target: Array, u: DistArray, wanted: Partition | Boxes, periods: Shape | None = None
) -> None:
    """Fill `target` with the box of `u` that this rank wants. Collective."""
    _transport.move_into(target, u._local, partition_of(u), wanted, u._layout._group, periods)


def moved(u: DistArray, partition: Partition) -> DistArray:
    """`u` under `partition`, in new memory in C order. Collective."""
    layout = u._layout._with(partition)._in_c_order
    block = u.xp.empty(layout.local_shape, u.dtype)
    move_into(block, u, partition)
    return DistArray._wrap(block, layout)


def placed(u: DistArray, partition: Partition) -> DistArray:
    """As `moved`, but with the memory of `u` if its blocks are the right ones."""
    if partition.same_boxes(partition_of(u)):
        return wrapped(u, u._local, partition)
    return moved(u, partition)


def split_only(u: DistArray, axes: Collection[int]) -> DistArray:
    """`u` with each element on one rank, and with no other axes split than some of `axes`."""
    if all(axis in axes for axis in partition_of(u).axes):
        return u
    return placed(u, slabs(u, u.shape, max(axes, key=lambda axis: u.shape[axis])))


def keeping_whole(old: Partition, axes: Collection[int]) -> Partition | None:
    """A partition that splits none of `axes`, or None if the array has no other axes.

    It is `old` if that will do, and else the one with the smallest blocks.
    """
    if old.split.isdisjoint(axes):
        return old
    return min(_alternatives(old, axes), key=lambda new: math.prod(new.largest), default=None)


def _alternatives(old: Partition, whole: Collection[int]) -> Iterator[Partition]:
    free = sorted(set(range(len(old.shape))) - set(whole), key=lambda axis: -old.shape[axis])
    spare = [axis for axis in free if axis not in old.split]
    if len(spare) >= len(old.split.intersection(whole)):
        yield old.resplit(old.shape, [spare.pop(0) if a in whole else a for a in old.axes])
    for count in range(1, len(free) + 1):
        yield Partition.even(old.shape, _geometry.balanced_grid(old.ranks, count), free[:count])


def balanced_and_whole(u: DistArray, axes: Collection[int]) -> Partition | None:
    """As `keeping_whole`, but None if the other axes are too short to share the array out."""
    old = partition_of(u)
    new, limit = keeping_whole(old, axes), MOST_IMBALANCE * math.prod(old.largest)
    return new if new is not None and math.prod(new.largest) <= limit else None


def window(u: DistArray, box: Box) -> DistArray:
    """A view of a box of `u`, which is a `DistArray` even if no axis is split."""
    return u._selected(selection_of(u._layout, _geometry.slices(box)))


def selection_of(layout: Layout, index: tuple[slice | None, ...] = ()) -> Selection:
    selection = select(layout, index)
    assert selection is not None
    return selection


def axis_window(u: DistArray, axis: int, start: int, stop: int) -> DistArray:
    """The `window` from `start` to `stop` along one axis."""
    box = _geometry.whole(u.shape)
    return window(u, (*box[:axis], (start, stop), *box[axis + 1 :]))


def widened(
    partition: Partition, before: Sequence[int], after: Sequence[int], shape: Shape
) -> Boxes:
    """Each rank's box with more points on both sides, as far as an array of `shape` has them."""

    def box(rank: int) -> Box:
        ranges = zip(partition.box(rank), before, after, shape, strict=True)
        return tuple((max(a - low, 0), min(b + high, n)) for (a, b), low, high, n in ranges)

    return tuple(map(box, range(partition.ranks)))


def read_boxes(u: DistArray, boxes: Boxes) -> Array:
    """The part of `u` in this rank's box, which may be `u`'s own block. Collective."""
    if boxes == partition_of(u).boxes:
        return u._local
    return _transport.moved(u._local, partition_of(u), boxes, u._layout._group)


def block_on(x: Operand, layout: Layout, device: Device) -> Array:
    """This rank's block of `x`, broadcast as in an assignment, to be read only. Collective.

    `x` is moved if it is split in another way than `layout`.
    """
    x, xp, everything = as_array(x), _device.namespace(device), selection_of(layout)
    if isinstance(x, DistArray):
        check_same_particles([layout, x._layout])
        part = fetched_part(x, everything, None)
    else:
        part = _device.put(x[plain_part(everything, x.shape)], device)
    if 0 in layout.local_shape:
        return xp.empty(layout.local_shape, x.dtype)
    part = part.reshape(part.shape[max(0, part.ndim - len(layout.shape)) :])
    if part.shape == layout.local_shape:
        return part
    return _device.read_only(xp.broadcast_to(part, layout.local_shape))
