"""Vectors of numbers for compiled loops, since LLVM does not reliably find them by itself.

In Python such a vector is a NumPy array, and each function here is what it says. For numba it is a
value in vector registers, with its real and imaginary parts apart. Importing this imports numba.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

Numbers = NDArray[np.inexact]
Parts = list[ir.Value]

SIDE = 8
"""Of the squares that are transposed."""


def read(array: Numbers, start: int, count: int) -> Numbers:
    """The `count` must be a constant."""
    return array[start : start + count].copy()


def write(array: Numbers, start: int, lanes: Numbers) -> None:
    array[start : start + len(lanes)] = lanes


def prefetch(array: Numbers, start: int, count: int) -> None:
    """Start to bring these elements into the cache. They may lie outside the array."""


def transpose(target: Numbers, at: int, step: int, source: Numbers, start: int, gap: int) -> None:
    """Copy a square whose rows are `gap` apart into one whose columns are `step` apart."""
    rows, columns = np.indices((SIDE, SIDE))
    target[at + columns * step + rows] = source[start + rows * gap + columns]


def size(x: Numbers) -> Numbers:
    """Cheaper than `abs`, and safe from overflow."""
    return abs(x.real) + abs(x.imag)


def real(x: Numbers) -> Numbers:
    return x.real


def reciprocal(x: Numbers) -> Numbers:
    return 1 / x


def maximum(x: Numbers, y: Numbers) -> Numbers:
    return np.maximum(x, y)


def flushed(x: Numbers) -> Numbers:
    """Zero in place of subnormal numbers, on which some CPUs are very slow."""
    return np.where(size(x) < np.finfo(x.dtype.name).tiny, 0, x)


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: types.Number, count: int) -> None:
        self.dtype, self.count = dtype, count
        self.real = getattr(dtype, "underlying_float", dtype)
        self.parts = 1 if self.real is dtype else 2
        super().__init__(f"Lanes({dtype}, {count})")

    def vector(self, parts: int = 1) -> ir.VectorType:
        number = ir.DoubleType() if self.real.bitwidth == 64 else ir.FloatType()
        return ir.VectorType(number, self.count * parts)


@register_model(Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: object, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.ArrayType(lanes.vector(), lanes.parts))


def _picked(b: ir.IRBuilder, x: ir.Value, y: ir.Value, places: Sequence[int]) -> ir.Value:
    return b.shuffle_vector(x, y, ir.VectorType(ir.IntType(32), len(places))(list(places)))


def _llvm(b: ir.IRBuilder, name: str, *vectors: ir.Value) -> ir.Value:
    kind = vectors[0].type
    full_name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    return b.call(cgutils.get_or_insert_function(b.module, signature, full_name), vectors)


def _pointer(
    context: BaseContext,
    b: ir.IRBuilder,
    kind: types.Array,
    array: ir.Value,
    start: ir.Value,
    to: ir.Type,
) -> ir.Value:
    return b.bitcast(
        b.gep(context.make_array(kind)(context, b, array).data, [start]), to.as_pointer()
    )


type_callable(read)(
    lambda _: (
        lambda array, start, count: (
            Lanes(array.dtype, count.literal_value) if isinstance(count, types.Literal) else None
        )
    )
)
type_callable(prefetch)(
    lambda _: lambda array, start, count: types.none if isinstance(count, types.Literal) else None
)
type_callable(write)(lambda _: lambda array, start, lanes: types.none)
type_callable(transpose)(lambda _: lambda target, at, step, source, start, gap: types.none)


@lower_builtin(read, types.Array, types.Integer, types.Integer)
def _read(context: BaseContext, b: ir.IRBuilder, signature: Signature, args: Parts) -> ir.Value:
    lanes = signature.return_type
    stored = lanes.vector(lanes.parts)
    both = b.load(_pointer(context, b, signature.args[0], args[0], args[1], stored), align=4)
    places = [range(part, stored.count, lanes.parts) for part in range(lanes.parts)]
    return cgutils.pack_array(b, [_picked(b, both, both, part) for part in places])


@lower_builtin(write, types.Array, types.Integer, Lanes)
def _write(context: BaseContext, b: ir.IRBuilder, signature: Signature, args: Parts) -> ir.Value:
    array, _, lanes = signature.args
    stored = Lanes(array.dtype, lanes.count)
    parts = [*cgutils.unpack_tuple(b, args[2]), lanes.vector()(None)]
    places = [w + part * lanes.count for w in range(lanes.count) for part in range(stored.parts)]
    both = _picked(b, parts[0], parts[1], places)
    b.store(both, _pointer(context, b, array, args[0], args[1], both.type), align=4)
    return context.get_dummy_value()


@lower_builtin(prefetch, types.Array, types.Integer, types.IntegerLiteral)
def _prefetch(context: BaseContext, b: ir.IRBuilder, signature: Signature, args: Parts) -> ir.Value:
    (array, _, count), number = signature.args, ir.IntType(32)
    first = _pointer(context, b, array, args[0], args[1], ir.IntType(8))
    kind = ir.FunctionType(ir.VoidType(), [first.type, number, number, number])
    function = b.module.declare_intrinsic("llvm.prefetch", [first.type], kind)
    to_read, into_l2, is_data = number(0), number(2), number(1)
    for byte in range(0, count.literal_value * array.dtype.bitwidth // 8, 64):
        b.call(function, [b.gep(first, [number(byte)]), to_read, into_l2, is_data])
    return context.get_dummy_value()


@lower_builtin(transpose, *[types.Array, types.Integer, types.Integer] * 2)
def _transpose(
    context: BaseContext, b: ir.IRBuilder, signature: Signature, args: Parts
) -> ir.Value:
    row = Lanes(signature.args[0].dtype, SIDE)

    def pointers(first: int) -> Parts:
        array, start, step = args[first : first + 3]
        starts = [b.add(start, b.mul(step, step.type(k))) for k in range(SIDE)]
        return [
            _pointer(context, b, signature.args[first], array, s, row.vector(row.parts))
            for s in starts
        ]

    def interleaved(x: ir.Value, y: ir.Value, half: int) -> ir.Value:
        items = [k + side for k in range(half, half + SIDE // 2) for side in (0, SIDE)]
        return _picked(b, x, y, [k * row.parts + part for k in items for part in range(row.parts)])

    rows = [b.load(pointer, align=4) for pointer in pointers(3)]
    for _ in range(SIDE.bit_length() - 1):  # So many perfect shuffles make a transposition.
        pairs = zip(rows, rows[SIDE // 2 :], strict=False)
        rows = [interleaved(x, y, half) for x, y in pairs for half in (0, SIDE // 2)]
    for value, pointer in zip(rows, pointers(0), strict=True):
        b.store(value, pointer, align=4)
    return context.get_dummy_value()


def _arithmetic(
    function: Callable[..., object],
    operands: int,
    generate: Callable[..., Parts],
    is_real: bool = False,
) -> None:
    """Teach numba a `function` of lanes and of real scalars. `generate` gets each one's parts."""

    def result(*given: types.Type) -> Lanes | None:
        lanes = max((x for x in given if isinstance(x, Lanes)), key=lambda x: x.parts, default=None)
        return Lanes(lanes.real, lanes.count) if lanes is not None and is_real else lanes

    def lower(context: BaseContext, b: ir.IRBuilder, signature: Signature, args: Parts) -> ir.Value:
        lanes = signature.return_type

        def parts(value: ir.Value, kind: types.Type) -> Parts:
            if isinstance(kind, Lanes):
                return list(cgutils.unpack_tuple(b, value))
            number = context.cast(b, value, kind, lanes.real)
            first = b.insert_element(lanes.vector()(None), number, ir.IntType(32)(0))
            return [_picked(b, first, first, [0] * lanes.count)]

        return cgutils.pack_array(b, generate(b, *map(parts, args, signature.args)))

    typer = (lambda x: result(x)) if operands == 1 else (lambda x, y: result(x, y))
    type_callable(function)(lambda _: typer)
    mixed = [(Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)]
    for kinds in [(Lanes,)] if operands == 1 else mixed:
        lower_builtin(function, *kinds)(lower)


def _sum(b: ir.IRBuilder, x: Parts, y: Parts) -> Parts:
    return [*map(b.fadd, x, y), *x[len(y) :], *y[len(x) :]]


def _negative(b: ir.IRBuilder, x: Parts) -> Parts:
    return list(map(b.fneg, x))


def _product(b: ir.IRBuilder, x: Parts, y: Parts) -> Parts:
    terms = [b.fmul(p, q) for p in x for q in y]
    return terms if len(terms) < 4 else [b.fsub(terms[0], terms[3]), b.fadd(terms[1], terms[2])]


def _size(b: ir.IRBuilder, x: Parts) -> Parts:
    return [functools.reduce(b.fadd, [_llvm(b, "fabs", part) for part in x])]


def _square(b: ir.IRBuilder, x: Parts) -> ir.Value:
    return b.fadd(b.fmul(x[0], x[0]), b.fmul(x[1], x[1]))


def _absolute(b: ir.IRBuilder, x: Parts) -> Parts:
    return _size(b, x) if len(x) == 1 else [_llvm(b, "sqrt", _square(b, x))]


def _reciprocal(b: ir.IRBuilder, x: Parts) -> Parts:
    one = x[0].type(1.0)
    if len(x) == 1:
        return [b.fdiv(one, x[0])]
    scale = b.fdiv(one, *_size(b, x))  # Else the square could overflow.
    x = _product(b, [x[0], b.fneg(x[1])], [scale])
    return _product(b, x, [b.fdiv(scale, _square(b, x))])


def _flushed(b: ir.IRBuilder, x: Parts) -> Parts:
    kind = x[0].type
    tiny = kind(float(np.finfo("d" if kind.element == ir.DoubleType() else "f").tiny))
    return [b.select(b.fcmp_ordered("<", *_size(b, [part]), tiny), kind(None), part) for part in x]


def _maximum(b: ir.IRBuilder, x: Parts, y: Parts) -> Parts:
    keeps = b.or_(b.fcmp_ordered(">", x[0], y[0]), b.fcmp_unordered("uno", x[0], x[0]))
    return [b.select(keeps, x[0], y[0])]


_arithmetic(operator.add, 2, _sum)
_arithmetic(operator.sub, 2, lambda b, x, y: _sum(b, x, _negative(b, y)))
_arithmetic(operator.mul, 2, _product)
_arithmetic(operator.neg, 1, _negative)
_arithmetic(abs, 1, _absolute, is_real=True)
_arithmetic(size, 1, _size, is_real=True)
_arithmetic(real, 1, lambda b, x: x[:1], is_real=True)
_arithmetic(reciprocal, 1, _reciprocal)
_arithmetic(maximum, 2, _maximum)
_arithmetic(flushed, 1, _flushed)
