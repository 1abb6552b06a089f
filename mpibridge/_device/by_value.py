"""Sorting, searching and writing by index, with NumPy's results on a GPU too."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from .blocks import of, put
from .choosing import cupy
from .protocol import Array

_ATOMIC_ADDS = (np.float32, np.float64, np.int32, np.int64, np.uint32, np.uint64)

_STEPS: dict[np.ufunc | None, str] = {
    np.maximum: "x > y || x != x ? x : y",
    np.minimum: "x < y || x != x ? x : y",
    np.fmax: "x >= y || y != y ? x : y",
    np.fmin: "x <= y || y != y ? x : y",
    np.add: "x + y",
    np.subtract: "x - y",
    np.multiply: "x * y",
    np.divide: "x / y",
    np.bitwise_and: "x & y",
    np.bitwise_or: "x | y",
    np.bitwise_xor: "x ^ y",
    np.logical_and: "x && y",
    np.logical_or: "x || y",
    np.logical_xor: "!x != !y",
}
"""The ufuncs whose ``at`` runs on a GPU, for real numbers, in CUDA C++."""


def sort(block: Array, axis: int = -1) -> None:
    """Sort a C-ordered block in place."""
    if block.size:
        if _is_sorted_by_bits(block):
            cupy().copyto(block, np.nan, where=block != block)
        block.sort(axis)


def argsort(block: Array, axis: int = -1) -> Array:
    """A stable argsort: equal values keep their order, as they always do in CuPy."""
    if of(block) == "cpu":
        return block.argsort(axis, kind="stable")
    if not block.size:
        return cupy().empty(block.shape, np.intp)
    if _is_sorted_by_bits(block):
        block = cupy().where(block != block, block.dtype.type(np.nan), block)
    return block.argsort(axis)


def _is_sorted_by_bits(block: Array) -> bool:
    """CUDA's radix sort tells NaNs apart, and puts those first whose sign bit is set."""
    return of(block) == "gpu" and block.ndim == 1 and block.dtype in (np.float32, np.float64)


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
        _write_in_order(ufunc, block, index, operands)


def _adds_atomically(block: Array, values: Array) -> bool:
    return block.real.dtype in _ATOMIC_ADDS and np.can_cast(values.dtype, block.dtype, "same_kind")


def _write_in_order(
    ufunc: np.ufunc | None, block: Array, index: tuple[Array, ...], operands: tuple[Array, ...]
) -> None:
    """A stable sort brings the entries for each place together, in the order that they were in."""
    xp, places = cupy(), index[0].astype(np.intp, copy=False)
    for length, entries in zip(block.shape[1:], index[1:], strict=False):
        places = places * length + entries
    order, row = argsort(places), block.shape[len(index) :]
    operands = tuple(xp.broadcast_to(values, (order.size, *row)) for values in operands)
    if ufunc in _STEPS and ufunc is not None:
        dtype, *others = ufunc.resolve_dtypes((block.dtype, operands[0].dtype, None))
        if dtype == others[0] and not {dtype.char, block.dtype.char} & set("eFD"):
            values, width = operands[0].astype(dtype, copy=False), math.prod(row)
            _stepping(ufunc)(places, order, values, width, block, size=values.size)
            return
    queued = places[order]
    last = order[xp.concatenate([queued[1:] != queued[:-1], xp.ones(1, bool)])]
    at = tuple(entries[last] for entries in index)
    if ufunc is None:
        block[at] = operands[0][last].astype(block.dtype, copy=False)
        return
    # NumPy takes the rare ufuncs, on a copy of just the rows that they change.
    rows, numbers = put(block[at], "cpu"), put(searchsorted(places[last], places, "left"), "cpu")
    ufunc.at(rows, numbers, *(put(values, "cpu") for values in operands))
    block[at] = put(rows, "gpu")


@functools.cache
def _stepping(ufunc: np.ufunc) -> Callable[..., Any]:
    """The thread of a place's first entry goes through all of them, as NumPy does."""
    code = f"""
        const ptrdiff_t first = i / width, column = i % width, place = places[order[first]];
        if (first == 0 || places[order[first - 1]] != place) {{
            T value = block[place * width + column];
            for (ptrdiff_t at = first; at < order.size() && places[order[at]] == place; at++) {{
                const L x = value, y = values[(ptrdiff_t)order[at] * width + column];
                value = L({_STEPS[ufunc]});
            }}
            block[place * width + column] = value;
        }}
    """
    parameters = "raw int64 places, raw int64 order, raw L values, int64 width"
    return cupy().ElementwiseKernel(parameters, "raw T block", code, "mpibridge_at")
