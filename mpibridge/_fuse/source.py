"""A formula as the source of a loop for numba.

The loop takes a table with a row for each job, and the addresses of a record of the numbers and of
the blocks. A row holds the lengths of the axes, and then for each array the position of its block
among the addresses, its offset from there in bytes, and its strides in elements.
"""

from __future__ import annotations

import enum
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .formula import DType, Formula, Operation
from .tables import ARITHMETIC, EQUALITIES, ORDERINGS, TRANSCENDENTALS, WITHOUT_FRACTIONS, by_kind

SIGNATURE = "void(int64[:, ::1], int64[::1])"

MOST_JOINED_TERMS = 400
"""Statements that need not share a loop are not joined beyond this, so that each still compiles."""

CACHE_LINE, CHUNK_POINTS, PREFETCH_POINTS = 64, 64, 256
"""A row goes in chunks, before each of which it asks for the memory so many points ahead."""

_LIBRARY_CALLS = frozenset({*TRANSCENDENTALS, "power", "float_power", "arctan2"})


def _called(names: str, operands: str) -> dict[str, str]:
    return {name: f"np.{name}({operands})" for name in names.split()}


_CODE = by_kind(
    {
        "biufc": {
            "cast": "x",
            "where": "select(x, y, z)",
            **EQUALITIES,
            "logical_and": "(x != 0) & (y != 0)",
            "logical_or": "(x != 0) | (y != 0)",
            "logical_xor": "(x != 0) ^ (y != 0)",
            "logical_not": "x == 0",
            **_called("isnan isinf isfinite absolute", "x"),
        },
        "biuf": {
            **ORDERINGS,
            "maximum": "select((x >= y) | (x != x), x, y)",
            "minimum": "select((x <= y) | (x != x), x, y)",
            "fmax": "select((x >= y) | (y != y), x, y)",
            "fmin": "select((x <= y) | (y != y), x, y)",
            "conjugate": "x",
        },
        "biu": WITHOUT_FRACTIONS,
        "b": {"add": "x | y", "multiply": "x & y", "invert": "not x"},
        "iu": {  # numba assumes that signed integers do not overflow.
            **{name: re.sub("[xy]", r"np.uint64(\g<0>)", x) for name, x in ARITHMETIC.items()},
            "invert": "~x",
            "sign": "select(x > 0, 1, select(x == 0, 0, -1))",
            "power": "whole_power(np.uint64(x), np.uint64(y))",
        },
        "i": {  # Dividing -128 by -1 would trap, so -1 is never the divisor.
            "floor_divide": "np.floor_divide(select(y == -1, T(-np.uint64(x)), x), "
            "select(y == -1, T(1), y))",
            "remainder": "np.remainder(x, select(y == -1, T(1), y))",
        },
        "u": _called("floor_divide remainder", "x, y"),
        "fc": ARITHMETIC,
        "f": {
            **_called(" ".join(TRANSCENDENTALS), "x"),
            **_called("sqrt floor ceil trunc rint fabs signbit", "x"),
            **_called("deg2rad radians rad2deg degrees", "x"),
            **_called("power float_power arctan2 hypot copysign fmod logaddexp", "x, y"),
            "divide": "x / y",
            "reciprocal": "T(1) / x",
            "sign": "select(x > 0, T(1), select(x < 0, T(-1), select(x == 0, T(0), x)))",
            "heaviside": "select(x > 0, T(1), select(x < 0, T(0), select(x == 0, y, x)))",
            "remainder": "np.copysign(np.remainder(x, y), y)",
            "complex": "complex(x, y)",
        },
        "c": {
            "divide": "quotient(x, y)",
            "real": "x.real",
            "imag": "x.imag",
            "conjugate": "x.conjugate()",
            "reciprocal": "reciprocal(x)",
        },
    }
)
"""Code by an operation's name and the kind of its operands ``x``, ``y``, ``z`` of the type ``T``.

The table leaves out what numba lacks, and where numba's infinities or NaNs are not NumPy's. It has
no ``if``, since the time to compile grows faster than the number of branches.
"""

_DTYPES = "?bhilqBHILQfdFD"


def _code(operation: Operation) -> str | None:
    if operation.name == "cast" and operation.gives.kind == "b":
        return "x != 0"
    if operation.name != "where" and len(set(operation.takes)) > 1:
        return None
    return _CODE.get((operation.name, operation.takes[-1].kind))


def is_simple(operation: Operation) -> bool:
    """Whether it compiles to a few instructions."""
    return operation.name not in _LIBRARY_CALLS and _code(operation) is not None


def lacking(formula: Formula) -> str:
    """A dtype or an operation of the formula that has no code, or else an empty string."""
    dtypes = (str(x) for x in formula.dtypes if x.char not in _DTYPES or not x.isnative)
    operations = (x.name for x, _ in formula.steps if _code(x) is None)
    return next(dtypes, "") or next(operations, "")


class Row(enum.StrEnum):
    """How an array's elements lie along the innermost axis, and so the index of the next one."""

    CONSTANT = "0"
    CONTIGUOUS = "k"
    STRIDED = "k * stride"


class Code(NamedTuple):
    """All that the compiled code depends on."""

    formula: Formula
    outer_axes: int
    rows: tuple[Row, ...]
    """Of each array. One that is written shares no element with another."""
    places: tuple[int | None, ...]
    """The array of each input, or None for a number, and then the array of each result."""
    prefetched: tuple[int, ...]

    @property
    def numbers(self) -> np.dtype[np.void]:
        """A record of the numbers. Its last byte keeps it from being empty."""
        inputs = zip(self.formula.inputs, self.places, strict=False)
        dtypes = [*(dtype for dtype, place in inputs if place is None), np.dtype(np.uint8)]
        return np.dtype([(f"f{i}", dtype) for i, dtype in enumerate(dtypes)], align=True)


def _type(dtype: DType) -> str:
    return "np.bool_" if dtype.kind == "b" else f"np.{dtype.name}"


def _stored(dtype: DType) -> str:
    return "np.uint8" if dtype.kind == "b" else _type(dtype)


def source(code: Code) -> str:
    """A module that defines the function ``loop``."""
    lines = [
        "import numpy as np",
        "from mpibridge._fuse.intrinsics import *",
        "def loop(jobs, addresses):",
    ]
    lines += ["    " * depth + line for depth, line in _body(code)]
    return "\n".join(lines) + "\n"


def _body(code: Code) -> Iterator[tuple[int, str]]:
    """Lines, each with its depth."""
    formula, axes, rows, places, prefetched = code
    dtypes, count, width = formula.dtypes, len(formula.inputs), axes + 3
    reads = {number: i for number, i in enumerate(places[:count]) if i is not None}
    results = zip(places[count:], formula.results, strict=True)
    writes = {i: number for i, number in results if i is not None}
    holds = {i: dtypes[number] for number, i in reads.items()} | {
        i: dtypes[writes[i]] for i in writes
    }
    # Those that are only read may overlap, and share the last scope.
    scopes = {i: f"{[*writes, i].index(i)}, {len(writes) + 1}" for i in holds}

    def entry(array: int, column: int) -> str:
        return f"entries[{axes + 1 + array * width + column}]"

    def element(i: int) -> str:
        return f"row{i}, {rows[i].replace('stride', f'stride{i}')}"

    def loads(*kinds: Row) -> Iterator[str]:
        for number, i in reads.items():
            if rows[i] in kinds:
                yield f"v{number} = {_type(dtypes[number])}(load({element(i)}, {scopes[i]}))"

    # numba compiles an index into a pointer far sooner than one into an array.
    yield 1, "bases = pointer(addresses.ctypes.data, 0, np.int64)"
    yield 1, "table, record = jobs.ctypes.data, bases[0]"
    offsets = (offset for _, offset, *_ in (code.numbers.fields or {}).values())
    for number in (number for number in range(count) if number not in reads):
        yield 1, f"v{number} = scalar(record + {next(offsets)}, {_type(dtypes[number])})"
    yield 1, "for job in range(len(jobs)):"
    yield 2, f"entries = pointer(table, job * {axes + 1 + len(rows) * width}, np.int64)"
    for i, row in enumerate(rows):
        yield 2, f"start{i} = bases[{entry(i, 0)}] + {entry(i, 1)}"
        yield 2, f"next{i} = {entry(i, axes + 1)}"
        if row is Row.STRIDED:
            yield 2, f"stride{i} = {entry(i, axes + 2)}"
    yield 2, f"length = entries[{axes}]"
    for axis in range(axes - 1):
        yield axis + 2, f"for i{axis} in range(entries[{axis}]):"
    depth = axes + 1
    for i in range(len(rows)):
        skipped = " + ".join(f"i{axis} * {entry(i, axis + 2)}" for axis in range(axes - 1))
        yield depth, f"row{i} = pointer(start{i}, {skipped}, {_stored(holds[i])})"
    yield depth, f"for _ in range(entries[{axes - 1}]):"
    depth += 1
    yield from ((depth, line) for line in loads(Row.CONSTANT))
    if prefetched:
        # The first chunk ends where a cache line does, so that few vectors straddle two.
        yield depth, f"head = points_to_next_line(row{prefetched[0]})"
        yield depth, f"for first in range(head - {CHUNK_POINTS}, length, {CHUNK_POINTS}):"
        yield depth + 1, "if length > 1 and first >= 0:"
        for i in prefetched:
            lines = CHUNK_POINTS * holds[i].itemsize // CACHE_LINE
            yield depth + 2, f"prefetch(row{i}, first + {PREFETCH_POINTS}, {lines})"
        yield depth + 1, f"for k in range(max(first, 0), min(first + {CHUNK_POINTS}, length)):"
    else:
        yield depth, "for k in range(length):"
    rows_depth, depth = depth, depth + 1 + bool(prefetched)
    yield from ((depth, line) for line in loads(Row.CONTIGUOUS, Row.STRIDED))
    for number, (operation, operands) in formula.numbered_steps():
        names = {x: f"v{i}" for x, i in zip("xyz", operands, strict=False)}
        text = _renamed(str(_code(operation)), {**names, "T": _type(operation.takes[-1])})
        yield depth, f"v{number} = {_type(operation.gives)}({text})"
    for i, number in writes.items():
        yield depth, f"store({element(i)}, {_stored(dtypes[number])}(v{number}), {scopes[i]})"
    for i in range(len(rows)):
        yield rows_depth, f"row{i} = advanced(row{i}, next{i})"


def _renamed(code: str, names: dict[str, str]) -> str:
    return re.sub(r"\b[xyzT]\b", lambda match: names[match[0]], code)
