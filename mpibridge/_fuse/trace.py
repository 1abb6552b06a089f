"""One run of a fused function on symbols.

What the symbols record is put off until the function returns. If it needs real values before that,
the trace *catches up*: it runs its tape, gives each symbol that is still in use a real array, and
starts a new tape.
"""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from .. import _device
from .._array import AnyArray, DistArray, held
from .._array.base import Base
from .._array.links import end_links, is_indexed
from .._device import Array
from .drafting import Value, Variable
from .program import program_of
from .tape import Tape

Runner = Callable[[Tape, Sequence[Value], str], list[AnyArray]]
"""It runs a tape with some results. The text says why that is before the function's end, if so."""


_BLANK = Tape()
"""The tape of a trace whose function has returned. Nothing is recorded on it."""


class Recorded(Protocol):
    """What a trace needs of a symbol."""

    _tape: Tape | None
    _value: Value

    def _settle(self, tape: Tape, arrays: dict[Variable, AnyArray]) -> None: ...


def run(tape: Tape, results: Sequence[Value], reason: str) -> list[AnyArray]:
    return program_of(tape, results).run(tape) if results or tape.stores else []


class Trace:
    """A context in which symbols work. They are refused once it has ended."""

    def __init__(self, runner: Runner, may_change_plain: bool) -> None:
        self._run, self.tape, self.is_open = runner, Tape(), True
        self.symbols: list[Any] = []
        self.may_change_plain = may_change_plain
        """Whether the function may change a plain array that it has used, under another name."""
        self._hidden: list[Base] = []
        self._copies: dict[int, Array] = {}

    def __enter__(self) -> Trace:
        self._outer, self._token = held.holder.get(), held.holder.set(self)
        # Which symbols are still in use must be the same on all ranks, and collections are not.
        self._was_collecting = gc.isenabled()
        gc.disable()
        return self

    def __exit__(self, *_: object) -> None:
        if self._was_collecting:
            gc.enable()
        held.holder.reset(self._token)
        self._end_tape(_BLANK)
        self.is_open, self.symbols, self._copies = False, [], {}

    def _end_tape(self, following: Tape) -> Tape:
        while self._hidden:
            self._hidden.pop()._reveal()
        tape, self.tape = self.tape, following
        return tape

    def finish(self, results: Sequence[Value]) -> list[AnyArray]:
        """Run what is left, and give each result as a new array."""
        return self._run(self._end_tape(_BLANK), results, "")

    def catch_up(self, reason: str) -> None:
        references, self.symbols = list(map(weakref.ref, self.symbols)), []
        live: list[Recorded] = [x for ref in references if (x := ref()) is not None]
        live = [symbol for symbol in live if symbol._tape is self.tape]
        values = [symbol._value for symbol in live]
        values += [value.mask.value for value in values if value.mask]
        wholes = {x.variable: x.variable.whole for x in values if x.variable.memory is None}
        tape = self._end_tape(Tape())
        arrays = dict(zip(wholes, self._run(tape, [*wholes.values()], reason), strict=True))
        for symbol in live:
            symbol._settle(tape, arrays)

    def release(self, block: Array) -> None:
        owner = _device.owner(block)
        if self._run is not run:  # Explaining a call must change no array.
            self.catch_up("it works on an array that it has captured")
        if any(_device.owner(used) is owner for used in self.tape.blocks):
            self.catch_up("it uses an array under another name")
        if self._outer:
            self._outer.release(block)

    def input(self, array: AnyArray) -> Value:
        """The value of an array that is read later. The trace may have to catch up first."""
        if known := self.tape.known.get(id(array)):
            return known[0]
        block = array._local if isinstance(array, DistArray) else _device.admit(array)
        root = array._root if isinstance(array, DistArray) else None
        if root is not None and is_indexed(array) and _device.writeable(block):  # type: ignore[arg-type]
            whole = self.input(root)
            value = self.tape.view(whole, array)  # type: ignore[arg-type]
        else:
            if self.tape.written and self.tape.sharing(array, block, [*self.tape.written]):
                self.catch_up("two arrays overlap")
            value = self.tape.array(array, block)
        self.tape.known[id(array)] = value, array
        return value

    def snapshot(self, array: Array) -> Array:
        """A copy of a plain array's present values. Uses with no change between share one copy."""
        block = _device.admit(array)
        if self.tape.written and self.tape.sharing(array, block, [*self.tape.written]):
            self.catch_up("two arrays overlap")
        with _device.current(block):
            copy = self._copies.get(id(array))
            if copy is None or not _same_bits(copy, block):
                copy = self._copies[id(array)] = block.copy(order="K")
        return copy

    def aliases_of(self, target: Value) -> tuple[Variable, ...]:
        """The other inputs that change if this one is assigned to."""
        tape, variable = self.tape, target.variable
        if variable in tape.written or variable.memory is None or variable.memory.slot is None:
            return tape.written.get(variable, ())
        others = dict.fromkeys(value.variable for value, _ in tape.known.values())
        del others[variable]
        slot = variable.memory.slot
        return tuple(tape.sharing(tape.arrays[slot], tape.blocks[slot], [*others]))

    def note_write(self, target: Value, aliases: tuple[Variable, ...], is_last: bool) -> None:
        """After an assignment: see to it that no other name of the array shows its old values.

        If it `is_last`, the function has returned.
        """
        tape, variable = self.tape, target.variable
        if variable.memory is None or variable.memory.slot is None:
            return
        tape.written[variable], array = aliases, tape.arrays[variable.memory.slot]
        if is_last:
            return
        root = array._root if isinstance(array, DistArray) and array._root is not None else array
        if getattr(root, "_link", None):
            self.catch_up("it writes into a copy that stands in for a view")
        elif not isinstance(root, DistArray):
            if self.may_change_plain:
                self.catch_up("it writes into a plain array that it may know under another name")
        else:
            if root._links and self._run is run:
                end_links(root, target.place if root is array else None)
            if root._hidden is None:
                self._hidden += root._hide()


def _same_bits(a: Array, b: Array) -> bool:
    """Whether two arrays are known to be equal. For a dtype with no cheap test, they are not."""
    if (a.shape, a.dtype, _device.gpu_of(a)) != (b.shape, b.dtype, _device.gpu_of(b)):
        return False
    if a.dtype.kind == "c":
        return _same_bits(a.real, b.real) and _same_bits(a.imag, b.imag)
    if a.itemsize not in (1, 2, 4, 8):
        return False
    bits = np.dtype(f"u{a.itemsize}")
    return bool((a.view(bits) == b.view(bits)).all())
