"""Writing one LLVM function: integers, loops, branches and memory, with Python's own syntax."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from .records import CACHE_LINE, Target

I8, I32, I64, POINTER = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.PointerType()


class Int:
    """A 64-bit integer or an address that is known only at run time.

    It is kept as ``variable + constant``, so that neighbouring addresses share their variable.
    """

    def __init__(self, code: Code, variable: ir.Value, constant: int = 0) -> None:
        self.code, self._variable, self._constant = code, variable, constant

    @property
    def value(self) -> ir.Value:
        if not self._constant:
            return self._variable
        return self.code.builder.add(self._variable, I64(self._constant))

    def _apply(self, operation: str, other: Index) -> Int:
        return Int(self.code, getattr(self.code.builder, operation)(self.value, as_value(other)))

    def __add__(self, other: Index) -> Int:
        if isinstance(other, int):
            return Int(self.code, self._variable, self._constant + other)
        total = self.code.builder.add(self._variable, other._variable)
        return Int(self.code, total, self._constant + other._constant)

    def __mul__(self, other: Index) -> Int:
        if isinstance(other, Int):
            return self._apply("mul", other)
        if other == 1:
            return self
        product = self.code.builder.mul(self._variable, I64(other))
        return Int(self.code, product, self._constant * other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Index) -> Int:
        return self + other * -1

    def __rsub__(self, other: int) -> Int:
        return self * -1 + other

    def __floordiv__(self, other: Index) -> Int:
        """The quotient, for a dividend that is not negative."""
        return self._apply("udiv", other)

    def __mod__(self, power_of_two: int) -> Int:
        return self._apply("and_", power_of_two - 1)

    def __or__(self, other: Int) -> Int:
        return self._apply("or_", other)

    def _compare(self, operator: str, other: Index) -> Condition:
        return Condition(
            self.code, self.code.builder.icmp_signed(operator, self.value, as_value(other))
        )

    def __lt__(self, other: Index) -> Condition:
        return self._compare("<", other)

    def equals(self, other: Index) -> Condition:
        return self._compare("==", other)

    def differs(self, other: Index) -> Condition:
        return self._compare("!=", other)

    def at_most(self, other: Index) -> Int:
        return (self < other).choose(self, other)

    def at_least(self, other: Index) -> Int:
        return (self < other).choose(other, self)


Index = Int | int


def as_value(number: Index) -> ir.Value:
    return number.value if isinstance(number, Int) else I64(number)


class Condition:
    """A truth that is known only at run time."""

    def __init__(self, code: Code, value: ir.Value) -> None:
        self._code, self.value = code, value

    def __and__(self, other: Condition) -> Condition:
        return Condition(self._code, self._code.builder.and_(self.value, other.value))

    def __or__(self, other: Condition) -> Condition:
        return Condition(self._code, self._code.builder.or_(self.value, other.value))

    def __invert__(self) -> Condition:
        return Condition(self._code, self._code.builder.not_(self.value))

    def choose(self, yes: Index, no: Index) -> Int:
        chosen = self._code.builder.select(self.value, as_value(yes), as_value(no))
        return Int(self._code, chosen)


class Code:
    """A function of some integers, the last of which is the address of its scratch memory."""

    def __init__(
        self, name: str, arguments: int, target: Target, real: np.dtype[np.inexact]
    ) -> None:
        self.target, self.real, self._name = target, real, name
        self.lanes = target.vector_bytes // real.itemsize
        self.module = ir.Module()
        self.module.triple = target.triple
        function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), [I64] * arguments), name)
        function.attributes.add("nounwind")
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.arguments = [Int(self, argument) for argument in function.args]
        self._scratch_in_use = self._scratch_needed = 0
        self._tables: dict[bytes, ir.GlobalVariable] = {}

    def finish(self) -> str:
        """The module's text. It also has the size of the scratch, as ``<name>_scratch``."""
        self.builder.ret_void()
        size = ir.GlobalVariable(self.module, I64, f"{self._name}_scratch")
        size.initializer, size.global_constant = I64(self._scratch_needed), True
        return str(self.module)

    @contextlib.contextmanager
    def loop(self, stop: Index, start: Index = 0) -> Iterator[Int]:
        """``for i in range(start, stop)``."""
        builder, first, end = self.builder, as_value(start), as_value(stop)
        before, body, after = builder.block, *(builder.append_basic_block() for _ in range(2))
        builder.cbranch(builder.icmp_signed("<", first, end), body, after)
        builder.position_at_end(body)
        counter = builder.phi(I64)
        counter.add_incoming(first, before)
        yield Int(self, counter)
        following = builder.add(counter, I64(1))
        counter.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_signed("<", following, end), body, after)
        builder.position_at_end(after)

    def when(self, condition: Condition) -> contextlib.AbstractContextManager[object]:
        return self.builder.if_then(condition.value)

    def branches(self, condition: Condition) -> Iterator[bool]:
        """Write both arms of an ``if``: the body of a loop over this is written once for each."""
        with self.builder.if_else(condition.value) as arms:
            for holds, arm in zip((True, False), arms, strict=True):
                with arm, self.reusing_scratch():
                    yield holds

    def allocate(self, size: int) -> Int:
        """Scratch memory, which starts on a cache line."""
        address = self.arguments[-1] + self._scratch_in_use
        self._scratch_in_use += -(-size // CACHE_LINE) * CACHE_LINE
        self._scratch_needed = max(self._scratch_needed, self._scratch_in_use)
        return address

    @contextlib.contextmanager
    def reusing_scratch(self) -> Iterator[None]:
        """What is allocated inside is free again afterwards."""
        in_use = self._scratch_in_use
        yield
        self._scratch_in_use = in_use

    def table(self, values: NDArray[np.generic]) -> Int:
        """The address of constants that become part of the code."""
        data = values.tobytes()
        if data not in self._tables:
            kind = ir.ArrayType(I8, len(data))
            table = ir.GlobalVariable(self.module, kind, f"table{len(self._tables)}")
            table.initializer = ir.Constant(kind, bytearray(data))
            table.global_constant, table.linkage, table.align = True, "private", CACHE_LINE
            self._tables[data] = table
        return Int(self, self.builder.ptrtoint(self._tables[data], I64))

    def pointer(self, address: Int) -> ir.Value:
        return self.builder.inttoptr(address.value, POINTER)

    def load(self, address: Int) -> Int:
        return Int(self, self.builder.load(self.pointer(address), typ=I64))

    def store(self, address: Int, number: Index) -> None:
        self.builder.store(as_value(number), self.pointer(address))

    def copy(self, source: Int, target: Int, size: int) -> None:
        data = self.builder.load(self.pointer(source), typ=ir.VectorType(I32, size // 4), align=4)
        self.builder.store(data, self.pointer(target), align=4)

    def intrinsic(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, kind, name)
        return self.builder.call(function, arguments)

    def prefetch(self, address: Int) -> None:
        """Start to bring a cache line near. It is harmless at any address."""
        to_read, into_l2, data = I32(0), I32(2), I32(1)
        self.intrinsic(
            "llvm.prefetch.p0", ir.VoidType(), self.pointer(address), to_read, into_l2, data
        )


class Variable:
    """An integer that changes as the function runs."""

    def __init__(self, code: Code, initial: Index) -> None:
        self._code, self._address = code, code.allocate(8)
        self.set(initial)

    def get(self) -> Int:
        return self._code.load(self._address)

    def set(self, number: Index) -> None:
        self._code.store(self._address, number)


class Record:
    """One element of a NumPy array of records, whose fields are read by their names."""

    def __init__(self, array: Int, dtype: np.dtype[np.void], index: Index = 0) -> None:
        self.address, self._dtype = array + index * dtype.itemsize, dtype

    def place(self, name: str) -> Int:
        assert self._dtype.fields is not None
        return self.address + int(self._dtype.fields[name][1])

    def __getitem__(self, name: str) -> Int:
        return self.address.code.load(self.place(name))

    def __setitem__(self, name: str, number: Index) -> None:
        self.address.code.store(self.place(name), number)
