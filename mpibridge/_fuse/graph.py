"""What a trace records, and the formula that is made of it."""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._array import AnyArray
from .._geometry.boxes import Shape
from . import trace

DType = np.dtype[np.generic]


class Primitive(enum.StrEnum):
    """The operations that are no ufuncs."""

    CAST = "cast"
    WHERE = "where"
    REAL = "real"
    IMAG = "imag"
    COMPLEX = "complex"


class Operation(NamedTuple):
    """One of NumPy's loops. Its operands have exactly the dtypes that it `takes`."""

    function: np.ufunc | Primitive
    takes: tuple[DType, ...]
    gives: DType
    output: int = 0
    """Which result, of a ufunc that has several."""

    @property
    def name(self) -> str:
        """The name in the tables of code, in which only NumPy's own ufuncs can be found."""
        if isinstance(self.function, Primitive):
            return self.function.value
        name = self.function.__name__
        return name if getattr(np, name, None) is self.function else f"foreign {name}"


_serials = itertools.count()


class Input:
    """An array, a scalar, or the `component` of a vector or tensor field."""

    __slots__ = ("component", "dtype", "serial", "shape", "value")

    def __init__(self, value: AnyArray | np.generic, component: Shape = ()) -> None:
        self.value, self.component, self.serial = value, component, next(_serials)
        self.dtype: DType = value.dtype
        self.shape: Shape = value.shape[len(component) :]


class Computed:
    """The result of an operation. Its `serial` is higher than those of its operands."""

    __slots__ = ("dtype", "operands", "operation", "serial", "shape")

    def __init__(self, operation: Operation, operands: Sequence[Node]) -> None:
        self.operation, self.operands, self.serial = operation, operands, next(_serials)
        self.dtype = operation.gives
        self.shape: Shape = operands[0].shape
        for operand in operands[1:]:
            self.shape = broadcast(self.shape, operand.shape)
        if (recording := trace.current.get()) is not None:
            recording.count_step()


Node = Input | Computed

broadcast = functools.lru_cache(maxsize=256)(np.broadcast_shapes)


def ancestry(results: Iterable[Node]) -> list[Node]:
    """`results` and all nodes that they depend on, in the order of the trace."""
    found: dict[int, Node] = {}
    pending = list(results)
    while pending:
        node = pending.pop()
        if node.serial not in found:
            found[node.serial] = node
            if isinstance(node, Computed):
                pending += node.operands
    return [found[serial] for serial in sorted(found)]


def sources(result: Node) -> list[Input]:
    """The arrays that `result` is computed from, from the left of its expression to the right."""
    found: dict[tuple[int, Shape], Input] = {}
    seen, pending = set[Node](), [result]
    while pending:
        node = pending.pop()
        if isinstance(node, Input):
            if not isinstance(node.value, np.generic):
                found.setdefault((id(node.value), node.component), node)
        elif node not in seen:
            seen.add(node)
            pending += reversed(node.operands)
    return list(found.values())


def component(field: Node, index: int) -> Node:
    """``field[index]``, as the same operations on the components of the inputs."""
    parts: dict[Node, Node] = {}
    for node in ancestry([field]):
        if len(node.shape) < len(field.shape):
            parts[node] = node
        elif isinstance(node, Input):
            parts[node] = Input(node.value, (*node.component, min(index, node.shape[0] - 1)))
        else:
            parts[node] = Computed(node.operation, [parts[operand] for operand in node.operands])
    return parts[field]


class Step(NamedTuple):
    operation: Operation
    operands: tuple[int, ...]


@dataclass(frozen=True)
class Formula:
    """Values are numbered: first the inputs, and then the result of each step."""

    inputs: tuple[DType, ...]
    steps: tuple[Step, ...]
    results: tuple[int, ...]

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.inputs, self.steps, self.results))

    @functools.cached_property
    def dtypes(self) -> list[DType]:
        """The dtypes of the inputs and of the steps' results."""
        return [*self.inputs, *(step.operation.gives for step in self.steps)]

    def numbered_steps(self) -> Iterable[tuple[int, Step]]:
        return enumerate(self.steps, start=len(self.inputs))


_shared_formula = functools.lru_cache(maxsize=256)(Formula)
"""Each call looks its formula up in several caches, which is quick if it is the same object."""


def formula_of(results: Sequence[Node]) -> tuple[Formula, list[Input]]:
    """An array that is used twice is one input, and what is computed twice is one step."""
    nodes, numbers = ancestry(results), dict[Node, int]()
    inputs: list[Input] = []
    arrays: dict[object, int] = {}
    for node in nodes:
        if isinstance(node, Input):
            # Scalars stay apart, or else the formula would change when two happen to be equal.
            key = (id(node.value), node.component) if node.shape else node
            numbers[node] = arrays.setdefault(key, len(arrays))
            if len(inputs) < len(arrays):
                inputs.append(node)
    steps: dict[Step, int] = {}
    for node in nodes:
        if isinstance(node, Computed):
            step = Step(node.operation, tuple([numbers[operand] for operand in node.operands]))
            numbers[node] = steps.setdefault(step, len(inputs) + len(steps))
    dtypes = tuple([node.dtype for node in inputs])
    return _shared_formula(dtypes, tuple(steps), tuple([numbers[node] for node in results])), inputs
