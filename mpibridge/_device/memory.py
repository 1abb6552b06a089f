"""Raw memory: allocating it aligned, and viewing it as arrays."""

from __future__ import annotations

import math
import types
from typing import Literal, overload

import numpy as np
from numpy.typing import DTypeLike

from .._base.choices import Device
from .._geometry.boxes import Shape
from .blocks import address, may_overlap
from .choosing import cupy
from .protocol import Array, GpuArray

_CACHE_LINE = 64


@overload
def aligned(shape: Shape, dtype: DTypeLike, device: Literal["gpu"]) -> GpuArray: ...
@overload
def aligned(shape: Shape, dtype: DTypeLike, device: Device = "cpu") -> Array: ...
def aligned(shape: Shape, dtype: DTypeLike, device: Device = "cpu") -> Array:
    """An empty array that starts on a cache line, which `numpy.empty` does not promise."""
    if device == "gpu":
        return cupy().empty(shape, dtype)
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)


def spanned(block: Array) -> Array:
    """A contiguous array over all the memory of a block with positive strides, for `view`."""
    if block.flags.c_contiguous or not isinstance(block, np.ndarray):
        return block
    last = sum((n - 1) * stride for n, stride in zip(block.shape, block.strides, strict=True))
    return np.lib.stride_tricks.as_strided(block, (last // block.itemsize + 1,), (block.itemsize,))


def view(memory: Array, shape: Shape, dtype: DTypeLike, offset: int, strides: Shape) -> Array:
    if isinstance(memory, np.ndarray):
        return np.ndarray(shape, dtype, memory, offset, strides)
    return cupy().ndarray(shape, dtype, memory.data + offset, strides)


def clear(block: Array) -> None:
    has_rows = isinstance(block, np.ndarray) and block.strides[-1] == block.itemsize
    (block.view(np.uint8) if has_rows else block)[...] = 0  # NumPy is faster on bytes.


def overlap(one: Array, other: Array) -> bool:
    """Whether two arrays share memory. True also if it would take long to find out."""
    if not (isinstance(one, np.ndarray) and isinstance(other, np.ndarray)):
        if not may_overlap(one, other):
            return False
        one, other = _addresses_of(one), _addresses_of(other)
    return bool(np.may_share_memory(one, other, max_work=1000))  # type: ignore[arg-type]


def _addresses_of(block: Array) -> Array:
    """A NumPy array at a CuPy array's addresses, which must not be read."""
    interface = {"data": (address(block), True), "typestr": f"V{block.itemsize}"}
    interface |= {"shape": block.shape, "strides": block.strides}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))


def same_elements(one: Array, other: Array) -> bool:
    """Whether each index means the same memory in both."""
    if one is other:
        return True
    if (one.shape, one.dtype, address(one)) != (other.shape, other.dtype, address(other)):
        return False
    return all(
        n == 1 or a == b for n, a, b in zip(one.shape, one.strides, other.strides, strict=True)
    )
