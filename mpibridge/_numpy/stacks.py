"""Functions of whole lines or matrices, for each of a stack of them.

In NumPy's words, the axes that such a function takes whole are an operand's *core*. The other axes
broadcast together, and are the *loop*. The ranks share out the loop, so each has whole cores.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .. import _device, _geometry
from .._array import AnyArray, DistArray
from .._array.base import Outcome, check_dtype
from .._array.dispatch import distributed, unsupported
from .._array.layout import check_same_particles
from .._device import Array
from .._geometry import alignment
from .._geometry.boxes import Box, Boxes, Partition, Shape
from .placing import keeping_whole, partition_of, placed, read_boxes

OfBlocks = Callable[..., Array | tuple[Array, ...]]


class Stack(NamedTuple):
    array: AnyArray
    core: Shape
    """Axes of the array, none of them negative."""

    @classmethod
    def of(cls, array: AnyArray, core: int | Sequence[int]) -> Stack:
        return cls(array, normalize_axis_tuple(core, array.ndim))

    @property
    def loop_shape(self) -> Shape:
        return tuple(self.array.shape[axis] for axis in _others(self.array.ndim, self.core))


def _others(ndim: int, core: Shape) -> list[int]:
    return [axis for axis in range(ndim) if axis not in core]


class Loop:
    """How the ranks share out the loop of some stacks. Making it sends nothing."""

    def __init__(self, name: str, stacks: Sequence[Stack]) -> None:
        check_same_particles(x._layout for x in distributed([stack.array for stack in stacks]))
        self.shape = np.broadcast_shapes(*(stack.loop_shape for stack in stacks))
        candidates = [(x, core) for x, core in stacks if isinstance(x, DistArray)]
        self._first = candidates[0][0]
        self._leader, core = max(candidates, key=lambda stack: self._merit(*stack))
        is_whole_loop = Stack(self._leader, core).loop_shape == self.shape
        old = partition_of(self._leader) if is_whole_loop else self._leader._layout._balanced
        if (partition := _shared_out(old, core, self.shape)) is None:
            raise unsupported(
                f"{name} of a single matrix or vector",
                "It takes a stack of them, of which each rank gets some.",
            )
        self.partition = partition
        self.box = partition.box(self._leader._layout._group.rank)

    @staticmethod
    def _merit(u: DistArray, core: Shape) -> tuple[bool, int, bool]:
        """The loop lies as the largest operand does, and at best as one that need not move."""
        split = partition_of(u).split
        return bool(split), math.prod(Stack(u, core).loop_shape), split.isdisjoint(core)

    def block(self, stack: Stack) -> Array:
        """What this rank's part of the loop needs of a stack, to be read only. Collective."""
        array, core = stack
        if isinstance(array, DistArray):
            return read_boxes(array, _needed_by_all(array.shape, core, self.partition))
        index = _geometry.view_index(_needed(array.shape, core, self.box))
        return _device.put(array[index], self._leader.device)

    def partition_with(self, shape: Shape, core: Shape) -> Partition:
        """The partition of a result whose blocks have the lengths of `shape` along the `core`."""
        places = dict(enumerate(_others(len(shape), core)))
        lengths = dict(zip(places.values(), self.shape, strict=True))
        whole = tuple(lengths.get(axis, n) for axis, n in enumerate(shape))
        return self.partition.renumber(whole, places)

    def wrap(self, block: Array, core: Shape) -> DistArray:
        layout = self._leader._layout._with(self.partition_with(block.shape, core))
        return DistArray._wrap(layout._arrange(block, self._leader.xp.ascontiguousarray), layout)

    def result(self, block: Array, core: Sequence[int]) -> Outcome:
        """The array of these blocks: as the first operand lies, if it has its shape. Collective."""
        core = normalize_axis_tuple(core, block.ndim)
        if not self.partition.split:
            return self._leader._result(block, self.partition_with(block.shape, core))
        result, home = self.wrap(block, core), partition_of(self._first)
        return placed(result, home) if home.shape == result.shape and home.split else result


@functools.lru_cache(maxsize=256)
def _shared_out(old: Partition, core: Shape, loop: Shape) -> Partition | None:
    """The partition of the `loop` that is nearest to an operand's. None if it cannot be split."""
    own = _others(len(old.shape), core)
    order = {axis: len(loop) - len(own) + place for place, axis in enumerate([*own, *core])}
    shape = (*loop, *(old.shape[axis] for axis in core))
    lifted = old.renumber(shape, order)
    new_core = range(len(loop), len(shape))
    whole = keeping_whole(lifted.resplit(shape, lifted.axes), new_core)
    return None if whole is None else whole.collapse(new_core, keepdims=False)


def _needed(shape: Shape, core: Shape, loop: Box) -> Box:
    own = _others(len(shape), core)
    ranges = dict(zip(own, alignment.needed(tuple(shape[a] for a in own), loop), strict=True))
    return tuple(ranges.get(axis, (0, n)) for axis, n in enumerate(shape))


@functools.lru_cache(maxsize=256)
def _needed_by_all(shape: Shape, core: Shape, loop: Partition) -> Boxes:
    return tuple(_needed(shape, core, box) for box in loop.boxes)


def on_blocks(
    name: str,
    function: OfBlocks,
    stacks: Sequence[Stack],
    cores: Sequence[Sequence[int]],
    on_gpu: OfBlocks | None = None,
) -> list[Outcome]:
    """The results of a NumPy `function` of stacks, which have these `cores`. Collective.

    On a GPU, `on_gpu` stands in for it. Without that, the blocks go through the host.
    """
    loop, u = Loop(name, stacks), next(distributed([stack.array for stack in stacks]))
    blocks = [loop.block(stack) for stack in stacks]
    with u._layout._group.agreeing(name):
        if u.device == "gpu" and on_gpu and loop.shape and all(block.size for block in blocks):
            function(*map(_empty_stack, stacks))  # For NumPy's own errors.
            returned = on_gpu(*blocks)
        else:
            # A write would reach an operand only where no data had to move, so none is allowed.
            returned = function(*(_device.read_only(_device.put(x, "cpu")) for x in blocks))
        results = [
            _device.put(block, u.device)
            for block in (returned if isinstance(returned, tuple) else [returned])
        ]
        for block in results:
            check_dtype(block.dtype)
    return [loop.result(block, core) for block, core in zip(results, cores, strict=True)]


def _empty_stack(stack: Stack) -> Array:
    shape = [n if axis in stack.core else 0 for axis, n in enumerate(stack.array.shape)]
    return np.broadcast_to(np.ones((), stack.array.dtype), shape)
