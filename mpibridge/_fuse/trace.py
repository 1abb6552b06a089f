"""The state of one run of a fused function on symbols."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import numpy as np

from .. import _device
from .._array import held
from .._device import Array

MOST_STEPS = 100_000

current: ContextVar[Trace | None] = ContextVar("trace", default=None)


class Trace:
    """A formula reads its inputs only after the trace, so the trace guards their values."""

    def __init__(self) -> None:
        self.is_open = True
        self._steps = 0
        self._copies: dict[int, Array] = {}

    def count_step(self) -> None:
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise ValueError(
                f"mpibridge.fuse takes formulas of up to {MOST_STEPS:,} operations, and this one "
                "has more. Move its loop out of the function, and fuse the loop's body."
            )

    def snapshot(self, array: Array) -> Array:
        """A copy of a plain array's present values. Uses with no change between share one copy."""
        with _device.current(array):
            copy = self._copies.get(id(array))
            if copy is None or not _same_bits(copy, array):
                copy = self._copies[id(array)] = array.copy(order="K")
        return copy


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Run the body in a new trace, whose symbols are refused once it has ended."""
    trace = Trace()
    tokens = current.set(trace), held.owners.set(dict(held.owners.get() or {}))
    try:
        yield
    finally:
        trace.is_open = False
        current.reset(tokens[0])
        held.owners.reset(tokens[1])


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
