"""A kernel on a GPU. One launch runs as many of its jobs as its arguments have room for."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _device
from .._device.ufuncs import C_TYPES, FORMULAS, PREAMBLE
from .formula import DType, Formula, Operation
from .jobs import Nest, places_of
from .lowering import Slot
from .pieces import Blocks
from .scheduling import Kernel
from .tables import ARITHMETIC, EQUALITIES, ORDERINGS, TRANSCENDENTALS, WITHOUT_FRACTIONS, by_kind

THREADS = 256

ARGUMENT_BYTES = 4096
"""What the arguments of a kernel may take, on every GPU."""

_C_NAMES = {name: name.replace("arc", "a") for name in TRANSCENDENTALS}

_CODE = by_kind(
    {
        "biufc": {
            "cast": "x",
            "where": "x ? y : z",
            **EQUALITIES,
            "logical_and": "x != T(0) && y != T(0)",
            "logical_or": "x != T(0) || y != T(0)",
            "logical_xor": "(x != T(0)) != (y != T(0))",
            "logical_not": "x == T(0)",
        },
        "biuf": {
            **ORDERINGS,
            "maximum": "x >= y || x != x ? x : y",
            "minimum": "x <= y || x != x ? x : y",
            "fmax": "x >= y || y != y ? x : y",
            "fmin": "x <= y || y != y ? x : y",
            "conjugate": "x",
        },
        "biu": {
            **WITHOUT_FRACTIONS,
            **dict.fromkeys(["isnan", "isinf"], "false"),
            "isfinite": "true",
        },
        "b": {"add": "x || y", "multiply": "x && y", "invert": "!x", "absolute": "x"},
        "iu": {  # C++ leaves the overflow of signed integers undefined.
            "add": "Wide(x) + Wide(y)",
            "subtract": "Wide(x) - Wide(y)",
            "multiply": "Wide(x) * Wide(y)",
            "square": "Wide(x) * Wide(x)",
            "negative": "-Wide(x)",
            "absolute": "x > 0 ? Wide(x) : -Wide(x)",
            "positive": "x",
            "invert": "~x",
            "sign": "x > 0 ? 1 : x == 0 ? 0 : -1",
            "power": "whole_power(x, y)",
        },
        "i": {
            "floor_divide": "y == 0 ? 0 : y == -1 ? T(-Wide(x)) : x / y - rounds_up(x, y)",
            "remainder": "y == 0 || y == -1 ? 0 : x % y + (rounds_up(x, y) ? y : 0)",
        },
        "u": {"floor_divide": "y == 0 ? 0 : x / y", "remainder": "y == 0 ? 0 : x % y"},
        "fc": {**ARITHMETIC, **{name: f"{name}(x)" for name in ("sqrt", "isnan", "isinf")}},
        "f": {
            **{name: f"{called}(x)" for name, called in _C_NAMES.items()},
            **{name: f"{name}(x)" for name in ("floor", "ceil", "trunc", "rint", "fabs")},
            **{name: f"{name}(x, y)" for name in ("fmod", "hypot", "copysign")},
            "divide": "x / y",
            "reciprocal": "1 / x",
            "absolute": "fabs(x)",
            "isfinite": "isfinite(x)",
            "signbit": "signbit(x)",
            "sign": "x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x",
            "heaviside": "x > 0 ? 1 : x < 0 ? 0 : x == 0 ? y : x",
            "power": "pow(x, y)",
            "float_power": "pow(x, y)",
            "arctan2": "atan2(x, y)",
            "logaddexp": "x == y ? x + log(T(2)) : (x > y ? x : y) + log1p(exp(-fabs(x - y)))",
            **dict.fromkeys(["deg2rad", "radians"], "x * T(0.017453292519943295)"),
            **dict.fromkeys(["rad2deg", "degrees"], "x * T(57.29577951308232)"),
        },
        "c": {
            **{name: f"{name}(x)" for name in ("exp", "log", "sin", "cos", "tan")},
            **{name: f"{name}(x)" for name in ("sinh", "cosh", "tanh", "isfinite")},
            "real": "x.real()",
            "imag": "x.imag()",
            "conjugate": "conj(x)",
            "absolute": "hypot(x.real(), x.imag())",
        },
    }
) | {(ufunc.__name__, kind): code[0] for (ufunc, kind), code in FORMULAS.items() if ufunc.nout == 1}
"""C++ by an operation's name and the kind of its operands ``x``, ``y``, ``z`` of the type ``T``."""

_PREAMBLE = """
typedef unsigned long long Wide;

// Whether C++, which divides towards zero, gives a quotient above the true one.
template <class T> __device__ bool rounds_up(T x, T y) {
    return x % y != 0 && (x < 0) != (y < 0);
}
__device__ inline Wide whole_power(Wide base, Wide exponent) {
    Wide product = 1;
    for (; exponent; exponent >>= 1, base *= base) product *= exponent & 1 ? base : 1;
    return product;
}
"""

_COMPUTED_IN = {**C_TYPES, "bool": "bool"}


def _code(operation: Operation) -> str | None:
    name, taken = operation.name, operation.takes[-1]
    if name == "complex":
        return f"{_COMPUTED_IN[operation.gives.name]}(x, y)"
    if name == "cast" and operation.gives.kind == "b":
        return "x != T(0)"
    if name != "where" and len(set(operation.takes)) > 1:
        return None
    return _CODE.get((name, taken.kind))


def _converted(value: str, dtype: DType) -> str:
    """A float16 is computed as a float, and rounded after each step, as in NumPy."""
    rounded = f"float16(double({value}))" if dtype.char == "e" else value
    return f"({_COMPUTED_IN[dtype.name]})({rounded})"


_SOURCE = """
struct Array {{ long long start, strides[{axes}]; }};
struct Job {{ long long end_block, size, lengths[{axes}]; Array arrays[{arrays}]; }};
struct Table {{ Job jobs[{capacity}]; }};

// Each job has the thread blocks up to its end_block, and a thread for each point.
extern "C" __global__ void mpibridge_fused(const Table table{numbers}) {{
    int number = 0;
    while (blockIdx.x >= table.jobs[number].end_block) number++;
    const Job& job = table.jobs[number];
    const long long block = blockIdx.x - (number ? table.jobs[number - 1].end_block : 0);
    const long long point = block * blockDim.x + threadIdx.x;
    if (point >= job.size) return;
    long long at[{arrays}];
    for (int i = 0; i < {arrays}; i++) at[i] = job.arrays[i].start;
    {index} rest = point;
    for (int axis = {axes} - 1; axis >= 0; axis--) {{
        const {index} length = job.lengths[axis], position = axis ? rest % length : rest;
        for (int i = 0; i < {arrays}; i++) at[i] += position * job.arrays[i].strides[axis];
        rest /= length;
    }}
    {body}
}}
"""


def _capacity(kernel: Kernel, axes: int) -> int:
    """The number of jobs in a table."""
    places = places_of(kernel)
    words = 2 + axes + len(set(places) - {None}) * (1 + axes)
    return (ARGUMENT_BYTES - 16 * places.count(None)) // (8 * words)


def obstacle(kernel: Kernel) -> str:
    """Why CuPy is to compute a kernel step by step, or else an empty string."""
    formula = kernel.formula
    dtypes = (str(x) for x in formula.dtypes if x.name not in _COMPUTED_IN or not x.isnative)
    operations = (x.name for x, _ in formula.steps if _code(x) is None)
    if lacking := next(dtypes, "") or next(operations, ""):
        return f"there is no compiled code for {lacking}"
    fits = _capacity(kernel, max(len(kernel.shape), 1)) > 0
    return "" if fits else "it has too many arrays and numbers for the arguments of a launch"


def _stored(dtype: DType) -> str:
    return "float16" if dtype.char == "e" else _COMPUTED_IN[dtype.name]


@functools.lru_cache(maxsize=256)
def _kernel(
    formula: Formula, places: tuple[int | None, ...], axes: int, capacity: int, is_long: bool
) -> Callable[..., None]:
    dtypes, count = formula.dtypes, len(formula.inputs)
    types = [_COMPUTED_IN[dtype.name] for dtype in dtypes]

    def element(number: int, place: int | None) -> str:
        return f"n{number}" if place is None else f"*({_stored(dtypes[number])}*)at[{place}]"

    # All inputs are read first, since a result may take the place of one.
    lines = [f"{types[i]} v{i} = {element(i, places[i])};" for i in range(count)]
    for number, (operation, operands) in formula.numbered_steps():
        named = "".join(f"{types[i]} {x} = v{i}; " for x, i in zip("xyz", operands, strict=False))
        lines += [
            f"{types[number]} v{number};",
            f"{{ typedef {types[operands[-1]]} T; {named}"
            f"v{number} = {_converted(str(_code(operation)), operation.gives)}; }}",
        ]
    results = zip(formula.results, places[count:], strict=True)
    lines += [f"{element(i, place)} = ({_stored(dtypes[i])})v{i};" for i, place in results]
    headers = ["complex", "carray", *["float16"] * (np.float16 in dtypes)]
    text = "".join(f"#include <cupy/{name}.cuh>\n" for name in headers) + PREAMBLE + _PREAMBLE
    text += _SOURCE.format(
        axes=axes,
        arrays=len(set(places) - {None}),
        capacity=capacity,
        numbers="".join(
            f", const {_stored(dtypes[i])} n{i}" for i in range(count) if places[i] is None
        ),
        index="unsigned long long" if is_long else "unsigned",  # A GPU divides 32 bits much faster.
        body="\n    ".join(lines),
    )
    kernel: Callable[..., None] = _device.cupy().RawKernel(text, "mpibridge_fused")
    return kernel


class _Launch(NamedTuple):
    blocks: int
    table: NDArray[np.int64]
    """Its starts count from the addresses of their owners."""
    owners: NDArray[np.intp]
    """For each entry of the table, 0, or the number from 1 of the owner whose address is added."""


class LaunchedJobs:
    """The jobs of a kernel, as tables that are arguments of launches, so that none is uploaded."""

    def __init__(self, kernel: Kernel, nests: Sequence[Nest]) -> None:
        axes = max(1, *(len(nest.axes) for nest in nests))
        self._nests = [nest.with_axes(axes) for nest in nests]
        self._owners = list(dict.fromkeys(owner for nest in nests for owner in nest.owners))
        self._slots = [x for x in kernel.inputs if isinstance(x, Slot)]
        self._capacity = _capacity(kernel, axes)
        is_long = max(map(_size, nests)) >= 2**32
        self._kernel = _kernel(kernel.formula, places_of(kernel), axes, self._capacity, is_long)
        self._launches: dict[int, list[_Launch]] = {}

    def on(self, blocks: Blocks, numbers: Sequence[object]) -> Callable[[slice], None]:
        """A function that queues some of the jobs on the arrays and numbers of a call."""
        addresses = np.array([0, *[_device.address(blocks[owner]) for owner in self._owners]])
        scalars = [np.array(numbers[x.number], x.dtype)[()] for x in self._slots]

        def launch(jobs: slice) -> None:
            if jobs.start not in self._launches:
                nests, step = sorted(self._nests[jobs], key=_size, reverse=True), self._capacity
                groups = (nests[first : first + step] for first in range(0, len(nests), step))
                self._launches[jobs.start] = list(map(self._launch, groups))
            for count, table, owners in self._launches[jobs.start]:
                as_struct = (table + addresses[owners]).view([("words", np.int64, table.shape)])
                self._kernel((count,), (THREADS,), (as_struct, *scalars))

        return launch

    def _launch(self, nests: Sequence[Nest]) -> _Launch:
        entries: list[tuple[int, int]] = []
        end = 0
        for nest in nests:
            end += -(-_size(nest) // THREADS)
            entries += [(n, 0) for n in (end, _size(nest), *(axis.length for axis in nest.axes))]
            for array, owner in enumerate(nest.owners):
                entries.append((nest.offsets[array], 1 + self._owners.index(owner)))
                entries += [(axis.strides[array], 0) for axis in nest.axes]
        entries += [(0, 0)] * (len(entries) // len(nests) * (self._capacity - len(nests)))
        table, owners = np.array(entries, np.int64).T.copy()
        return _Launch(end, table, owners)


def _size(nest: Nest) -> int:
    return math.prod(axis.length for axis in nest.axes)
