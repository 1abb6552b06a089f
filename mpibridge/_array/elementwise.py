"""Ufuncs and other elementwise functions, which broadcast over the whole shape."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .. import _device
from .._device import Array
from .._runtime import Collective
from . import temporaries
from .aligning import KNOWN, Operands, check_target, recut
from .base import Base, on_its_gpu
from .dispatch import FUNCTIONS, dispatch, unsupported
from .links import after_write, before_write

NUMBERS = frozenset({bool, int, float, complex, *np.sctypeDict.values()}) - {np.void, np.object_}
"""The types of the scalars that go straight to NumPy."""

_REDUCTIONS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.logical_and: np.all,
    np.logical_or: np.any,
}


def summary(operand: Any) -> object:
    """What ``MPIBRIDGE_CHECK=1`` compares: a scalar's value, or an array's shape or layout."""
    if isinstance(operand, Base):
        return operand._layout, operand.dtype, *operand._origin
    shape = np.shape(operand)
    return _device.put(operand, "cpu").item() if math.prod(shape) == 1 else shape


def compare_operands(first: Base, name: str, operands: Sequence[object]) -> None:
    """What a call that does not communicate does under ``MPIBRIDGE_CHECK=1``."""
    with Collective(name, first._layout._group) as call:
        call.notes.update({f"operand {i + 1}": summary(x) for i, x in enumerate(operands)})


def apply(function: Callable[..., Array], *given: Any) -> Any:
    """Call an elementwise function of blocks on operands of which at least one is distributed."""
    first = next(operand for operand in given if isinstance(operand, Base))
    if first._layout._group.checks:
        compare_operands(first, "an elementwise function", given)
    operands, xp = Operands(given), first.xp
    layout = operands.layout
    if not operands.need_messages:
        return first._wrap(
            layout._arrange(function(*operands.parts()), xp.ascontiguousarray), layout
        )
    block = layout._allocate(xp.empty, layout.local_shape, function(*operands.empties()).dtype)
    operands.in_cells(lambda cell, parts: _device.assign(block[cell], function(*parts)))
    return first._wrap(block, layout)


class Elementwise(Base, NDArrayOperatorsMixin):
    _only_use: temporaries.Use | None = None
    """If this is a temporary, the one operator that will take it. See `temporaries`."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        is_elementwise = method == "__call__" and type(ufunc) is np.ufunc and not ufunc.signature
        if is_elementwise and ufunc.nout == 1 and (blocks := self._alike(inputs)):
            if not options:
                return as_temporary(self._wrap(ufunc(*blocks, order="C"), self._layout))
            if len(options) == 1 and (outs := self._alike(options.get("out", ()))):
                before_write(out := options["out"][0])
                ufunc(*blocks, out=outs[0])
                after_write(out)
                return out
        return as_temporary(self._any_ufunc(ufunc, method, inputs, options))

    def _alike(self, operands: Sequence[Any]) -> list[Any] | None:
        """The short path: the blocks of operands that lie alike on the CPU, and the numbers."""
        layout, blocks = self._layout, []
        if layout._order or layout._group.checks:
            return None
        for operand in operands:
            if type(operand) in NUMBERS:
                blocks.append(operand)
            elif not isinstance(operand, Base) or operand._layout is not layout:
                return None
            elif type(block := operand._local) is np.ndarray:
                blocks.append(block)
            else:
                return None
        return blocks

    @on_its_gpu
    def _any_ufunc(
        self, ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        for operand in inputs:
            if not isinstance(operand, KNOWN) and _device.has_own_arithmetic(operand):
                return NotImplemented  # NumPy then asks the operand.
        if method == "reduce" and ufunc in _REDUCTIONS and inputs[0] is self:
            (out,) = options.pop("out", (None,))
            options = {"axis": 0, "out": out, **options}
            return dispatch(f"numpy.{ufunc.__name__}.reduce", _REDUCTIONS[ufunc], inputs, options)
        if method == "at":
            return dispatch(f"numpy.{ufunc.__name__}.at", np.ufunc.at, (ufunc, *inputs), options)
        if method == "__call__" and ufunc in FUNCTIONS:
            return dispatch(f"numpy.{ufunc.__name__}", ufunc, inputs, options)
        if method != "__call__":
            raise unsupported(f"{ufunc.__name__}.{method}")
        if ufunc.signature:
            return dispatch(ufunc.__name__, np.ufunc.__call__, (ufunc, *inputs), options)
        # NumPy gathers the outputs into a tuple. numba's functions pass them on as they were given.
        named: Any = inputs[ufunc.nin :] or options.pop("out", None)
        inputs, outs = inputs[: ufunc.nin], named if type(named) is tuple else (named,) * ufunc.nout
        given = [out for out in outs if out is not None]
        if not all(isinstance(out, Base) for out in given):
            raise TypeError(
                "a distributed result cannot be written into a plain array. "
                "Make the target a DistArray, or assign the result's .gather(root=None)."
            )
        masks = [options.pop("where")] if "where" in options else []
        if self._layout._group.checks:
            compare_operands(self, ufunc.__name__, [*inputs, *masks, *given])
        operands = Operands([*inputs, *masks], given[0] if given else None)
        for out in given:
            check_target(out._layout, operands.layout)
            before_write(out)
        results = _call(ufunc, operands, outs, options)
        for out, result in zip(outs, results, strict=True):
            if result is out:
                after_write(out)
            elif out is not None:
                out[...] = result
        returned = tuple(
            new if out is None else out for out, new in zip(outs, results, strict=True)
        )
        return returned if ufunc.nout > 1 else returned[0]


def as_temporary(result: Any) -> Any:
    """Let the operator that takes the result of the caller's NumPy call reuse its block."""
    if not isinstance(result, Elementwise) or type(block := result._block) is not np.ndarray:
        return result
    # A view or an earlier array is never a temporary. Ranks compare `out` under MPIBRIDGE_CHECK.
    if block.nbytes >= temporaries.LEAST_BYTES and not result._layout._group.checks:
        is_new = block.flags.owndata and result._link is None and result._root is None
        if is_new and sys.getrefcount(block) == 3:  # The array, `block` and the argument.
            result._only_use = temporaries.next_use(sys._getframe(1).f_back)
    return result


def _call(
    ufunc: np.ufunc, operands: Operands, outs: Sequence[Base | None], options: dict[str, Any]
) -> list[Base]:
    """Give each result: its `out`, or a new array if there is none or that has other cuts."""
    layout, xp = operands.layout, _device.namespace(operands.device)

    def call(parts: list[Any], targets: Sequence[Array | None]) -> Sequence[Array]:
        others = {"where": parts[ufunc.nin]} if len(parts) > ufunc.nin else {}
        if any(target is not None for target in targets):
            others["out"] = tuple(targets)
        blocks = _device.call(ufunc, operands.device, parts[: ufunc.nin], options | others)
        return blocks if ufunc.nout > 1 else [blocks]

    targets = [None if out is None else recut(out, layout) for out in outs]
    blocks = [None if target is None else target._local for target in targets]
    if operands.need_messages:
        written = [block for block in blocks if block is not None]
        empties = [None if block is None else xp.empty(0, block.dtype) for block in blocks]
        filled = [
            layout._allocate(xp.empty, layout.local_shape, like.dtype) if block is None else block
            for block, like in zip(blocks, call(operands.empties(), empties), strict=True)
        ]
        operands.in_cells(lambda cell, parts: call(parts, [x[cell] for x in filled]), written)
    else:
        filled = list(call(operands.parts(), blocks))
    return [
        Base._wrap(layout._arrange(block, xp.ascontiguousarray), layout)
        if target is None
        else target
        for target, block in zip(targets, filled, strict=True)
    ]
