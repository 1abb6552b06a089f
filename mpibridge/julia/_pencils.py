"""Layouts as PencilArrays' pencils, and pencils as layouts.

Julia takes two arrays for alike only if they have the very same pencil. So each layout gets one
pencil for good, and a layout that comes from a pencil remembers it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from .. import _runtime
from .._array.layout import Layout
from .._geometry.boxes import Partition, Shape
from ._bridge import PencilArrayInfo, Value
from ._comms import congruent
from ._crossing import grid_of
from ._session import bridge

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class Pencil(NamedTuple):
    """A pencil that Julia has made."""

    value: Value
    partition: Partition
    order: Shape
    """The axes from the slowest to the fastest in memory."""

    def holds(self, partition: Partition) -> bool:
        """Whether it takes arrays on `partition`. Further axes are its extra dimensions."""
        ours = self.partition
        return partition.shape[: len(ours.shape)] == ours.shape and (
            (partition.grid, partition.axes, partition.edges) == (ours.grid, ours.axes, ours.edges)
        )

    def broadcasts_with(self, partition: Partition) -> bool:
        """Whether `partition` is its own, but for axes of length 1 and extra dimensions."""
        shape, ndim = partition.shape, len(self.order)
        short = [axis for axis, n in enumerate(shape[:ndim]) if n == 1]
        collapsed = self.partition.collapse(short, keepdims=True)
        return self.holds(partition) or self._replace(partition=collapsed).holds(partition)


class JuliaLayout(Layout):
    """The layout of arrays on a `Pencil`, and of those that broadcast with them."""

    __slots__ = ("_order", "_pencil")

    def __init__(self, partition: Partition, comm: Intracomm, pencil: Pencil) -> None:
        super().__init__(partition, comm, _runtime.group_of(comm))
        extra = range(len(pencil.order), len(partition.shape))
        self._pencil, self._order = pencil, (*reversed(extra), *pencil.order)

    def _with(self, partition: Partition) -> Layout:
        if partition != self._partition and self._pencil.broadcasts_with(partition):
            return JuliaLayout(partition, self._comm, self._pencil)
        return super()._with(partition)


_pencils: dict[tuple[_runtime.Group, Partition, Shape, int], Value] = {}
"""The pencils that we have made, by group, partition, order and GPU."""
_made: dict[int, Layout] = {}
"""The layout that each of them was made for, by the pencil's ``objectid``."""


def has_julias_pencil(layout: Layout) -> bool:
    return isinstance(layout, JuliaLayout) and layout._pencil.holds(layout._partition)


@functools.lru_cache(maxsize=256)
def follows_split_rule(partition: Partition) -> bool:
    return partition == Partition.even(partition.shape, partition.grid, partition.axes)


def pencil_of(layout: Layout, gpu: int) -> Value:
    """Collective if the layout's process grid is new to Julia."""
    if isinstance(layout, JuliaLayout) and has_julias_pencil(layout):
        return bridge().on_device(layout._pencil.value, gpu)
    group, partition, order = layout._group, layout._partition, layout._order or ()
    pencil = _pencils.get((group, partition, order, gpu))
    if pencil is None:
        for freed in [key for key in _pencils if key[0].is_closed]:
            _made.pop(bridge().objectid(_pencils.pop(freed)), None)
        axes = tuple(-1 if axis is None else axis for axis in partition.axes)
        grid = grid_of(group, partition.grid)
        pencil = bridge().layout(grid, partition.shape, axes, order, gpu)
        _pencils[group, partition, order, gpu] = pencil
        _made[bridge().objectid(pencil)] = layout
    return pencil


def layout_of(array: PencilArrayInfo, comms: Sequence[Intracomm]) -> Layout:
    """The layout of a PencilArray whose ranks are those of one of `comms`."""
    ours = _made.get(array.pencil_id)
    comm = ours.comm if ours else congruent(array.handle, comms)
    if not comm:
        raise ValueError(
            "its ranks are not those of any argument, in the same order. "
            "Pass its communicator as an argument."
        )
    if ours is not None and ours.shape == array.shape:
        return ours
    if ours is None and math.prod(array.grid) != comm.size:
        raise ValueError("several ranks hold the same part of it, on a pencil that we do not know.")
    grid, axes = (ours._partition.grid, ours._partition.axes) if ours else (array.grid, array.axes)
    ndim = array.pencil_ndim
    pencil = Pencil(
        array.pencil, Partition.even(array.shape[:ndim], grid, axes), array.order[-ndim:]
    )
    return JuliaLayout(Partition.even(array.shape, grid, axes), comm, pencil)
