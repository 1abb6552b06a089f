"""What the generated loops call. Importing this imports numba."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, register_jitable

Generator = Callable[[BaseContext, ir.IRBuilder, Signature, Sequence[ir.Value]], ir.Value]
Intrinsic = tuple[Signature, Generator]


@intrinsic
def pointer(
    typing: Context, address: types.Integer, start: types.Integer, dtype: types.NumberClass
) -> Intrinsic:
    """A pointer to the element number `start` from `address` on."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        first = builder.inttoptr(args[0], context.get_value_type(signature.return_type))
        return builder.gep(first, [args[1]])

    return types.CPointer(dtype.instance_type)(types.int64, types.int64, dtype), generate


@intrinsic
def advanced(typing: Context, row: types.CPointer, elements: types.Integer) -> Intrinsic:
    """A pointer so many elements further on."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.gep(args[0], [args[1]])

    return row(row, types.int64), generate


@intrinsic
def points_to_next_line(typing: Context, row: types.CPointer) -> Intrinsic:
    """The number of elements before the first that starts a cache line."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        lacking = builder.neg(builder.ptrtoint(args[0], cgutils.intp_t))
        size = context.get_abi_sizeof(context.get_data_type(row.dtype))
        return builder.udiv(builder.urem(lacking, cgutils.intp_t(64)), cgutils.intp_t(size))

    return types.int64(row), generate


@intrinsic(prefer_literal=True)
def prefetch(
    typing: Context, row: types.CPointer, index: types.Integer, lines: types.IntegerLiteral
) -> Intrinsic:
    """Ask for so many cache lines from ``row[index]`` on. No address can make it fail."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        first = builder.bitcast(builder.gep(args[0], [args[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [first.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        to_read_data_soon = [cgutils.int32_t(n) for n in (0, 3, 1)]
        for line in range(lines.literal_value):
            builder.call(
                function, [builder.gep(first, [cgutils.intp_t(64 * line)]), *to_read_data_soon]
            )
        return context.get_dummy_value()

    return types.none(row, types.int64, lines), generate


@intrinsic
def scalar(typing: Context, address: types.Integer, dtype: types.NumberClass) -> Intrinsic:
    """The number at `address`. Scalars stay out of `_keep_apart`, whose cost is quadratic."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        stored = context.get_data_type(signature.return_type)
        place = builder.inttoptr(args[0], stored.as_pointer())
        return context.unpack_value(builder, signature.return_type, place)

    return dtype.instance_type(types.int64, dtype), generate


@intrinsic
def select(typing: Context, condition: types.Boolean, x: types.Type, y: types.Type) -> Intrinsic:
    """``x if condition else y``, without a branch."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.select(*args)

    common = typing.unify_pairs(x, y)
    return common(types.boolean, common, common), generate


def _keep_apart(access: ir.Instruction, array: int, arrays: int) -> None:
    """Tell LLVM that the arrays do not overlap. With more than a few, it would not vectorize."""
    module = access.module
    domain = module.add_metadata(["arrays"])
    scopes = [module.add_metadata([f"array {i}", domain]) for i in range(arrays)]
    access.set_metadata("alias.scope", module.add_metadata([scopes.pop(array)]))
    access.set_metadata("noalias", module.add_metadata(scopes))


@intrinsic(prefer_literal=True)
def load(
    typing: Context,
    row: types.CPointer,
    index: types.Integer,
    array: types.IntegerLiteral,
    arrays: types.IntegerLiteral,
) -> Intrinsic:
    """``row[index]``, in the array of that number, of so many."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        value = builder.load(builder.gep(args[0], [args[1]]))
        _keep_apart(value, array.literal_value, arrays.literal_value)
        return value

    return row.dtype(row, types.int64, array, arrays), generate


@intrinsic(prefer_literal=True)
def store(
    typing: Context,
    row: types.CPointer,
    index: types.Integer,
    value: types.Number,
    array: types.IntegerLiteral,
    arrays: types.IntegerLiteral,
) -> Intrinsic:
    """``row[index] = value``."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        access = builder.store(args[2], builder.gep(args[0], [args[1]]))
        _keep_apart(access, array.literal_value, arrays.literal_value)
        return context.get_dummy_value()

    return types.none(row, types.int64, row.dtype, array, arrays), generate


@register_jitable
def whole_power(base: np.uint64, exponent: np.uint64) -> np.uint64:
    """A power that wraps around as NumPy's does, where numba's would go through floats."""
    product = one = np.uint64(1)
    while exponent:
        product *= base if exponent & one else one
        base, exponent = base * base, exponent >> one
    return product


@register_jitable(error_model="numpy", forceinline=True)
def quotient(x: complex, y: complex) -> complex:
    """Smith's method, as in NumPy. By a zero of either sign, numba's gives other infinities."""
    a, b, c, d = x.real, x.imag, y.real, y.imag
    is_flat = abs(c) >= abs(d)
    large, small = select(is_flat, c, d), select(is_flat, d, c)
    ratio, is_zero = small / large, (c == 0) & (d == 0)
    scale = np.float32(1) / select(is_zero, abs(c), large + small * ratio)
    real = select(is_zero, a, select(is_flat, a + b * ratio, a * ratio + b))
    imag = select(is_zero, b, select(is_flat, b - a * ratio, b * ratio - a))
    return complex(real * scale, imag * scale)


@register_jitable(error_model="numpy", forceinline=True)
def reciprocal(z: complex) -> complex:
    """``1 / z``, which unlike a `quotient` does not overflow in the part that is zero."""
    one, is_flat = np.float32(1), abs(z.real) >= abs(z.imag)
    large, small = select(is_flat, z.real, z.imag), select(is_flat, z.imag, z.real)
    ratio = small / large
    scale = large + small * ratio
    return complex(select(is_flat, one, ratio) / scale, -select(is_flat, ratio, one) / scale)
