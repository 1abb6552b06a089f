"""Telling that an operand is a temporary, so that the result can take over its block.

In ``(u * v + w) * 2``, the product goes from one operator to the next on the interpreter's stack.
The caller's bytecode shows that. Two more checks, which NumPy makes too, rule out that an object
has kept the product: nothing else refers to it, and no compiled code has called the operator. Such
code, as in a Cython class or an array of objects, can pass an array that it holds without counting
a reference.
"""

from __future__ import annotations

import ctypes
import dis
import functools
import sys
from types import CodeType, FrameType
from typing import NamedTuple

LEAST_BYTES = 2**19
"""A smaller block gains too little to pay for the checks."""

_OPERATORS = ("BINARY_OP", "UNARY_NEGATIVE")
_CALLS = ("CALL", "CALL_KW")
_PUSH_ONLY = (
    *("LOAD_FAST", "LOAD_CONST", "LOAD_SMALL_INT", "LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"),
    *("PUSH_NULL", "KW_NAMES", "EXTENDED_ARG", "NOP"),
)
"""The beginnings of the names of the instructions that take nothing from the stack."""
_REPLACE_TOP = (
    *(*_OPERATORS, "BINARY_SUBSCR", "COMPARE_OP", "LOAD_ATTR", "LOAD_METHOD"),
    *("PRECALL", "CALL", "CALL_KW", "BUILD_TUPLE", "BUILD_SLICE", "BINARY_SLICE"),
)
"""The instructions that take values from the top of the stack, and put at least one back."""


class Use(NamedTuple):
    """An operand of an operator in a running function."""

    frame: int
    code: CodeType
    offset: int
    is_last: bool


def current_use(frame: FrameType, is_last: bool) -> Use:
    return Use(id(frame), frame.f_code, frame.f_lasti, is_last)


def next_use(frame: FrameType | None) -> Use | None:
    """Where the result of the current operator or call goes, if that is sure to be an operator."""
    if frame is None or (found := _consumers(frame.f_code).get(frame.f_lasti)) is None:
        return None
    return Use(id(frame), frame.f_code, *found)


@functools.lru_cache(maxsize=256)
def _consumers(code: CodeType) -> dict[int, tuple[int, bool]]:
    """Map each operator's or call's offset to the `offset` and `is_last` of its result's `Use`.

    It follows each result on the stack, and gives up at an instruction that it does not know.
    """
    found: dict[int, tuple[int, bool]] = {}
    depths: dict[int, int] = {}  # By the producer's offset, how many values lie above its result.
    for instruction in dis.get_instructions(code):
        name = instruction.opname
        if instruction.is_jump_target:
            depths.clear()
        is_operator = name in _OPERATORS and not instruction.argrepr.endswith(("=", "]"))
        if is_operator:
            taken = 2 if name == "BINARY_OP" else 1
            found |= {at: (instruction.offset, n == 0) for at, n in depths.items() if n < taken}
        effect = dis.stack_effect(instruction.opcode, instruction.arg)
        depths = {
            start: n + effect
            for start, n in depths.items()
            if name.startswith(_PUSH_ONLY) or (name in _REPLACE_TOP and min(n, n + effect) > 0)
        }
        if is_operator or name in _CALLS:
            depths[instruction.offset] = 0
    return found


def references(operands: tuple[object, ...]) -> list[int]:
    """To be called by an operator's method itself, so that the counts are comparable."""
    return [sys.getrefcount(operand) for operand in operands]


class _Probe:
    def __add__(self, other: object) -> int:
        return references((other, self))[1]


UNSHARED = _Probe() + 0
"""What `references` counts for an operand that nothing else refers to."""

_FRAMES = 24
"""This many frames of the C stack reach from here to the caller of an operator's method."""

_BYTECODE_LOOP = b"_PyEval_EvalFrameDefault"


def is_called_by_bytecode() -> bool:
    """Whether only the interpreter's own C code lies between an operator and its caller's bytecode.

    Python functions that call each other share one frame of the bytecode loop. So the first such
    frame is the operator's, and the second its caller's. False if there is no way to find out.
    """
    if not hasattr(process := _process(), "backtrace"):
        return False
    addresses = (ctypes.c_void_p * _FRAMES)()
    process.backtrace(addresses, _FRAMES)
    return _are_the_interpreters(bytes(addresses))


@functools.lru_cache(maxsize=256)
def _are_the_interpreters(stack: bytes) -> bool:
    frames = [_symbol_at(address) for address in memoryview(stack).cast("P") if address]
    loops = [depth for depth, (_, name) in enumerate(frames) if name == _BYTECODE_LOOP]
    return len(loops) > 1 and len({file for file, _ in frames[loops[0] : loops[1]]}) == 1


@functools.cache
def _process() -> ctypes.PyDLL:
    return ctypes.PyDLL(None)


def _symbol_at(address: int) -> tuple[bytes | None, bytes | None]:
    """The file and the name of the C function at an address, as far as they are known."""
    info = (ctypes.c_char_p * 4)()  # A Dl_info: the file and its address, the name and its address.
    _process().dladdr(ctypes.c_void_p(address), info)
    return info[0], info[2]
