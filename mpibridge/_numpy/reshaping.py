"""``np.reshape`` and ``np.ravel``: a view where the blocks fit, and else one move."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import cast

import numpy as np

from .. import _device, _geometry
from .._array import DistArray
from .._array.base import Outcome
from .._array.dispatch import unsupported
from .._array.indexing import assign_at, linked
from .._array.links import Link
from .._base.choices import Order
from .._device import Array
from .._geometry import places
from .._geometry.boxes import Box, Shape
from .._geometry.places import Place
from .._geometry.reshaping import Reshaping, fitting, has_no_gaps, is_view_in_numpy, strides_after
from .placing import allocated, move_into, partition_of, shape_only, slabs, wrapped
from .topics import MOVES


@MOVES.collective(np.reshape)
def reshape(
    a: DistArray,
    shape: int | Sequence[int] | None = None,
    order: Order = "C",
    *,
    newshape: int | Sequence[int] | None = None,
    copy: bool | None = None,
) -> Outcome:
    shape = shape_only(a).reshape(newshape if shape is None else shape, order=order).shape  # type: ignore[arg-type]
    if order not in ("C", "F", None):
        raise unsupported(f"the order {order!r}", "Use 'C' or 'F'.")
    if not shape:
        return _device.put(np.asarray(a[(0,) * a.ndim]), a.device)
    if order == "F":
        return reshape(a.T, shape[::-1], copy=copy).T
    return _view_or_copy(a, shape, _numpy_gives_view(a, shape), copy)


@MOVES.collective(np.ravel)
def ravel(a: DistArray, order: Order = "C") -> Outcome:
    np.ravel(0, order)
    if order in ("A", "K"):
        raise unsupported(f"the order {order!r}", "Use 'C' or 'F'.")
    u = a.T if order == "F" else a
    strides = _strides_in_numpy(u)
    return _view_or_copy(
        u, (u.size,), not strides or has_no_gaps(u.shape, strides, u.itemsize), None
    )


def _view_or_copy(u: DistArray, shape: Shape, looks_like_view: bool, copy: bool | None) -> Outcome:
    """Reshape to a view on all ranks or on none. One rank's block cannot decide that."""
    result = reshaped(u, shape)
    shares_memory = _device.owner(result._local) is _device.owner(u._local)
    votes = u._layout._group.allgather((looks_like_view, shares_memory or not result._local.size))
    in_numpy, is_view = map(all, zip(*votes, strict=True))
    if copy is False and not (is_view and in_numpy):
        raise ValueError(f"{u.layout!r} cannot take the shape {shape} without a copy.")
    if is_view and in_numpy and not copy:
        strides = _strides_in_numpy(u)
        strides = strides and strides_after(u.shape, strides, shape)
        return u._reshaped_view(result._local, result._layout, strides)
    result = (
        DistArray._wrap(_device.copy(result._local), result._layout._in_c_order)
        if shares_memory
        else result
    )
    return stand_in_for_view(result, u) if in_numpy and not copy else result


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
        return wrapped(u, u._local.reshape(_geometry.extent(new.box(u._layout._group.rank))), new)
    plan = Reshaping.planned(old, shape)
    result = allocated(u, plan.new)
    run_length = result._local.size // (math.prod(plan.outer) * plan.runs)
    runs = result._local.reshape(math.prod(plan.outer), plan.runs, run_length)
    for run in range(plan.runs):
        _fill_run(runs[:, run], u, [plan.boxes(rank, run) for rank in range(old.ranks)])
    return result


def _fill_run(run: Array, u: DistArray, boxes_by_rank: list[list[Box]]) -> None:
    """Move the first box of every rank into place, then the second, and so on."""
    start = 0
    for boxes in itertools.zip_longest(*boxes_by_rank, fillvalue=((0, 0),) * u.ndim):
        extent = _geometry.extent(boxes[u._layout._group.rank])
        stop = start + math.prod(extent) // len(run)
        move_into(run[:, start:stop].reshape(extent), u, boxes)
        start = stop


def _numpy_gives_view(u: DistArray, shape: Shape) -> bool:
    strides = _strides_in_numpy(u)
    return strides is None or is_view_in_numpy(u.shape, strides, shape)


def _strides_in_numpy(u: DistArray) -> Shape | None:
    """The strides that `u` would have if one rank held all. None if this rank cannot tell."""
    place = u._place
    if u._root is not None and place is not None and place.frame is None:
        outer = _strides_in_numpy(u._root)
        return outer and place.strides(outer)
    if place and place.frame and place.frame.new_strides and not place.is_recast:
        return place.strides(place.frame.new_strides)
    if u._link is not None and (known := u._link.strides_in_numpy(u.itemsize)):
        return known
    block = u._whole_block  # A halo makes no gaps in the whole array.
    if not block.size:
        return None
    # From the fastest axis on, each stride grows by the lengths that the faster ones lack here.
    strides, growth = list(block.strides), Fraction(1)
    for axis in sorted(
        range(u.ndim), key=lambda a: (abs(block.strides[a]), block.shape[a] > 1, -a)
    ):
        strides[axis] = int(strides[axis] * growth)
        growth *= Fraction(u.shape[axis], block.shape[axis])
    return tuple(strides)


def stand_in_for_view(copy: DistArray, u: DistArray) -> DistArray:
    """Link `copy`, which has the elements of `u` in the same C order, to `u`."""
    if not u.size:
        return copy
    link = Link(u, places.whole(u.shape), _write_back, is_reshaped=True)
    return cast(DistArray, linked(DistArray._wrap(copy._local, copy._layout), u, link))


def _write_back(source: DistArray, place: Place, copy: DistArray) -> None:
    with source._collective("a write into a reshaped array") as call:
        call.agree()
        assign_at(source, place, reshaped(copy, place.shape))
