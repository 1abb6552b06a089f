"""Computing a formula step by step, by NumPy's or CuPy's own functions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _device
from .._base.choices import Device
from .._device import Array
from .graph import Formula, Operation, Primitive


def apply(operation: Operation, operands: Sequence[Array]) -> Array:
    x = operands[0]
    match function := operation.function:
        case Primitive.CAST:
            return x.astype(operation.gives)
        case Primitive.REAL:
            return x.real
        case Primitive.IMAG:
            return x.imag
        case Primitive.WHERE:
            return _device.where(*operands)
        case Primitive.COMPLEX:
            joined = _device.xp_of(x).empty(x.shape, operation.gives)
            joined.real, joined.imag = operands
            return joined
        case _:
            device: Device = "gpu" if "gpu" in map(_device.of, operands) else "cpu"
            results = _device.call(function, device, operands, {})
            return results[operation.output] if function.nout > 1 else results


@functools.lru_cache(maxsize=256)
def _last_uses(formula: Formula) -> dict[int, int]:
    """For each value but the results, the step after which it can be freed."""
    uses = {value: number for number, step in formula.numbered_steps() for value in step.operands}
    return {value: uses[value] for value in uses.keys() - set(formula.results)}


@np.errstate(all="ignore")  # Compiled code does not warn either.
def run(formula: Formula, inputs: Sequence[Array], outs: Sequence[Array]) -> None:
    """Compute into `outs`, each of which may be one of the `inputs`."""
    values: list[Any] = list(inputs)
    last_uses = _last_uses(formula)
    for number, (operation, operands) in formula.numbered_steps():
        values.append(apply(operation, [values[operand] for operand in operands]))
        for operand in operands:
            if last_uses.get(operand) == number:
                values[operand] = None
    results = [values[number] for number in formula.results]
    # A result can be a view of an input, and writing an earlier one must not change it.
    results[1:] = [
        result.copy() if any(_device.overlap(result, out) for out in outs) else result
        for result in results[1:]
    ]
    for out, result in zip(outs, results, strict=True):
        _device.assign(out, result)
