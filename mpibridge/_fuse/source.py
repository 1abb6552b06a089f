"""A formula as the source of a loop for numba.

The loop takes one table of integers. Its first row holds the lengths of the axes. Each other row
describes an array or a scalar: its strides, which count elements, and then its address.
"""

from __future__ import annotations

import enum
import re
from collections.abc import Iterator
from typing import NamedTuple

from .graph import DType, Formula, Operation
from .tables import ARITHMETIC, EQUALITIES, ORDERINGS, TRANSCENDENTALS, WITHOUT_FRACTIONS, by_kind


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


def has_code(operation: Operation) -> bool:
    return _code(operation) is not None


def can_compile(formula: Formula) -> bool:
    has_dtypes = all(dtype.char in _DTYPES and dtype.isnative for dtype in formula.dtypes)
    return has_dtypes and all(has_code(step.operation) for step in formula.steps)


class Row(enum.StrEnum):
    """How an array's elements lie along the innermost axis, and so the index of the next one."""

    SCALAR = "scalar"
    CONSTANT = "0"
    CONTIGUOUS = "k"
    STRIDED = "k * stride"


class Loop(NamedTuple):
    """All that the compiled code depends on."""

    formula: Formula
    outer_axes: int
    rows: tuple[Row, ...]
    """The row of each array or scalar. Two arrays do not overlap, unless both are only read."""
    places: tuple[int, ...]
    """The array of each input, and then that of each result, which may be an input's."""


def _type(dtype: DType) -> str:
    return "np.bool_" if dtype.kind == "b" else f"np.{dtype.name}"


def _stored(dtype: DType) -> str:
    return "np.uint8" if dtype.kind == "b" else _type(dtype)


def source(loop: Loop) -> str:
    """A module that defines the function ``loop``."""
    lines = [
        "import numpy as np",
        "from mpibridge._fuse.intrinsics import load, pointer, scalar, select, store",
        "from mpibridge._fuse.intrinsics import quotient, reciprocal, whole_power",
        "def loop(table):",
    ]
    lines += ["    " * depth + line for depth, line in _body(loop)]
    return "\n".join(lines) + "\n"


def _body(loop: Loop) -> Iterator[tuple[int, str]]:
    """Lines, each with its depth."""
    formula, axes, rows, places = loop
    dtypes, count = formula.dtypes, len(formula.inputs)
    arrays = [i for i, row in enumerate(rows) if row is not Row.SCALAR]
    reads, writes = (
        dict(enumerate(places[:count])),
        zip(formula.results, places[count:], strict=True),
    )
    holds = dict(zip(places, [*reads, *formula.results], strict=True))
    elements = {i: f"row{i}, {rows[i].replace('stride', f'stride{i}')}" for i in arrays}
    scopes = {i: f"{scope}, {len(arrays)}" for scope, i in enumerate(arrays)}

    def entry(row: int, column: int) -> str:
        return f"entries[{row * (axes + 2) + column}]"

    def read(number: int) -> str:
        i = reads[number]
        return f"v{number} = {_type(dtypes[number])}(load({elements[i]}, {scopes[i]}))"

    def inputs(*kinds: Row) -> list[int]:
        return [number for number, i in reads.items() if rows[i] in kinds]

    # numba compiles an index into a pointer far sooner than one into an array.
    yield 1, "entries = pointer(table.ctypes.data, 0, np.int64)"
    for number in inputs(Row.SCALAR):
        address = entry(reads[number] + 1, axes + 1)
        yield 1, f"v{number} = scalar({address}, {_type(dtypes[number])})"
    for i in arrays:
        if rows[i] is Row.STRIDED:
            yield 1, f"stride{i} = {entry(i + 1, axes)}"
    for axis in range(axes):
        yield axis + 1, f"for i{axis} in range({entry(0, axis)}):"
    depth = axes + 1
    for i in arrays:
        start = " + ".join(f"i{axis} * {entry(i + 1, axis)}" for axis in range(axes))
        stored = _stored(dtypes[holds[i]])
        yield depth, f"row{i} = pointer({entry(i + 1, axes + 1)}, {start}, {stored})"
    yield from ((depth, read(number)) for number in inputs(Row.CONSTANT))
    yield depth, f"for k in range({entry(0, axes)}):"
    depth += 1
    yield from ((depth, read(number)) for number in inputs(Row.CONTIGUOUS, Row.STRIDED))
    for number, (operation, operands) in formula.numbered_steps():
        names = {x: f"v{i}" for x, i in zip("xyz", operands, strict=False)}
        code = _renamed(str(_code(operation)), {**names, "T": _type(operation.takes[-1])})
        yield depth, f"v{number} = {_type(operation.gives)}({code})"
    for number, i in writes:
        value = f"{_stored(dtypes[number])}(v{number})"
        yield depth, f"store({elements[i]}, {value}, {scopes[i]})"


def _renamed(code: str, names: dict[str, str]) -> str:
    return re.sub(r"\b[xyzT]\b", lambda match: names[match[0]], code)
