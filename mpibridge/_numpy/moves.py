"""The functions that shift, mirror, join and repeat: each assigns some boxes to others."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike

from .. import _device, _geometry, _transport
from .._array import AnyArray, DistArray
from .._array.aligning import Operands
from .._array.base import Outcome
from .._array.outputs import deliver
from .._base.choices import Casting
from .._geometry import moves
from .._geometry.boxes import Partition, Shape
from .axes import at_least, expand_dims
from .order_statistics import sum_over_ranks
from .padding import pad
from .placing import (
    Axes,
    Operand,
    allocated,
    as_array,
    block_on,
    first_distributed,
    partition_of,
    placed,
    read_boxes,
    resized,
    shape_only,
    slabs,
    split_only,
    tiny_like,
    unmarked,
    with_length,
    wrapped,
)
from .reshaping import flat, reshaped
from .topics import MOVES

MOST_COPIES = 2**62
"""The longest axis that `repeat` makes, so that its sums of counts cannot overflow."""


@MOVES.shifting(np.roll)
def roll(a: DistArray, shift: ArrayLike, axis: Axes | None = None) -> DistArray:
    if type(shift) is int and type(axis) is int:
        steps = [(shift, normalize_axis_index(axis, a.ndim))]
    else:
        shift = _device.put(shift, "cpu")
        np.roll(tiny_like(a), shift, axis)
        if axis is None:
            return placed(reshaped(roll(flat(a), shift, 0), a.shape), partition_of(a))
        steps = list(np.broadcast(shift, axis))
    shifts, layout = [0] * a.ndim, a._layout
    for step, along in steps:
        shifts[along] += int(step)
    result = allocated(a, layout._partition)
    plan = _plan_of_roll(layout._partition, tuple(shifts), layout._group.rank)
    _transport.run(layout._group, plan, a._local, result._local)
    return result


@functools.lru_cache(maxsize=256)
def _plan_of_roll(partition: Partition, shifts: Shape, rank: int) -> moves.Move:
    """Each rank wants its own box, moved back by the shifts, of an array that repeats."""
    wanted = tuple(
        tuple(
            (start - shift, stop - shift) for (start, stop), shift in zip(box, shifts, strict=True)
        )
        for box in partition.boxes
    )
    return moves.from_blocks(partition, wanted, rank, partition.shape)


@MOVES.like_indexing(np.flip)
def flip(m: DistArray, axis: Axes | None = None) -> Outcome:
    axes = normalize_axis_tuple(range(m.ndim) if axis is None else axis, m.ndim)
    return m[tuple(slice(None, None, -1 if a in axes else 1) for a in range(m.ndim))]


MOVES.like_indexing(np.flipud)(lambda m: flip(m, 0))
MOVES.like_indexing(np.fliplr)(lambda m: flip(m, 1))


@MOVES.collective(np.concatenate)
def concatenate(
    arrays: Sequence[Operand],
    axis: int | None = 0,
    out: DistArray | None = None,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Outcome:
    parts = [as_array(x) for x in arrays]
    if axis is None:
        parts, axis = [flat(x) if isinstance(x, DistArray) else x.ravel() for x in parts], 0
    if parts and parts[0].ndim:
        axis = normalize_axis_index(axis, parts[0].ndim)
    empties = [shape_only(x, with_length(x.shape, axis, 0)[: x.ndim]) for x in parts]
    joined = np.concatenate(empties, axis, dtype=dtype, casting=casting)
    shape = with_length(joined.shape, axis, sum(x.shape[axis] for x in parts))
    dist_arrays = [x for x in parts if isinstance(x, DistArray)] or [first_distributed(arrays, out)]
    leader = max(dist_arrays, key=lambda x: (bool(partition_of(x).split), x.size))
    partition = resized(leader, shape) if leader.ndim == len(shape) else slabs(leader, shape)
    result, start = allocated(leader, partition, joined.dtype), 0
    adds_particles = axis in partition.split
    for part in parts:
        stop = start + part.shape[axis]
        target = unmarked(result) if adds_particles else result
        target[(slice(None),) * axis + (slice(start, stop),)] = part
        start = stop
    return deliver(result, out)


def _as_column(x: Operand) -> Outcome:
    return at_least(2, x).T if np.ndim(x) < 2 else x


def _joined(
    prepare: Callable[[Operand], Outcome],
    axis: int,
    tup: Sequence[Operand],
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Outcome:
    parts = [prepare(x) for x in tup]
    return np.concatenate(parts, min(axis, np.ndim(parts[0]) - 1), dtype=dtype, casting=casting)


_STACKS: dict[Callable[..., object], tuple[Callable[[Operand], Outcome], int]] = {
    np.vstack: (functools.partial(at_least, 2), 0),
    np.hstack: (functools.partial(at_least, 1), 1),
    np.dstack: (functools.partial(at_least, 3), 2),
    np.column_stack: (_as_column, 1),
}
"""What each does to an array first, and the axis that it joins them along."""

for _original, _recipe in _STACKS.items():
    MOVES.collective(_original)(functools.partial(_joined, *_recipe))


@MOVES.local(np.stack)
def stack(arrays: Sequence[Operand], axis: int = 0, *, dtype: DTypeLike | None = None) -> Outcome:
    arrays = list(arrays)
    shapes = [np.shape(array) for array in arrays]
    if len(set(shapes)) != 1:
        raise ValueError(f"all input arrays must have the same shape, but have {shapes}.")
    operands = Operands(arrays)
    layout, parts = operands.layout, operands.parts()
    shape, first = layout.shape, first_distributed(*arrays)
    axis, xp = normalize_axis_index(axis, len(shape) + 1), first.xp
    block = xp.stack([xp.broadcast_to(p, layout.local_shape) for p in parts], axis, dtype=dtype)
    partition = layout._partition.renumber(
        (*shape[:axis], len(parts), *shape[axis:]), {a: a + (a >= axis) for a in range(len(shape))}
    )
    return DistArray._wrap(xp.ascontiguousarray(block), layout._with(partition))


@MOVES.collective(np.append)
def append(arr: Operand, values: Operand, axis: int | None = None) -> Outcome:
    return concatenate([arr, values], axis)


@MOVES.collective(np.tile)
def tile(A: DistArray, reps: Axes) -> DistArray:
    counts = np.atleast_1d(reps).tolist()
    np.tile(tiny_like(A), [min(count, 1) for count in counts])
    u = expand_dims(A, tuple(range(len(counts) - A.ndim)))
    counts = [1] * (u.ndim - len(counts)) + counts
    shape = tuple(n * count for n, count in zip(u.shape, counts, strict=True))
    if not math.prod(shape):
        return allocated(u, resized(u, shape))
    return pad(u, [(0, new - old) for old, new in zip(u.shape, shape, strict=True)], "wrap")


@MOVES.collective(np.repeat)
def repeat(a: DistArray, repeats: Operand, axis: int | None = None) -> DistArray:
    """Each rank fetches the elements that its block has *runs* of, and repeats them itself."""
    u, axis = (flat(a), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    counts = (
        repeats if isinstance(repeats, DistArray) else _device.admit(repeats, np.dtype(np.intp))
    )
    np.repeat(np.zeros(min(counts.size, 1)), tiny_like(counts) if counts.ndim else 0)
    if counts.size and counts.min() < 0:
        raise ValueError("repeats may not contain negative values.")
    if (
        total := counts.sum(dtype=float) * (u.shape[axis] if counts.size == 1 else 1)
    ) > MOST_COPIES:
        raise ValueError(f"repeats adds up to {total:.3g}, but an axis can have 2**62 at most.")
    if isinstance(counts, DistArray):  # No rank is to hold all of them.
        u = split_only(u, [axis])
    values, ends, length = _runs(u, counts, axis)
    new, rank = resized(u, with_length(u.shape, axis, length)), u._layout._group.rank

    # A range of the result starts in the first run that ends after its start.
    ranges = np.array([new.box(peer)[axis] for peer in range(new.ranks)])
    found = [_device.searchsorted(ends._local, edge, "right") for edge in (ranges - [0, 1]).T]
    first, last = sum_over_ranks(ends, np.array([_device.put(x, "cpu") for x in found])).tolist()
    needed = [(a, b + 1 if n else a) for a, b, n in zip(first, last, np.diff(ranges), strict=True)]
    boxes = ((*new.box(r)[:axis], runs, *new.box(r)[axis + 1 :]) for r, runs in enumerate(needed))
    block = read_boxes(values, tuple(boxes))
    stops = read_boxes(ends, tuple((runs,) for runs in needed))

    if 0 in _geometry.extent(new.box(rank)):
        return allocated(u, new)
    start, stop = new.box(rank)[axis]
    copies = stops.copy()
    copies[-1] = stop
    copies[1:] -= stops[:-1]
    copies[0] -= start
    return wrapped(u, u.xp.repeat(block, copies, axis), new)


def _runs(u: DistArray, counts: AnyArray, axis: int) -> tuple[DistArray, DistArray, int]:
    """The elements whose count is not 0, where their copies end in the result, and its length."""
    old, group = partition_of(u), u._layout._group
    others = [other for other in range(u.ndim) if other != axis]
    ours = block_on(counts, u._layout._with(old.collapse(others, keepdims=False)), u.device)
    values, ours = u._local, ours.astype(np.intp, copy=False)
    if not ours.all():
        values, ours = values.compress(ours > 0, axis), ours[ours > 0]
    kept, copied = (
        _with_lengths(old, axis, lengths, group.rank)
        for lengths in zip(*group.allgather((len(ours), int(ours.sum()))), strict=True)
    )
    ends = ours.cumsum()
    ends += copied.box(group.rank)[axis][0]
    line = kept.collapse(others, keepdims=False)
    return wrapped(u, values, kept), wrapped(u, ends, line), copied.shape[axis]


def _with_lengths(old: Partition, axis: int, lengths: Sequence[int], rank: int) -> Partition:
    """`old` with new lengths along `axis`: ``lengths[r]`` for the block of rank ``r``."""
    dims = [dim for dim, split in enumerate(old.axes) if split == axis]
    cuts = (0, *itertools.accumulate(lengths[peer] for peer in old.line(rank, dims)))
    edges = tuple(cuts if dim in dims else kept for dim, kept in enumerate(old.edges))
    return Partition(with_length(old.shape, axis, cuts[-1]), old.grid, old.axes, edges)
