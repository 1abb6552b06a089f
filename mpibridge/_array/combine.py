"""Reductions and scans of blocks, carried across the ranks that share an axis.

NumPy does all the arithmetic, in rank order. MPI's own operations would lose NaNs, lack dtypes,
and need not give every rank the same bits.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import _device, _geometry, _runtime, _transport
from .._device import Array
from .._geometry import moves
from .._geometry.boxes import Partition, Shape
from .base import Base

SMALL_BYTES = 2**16
"""Partial results up to this total are gathered on every rank; larger ones are shared out."""


def _dims(u: Base, axes: Shape) -> list[int]:
    """The dimensions of the process grid that split any of `axes`."""
    return [dim for dim, axis in enumerate(u._layout._partition.axes) if axis in axes]


def _is_shared(u: Base, axes: Shape) -> bool:
    """Whether several ranks share any of `axes`."""
    partition = u._layout._partition
    return any(
        a in axes and parts > 1 for a, parts in zip(partition.axes, partition.grid, strict=True)
    )


def across(u: Base, axes: Shape, partial: Array, function: Callable[[Array], Array]) -> Array:
    """Combine `partial` from the ranks whose blocks differ from ours only along `axes`.

    Each rank's `partial` is flattened into one row of a stack, in rank order. `function` gets some
    or all of the stack's columns, so it must treat each column alone. It returns one row that all
    ranks get, as a sum does, or one row for each rank, as a scan does.
    """
    group = u._layout._group
    line = u._layout._partition.line(group.rank, _dims(u, axes))
    row = partial.reshape(1, -1)
    # An allgather takes all ranks, and needs partial results of one size. The sizes may
    # differ between the lines of the grid.
    if len(line) == group.size and row.nbytes * len(line) <= SMALL_BYTES:
        rows = function(_transport.allgather(row[0], group))
        return rows[group.rank if len(rows) > 1 else 0].reshape(partial.shape)
    grid, width = (len(line),), row.shape[1]
    by_rank, by_column = (Partition.even((len(line), width), grid, [axis]) for axis in (0, 1))
    rows = function(_moved_within(line, row, by_rank, by_column, group))
    if len(rows) == 1:
        by_rank, by_column = (Partition.even((1, width), grid, [axis]) for axis in (None, 1))
    return _moved_within(line, rows, by_column, by_rank, group).reshape(partial.shape)


def _moved_within(
    line: list[int], block: Array, old: Partition, new: Partition, group: _runtime.Group
) -> Array:
    """As `_transport.moved`, for partitions over only one line of the grid."""
    place = line.index(group.rank)
    move = moves.from_blocks(old, new, place)
    result = _device.xp_of(block).empty(_geometry.extent(new.box(place)), block.dtype)
    _transport.run(group, move if len(line) == group.size else move.among(line), block, result)
    return result


def _holders(u: Base, axes: Shape) -> list[int]:
    """The rows of the stack in `across` from ranks whose blocks are not empty along `axes`."""
    edges = u._layout._partition.edges
    sizes = ([b - a for a, b in itertools.pairwise(edges[dim])] for dim in _dims(u, axes))
    return [row for row, extent in enumerate(itertools.product(*sizes)) if all(extent)]


def _kept_shape(block: Array, axes: Shape) -> Shape:
    return tuple(1 if axis in axes else n for axis, n in enumerate(block.shape))


def summing_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype to add in. As in NumPy, float16 is widened, or partial sums could overflow."""
    return np.dtype(np.float32) if dtype.char == "e" else dtype.newbyteorder("=")


def reduce(
    u: Base,
    block: Array,
    name: str,
    axes: Shape,
    dtype: DTypeLike | None = None,
    *,
    fetch: bool = False,
) -> Array:
    """The reduction `name` of blocks laid out like `u`'s, with the `axes` kept at length 1.

    With `fetch`, a single number is left on the host, where the ranks combine it anyway.
    """
    if name == "sum" and np.dtype(block.dtype if dtype is None else dtype).char == "e":
        terms = block.astype(np.float16, copy=False)
        return reduce(u, terms, name, axes, np.float32, fetch=fetch).astype(np.float16)
    options = {} if dtype is None else {"dtype": np.dtype(dtype).newbyteorder("=")}
    has_identity = name not in ("min", "max")
    if has_identity or all(block.shape[axis] for axis in axes):
        partial = _device.reduce(name, block, axes, **options)
    else:
        partial = u.xp.zeros(_kept_shape(block, axes), block.dtype.newbyteorder("="))
    if fetch and len(axes) == u.ndim:
        partial = _device.put(partial, "cpu")
    xp = _device.xp_of(partial)
    if not _is_shared(u, axes):
        return xp.ascontiguousarray(partial)
    function, rows = getattr(xp, name), slice(None) if has_identity else _holders(u, axes)
    return across(
        u, axes, partial, lambda stack: function(stack[rows], axis=0, keepdims=True, **options)
    )


def _first_in_block(u: Base, name: str) -> tuple[Array, Array]:
    """The global index and the value of a block's first extreme. They are left on the host."""
    xp, block = u.xp, u._local
    place = _device.first_extreme(name, block, None).reshape(1)
    value = block.take(place) if u.device == "gpu" else block.flat[place]  # type: ignore[index]
    # Both are copied to the host together, so that we wait for a GPU only once.
    both = _device.put(xp.concatenate([*map(_device.as_bytes, (place, value))]), "cpu")
    at = np.unravel_index(both[: place.nbytes].view(place.dtype), block.shape)
    corner = [start + i for (start, _), i in zip(u._layout._box, at, strict=True)]
    return np.ravel_multi_index(corner, u.shape), both[place.nbytes :].view(value.dtype)


def locate(u: Base, name: str, axis: int | None) -> Array:
    """The global index of the first ``"min"`` or ``"max"``, with the reduced axes kept.

    With no `axis` it is left on the host.
    """
    xp, block, box = np if axis is None else u.xp, u._local, u._layout._box
    axes = tuple(range(u.ndim)) if axis is None else (axis,)
    shape = _kept_shape(block, axes)
    nowhere = np.iinfo(np.intp).max
    if not all(block.shape[a] for a in axes):
        index, value = xp.full(shape, nowhere), xp.zeros(shape, block.dtype)
    elif axis is None:
        index, value = (found.reshape(shape) for found in _first_in_block(u, name))
    else:
        index = _device.first_extreme(name, block, axis)
        value = xp.take_along_axis(block, index, axis)
        index = index + box[axis][0]
    if not _is_shared(u, axes):
        return xp.ascontiguousarray(index)
    rows = _holders(u, axes)
    best = across(u, axes, value, lambda s: getattr(xp, name)(s[rows], axis=0, keepdims=True))
    candidate = xp.where((value == best) | (value != value), index, nowhere)
    return across(u, axes, candidate, lambda stack: stack.min(axis=0, keepdims=True))


def scan(u: Base, name: str, axis: int, dtype: np.dtype[Any]) -> Array:
    """This rank's block of ``"cumsum"`` or ``"cumprod"`` along `axis`."""
    xp, group = u.xp, u._layout._group
    result = u._local.astype(dtype, order="C")
    shape = _kept_shape(result, (axis,))
    first, last = ((slice(None),) * axis + (end,) for end in (slice(1), slice(-1, None)))
    line = u._layout._partition.line(group.rank, _dims(u, (axis,)))
    if len(line) > 1 and name == "cumsum":

        def sums_before(totals: Array) -> Array:
            before = xp.zeros_like(totals)
            before[1:] = xp.cumsum(totals[:-1], axis=0, dtype=totals.dtype)
            return before

        total = result.sum(axis=axis, keepdims=True, dtype=summing_dtype(dtype))
        result[first] += across(u, (axis,), total, sums_before)
    # The product of a block alone can overflow where the running product does not, and zero times
    # that is NaN. So the running product is handed from rank to rank.
    chain = [line[row] for row in _holders(u, (axis,))] if name == "cumprod" else []
    place = chain.index(group.rank) if group.rank in chain and result.size else None
    if place:
        carry = xp.empty(shape, dtype)
        _transport.Transfer(group, [], [(chain[place - 1], carry)]).start().finish()
        result[first] *= carry
    _device.scan(name, result, axis)
    if place is not None and place + 1 < len(chain):
        carry = xp.ascontiguousarray(result[last])
        _transport.Transfer(group, [(chain[place + 1], carry)], []).start().finish()
    return result


def flatten(u: Base) -> Base:
    """`u` as one axis, in C order. Collective.

    The result is split between whole rows of axis 0, or not at all if `u` is not split.
    `masks` relies on that to move values back, and it is the layout of ``u.cumsum()``.
    `_numpy.reshaping.flat` differs: it may cut inside rows, and never leaves copies on ranks.
    """
    partition, group, block = u._layout._partition, u._layout._group, u._local
    if partition.axes == (0,):
        edges = tuple(edge * math.prod(u.shape[1:]) for edge in partition.edges[0])
        flat = Partition((u.size,), partition.grid, (0,), (edges,))
    elif not partition.split:
        flat = partition.renumber((u.size,), {})
    else:
        slabs = Partition.even(u.shape, (group.size,), (0,))
        return flatten(
            u._wrap(_transport.moved(block, partition, slabs, group), u._layout._with(slabs))
        )
    return u._wrap(block.reshape(-1), u._layout._with(flat))
