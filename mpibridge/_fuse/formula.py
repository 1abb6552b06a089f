"""A formula: the arithmetic of one point of a loop, without any values. It is the key of code."""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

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
    may_raise: bool = False
    """As an integer to a negative power does, which compiled code cannot."""

    @property
    def name(self) -> str:
        """The name in the tables of code, in which only NumPy's own ufuncs can be found."""
        if isinstance(self.function, Primitive):
            return self.function.value
        name = self.function.__name__ + " with a check of its operands" * self.may_raise
        is_numpys = getattr(np, self.function.__name__, None) is self.function
        return name if is_numpys else f"foreign {name}"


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
