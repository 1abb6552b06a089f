"""A formula as the source of a loop for numba.

The loop takes one table of integers. Its first row holds the lengths of the axes. Each other row
describes an array: its strides, which count elements, and then its address.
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
            "where": "y if x else z",
            **EQUALITIES,
            "logical_and": "(x != 0) & (y != 0)",
            "logical_or": "(x != 0) | (y != 0)",
            "logical_xor": "(x != 0) ^ (y != 0)",
            "logical_not": "x == 0",
            **_called("isnan isinf isfinite absolute", "x"),
        },
        "biuf": {
            **ORDERINGS,
            "maximum": "x if (x >= y) | (x != x) else y",
            "minimum": "x if (x <= y) | (x != x) else y",
            "fmax": "x if (x >= y) | (y != y) else y",
            "fmin": "x if (x <= y) | (y != y) else y",
            "conjugate": "x",
        },
        "biu": WITHOUT_FRACTIONS,
        "b": {"add": "x | y", "multiply": "x & y", "invert": "not x"},
        "iu": {  # numba assumes that signed integers do not overflow.
            **{name: re.sub("[xy]", r"np.uint64(\g<0>)", x) for name, x in ARITHMETIC.items()},
            "invert": "~x",
            "sign": "1 if x > 0 else 0 if x == 0 else -1",
            "power": "whole_power(np.uint64(x), np.uint64(y))",
        },
        "i": {
            "floor_divide": "np.int64(-np.uint64(x)) if y == -1 else np.floor_divide(x, y)",
            "remainder": "np.int64(0) if y == -1 else np.remainder(x, y)",  # -128 % -1 would trap.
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
            "sign": "T(1) if x > 0 else T(-1) if x < 0 else T(0) if x == 0 else x",
            "heaviside": "T(1) if x > 0 else T(0) if x < 0 else y if x == 0 else x",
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
"""By an operation's name and the kind of its operands ``x``, ``y`` and ``z``, of the type ``T``.

It leaves out what numba lacks, and where its infinities or NaNs are not NumPy's.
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

    CONSTANT = "0"
    CONTIGUOUS = "k"
    STRIDED = "k * stride"


class Loop(NamedTuple):
    """All that the compiled code depends on."""

    formula: Formula
    outer_axes: int
    rows: tuple[Row, ...]
    """One for each array. Two arrays do not overlap, unless both are only read."""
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
        "from mpibridge._fuse.intrinsics import load, pointer, store",
        "from mpibridge._fuse.intrinsics import quotient, reciprocal, whole_power",
        "def loop(table):",
    ]
    lines += ["    " * depth + line for depth, line in _body(loop)]
    return "\n".join(lines) + "\n"


def _body(loop: Loop) -> Iterator[tuple[int, str]]:
    """Lines, each with its depth."""
    formula, axes, rows, places = loop
    dtypes, arrays, count = formula.dtypes, range(len(rows)), len(formula.inputs)
    reads, writes = (
        dict(enumerate(places[:count])),
        zip(formula.results, places[count:], strict=True),
    )
    holds = dict(zip(places, [*reads, *formula.results], strict=True))
    elements = [rows[i].replace("stride", f"stride{i}") for i in arrays]

    def read(number: int) -> str:
        i = reads[number]
        return f"v{number} = {_type(dtypes[number])}(load(row{i}, {elements[i]}, {i}, {len(rows)}))"

    for i in arrays:
        if rows[i] is Row.STRIDED:
            yield 1, f"stride{i} = table[{i + 1}, {axes}]"
    for axis in range(axes):
        yield axis + 1, f"for i{axis} in range(table[0, {axis}]):"
    depth = axes + 1
    for i in arrays:
        start = " + ".join(f"i{axis} * table[{i + 1}, {axis}]" for axis in range(axes))
        stored = _stored(dtypes[holds[i]])
        yield depth, f"row{i} = pointer(table[{i + 1}, {axes + 1}], {start}, {stored})"
    constant = [number for number, i in reads.items() if rows[i] is Row.CONSTANT]
    yield from ((depth, read(number)) for number in constant)
    yield depth, f"for k in range(table[0, {axes}]):"
    depth += 1
    yield from ((depth, read(number)) for number in reads if number not in constant)
    for number, (operation, operands) in formula.numbered_steps():
        names = {x: f"v{i}" for x, i in zip("xyz", operands, strict=False)}
        code = _renamed(str(_code(operation)), {**names, "T": _type(operation.takes[-1])})
        yield depth, f"v{number} = {_type(operation.gives)}({code})"
    for number, i in writes:
        value = f"{_stored(dtypes[number])}(v{number})"
        yield depth, f"store(row{i}, {elements[i]}, {value}, {i}, {len(rows)})"


def _renamed(code: str, names: dict[str, str]) -> str:
    return re.sub(r"\b[xyzT]\b", lambda match: names[match[0]], code)
