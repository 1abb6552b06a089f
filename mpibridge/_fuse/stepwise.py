"""Computing a formula step by step, by NumPy's or CuPy's own functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _device, _geometry
from .._base.choices import Device
from .._device import Array
from .._geometry.boxes import Box
from .formula import Formula, Operation, Primitive
from .lowering import Slot
from .pieces import Blocks
from .scheduling import Kernel
from .tiling import Job

TILE_POINTS = 2**16
"""On the CPU, the temporaries of so many points stay in the cache."""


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


class StepwiseJobs:
    """The jobs of a kernel that is not compiled."""

    def __init__(self, kernel: Kernel, jobs: Sequence[Job]) -> None:
        self._formula, self._jobs = kernel.formula, jobs
        self._slots = [x for x in kernel.inputs if isinstance(x, Slot)]

    def on(self, blocks: Blocks, numbers: Sequence[object]) -> Callable[[slice], None]:
        """A function that runs some of the jobs on the arrays and numbers of a call."""
        scalars = {x: np.array(numbers[x.number], x.dtype)[()] for x in self._slots}

        def run_jobs(some: slice) -> None:
            for cell, box, outputs in self._jobs[some]:
                inputs = [scalars[x] if isinstance(x, Slot) else x.of(blocks) for x in cell.inputs]
                if _geometry.extent(box) != _geometry.extent(cell.box):
                    inputs = [_part(x, box) for x in inputs]
                outs = [piece.of(blocks) for piece in outputs]
                is_large = outs[0].size > TILE_POINTS and isinstance(outs[0], np.ndarray)
                (_run_in_tiles if is_large else run)(self._formula, inputs, outs)

        return run_jobs


def _part(array: Array, box: Box) -> Array:
    """Of an operand that is broadcast to the box."""
    cuts = zip(array.shape, _geometry.slices(box), strict=False)
    return array[tuple([cut if n > 1 else slice(None) for n, cut in cuts])]


def _run_in_tiles(formula: Formula, inputs: Sequence[Array], outs: Sequence[Array]) -> None:
    order = np.argsort([-abs(stride) for stride in outs[0].strides], kind="stable")
    inputs = [x.transpose(order) if x.ndim else x for x in inputs]
    outs = [out.transpose(order) for out in outs]
    for box in _geometry.tiles(outs[0].shape, _geometry.tile_shape(outs[0].shape, TILE_POINTS)):
        run(formula, [_part(x, box) for x in inputs], [_part(out, box) for out in outs])
