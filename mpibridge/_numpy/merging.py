"""Merging the sorted runs that a rank has received into one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable

import numpy as np

from .. import _device
from .._base import loops
from .._device import Array

FEWEST_COMPILED = 2**22
"""For fewer values, a compiled loop saves too little to be worth loading numba."""

# NumPy's merge branches on each comparison, which a CPU cannot predict. This one only counts.
_MERGE_TWO = """
def loop(left, right, out):
    i = j = 0
    while i < len(left) and j < len(right):
        a, b = left[i], right[j]
        right_is_next = (b < a) | (a != a)  # NaNs come last.
        out[i + j] = b if right_is_next else a
        i += 1 - right_is_next
        j += right_is_next
    for rest in range(i, len(left)):
        out[rest + j] = left[rest]
    for rest in range(j, len(right)):
        out[len(left) + rest] = right[rest]
"""


@functools.cache
def _merge_two(dtype: np.dtype[np.generic]) -> loops.Compiled:
    line = f"{dtype.name}[::1]"
    return loops.compiled("merge", _MERGE_TWO, f"void({line}, {line}, {line})")


def _is_compiled(values: Array) -> bool:
    is_number_of_numba = values.dtype.kind in "iu" or values.dtype.char in "fd"
    pays = values.size >= FEWEST_COMPILED and is_number_of_numba and values.dtype.isnative
    return pays and loops.can_compile()


def merged(values: Array, runs: Iterable[slice]) -> Array:
    """`values` in order. It consists of the sorted `runs`, and is overwritten."""
    if _device.of(values) == "gpu":
        _device.sort(values)
        return values
    if not _is_compiled(values):
        values.sort(kind="stable")  # A stable sort finds the runs by itself.
        return values
    ends, spare = [0, *(run.stop for run in runs)], np.empty_like(values)
    while len(ends) > 2:
        if len(ends) % 2 == 0:  # The last run has no partner, and is merged with an empty one.
            ends.append(ends[-1])
        for (start, stop), middle in zip(itertools.pairwise(ends[::2]), ends[1::2], strict=True):
            _merge_two(values.dtype)(values[start:middle], values[middle:stop], spare[start:stop])
        values, spare, ends = spare, values, ends[::2]
    return values
