"""The arithmetic operators. Like NumPy's, they reuse the memory of a temporary operand."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from .. import _device
from . import temporaries
from .aligning import common_layout
from .elementwise import NUMBERS, Elementwise

_NUMBERS = (int, float, complex, np.number)

Same = TypeVar("Same")


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[[Same, object], Same]:
    def method(self: Operators, other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        kind = type(other)
        if kind is type(self):
            is_short = self._only_use is None and other._only_use is None
        else:
            is_short = self._only_use is None and kind in NUMBERS
        if is_short and type(self) is self._result_class and (blocks := self._alike(operands)):
            result = self._wrap(block := ufunc(*blocks, order="C"), self._layout)
            if block.nbytes >= temporaries.LEAST_BYTES:
                result._only_use = temporaries.next_use(sys._getframe().f_back)
            return result
        if getattr(other, "__array_ufunc__", ufunc) is None:
            return NotImplemented  # NumPy's convention for deferring to the other operand.
        if not (_is_large(self) or _is_large(other)):
            return ufunc(*operands)
        return _compute(ufunc, operands, temporaries.references(operands))

    return method  # type: ignore[return-value]


def _is_large(operand: object) -> bool:
    block = operand._block if isinstance(operand, Operators) else None
    return type(block) is np.ndarray and block.nbytes >= temporaries.LEAST_BYTES


def _is_ordinary(operand: object) -> bool:
    """False for a subclass or a foreign type, whose own ufunc could keep the result."""
    if isinstance(operand, Operators):
        return type(operand) is operand._result_class
    return type(operand) is np.ndarray or isinstance(operand, _NUMBERS)


class Operators(Elementwise):
    __add__, __radd__ = _operator(np.add), _operator(np.add, True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, True)
    __pow__, __rpow__ = _operator(np.power), _operator(np.power, True)

    if TYPE_CHECKING:  # NumPy's mixin has these, but its stubs give them no result type.
        __lt__ = __le__ = __gt__ = __ge__ = __add__
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __add__
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __add__
        __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = __add__
        __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = __add__

        def __abs__(self) -> Self: ...
        def __invert__(self) -> Self: ...

    def __neg__(self) -> Self:
        operands = (self,)
        if not _is_large(self):
            return np.negative(self)  # type: ignore[return-value]
        return _compute(np.negative, operands, temporaries.references(operands))


def _compute(ufunc: np.ufunc, operands: tuple[Any, ...], references: list[int]) -> Any:
    caller = sys._getframe(1).f_back
    if caller is None or not all(map(_is_ordinary, operands)):
        return ufunc(*operands)
    for number, (operand, count) in enumerate(zip(operands, references, strict=True), start=1):
        if count > temporaries.UNSHARED or not (use := getattr(operand, "_only_use", None)):
            continue
        is_its_use = use == temporaries.current_use(caller, is_last=number == len(operands))
        blocks = operand._alike(operands)
        if (
            is_its_use
            and ufunc.resolve_dtypes((*map(_device.dtype_of, operands), None))[-1] == operand.dtype
            and (blocks or _lies_as_result(operand, operands))
            and temporaries.is_called_by_bytecode()
        ):
            ufunc(*(blocks or operands), out=operand._local if blocks else operand)
            result = operand._wrap(operand._local, operand._layout)
            del operand._local  # An operand that was no temporary then fails at its next use.
            break
    else:
        result = ufunc(*operands)
    # MPIBRIDGE_CHECK compares `out` between the ranks, and only some of them might reuse a block.
    if not result._layout._group.checks:
        result._only_use = temporaries.next_use(caller)
    return result


def _lies_as_result(temporary: Operators, operands: tuple[Any, ...]) -> bool:
    dist_arrays = [x for x in operands if isinstance(x, Operators)]
    layout = common_layout(dist_arrays, tuple(x.shape for x in operands if _device.of(x)))
    return layout._is(temporary._layout) and layout._order == temporary._layout._order
