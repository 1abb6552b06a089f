"""Sorting, searching and writing by index, with NumPy's results on a GPU too."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from .blocks import of, put
from .choosing import cupy
from .protocol import Array
from .ufuncs import call

_ATOMIC_ADDS = (np.float32, np.float64, np.int32, np.int64, np.uint32, np.uint64)


def sort(block: Array, axis: int = -1) -> None:
    """Sort a C-ordered block in place."""
    if block.size:
        block.sort(axis)


def argsort(block: Array, axis: int = -1) -> Array:
    """A stable argsort: equal values keep their order, as they always do in CuPy."""
    if of(block) == "cpu":
        return block.argsort(axis, kind="stable")
    return block.argsort(axis) if block.size else cupy().empty(block.shape, np.intp)


def searchsorted(table: Array, values: Array, side: Literal["left", "right"]) -> Array:
    """Search on the device of `table`. CuPy's own reads before the start of an empty table."""
    if of(table) == "cpu":
        return table.searchsorted(values, side)
    if not table.size:
        return cupy().zeros(values.shape, np.intp)
    return cupy().searchsorted(table, put(values, "gpu"), side)


def write_at(
    ufunc: np.ufunc | None, block: Array, index: tuple[Array, ...], values: Array | None
) -> None:
    """``ufunc.at(block, index, values)``, or with no `ufunc` ``block[index] = values``.

    The index is one 1-D array for each of the first axes, with no negative entry, and `values` has
    a row for each entry. A GPU's threads would race where an entry repeats.
    """
    operands = () if values is None else (values,)
    if isinstance(block, np.ndarray):
        if ufunc is None:
            block[index] = values
        else:
            ufunc.at(block, index, *operands)
    elif not (block.size and index[0].size):
        return
    elif ufunc is np.add and values is not None and _adds_atomically(block, values):
        parts = ("real", "imag") if block.dtype.kind == "c" else ("real",)
        for part in parts:
            cupy().add.at(getattr(block, part), index, getattr(values, part))
    else:
        _write_in_turns(ufunc, block, index, operands)


def _adds_atomically(block: Array, values: Array) -> bool:
    return block.real.dtype in _ATOMIC_ADDS and np.can_cast(values.dtype, block.dtype, "same_kind")


def _write_in_turns(
    ufunc: np.ufunc | None, block: Array, index: tuple[Array, ...], operands: tuple[Array, ...]
) -> None:
    """Each turn takes one of the entries for each place. Of assignments only the last counts."""
    xp = cupy()
    places: Any = sum(
        i * int(np.prod(block.shape[a + 1 : len(index)])) for a, i in enumerate(index)
    )
    waiting = argsort(places)[:: -1 if ufunc is None else 1]
    while waiting.size:
        queued = xp.asarray(places)[waiting]
        is_next = xp.concatenate([xp.ones(1, bool), queued[1:] != queued[:-1]])
        turn = waiting[is_next]
        at, values = tuple(i[turn] for i in index), [operand[turn] for operand in operands]
        if ufunc is None:
            block[at] = values[0].astype(block.dtype, copy=False)
            return
        block[at] = call(ufunc, "gpu", [block[at], *values], {}).astype(block.dtype, copy=False)
        waiting = waiting[~is_next]
