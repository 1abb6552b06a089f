"""Ufuncs on a GPU with NumPy's dtypes, errors and values, where CuPy's differ.

NumPy picks the loop, that is the dtypes to compute in. CuPy's ufunc runs it, or a kernel of ours.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._base.choices import Device
from .blocks import may_overlap, of
from .choosing import cupy
from .memory import same_elements
from .protocol import Array

Loop = tuple[np.dtype[np.generic], ...]

_COMPARISONS = {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal}
_LOGICAL = {np.logical_and, np.logical_or, np.logical_xor, np.logical_not}

PREAMBLE = """
// CuPy takes floor(x / y), which rounds first: 1 // 0.1 would be 10, and 1 % 0.1 would be 0.
template <class T> __device__ T floored_remainder(T x, T y) {
    T rest = fmod(x, y);
    return rest == 0 ? copysign(T(0), y) : (rest < 0) != (y < 0) ? rest + y : rest;
}
template <class T> __device__ T floored_quotient(T x, T y) {
    if (y == 0) return x / y;
    T rest = fmod(x, y);
    T whole = rint((x - rest) / y) - (rest != 0 && (rest < 0) != (y < 0));
    return whole == 0 ? copysign(T(0), x / y) : whole;
}

// Smith's method. CuPy's gives NaN for a finite number over an infinite one.
template <class T> __device__ complex<T> quotient(complex<T> x, complex<T> y) {
    T a = x.real(), b = x.imag(), c = y.real(), d = y.imag();
    if (c == 0 && d == 0) return complex<T>(a / fabs(c), b / fabs(c));
    if (fabs(c) >= fabs(d)) {
        T ratio = d / c, scale = 1 / (c + d * ratio);
        return complex<T>((a + b * ratio) * scale, (b - a * ratio) * scale);
    }
    T ratio = c / d, scale = 1 / (d + c * ratio);
    return complex<T>((a * ratio + b) * scale, (b * ratio - a) * scale);
}

// C++ leaves a shift by the width or more undefined.
template <class T> __device__ bool shifts_out(T bits) {
    return (unsigned long long)bits >= 8 * sizeof(T);
}
"""

FORMULAS: dict[tuple[np.ufunc, str], tuple[str, ...]] = {
    (np.floor_divide, "f"): ("floored_quotient(x, y)",),
    (np.remainder, "f"): ("floored_remainder(x, y)",),
    (np.divmod, "f"): ("floored_quotient(x, y)", "floored_remainder(x, y)"),
    (np.divide, "c"): ("quotient(x, y)",),
    (np.reciprocal, "c"): ("quotient(T(1), x)",),
    # CuPy's goes through float64, and loses the last digits of large integers.
    (np.fmod, "i"): ("y == 0 || y == -1 ? 0 : x % y",),
    (np.fmod, "u"): ("y == 0 ? 0 : x % y",),
    (np.left_shift, "i"): ("shifts_out(y) ? 0 : x << y",),
    (np.left_shift, "u"): ("shifts_out(y) ? 0 : x << y",),
    (np.right_shift, "i"): ("shifts_out(y) ? -(x < 0) : x >> y",),
    (np.right_shift, "u"): ("shifts_out(y) ? 0 : x >> y",),
}
"""Each result in CUDA C++, by the ufunc and the kind of its loop's one dtype, ``T``."""

C_TYPES = {
    "float16": "float",  # As in NumPy, which rounds only the result.
    "float32": "float",
    "float64": "double",
    "complex64": "complex<float>",
    "complex128": "complex<double>",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned int",
    "uint64": "unsigned long long",
}


@functools.cache
def _own_kernel(ufunc: np.ufunc, dtype: np.dtype[np.generic], given: Loop) -> Callable[..., Array]:
    """One pass that reads operands of the `given` dtypes, and computes in `dtype`."""
    operands = dict(zip("xy", given, strict=False))
    results = {f"result{i}": formula for i, formula in enumerate(FORMULAS[ufunc, dtype.kind])}
    code = [f"typedef {C_TYPES[dtype.name]} T;"]
    code += [f"T {name} = T({name}_given);" for name in operands]
    code += [f"{name} = {formula};" for name, formula in results.items()]
    return cupy().ElementwiseKernel(
        ", ".join(f"{kind.name} {name}_given" for name, kind in operands.items()),
        ", ".join(f"{dtype.name} {name}" for name in results),
        "\n".join(code),
        f"mpibridge_{ufunc.__name__}",
        preamble=PREAMBLE,
    )


def dtype_of(operand: object) -> np.dtype[np.generic] | type:
    """The dtype, or for a Python number its type, which NumPy promotes as a weak scalar."""
    if type(operand) in (int, float, complex):
        return type(operand)
    return operand.dtype if hasattr(operand, "dtype") else np.asarray(operand).dtype


def scalar(ufunc: np.ufunc, value: Any, dtype: np.dtype[np.generic]) -> np.generic:
    """`value` as an operand of a loop that takes `dtype`."""
    try:
        return np.array(value, dtype)[()]  # type: ignore[return-value]
    except OverflowError:
        if ufunc not in _COMPARISONS:
            raise
        return np.float64(np.inf if value > 0 else -np.inf)  # Beyond every element.


def _check_exponents(exponents: Array, mask: Array | bool) -> None:
    """Refuse negative integer exponents. For a signed array this waits for the GPU."""
    if exponents.dtype.kind == "i" and ((exponents < 0) & mask).any():
        raise ValueError("Integers to negative integer powers are not allowed.")


def _is_overwritten(operand: Any, outs: Sequence[Any]) -> bool:
    """Whether it overlaps an output in a way that CuPy, which goes by allocations, cannot see."""
    return of(operand) == "gpu" and any(
        out is not None
        and out.data.mem.ptr != operand.data.mem.ptr
        and may_overlap(operand, out)
        and not same_elements(operand, out)
        for out in outs
    )


def _function(ufunc: np.ufunc, loop: Loop, operands: Sequence[Array]) -> Callable[..., Array]:
    if (ufunc, loop[0].kind) in FORMULAS:
        return _own_kernel(ufunc, loop[0], tuple(operand.dtype for operand in operands))
    return getattr(cupy(), ufunc.__name__, ufunc)  # CuPy finds its own version of SciPy's.


def call(ufunc: np.ufunc, device: Device, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    """Call a NumPy or SciPy ufunc on blocks and scalars."""
    if device == "cpu":
        if type(ufunc) is not np.ufunc:  # As numba's, which takes no order before it has compiled.
            others = {name: value for name, value in options.items() if name != "out"}
            return ufunc(*inputs, *options.get("out", ()), **others)
        return ufunc(*inputs, **{"order": "K" if "out" in options else "C", **options})
    results = _on_gpu(ufunc, inputs, **options)
    return results if ufunc.nout > 1 else results[0]


def _on_gpu(
    ufunc: np.ufunc,
    inputs: Sequence[Any],
    out: tuple[Array | None, ...] | None = None,
    where: Array | bool = True,
    casting: Any = "same_kind",
    dtype: Any = None,
    signature: Any = None,
    order: str = "K",
    subok: bool = True,
) -> Sequence[Array | None]:
    xp, outs = cupy(), out or (None,) * ufunc.nout
    if dtype is not None:
        signature = (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
    given = (*map(dtype_of, inputs), *(None if out is None else out.dtype for out in outs))
    chosen = {} if signature is None else {"signature": signature}
    loop = ufunc.resolve_dtypes(given, casting=casting, **chosen)
    operands = []
    for operand, wanted in zip(inputs, loop, strict=False):
        if of(operand) != "gpu":
            operand = scalar(ufunc, operand, wanted)
        elif chosen or not hasattr(xp, ufunc.__name__):  # Else CuPy promotes as NumPy does.
            operand = operand.astype(wanted, copy=False)
        if ufunc in _LOGICAL and operand.dtype.kind == "c":  # CuPy has no such loop.
            operand = operand != 0
        operands.append(operand.copy() if _is_overwritten(operand, outs) else operand)
    if ufunc is np.power and loop[1].kind == "i":
        _check_exponents(operands[1], where)
    function = _function(ufunc, loop, operands)
    pairs = zip(outs, loop[ufunc.nin :], strict=True)
    if where is True and all(out is not None and out.dtype == kind for out, kind in pairs):
        function(*operands, *outs)
        return outs
    results: Any = function(*operands)
    results = results if ufunc.nout > 1 else (results,)
    for target, result in zip(outs, results, strict=True):
        if target is not None:
            xp.copyto(target, result, "unsafe", None if where is True else xp.asarray(where))
    return results
