"""``np.reshape`` and ``np.ravel``: a view where the blocks fit, and else one move."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from .. import _boxes, _device
from .._array import DistArray
from .._array._dispatch import Topic, unsupported
from .._boxes import Listed, Shape
from .._device import Array
from .._geometry.reshaping import Reshaping, fitting
from .placing import allocated, ghost, move_into, partition_of, slabs, standing_for_view, wrapped

_TABLE = Topic("Moves")


@_TABLE.collective(np.reshape)
def reshape(
    a: DistArray,
    shape: int | Sequence[int] | None = None,
    order: str = "C",
    *,
    newshape: int | Sequence[int] | None = None,
    copy: bool | None = None,
) -> Array:
    shape = ghost(a).reshape(newshape if shape is None else shape, order=order).shape  # type: ignore[call-overload]
    if order not in ("C", "F", None):
        raise unsupported(f"the order {order!r}", "Use 'C' or 'F'.")
    if not shape:
        return _device.put(np.asarray(a[(0,) * a.ndim]), a.device)
    if order == "F":
        return reshape(a.T, shape[::-1], copy=copy).T
    result = reshaped(a, shape)
    is_view = _device.owner(result._local) is _device.owner(a._local)
    if copy is False:
        with a._agreeing("numpy.reshape"):
            if not is_view:
                raise ValueError(f"{a.layout!r} cannot take the shape {shape} without a copy.")
    if copy or not _numpy_gives_view(a, shape):
        return result.copy() if is_view else result
    return result if is_view else standing_for_view(result, a)


@_TABLE.collective(np.ravel)
def ravel(a: DistArray, order: str = "C") -> Array:
    if order in ("A", "K"):
        raise unsupported(f"the order {order!r}", "Use 'C' or 'F'.")
    if order == "F":
        return ravel(a.T)
    has_gaps = a._local.strides[-1] != a.itemsize and a.shape[-1] > 1 and a._local.size > 0
    return reshape(a, -1, order, copy=has_gaps or None)


def flat(u: DistArray) -> DistArray:
    """`u` as one axis, with each element on one rank, to be read only. Collective."""
    line = reshaped(u, (u.size,))
    if partition_of(line).axes == (0,):
        return line
    result = allocated(line, slabs(line, line.shape))
    move_into(result._local, line, partition_of(result))
    return result


def reshaped(u: DistArray, shape: Shape) -> DistArray:
    """`u` in another shape, to be read only. Collective."""
    old = partition_of(u)
    if shape == u.shape:
        return DistArray._wrap(u._local, u._layout)
    if not u.size:
        return allocated(u, slabs(u, shape) if old.split else old.renumber(shape, {}))
    if (new := fitting(old, shape)) is not None:
        return wrapped(u, u._local.reshape(_boxes.extent(new.box(u._layout._group.rank))), new)
    plan = Reshaping.planned(old, shape)
    result = allocated(u, plan.new)
    run_length = result._local.size // (math.prod(plan.outer) * plan.runs)
    runs = result._local.reshape(math.prod(plan.outer), plan.runs, run_length)
    for run in range(plan.runs):
        _fill_run(runs[:, run], u, [plan.boxes(rank, run) for rank in range(old.ranks)])
    return result


def _fill_run(run: Array, u: DistArray, boxes_by_rank: list[list[_boxes.Box]]) -> None:
    """Move the first box of every rank into place, then the second, and so on."""
    start = 0
    for boxes in itertools.zip_longest(*boxes_by_rank, fillvalue=((0, 0),) * u.ndim):
        extent = _boxes.extent(boxes[u._layout._group.rank])
        stop = start + math.prod(extent) // len(run)
        move_into(run[:, start:stop].reshape(extent), u, Listed.of(u.shape, boxes))
        start = stop


def _numpy_gives_view(u: DistArray, shape: Shape) -> bool:
    """Whether the axes that merge would follow each other in the memory of the whole array."""
    block = u._whole_block  # A halo makes no gaps in the whole array.
    if not block.size:
        return True
    new_starts = {math.prod(shape[:axis]) for axis in range(len(shape) + 1)}
    axes = [axis for axis, n in enumerate(u.shape) if n > 1]
    return all(
        math.prod(u.shape[:inner]) in new_starts
        or block.strides[outer]
        == block.strides[inner] * math.prod(block.shape[outer + 1 : inner + 1])
        for outer, inner in itertools.pairwise(axes)
    )
