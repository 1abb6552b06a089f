"""A formula as one CuPy kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from .. import _device
from .._device import Array
from .._device.ufuncs import C_TYPES, FORMULAS, PREAMBLE
from . import stepwise
from .graph import DType, Formula, Operation
from .tables import (
    ARITHMETIC,
    EQUALITIES,
    ORDERINGS,
    TRANSCENDENTALS,
    WITHOUT_FRACTIONS,
    by_kind,
    may_raise,
)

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


@functools.lru_cache(maxsize=256)
def _kernel(formula: Formula, outs: tuple[DType, ...]) -> Callable[..., Array] | None:
    dtypes = formula.dtypes
    if not all(dtype.name in _COMPUTED_IN for dtype in dtypes):
        return None
    if np.float16 in dtypes and np.float16 not in (*formula.inputs, *outs):
        return None  # CuPy declares that type only for a kernel that takes it.
    types = [_COMPUTED_IN[dtype.name] for dtype in dtypes]
    # All inputs are read first, since a result may take the place of one.
    lines = [f"{types[i]} v{i} = in{i};" for i in range(len(formula.inputs))]
    for number, (operation, operands) in formula.numbered_steps():
        if (code := _code(operation)) is None:
            return None
        named = "".join(f"{types[i]} {x} = v{i}; " for x, i in zip("xyz", operands, strict=False))
        lines += [
            f"{types[number]} v{number};",
            f"{{ typedef {types[operands[-1]]} T; {named}"
            f"v{number} = {_converted(code, operation.gives)}; }}",
        ]
    lines += [f"out{i} = v{number};" for i, number in enumerate(formula.results)]
    kernel: Callable[..., Array] = _device.cupy().ElementwiseKernel(
        ", ".join(f"{dtype.name} in{i}" for i, dtype in enumerate(formula.inputs)),
        ", ".join(f"{dtype.name} out{i}" for i, dtype in enumerate(outs)),
        "\n".join(lines),
        "mpibridge_fused",
        preamble=PREAMBLE + _PREAMBLE,
    )
    return kernel


def run(formula: Formula, inputs: Sequence[Array], outs: Sequence[Array]) -> None:
    """Compute into `outs`, each of which may be one of the `inputs` but overlaps nothing else."""
    array_bytes = 16 + 16 * outs[0].ndim  # A pointer, the size, the shape and the strides.
    sizes = (array_bytes if _device.of(x) else 16 for x in (*inputs, *outs))
    fits = sum(sizes) + array_bytes <= ARGUMENT_BYTES
    kernel = _kernel(formula, tuple(out.dtype for out in outs)) if fits else None
    if kernel is None or may_raise(formula, inputs):
        stepwise.run(formula, inputs, outs)
    else:
        kernel(*inputs, *outs)
