"""A kernel on the CPU as compiled code, where that pays."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .._base import loops
from .._geometry import access
from .._geometry.boxes import volume
from . import source
from .formula import Formula, Operation
from .jobs import Nest, places_of
from .lowering import Slot
from .pieces import Blocks
from .scheduling import Kernel
from .source import Code, Row

MOST_SMALL_POINTS = 2**13
"""Up to this size NumPy takes some microseconds a step, and compiling would gain little."""

PASSES_PER_CALL = {"f": 16, "d": 12}
"""By dtype, the time that compiling a function such as ``exp`` loses, in simple NumPy passes.

NumPy has vector code for these functions, whereas numba calls the C library for each point.
"""

MOST_COMPILED_SIZE = 1024
"""The largest formula that is compiled, by `_size`. It takes a few seconds."""

MOST_PREFETCHED = 8
"""With more fields than this, the loop's own loads keep the memory busy."""

ARRAY_SIZE, LONG_SIZE = 4, 16
"""What an array and an operation of `_LONG` count in `_size`."""

_LONG = {
    **dict.fromkeys(["floor_divide", "remainder", "logaddexp"], "iuf"),
    **dict.fromkeys(["divide", "reciprocal"], "c"),
    "power": "iu",
}
"""The operations that take long to compile, with the kinds of dtype for which they do."""


def obstacle(kernel: Kernel) -> str:
    """Why NumPy is to compute a kernel step by step, or else an empty string."""
    formula = kernel.formula
    boxes = kernel.boxes or [kernel.box_of(0)]
    if not formula.steps:
        return "it only copies"
    if max(map(volume, boxes)) <= MOST_SMALL_POINTS:
        return "it has few points"
    if lacking := source.lacking(formula):
        return f"there is no compiled code for {lacking}"
    if not _pays(formula):
        return "NumPy's own functions such as exp are faster"
    if _size(kernel) > MOST_COMPILED_SIZE:
        return "it would take too long to compile"
    for memory in (x.memory for x in kernel.arrays):
        if not memory.is_aligned or any(n % memory.dtype.itemsize for n in memory.strides or ()):
            return "an array is not aligned"
    return "" if loops.can_compile() else "numba does not compile here"


def _passes_lost(call: Operation) -> int:
    numpy_calls_it_too = call.gives.char == "d" and call.name in ("sin", "cos")
    return 0 if numpy_calls_it_too else PASSES_PER_CALL.get(call.gives.char, 0)


def _pays(formula: Formula) -> bool:
    """Whether compiling saves more passes over memory than its library calls cost."""
    operations = [step.operation for step in formula.steps]
    lost = sum(_passes_lost(x) for x in operations if not source.is_simple(x))
    return lost <= sum(map(source.is_simple, operations))


def _size(kernel: Kernel) -> int:
    """A measure of the time that compiling takes, in which a number or a simple step counts 1."""
    operations = [step.operation for step in kernel.formula.steps]
    return sum(1 if place is None else ARRAY_SIZE for place in places_of(kernel)) + sum(
        LONG_SIZE if x.gives.kind in _LONG.get(x.name, "") else 1 for x in operations
    )


@functools.cache
def _compiled(code: Code) -> loops.Compiled:
    intrinsics = Path(__file__).with_name("intrinsics.py").read_bytes()
    return loops.compiled("fused", source.source(code), source.SIGNATURE, intrinsics)


class CompiledJobs:
    """The jobs of a kernel, as a table for one compiled loop."""

    def __init__(self, kernel: Kernel, nests: Sequence[Nest]) -> None:
        largest = max(nests, key=lambda nest: math.prod(axis.length for axis in nest.axes))
        sizes = [owner.dtype.itemsize for owner in largest.owners]
        rows = _rows(largest, sizes)
        nests = [nest if _fits(nest, rows, sizes) else _point_by_point(nest) for nest in nests]
        depth = max(3, *(len(nest.axes) for nest in nests))  # So the same code serves most.
        self._owners = list(dict.fromkeys(owner for nest in nests for owner in nest.owners))
        numbers = {owner: number for number, owner in enumerate(self._owners, 1)}
        table = []
        for axes, owners, offsets in (nest.with_axes(depth) for nest in nests):
            table.append([axis.length for axis in axes])
            for array, size in enumerate(sizes):
                table[-1] += numbers[owners[array]], offsets[array]
                table[-1] += [axis.strides[array] // size for axis in axes]
        self._table = np.array(table, np.int64)
        self._slots = [x.number for x in kernel.inputs if isinstance(x, Slot)]
        code = Code(
            kernel.formula, depth - 1, rows, places_of(kernel), _prefetched(kernel, largest, rows)
        )
        self._record, self._function = code.numbers, _compiled(code)

    def on(self, blocks: Blocks, numbers: Sequence[object]) -> Callable[[slice], None]:
        """A function that runs some of the jobs on the arrays and numbers of a call."""
        record = np.array([(*[numbers[slot] for slot in self._slots], 0)], self._record)
        arrays = [record, *[blocks[owner] for owner in self._owners]]
        return functools.partial(self._run, arrays, np.array([*map(_address, arrays)], np.int64))

    def _run(self, kept_alive: object, addresses: NDArray[np.int64], jobs: slice) -> None:
        self._function(self._table[jobs], addresses)


def _address(block: object) -> int:
    """NumPy's C interface has it right after the object's header. ``.ctypes`` is far slower."""
    return ctypes.c_size_t.from_address(id(block) + object.__basicsize__).value


def _rows(nest: Nest, sizes: Sequence[int]) -> tuple[Row, ...]:
    strides = zip(nest.with_axes(1).axes[-1].strides, sizes, strict=True)
    return tuple({0: Row.CONSTANT, size: Row.CONTIGUOUS}.get(n, Row.STRIDED) for n, size in strides)


def _prefetched(kernel: Kernel, nest: Nest, rows: Sequence[Row]) -> tuple[int, ...]:
    """A stencil's arrays that come from memory: of those in one field, the one furthest ahead.

    The processor's own prefetching falls behind where each field is read in several places.
    """
    if not kernel.is_stencil:
        return ()
    foremost: dict[object, int] = {}
    arrays = dict(zip(places_of(kernel), (*kernel.inputs, *kernel.outputs), strict=True))
    for number in sorted(range(len(rows)), key=nest.offsets.__getitem__):
        array = arrays[number]
        if (
            not isinstance(array, Slot)
            and rows[number] is Row.CONTIGUOUS
            and nest.owners[number] is array.memory
        ):
            foremost[array.memory, access.fixed_part(array.at)] = number
    return tuple(sorted(foremost.values())) if len(foremost) <= MOST_PREFETCHED else ()


def _fits(nest: Nest, rows: Sequence[Row], sizes: Sequence[int]) -> bool:
    pairs = zip(rows, _rows(nest, sizes), strict=True)
    return all(row in (its, Row.STRIDED) for row, its in pairs)


def _point_by_point(nest: Nest) -> Nest:
    """A thin job, such as the column where a roll wraps around, has rows of one point."""
    return nest._replace(axes=(*nest.axes, nest.once))
