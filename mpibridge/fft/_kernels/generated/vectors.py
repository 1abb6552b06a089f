"""Real and complex vectors, with one line of the array in each lane."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from .code import I32, Code, Index, Int


def _type(code: Code) -> ir.VectorType:
    return ir.VectorType(ir.DoubleType() if code.real.itemsize == 8 else ir.FloatType(), code.lanes)


class Lanes:
    """A vector's lanes within ``range(start, stop)``. A load or store touches no others."""

    def __init__(self, stop: Int, start: Int | None = None) -> None:
        self.mask = _below(stop)
        if start is not None:
            builder = stop.code.builder
            self.mask = builder.and_(self.mask, builder.not_(_below(start)))


class Vector:
    """Real numbers in a register."""

    def __init__(self, code: Code, value: ir.Value) -> None:
        self.code, self.value = code, value

    @classmethod
    def constant(cls, code: Code, number: float) -> Vector:
        rounded = float(code.real.type(number))
        return cls(code, ir.Constant(_type(code), [rounded] * code.lanes))

    @classmethod
    def load(cls, address: Int, lanes: Lanes | None = None, others: Vector | None = None) -> Vector:
        """If only some `lanes` are to be read, the rest are zero, or are taken from `others`."""
        code, kind, size = address.code, _type(address.code), address.code.real.itemsize
        if lanes is None:
            return cls(code, code.builder.load(code.pointer(address), typ=kind, align=size))
        rest = others.value if others else ir.Constant(kind, None)
        arguments = code.pointer(address), I32(size), lanes.mask, rest
        return cls(code, code.intrinsic(f"llvm.masked.load.{_suffix(code)}.p0", kind, *arguments))

    @classmethod
    def broadcast(cls, address: Int, double: bool = False) -> Vector:
        """One number in every lane. It is stored in the vector's precision, or as a `double`."""
        code, kind = address.code, _type(address.code)
        number = code.builder.load(
            code.pointer(address), typ=ir.DoubleType() if double else kind.element
        )
        return cls(code, _splat(code, code.builder.fptrunc(number, kind.element)))

    def store(self, address: Int, lanes: Lanes | None = None) -> None:
        code, size = self.code, self.code.real.itemsize
        if lanes is None:
            code.builder.store(self.value, code.pointer(address), align=size)
        else:
            arguments = self.value, code.pointer(address), I32(size), lanes.mask
            code.intrinsic(f"llvm.masked.store.{_suffix(code)}.p0", ir.VoidType(), *arguments)

    def stream(self, address: Int) -> None:
        """Store past the cache, which saves reading the old contents. It must be aligned."""
        code = self.code
        store = code.builder.store(self.value, code.pointer(address), code.target.vector_bytes)
        store.set_metadata("nontemporal", code.module.add_metadata([I32(1)]))

    def __add__(self, other: Vector) -> Vector:
        if isinstance(other, _Product):
            return other + self
        return Vector(self.code, self.code.builder.fadd(self.value, other.value))

    def __sub__(self, other: Vector) -> Vector:
        return self + -other

    def __mul__(self, other: Vector | float) -> Vector:
        if isinstance(other, Vector):
            return _Product(self, other)
        if abs(other) == 1:
            return self if other > 0 else -self
        return _Product(self, Vector.constant(self.code, other))

    def __neg__(self) -> Vector:
        return Vector(self.code, self.code.builder.fneg(self.value))


class _Product(Vector):
    """It is fused into every sum that takes it. LLVM would do that only if there is just one."""

    def __init__(self, x: Vector, y: Vector) -> None:
        super().__init__(x.code, x.code.builder.fmul(x.value, y.value))
        self._x, self._y = x, y

    def __add__(self, other: Vector) -> Vector:
        code, terms = self.code, (self._x.value, self._y.value, other.value)
        return Vector(code, code.intrinsic(f"llvm.fmuladd.{_suffix(code)}", _type(code), *terms))

    def __neg__(self) -> Vector:
        return _Product(-self._x, self._y)


@dataclass(frozen=True)
class Complex:
    re: Vector
    im: Vector

    @classmethod
    def of_real(cls, x: Vector) -> Complex:
        return cls(x, Vector.constant(x.code, 0))

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.re - other.re, self.im - other.im)

    def __mul__(self, other: Complex | Vector | float) -> Complex:
        if not isinstance(other, Complex):
            return Complex(self.re * other, self.im * other)
        return Complex(
            self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re
        )

    def conjugate(self) -> Complex:
        return Complex(self.re, -self.im)

    def times_i(self, sign: int = 1) -> Complex:
        """The product with ``sign * 1j``. LLVM folds the negation into the next sum."""
        return Complex(-self.im, self.re) if sign > 0 else Complex(self.im, -self.re)


class Factors:
    """A table of complex constants, such as twiddle factors. Each is read into all lanes."""

    def __init__(self, code: Code, values: NDArray[np.complexfloating]) -> None:
        self._address = code.table(values.astype(np.result_type(code.real, np.complex64)))
        self._size = code.real.itemsize

    def __getitem__(self, index: Index) -> Complex:
        address = self._address + index * (2 * self._size)
        return Complex(Vector.broadcast(address), Vector.broadcast(address + self._size))


def shuffled(x: Vector, y: Vector, lanes: Sequence[int]) -> Vector:
    """A vector of some lanes of `x` and `y`. The lanes of `y` are numbered after all of `x`."""
    order = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
    return Vector(x.code, x.code.builder.shuffle_vector(x.value, y.value, order))


def exchanged(x: Vector, y: Vector, size: int) -> tuple[Vector, Vector]:
    """Swap the odd groups of `size` lanes in `x` with the even ones in `y`."""
    n = x.code.lanes
    first = [n + i - size if i // size % 2 else i for i in range(n)]
    return shuffled(x, y, first), shuffled(x, y, [lane + size for lane in first])


def transposed(rows: Sequence[Vector]) -> list[Vector]:
    """A square of vectors, by transposing blocks of 2 x 2, then of 4 x 4, and so on."""
    rows, size = list(rows), 1
    while size < len(rows):
        for i in (i for i in range(len(rows)) if not i & size):
            rows[i], rows[i + size] = exchanged(rows[i], rows[i + size], size)
        size *= 2
    return rows


def deinterleaved(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """The even lanes of the two, and the odd ones."""
    both = range(2 * x.code.lanes)
    return shuffled(x, y, both[::2]), shuffled(x, y, both[1::2])


def interleaved(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """The inverse of `deinterleaved`."""
    n = x.code.lanes
    order = [i // 2 + n * (i % 2) for i in range(2 * n)]
    return shuffled(x, y, order[:n]), shuffled(x, y, order[n:])


def total(terms: Sequence[Complex]) -> Complex:
    return functools.reduce(Complex.__add__, terms)


def _splat(code: Code, number: ir.Value) -> ir.Value:
    nothing = ir.Constant(ir.VectorType(number.type, code.lanes), None)
    first = code.builder.insert_element(nothing, number, I32(0))
    return code.builder.shuffle_vector(
        first, nothing, ir.Constant(ir.VectorType(I32, code.lanes), None)
    )


def _below(count: Int) -> ir.Value:
    """True for the lanes below `count`, which may be negative or too large."""
    code = count.code
    lanes = ir.Constant(ir.VectorType(I32, code.lanes), list(range(code.lanes)))
    return code.builder.icmp_signed("<", lanes, _splat(code, code.builder.trunc(count.value, I32)))


def _suffix(code: Code) -> str:
    """The vector's type, as the names of LLVM's intrinsics have it."""
    return f"v{code.lanes}f{8 * code.real.itemsize}"
