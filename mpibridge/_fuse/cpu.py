"""A formula on the CPU: as one compiled loop where that pays, and else by NumPy in tiles."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .. import _device, _geometry
from .._device import Array
from .._geometry.boxes import Box, Shape
from . import graph, source, stepwise
from .compiling import compiled
from .graph import Formula, Operation, Step
from .source import Loop, Row
from .tables import TRANSCENDENTALS, may_raise

MOST_SMALL_POINTS = 2**15
"""Up to this size a block's temporaries stay in the cache, and compiling would gain little."""

TILE_POINTS = 2**16

PASSES_PER_CALL = {"f": 16, "d": 12}
"""By dtype, the time that compiling a function such as ``exp`` loses, in simple NumPy passes.

NumPy has vector code for these functions, whereas numba calls the C library for each point.
"""

MOST_COMPILED_SIZE = 512
"""The largest formula that is compiled, by `_size`. It takes a few seconds."""

ARRAY_SIZE, LONG_SIZE = 4, 8
"""What an array and an operation of `_LONG` count in `_size`."""

_LONG = {
    **dict.fromkeys(["floor_divide", "remainder", "logaddexp"], "iuf"),
    **dict.fromkeys(["divide", "reciprocal"], "c"),
    "power": "iu",
}
"""The operations that take long to compile, with the kinds of dtype for which they do."""

_LIBRARY_CALLS = frozenset({*TRANSCENDENTALS, "power", "float_power", "arctan2"})


def run(formula: Formula, inputs: Sequence[Array], outs: Sequence[Array], points: int) -> None:
    """Compute into `outs`, which may be `inputs`. The largest block of any rank has `points`."""
    if points <= MOST_SMALL_POINTS:
        stepwise.run(formula, inputs, outs)
        return
    formula, inputs = _with_small_steps_done(formula, inputs, outs[0].size)
    if _pays(formula) and not may_raise(formula, inputs) and _run_loop(formula, inputs, outs):
        return
    _run_in_tiles(formula, inputs, outs)


def _is_simple(operation: Operation) -> bool:
    return operation.name not in _LIBRARY_CALLS and source.has_code(operation)


def _passes_lost(call: Operation) -> int:
    numpy_calls_it_too = call.gives.char == "d" and call.name in ("sin", "cos")
    return 0 if numpy_calls_it_too else PASSES_PER_CALL.get(call.gives.char, 0)


@functools.lru_cache(maxsize=256)
def _pays(formula: Formula) -> bool:
    """Whether compiling saves more passes over memory than its library calls cost."""
    operations = [step.operation for step in formula.steps]
    lost = sum(_passes_lost(operation) for operation in operations if not _is_simple(operation))
    return source.can_compile(formula) and lost <= sum(map(_is_simple, operations))


@functools.lru_cache(maxsize=256)
def _size(loop: Loop) -> int:
    """A measure of the time that compiling takes, in which a scalar or a simple step counts 1."""
    operations = [step.operation for step in loop.formula.steps]
    return sum(1 if row is Row.SCALAR else ARRAY_SIZE for row in loop.rows) + sum(
        LONG_SIZE if x.gives.kind in _LONG.get(x.name, "") else 1 for x in operations
    )


def _with_small_steps_done(
    formula: Formula, inputs: Sequence[Array], points: int
) -> tuple[Formula, Sequence[Array]]:
    """Do costly steps on broadcast inputs, such as ``sin(x)``, before the loop."""
    early, rest, kept = _split(formula, tuple([x.shape for x in inputs]), points)
    if not early:
        return formula, inputs
    values = dict(enumerate(inputs))
    with np.errstate(all="ignore"):
        for number, (operation, operands) in early:
            values[number] = stepwise.apply(operation, [values[i] for i in operands])
    return rest, [values[number] for number in kept]


@functools.lru_cache(maxsize=256)
def _split(
    formula: Formula, input_shapes: tuple[Shape, ...], points: int
) -> tuple[list[tuple[int, Step]], Formula, list[int]]:
    """The steps to do early, the formula that is left, and the values that it takes as inputs."""
    shapes, steps = list(input_shapes), dict(formula.numbered_steps())
    for step in formula.steps:
        shapes.append(graph.broadcast(*(shapes[i] for i in step.operands)))
    needed: set[int] = set()
    for number, step in reversed(steps.items()):
        is_small = math.prod(shapes[number]) < points
        if number in needed or (is_small and not _is_simple(step.operation)):
            needed.update((number, *step.operands))
    early = [(number, steps.pop(number)) for number in sorted(needed & steps.keys())]
    used = {*formula.results, *(i for step in steps.values() for i in step.operands)}
    kept = sorted(used - steps.keys())
    new = {old: number for number, old in enumerate([*kept, *steps])}
    rest = Formula(
        tuple(formula.dtypes[number] for number in kept),
        tuple(
            step._replace(operands=tuple(new[i] for i in step.operands)) for step in steps.values()
        ),
        tuple(new[number] for number in formula.results),
    )
    return early, rest, kept


def _run_loop(formula: Formula, inputs: Sequence[Array], outs: Sequence[Array]) -> bool:
    """Run the compiled loop, or give False if there is none for these arrays."""
    blocks = [*map(np.asarray, inputs), *outs]
    arrays = list({id(block): block for block in blocks}.values())
    numbers = {id(array): number for number, array in enumerate(arrays)}
    places = tuple([numbers[id(block)] for block in blocks])
    if not all(x.flags.aligned for x in arrays):
        return False
    nest = _nest(outs[0].shape, tuple([(x.shape, x.strides, x.itemsize) for x in arrays]))
    if nest is None:
        return False
    table = nest[0].copy()
    scalars = {places[i] for i, x in enumerate(inputs) if isinstance(x, np.generic)}
    rows = tuple([Row.SCALAR if i in scalars else row for i, row in enumerate(nest[1])])
    loop = Loop(formula, table.shape[1] - 2, rows, places)
    if _size(loop) > MOST_COMPILED_SIZE or (function := compiled(loop)) is None:
        return False
    table[1:, -1] = [_device.address(x) for x in arrays]
    function(table)
    return True


@functools.lru_cache(maxsize=256)
def _nest(
    shape: Shape, arrays: tuple[tuple[Shape, Shape, int], ...]
) -> tuple[NDArray[np.int64], tuple[Row, ...]] | None:
    """The loop's table, but for the addresses, from each array's shape, strides and item size."""
    table = np.zeros((1 + len(arrays), len(shape)), np.int64)
    table[0] = shape
    for row, (lengths, strides, itemsize) in zip(table[1:], arrays, strict=True):
        steps = [stride if n > 1 else 0 for n, stride in zip(lengths, strides, strict=True)]
        if any(step % itemsize for step in steps):
            return None
        row[len(shape) - len(steps) :] = [step // itemsize for step in steps]
    # The axes go in the order in which they lie in memory, and join where all arrays allow it.
    axes: list[NDArray[np.int64]] = []
    for axis in sorted(table.T[table[0] > 1], key=lambda axis: -abs(axis[1:]).sum()):
        if axes and np.array_equal(axes[-1][1:], axis[0] * axis[1:]):
            axis[0] *= axes.pop()[0]
        axes.append(axis)
    once = np.array([1, *[0] * len(arrays)])
    axes = [once] * (3 - len(axes)) + axes  # So the same code serves from one to three axes.
    rows = tuple({0: Row.CONSTANT, 1: Row.CONTIGUOUS}.get(n, Row.STRIDED) for n in axes[-1][1:])
    return np.stack([*axes, once], axis=1), rows


def _run_in_tiles(formula: Formula, inputs: Sequence[Array], outs: Sequence[Array]) -> None:
    """The temporaries of a tile stay in the cache, and take next to no memory."""
    ndim = outs[0].ndim
    order = np.argsort([-abs(stride) for stride in outs[0].strides], kind="stable")
    inputs = [x[(None,) * (ndim - x.ndim)].transpose(order) if x.ndim else x for x in inputs]
    outs = [out.transpose(order) for out in outs]

    def part(array: Array, box: Box) -> Array:
        cuts = zip(array.shape, _geometry.slices(box), strict=False)
        return array[tuple([cut if n > 1 else slice(None) for n, cut in cuts])]

    for box in _geometry.tiles(outs[0].shape, _geometry.tile_shape(outs[0].shape, TILE_POINTS)):
        stepwise.run(formula, [part(x, box) for x in inputs], [part(out, box) for out in outs])
