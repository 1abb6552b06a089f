"""The operations of a call so far. A call that repeats an earlier one only looks them up."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _device
from .._array import AnyArray, DistArray
from .._device import Array
from . import drafting, promotion
from .drafting import Draft, Value, Variable
from .graph import Home, Memory, Node, Store

MOST_OPERATIONS = 100_000

_INTEGER_BITS = (7, 8, 15, 16, 31, 32, 63, 64, 1023)
"""What each dtype has for the size of an integer."""

_INPUTS = (drafting.array, drafting.number, drafting.view, drafting.again)


class Effect(NamedTuple):
    stores: list[Store]
    changes: dict[Variable, Node]


class Step:
    """An operation that has followed a certain sequence of others."""

    __slots__ = ("count", "effect", "result")

    def __init__(self, result: Any, effect: Effect | None, count: int) -> None:
        self.result, self.effect, self.count = result, effect, count


_START = Step(None, None, 0)

_steps: dict[tuple[object, ...], Step] = {}
"""By the step before, the operation, and its operands."""

_MOST_STEPS = 2**15
"""All are forgotten once there are so many more than the present tape may need."""


class Tape:
    """The `last` step stands for all that was recorded. The rest is this call's own."""

    __slots__ = ("arrays", "blocks", "current", "known", "last", "numbers", "stores", "written")

    def __init__(self) -> None:
        self.last = _START
        self.arrays: list[AnyArray] = []
        self.blocks: list[Array] = []
        self.numbers: list[complex | np.generic] = [*promotion.CONSTANTS]
        self.known: dict[int, tuple[Value, AnyArray]] = {}
        """The inputs and the views of them that were given, by their id."""
        self.current: dict[Variable, Node] = {}
        self.stores: list[Store] = []
        self.written: dict[Variable, tuple[Variable, ...]] = {}
        """The inputs that are assigned to, each with the others that share its memory."""

    def record(self, *operation: Any) -> Any:
        """The result of a function of `drafting`, which is followed by its hashable arguments."""
        key = self.last, operation
        step = self.last = _steps.get(key) or self._learn(key, *operation)
        if step.effect:
            self.stores += step.effect.stores
            self.current |= step.effect.changes
        return step.result

    def _learn(self, key: tuple[object, ...], operation: Callable[..., Any], *args: Any) -> Step:
        count = self.last.count + (operation not in _INPUTS)
        if count > MOST_OPERATIONS:
            raise ValueError(
                f"mpibridge.fuse takes functions of up to {MOST_OPERATIONS:,} operations, and this "
                "one has more. Move its loop out of the function, and fuse the loop's body."
            )
        draft = Draft(self.current)
        result = operation(draft, *args)
        effect = Effect(draft.stores, draft.changes) if draft.stores or draft.changes else None
        if len(_steps) > _MOST_STEPS + count + len(self.numbers) + 2 * len(self.known):
            _steps.clear()
        step = _steps[key] = Step(result, effect, count)
        return step

    def number(self, value: Any, is_exponent: bool = False) -> Value:
        """Numbers take one path if they differ in nothing that NumPy's rules look at."""
        kind: object = type(value)
        if kind is int:
            bits = (~value if value < 0 else value).bit_length()
            kind = value < 0, bisect.bisect_left(_INTEGER_BITS, bits)
        elif kind is not float and kind is not complex:
            kind = value.dtype, value.dtype.kind == "i" and value < 0
        if is_exponent:
            kind = kind, value in promotion.SIMPLE_EXPONENTS and value
        key = self.last, kind
        step = _steps.get(key) or self._learn(key, drafting.number, len(self.numbers), value)
        self.numbers.append(value)
        self.last = step
        return step.result

    def array(self, array: AnyArray, block: Array) -> Value:
        """A new input."""
        layout = array._layout if isinstance(array, DistArray) else None
        gpu = None if type(block) is np.ndarray else _device.gpu_of(block)
        is_aligned = gpu is not None or block.flags.aligned
        key = self.last, id(layout), block.shape, block.dtype, block.strides, gpu, is_aligned
        if (step := _steps.get(key)) is None:
            home, slot = Home(layout, gpu, layout._group if layout else None), len(self.arrays)
            memory = Memory(array.shape, block.dtype, home, slot, block.strides, is_aligned)
            step = self._learn(key, drafting.array, memory)
        self.arrays.append(array)
        self.blocks.append(block)
        self.last = step
        return step.result

    def view(self, whole: Value, view: DistArray) -> Value:
        """A view of an input, which was made outside of the function."""
        key = self.last, whole, view._place, id(view._layout)
        operands = whole, view._place, view._layout
        step = self.last = _steps.get(key) or self._learn(key, drafting.view, *operands)
        return step.result

    def sharing(self, array: AnyArray, block: Array, among: Sequence[Variable]) -> list[Variable]:
        """The inputs that may have elements of `array`. Ranks with empty blocks find the same."""
        root = root_of(array)
        slots = ((x, x.memory.slot) for x in among if x.memory and x.memory.slot is not None)
        return [
            variable
            for variable, slot in slots
            if root_of(self.arrays[slot]) is root or _device.overlap(self.blocks[slot], block)
        ]


def root_of(array: AnyArray) -> AnyArray:
    return array._root if isinstance(array, DistArray) and array._root is not None else array
