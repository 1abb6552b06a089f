"""Many strided copies at once. On a GPU they are one launch, which packs for all peers."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .._geometry.boxes import Shape
from .blocks import address
from .choosing import cupy
from .protocol import Array

_THREADS = 256

_TABLE_WORDS = 500
"""The table is an argument of the kernel, so nothing is uploaded. Arguments may take 4 KiB."""

_SOURCE = """
struct Copy {{
    long long source, target, size;
    long long shape[{ndim}], source_strides[{ndim}], target_strides[{ndim}];
}};
struct Table {{ Copy copies[{capacity}]; }};
struct alignas({alignment}) Element {{ {part} parts[{parts}]; }};

// Each row of blocks makes one of the copies, with a thread for each element.
extern "C" __global__ void mpibridge_copy(const Table table, const double scale) {{
    const Copy& copy = table.copies[blockIdx.y];
    const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (thread >= copy.size) return;
    long long source = copy.source, target = copy.target;
    {index} rest = thread;
    for (int axis = {ndim} - 1; axis >= 0; axis--) {{
        const {index} length = copy.shape[axis];
        const long long position = axis ? rest % length : rest;
        source += position * copy.source_strides[axis];
        target += position * copy.target_strides[axis];
        rest /= length;
    }}
    Element element = *(const Element*)source;
    if ({scales}) for (int i = 0; i < {parts}; i++) element.parts[i] *= ({part})scale;
    *(Element*)target = element;
}}
"""


class Copy(NamedTuple):
    """A box of elements, with its strides in bytes at both ends."""

    shape: Shape
    source_strides: Shape
    target_strides: Shape


class Copier:
    """Makes `copies` of one number of axes, and multiplies by `scale`. None may be empty."""

    def __init__(
        self, copies: Sequence[Copy], dtype: np.dtype[np.generic], scale: float = 1
    ) -> None:
        self._itemsize, self._scale = dtype.itemsize, np.float64(scale)
        self._real_bytes = 0 if scale == 1 else np.dtype(dtype.char.lower()).itemsize
        self._ndim = len(copies[0].shape) if copies else 1
        strides = (stride for copy in copies for ends in copy[1:] for stride in ends)
        self._alignment = math.gcd(16, dtype.itemsize, *strides)
        rows = [(0, 0, math.prod(copy.shape), *itertools.chain(*copy)) for copy in copies]
        self._is_long = any(size >= 2**32 for _, _, size, *_ in rows)
        capacity, width = _table_shape(self._ndim)
        self._launches = []
        for first in range(0, len(rows), capacity):
            some = rows[first : first + capacity]
            table = np.zeros(1, [("copies", np.int64, (capacity, width))])
            filled = table["copies"][0, : len(some)]
            filled[...] = some
            grid = (-(-int(filled[:, 2].max()) // _THREADS), len(some))
            self._launches.append((slice(first, first + capacity), table, filled, grid))

    def __call__(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        """Queue the copies, between first elements at these addresses."""
        alignment = math.gcd(self._alignment, *sources, *targets)
        for some, table, filled, grid in self._launches:
            filled[:, 0], filled[:, 1] = sources[some], targets[some]
            kernel = _kernel(self._ndim, self._itemsize, alignment, self._real_bytes, self._is_long)
            kernel(grid, (_THREADS,), (table, self._scale))


def copying(pairs: Sequence[tuple[Array, Array]], add: bool = False) -> Callable[[], None]:
    """A function that copies or adds the first array of each pair to the second. None is empty."""

    def add_each() -> None:
        for source, target in pairs:
            target += source

    def copy_each() -> None:
        for source, target in pairs:
            target[...] = source

    if add or not pairs or isinstance(pairs[0][0], np.ndarray):
        return add_each if add else copy_each
    launches = []
    for kind in {(source.dtype, source.ndim) for source, _ in pairs}:
        alike = [pair for pair in pairs if (pair[0].dtype, pair[0].ndim) == kind]
        copier = Copier([Copy(old.shape, old.strides, new.strides) for old, new in alike], kind[0])
        launches.append((copier, [[address(pair[end]) for pair in alike] for end in (0, 1)], alike))

    def launch_each() -> None:
        for copier, addresses, _kept_alive in launches:
            copier(*addresses)

    return launch_each


def _table_shape(ndim: int) -> tuple[int, int]:
    width = 3 + 3 * ndim
    return _TABLE_WORDS // width, width


@functools.cache
def _kernel(
    ndim: int, itemsize: int, alignment: int, real_bytes: int, is_long: bool
) -> Callable[..., None]:
    """A kernel that scales real numbers of `real_bytes` each, or copies bytes if that is 0."""
    source = _SOURCE.format(
        ndim=ndim,
        capacity=_table_shape(ndim)[0],
        alignment=alignment,
        part={0: "unsigned char", 4: "float", 8: "double"}[real_bytes],
        parts=itemsize // (real_bytes or 1),
        scales="true" if real_bytes else "false",
        index="unsigned long long" if is_long else "unsigned",  # A GPU divides 32 bits much faster.
    )
    kernel: Callable[..., None] = cupy().RawKernel(source, "mpibridge_copy")
    return kernel
