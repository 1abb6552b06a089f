"""How a symbol is tied to its trace: by a value on the tape, or by a real array between tapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .. import _device
from .._array import AnyArray, DistArray, held
from .._array.planes import Plane
from .._array.selection import index_of
from .._device import Array
from . import drafting
from .drafting import Value, Variable
from .tape import Tape
from .trace import Trace

_OUTSIDE = "Do that outside of the function, and pass the result in."
_NUMBERS = frozenset({int, float, complex})

holder = held.holder.get
"""Gives this thread's trace."""


def cannot(what: str, advice: str = _OUTSIDE) -> TypeError:
    return TypeError(f"mpibridge.fuse cannot fuse {what}. {advice}")


def current_trace() -> Trace:
    if not isinstance(trace := holder(), Trace):
        raise cannot("work that the function hands to another thread", "Do it in the same thread.")
    return trace


def plain_array(value: object) -> Array:
    """`value` as a NumPy or CuPy array of numbers."""
    if _device.has_own_arithmetic(value):
        raise cannot(
            f"a {type(value).__name__}, which has arithmetic of its own",
            "Pass numpy.asarray of it if you mean its bare values.",
        )
    _device.refuse_mask(value)
    array = _device.admit(value)
    if array.dtype.hasobject:
        raise cannot(f"an operand of the type {type(value).__name__}", "Use numbers and arrays.")
    return array


def values_of(operands: Sequence[Any], is_power: bool = False) -> tuple[Trace, list[Value]]:
    """The trace, and what some symbols, numbers and arrays are on its tape."""
    trace: Any = holder()
    tape, values = trace and trace.tape, []
    for operand in operands:
        if isinstance(operand, Handle) and operand._tape is tape and tape:
            values.append(operand._value)
        elif type(operand) in _NUMBERS and tape:
            values.append(tape.number(operand, is_power and bool(values)))
        else:
            values.append(_value_of(operand, operands))
            if trace.tape is not tape:  # The trace has caught up.
                return values_of(operands, is_power)
    return trace, values


def _value_of(operand: object, beside: Sequence[object]) -> Value:
    for handle in (x for x in beside if isinstance(x, Handle)):
        handle._check_alive()
    trace = current_trace()
    if isinstance(operand, Handle):
        return operand._on_tape(trace)
    if isinstance(operand, DistArray):
        return _input(operand, trace)
    # The function may go on to change a plain array that it has captured or made.
    array = operand if isinstance(operand, np.generic) else plain_array(operand)
    if isinstance(array, np.ndarray) and not array.ndim:
        array = array[()]
    return _input(array, trace, may_change=True)


def _input(array: Any, trace: Trace, may_change: bool = False) -> Value:
    if isinstance(array, np.generic):
        return trace.tape.number(array)
    if _is_linked(array):  # It raises if it has gone stale.
        _ = array._local if isinstance(array, DistArray) else _device.bare(array)
    return trace.input(trace.snapshot(array) if may_change else array)


def _is_linked(array: Any) -> bool:
    if isinstance(array, DistArray):
        return (array if array._root is None else array._root)._link is not None
    return isinstance(array, Plane) and array._link is not None


class Handle:
    """The part of a symbol that is no arithmetic."""

    __slots__ = ("__weakref__", "_is_view", "_source", "_tape", "_trace", "_value")

    _trace: Trace
    _value: Value
    _tape: Tape | None
    """The tape that the value is on. None if each use has to look at the real array anew."""
    _source: Source | None
    _is_view: bool
    """Whether it is a view of its source, or of a variable."""

    @classmethod
    def _new(cls, trace: Trace, value: Value, source: Source | None = None) -> Self:
        self = object.__new__(cls)
        self._trace, self._value, self._source, self._is_view = trace, value, source, False
        self._tape = None if source and source.is_volatile else trace.tape
        trace.symbols.append(self)
        return self

    @classmethod
    def _of(cls, array: AnyArray | np.generic, trace: Trace, may_change: bool = False) -> Self:
        """The symbol of a real array. One that `may_change` is copied at each use."""
        value = trace.tape.number(array) if isinstance(array, np.generic) else trace.input(array)
        slot = value.variable.memory and value.variable.memory.slot
        whole = trace.tape.arrays[slot] if isinstance(slot, int) else array
        is_volatile = may_change or _is_linked(array)
        return cls._new(trace, value, Source(array, whole, may_change, is_volatile))

    @classmethod
    def _standing_for(cls, target: object) -> Self:
        """The symbol through which an array is assigned to."""
        if isinstance(target, cls):
            return target
        if not isinstance(target, DistArray) and not _device.is_array(target):
            raise TypeError(f"out must be an array, not {type(target).__name__}.")
        trace = current_trace()
        if not isinstance(target, DistArray):
            plain_array(target)
            trace.may_change_plain = True
        return cls._of(target, trace, may_change=not isinstance(target, DistArray))

    def _check_alive(self) -> None:
        """After its call, a symbol would be computed anew from what the arrays hold by then."""
        if not self._trace.is_open:
            raise cannot(
                "an array that a fused function has kept from a call, which has no values",
                "Return it from that call, and pass it to the next one as an argument.",
            )

    def _is_computed(self) -> bool:
        """Whether it is an ordinary new array on the present tape of this thread's trace."""
        is_current = self._tape is self._trace.tape and holder() is self._trace
        return is_current and self._source is None and self._value.mask is None

    def _view(self, operation: Callable[..., Value], option: object) -> Self:
        """The symbol for a function of `drafting` that gives a view."""
        if (trace := self._trace).tape is self._tape and holder() is trace:
            value = self._value
        else:
            self._check_alive()
            value = self._on_tape(trace := current_trace(), reads=False)
        view = self._new(trace, trace.tape.record(operation, value, option), self._source)
        view._is_view = True
        return view

    def _on_tape(self, trace: Trace, reads: bool = True) -> Value:
        """Its value on the present tape of `trace`."""
        if self._tape is trace.tape:
            return self._value
        if self._trace is not trace:
            self._trace.catch_up("another fused function uses one of its arrays")
        assert self._source is not None
        value = _input(self._source.array, trace, self._source.may_change and reads)
        if self._is_view:
            value = trace.tape.record(drafting.again, value, self._value)
        if self._trace is trace and not self._source.is_volatile:
            self._tape, self._value = trace.tape, value
            trace.symbols.append(self)
        return value

    def _settle(self, tape: Tape, arrays: dict[Variable, AnyArray]) -> None:
        """Take the real array of its variable, once the tape has run."""
        value, self._tape = self._value, None
        if self._source is not None:
            return
        array: Any = arrays[value.variable]
        if value.mask:
            array = array[..., arrays[value.mask.value.variable]]
        elif value.is_scalar:
            array = _device.put(array, "cpu")[()]
        self._source = Source(array, array, may_change=False, is_volatile=False)
        if value.mask:
            self._value = _input(array, self._trace)

    def _real(self) -> Any:
        """The real array that it stands for, once the trace has caught up."""
        self._check_alive()
        if self._source is None:
            self._trace.catch_up("another fused function uses one of its arrays")
        assert self._source is not None
        array, value = self._source.array, self._value
        if not self._is_view:
            return array
        if value.place is not None:
            order, index = index_of(value.place)
            whole = self._source.whole
            array = (whole if order == sorted(order) else whole.transpose(order))[(*index, ...)]
        return getattr(array, value.part) if value.part else array

    def _assign(
        self,
        value: object,
        is_out: bool = False,
        chosen: Handle | None = None,
        is_last: bool = False,
    ) -> None:
        """Assign to all of it, or else to the part of it that is `chosen` by a mask."""
        self._check_alive()
        while True:
            trace, (source, *masked) = values_of([value] if chosen is None else [value, chosen])
            tape, target = trace.tape, self._on_tape(trace, reads=False)
            if trace.tape is tape:
                break
        aliases = trace.aliases_of(target)
        if masked:
            tape.record(drafting.assign_chosen, target, source, aliases, *masked)
        else:
            tape.record(drafting.assign, target, source, is_out, aliases)
        trace.note_write(target, aliases, is_last)


@dataclass(slots=True)
class Source:
    """The real array of a symbol, or the one that it is a view of."""

    array: Any
    whole: Any
    """The input that the array is, or is a view of. The places of values count within that."""
    may_change: bool
    is_volatile: bool
    """Whether each use has to look at it anew, since it may change or go stale."""
