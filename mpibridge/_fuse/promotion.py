"""Adding an operation to the graph, in the dtypes that NumPy would compute it in."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _device
from .formula import DType, Operation, Primitive
from .graph import Computed, Node, Scalar


class Number(NamedTuple):
    """A Python number. It has no dtype yet, since it takes that of the other operands."""

    slot: int
    sample: complex
    """One of the values that it may have, which NumPy's rules all treat alike."""


Operand = Node | Number

BOOL = np.dtype(bool)

CONSTANTS = (np.inf, -np.inf)
"""The first numbers of every tape."""

_POWERS = {-1: np.reciprocal, 0.5: np.sqrt, 2: np.square}

SIMPLE_EXPONENTS = frozenset({*_POWERS, *range(3, 9)})
"""These powers are multiplied out, which is many times faster than ``pow``."""


def cast(operand: Operand, dtype: DType) -> Node:
    if isinstance(operand, Number):
        np.array(operand.sample, dtype)  # NumPy may object.
        return Scalar(operand.slot, dtype)
    if operand.dtype == dtype:
        return operand
    if operand.dtype.kind == "c" and dtype.kind in "iuf":
        return cast(part(Primitive.REAL, operand), dtype)
    return Computed(Operation(Primitive.CAST, (operand.dtype,), dtype), [operand])


def part(which: Primitive, node: Node) -> Node:
    """The real or the imaginary part of complex values."""
    return Computed(Operation(which, (node.dtype,), np.dtype(node.dtype.char.lower())), [node])


def from_parts(real: Node, imag: Node) -> Node:
    dtype = np.dtype(real.dtype.char.upper())
    return Computed(Operation(Primitive.COMPLEX, (real.dtype, imag.dtype), dtype), [real, imag])


def where(condition: Operand, x: Operand, y: Operand) -> Node:
    dtype = np.result_type(*(v.dtype if isinstance(v, Node) else v.sample for v in (x, y)))

    def choice(v: Operand) -> Node:
        # Unlike a ufunc, `where` wraps an integer around that is too large for the dtype.
        if isinstance(v, Number) and dtype.kind in "iu":
            v = cast(v, np.array(v.sample).dtype)
        return cast(v, dtype)

    operands = [cast(condition, BOOL), choice(x), choice(y)]
    return Computed(Operation(Primitive.WHERE, (BOOL, dtype, dtype), dtype), operands)


def call(ufunc: np.ufunc, operands: Sequence[Operand], dtype: DType | None = None) -> list[Node]:
    """The results of a ufunc."""
    given: list[Any] = [x.dtype if isinstance(x, Node) else type(x.sample) for x in operands]
    operations = _loop(ufunc, dtype, *given)
    takes = operations[0].takes
    if ufunc is np.power and (power := _simple_power(cast(operands[0], takes[0]), operands[1])):
        return [power]
    nodes = [_taken(ufunc, x, wanted) for x, wanted in zip(operands, takes, strict=True)]
    if any(node.dtype != wanted for node, wanted in zip(nodes, takes, strict=True)):
        return call(ufunc, nodes, dtype)
    return [Computed(operation, nodes) for operation in operations]


def _taken(ufunc: np.ufunc, operand: Operand, dtype: DType) -> Node:
    """An integer that is compared with an array, and is beyond its range, becomes an infinity."""
    if isinstance(operand, Number):
        converted = _device.scalar(ufunc, operand.sample, dtype)
        if converted.dtype != dtype:
            return Scalar(CONSTANTS.index(converted.item()), converted.dtype)
    return cast(operand, dtype)


@functools.lru_cache(maxsize=1024, typed=True)  # A dtype is equal to the type that it stands for.
def _loop(ufunc: np.ufunc, dtype: DType | None, *given: DType | type) -> list[Operation]:
    if type(ufunc) is np.ufunc:
        signature = (None,) * ufunc.nin + (dtype,) * ufunc.nout
        loop = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), signature=signature)
    else:  # As numba's, which may have no loop before it is called.
        samples = [np.empty(0, kind) for kind in given]
        loop = tuple(array.dtype for array in (*samples, ufunc(*samples)))
    takes, gives = loop[: ufunc.nin], loop[ufunc.nin :]
    return [Operation(ufunc, takes, kind, output) for output, kind in enumerate(gives)]


def _simple_power(base: Node, exponent: Operand) -> Node | None:
    if isinstance(exponent, Node) or base.dtype.kind not in "fc":
        return None
    if isinstance(power := exponent.sample, complex) or power not in SIMPLE_EXPONENTS:
        return None
    if ufunc := _POWERS.get(power):
        return call(ufunc, [base])[0]
    if base.dtype == np.float16:
        return None
    product = base
    for _ in range(int(power) - 1):
        (product,) = call(np.multiply, [product, base])
    return product
