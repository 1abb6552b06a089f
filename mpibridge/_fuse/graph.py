"""What a trace records: nodes, which stand for values, and stores, which have an order."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .._array.layout import Layout
from .._geometry import access
from .._geometry.access import Access
from .._geometry.boxes import Partition, Shape
from .._geometry.places import Place
from .._runtime import Group
from .formula import DType, Operation

MOST_COMPONENTS = 32
"""A longer axis is taken for one of the grid, even if it is not split."""

ALL_AXES = 64
"""No array has more."""

_serials = itertools.count(1)

broadcast = functools.lru_cache(maxsize=256)(np.broadcast_shapes)


class Home(NamedTuple):
    """Where an array lies. Without a layout it is plain, and each rank has all of it."""

    layout: Layout | None = None
    gpu: int | None = None
    group: Group | None = None
    """Of the distributed arrays that it is computed from, which a plane has too."""

    def on(self, layout: Layout) -> Home:
        return self._replace(layout=layout if layout._partition.split else None)


@dataclass(eq=False)
class Memory:
    """An input, a result or a stored intermediate."""

    shape: Shape
    dtype: DType
    home: Home
    slot: int | None = None
    """An input's number on its tape."""
    strides: Shape | None = None
    is_aligned: bool = True
    reason: str = ""
    """Why an intermediate is stored."""

    @functools.cached_property
    def local_shape(self) -> Shape:
        return self.home.layout.local_shape if self.home.layout else self.shape

    @property
    def partition(self) -> Partition | None:
        return self.home.layout._partition if self.home.layout else None


@functools.cache
def flags(gpu: int | None) -> Memory:
    """The array ``[False, True]``, in which a loop looks up whether it is inside a box."""
    return Memory((2,), np.dtype(bool), Home(gpu=gpu))


def components(shape: Shape, home: Home) -> int:
    """The number of the leading axes that count components, and not the points of a grid."""
    split = home.layout._partition.split if home.layout else ()
    count = 0
    while count + 1 < len(shape) and count not in split:
        if math.prod(shape[: count + 1]) > MOST_COMPONENTS:
            break
        count += 1
    return count


class Node:
    """An array of values. Its `serial` is higher than those of its operands."""

    home: Home | None = None
    """Where it would be stored. Only what a symbol has held has one."""

    def __init__(self, shape: Shape, dtype: DType, operands: Sequence[Node] = ()) -> None:
        self.shape, self.dtype, self.operands, self.serial = shape, dtype, operands, next(_serials)
        self.time: int = max((operand.time for operand in operands), default=0)
        """The serial of the last store that it has seen."""
        self.grid_axes: int = min((operand.grid_axes for operand in operands), default=ALL_AXES)
        """If it mixes the components of a field: the number of trailing axes that one has."""

    def _note_components(self, is_picked: Sequence[bool]) -> None:
        """The leading axes of a field along which this node picks entries count its components."""
        if count := len(list(itertools.takewhile(bool, is_picked))):
            self.grid_axes = min(self.grid_axes, len(is_picked) - count)

    def reads(self, at: Access) -> list[tuple[Node, Access]]:
        """What a loop needs of the operands, if it reaches this node by `at`."""
        return [(operand, access.broadcast(at, operand.shape)) for operand in self.operands]


class Scalar(Node):
    """The number in a slot of the tape."""

    def __init__(self, slot: int, dtype: DType) -> None:
        super().__init__((), dtype)
        self.slot = slot


class Contents(Node):
    """What a memory holds after the store whose serial is `time`."""

    def __init__(self, memory: Memory, time: int = 0) -> None:
        super().__init__(memory.shape, memory.dtype)
        self.memory, self.time = memory, time


class Computed(Node):
    def __init__(self, operation: Operation, operands: Sequence[Node]) -> None:
        super().__init__(broadcast(*(x.shape for x in operands)), operation.gives, operands)
        self.operation = operation


class Mapped(Node):
    """The elements of its operand in other places: a slice, a broadcast, a roll or a copy."""

    def __init__(self, operand: Node, shape: Shape, mapping: Access | None = None) -> None:
        super().__init__(shape, operand.dtype, [operand])
        self.mapping = mapping or access.broadcast(access.identity(shape), operand.shape)
        if len(operand.shape) > 1 and 1 < operand.shape[0] <= MOST_COMPONENTS:
            self._note_components([along.axis is None for along in self.mapping])

    def reads(self, at: Access) -> list[tuple[Node, Access]]:
        return [(self.operands[0], access.composed(at, self.mapping))]


class Patched(Node):
    """One operand inside a box and another outside. For each axis, `box` tracks 1 inside."""

    def __init__(self, box: Access, inside: Node, outside: Node) -> None:
        super().__init__(inside.shape, inside.dtype, [inside, outside])
        self.box = box
        if self.shape[0] <= MOST_COMPONENTS:
            self._note_components([along.axis is not None for along in box])

    def reads(self, at: Access) -> list[tuple[Node, Access]]:
        inside, outside = super().reads(at)
        tests = set(access.composed(at, self.box)) - {access.fixed(1)}
        return [outside] if access.fixed(0) in tests else [inside, outside] if tests else [inside]


@dataclass(eq=False)
class Store:
    """An assignment of a node to a place in a memory, or of the node's reduction to all of it."""

    memory: Memory
    place: Place
    node: Node
    aliases: tuple[Memory, ...] = ()
    """The other inputs that it changes, at unknown places."""
    reduction: str = ""
    serial: int = field(default_factory=lambda: next(_serials))


def ancestry(results: Iterable[Node], enters: Callable[[Node], bool] = bool) -> list[Node]:
    """`results` and what they depend on, by serial. It looks only into nodes that it `enters`."""
    found: dict[int, Node] = {}
    pending = list(results)
    while pending:
        node = pending.pop()
        if node.serial not in found:
            found[node.serial] = node
            pending += node.operands if enters(node) else ()
    return [found[serial] for serial in sorted(found)]
