"""NumPy's functions of blocks, other than ufuncs, whose values CuPy's own would not give."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .blocks import of, xp_of
from .choosing import cupy
from .protocol import Array
from .ufuncs import call

_ENOUGH_BLOCKS = 2**10
"""So many thread blocks keep a whole GPU busy."""

_LEAST_PART = 2**11
"""A shorter part of a reduction would not be worth a thread block."""


def _on_cpu(*operands: object) -> bool:
    return all(of(operand) != "gpu" for operand in operands)


def where(condition: Array, x: Any, y: Any) -> Array:
    if _on_cpu(condition, x, y):
        return np.where(condition, x, y)
    xp, dtype = cupy(), np.result_type(*(getattr(v, "dtype", v) for v in (x, y)))
    x, y = (v if of(v) else np.array(v).astype(dtype)[()] for v in (x, y))
    return xp.where(xp.asarray(condition), x, y)


def clip(block: Any, low: Any, high: Any) -> Array:
    """As `numpy.clip`. CuPy's own drops a NaN that is a bound."""
    if _on_cpu(block, low, high):
        return np.clip(block, low, high)
    result = block = cupy().asarray(block)
    for ufunc, bound in clipping(block.dtype, low, high):
        result = call(ufunc, "gpu", [result, bound], {})
    return result.copy() if result is block else result


def clipping(
    dtype: np.dtype[np.generic], low: object, high: object
) -> list[tuple[np.ufunc, object]]:
    """The ufuncs that clip an array of `dtype`, each with its bound."""
    if dtype.kind in "iu":  # NumPy passes over a bound that no such integer can reach.
        limits = np.iinfo(dtype.name)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    return [pair for pair in ((np.maximum, low), (np.minimum, high)) if pair[1] is not None]


def angle(block: Array, deg: bool) -> Array:
    """As `numpy.angle`. CuPy's own goes by a real number's sign, and so fails -0.0 and NaN."""
    if _on_cpu(block) or block.dtype.kind != "f":
        return xp_of(block).angle(block, deg)
    radians = call(np.arctan2, "gpu", [0, block], {})
    return radians * (180 / math.pi) if deg else radians


def call_on_block(
    original: Callable[..., Array], others: list[Array], position: int, block: Array
) -> Array:
    """Call a NumPy function with a block at `position` among `others`, which are on the host.

    On a GPU it calls CuPy's function of that name, and casts the result to NumPy's dtype.
    """

    def call_with(function: Callable[..., Array], tables: list[Array], values: Array) -> Array:
        return function(*tables[:position], values, *tables[position:])

    if _on_cpu(block):
        return call_with(original, others, block)
    xp, dtype = cupy(), call_with(original, others, np.zeros(1, block.dtype)).dtype
    if not block.size:
        return xp.empty(block.shape, dtype)
    tables = [xp.asarray(x) if np.ndim(x) else x for x in others]
    result = call_with(getattr(xp, original.__name__), tables, xp.ascontiguousarray(block))
    return result.astype(dtype, copy=False)


def first_extreme(name: str, block: Array, axis: int | None) -> Array:
    """``argmin`` or ``argmax``, with the axes kept. CuPy's may find any NaN, not the first."""
    xp = xp_of(block)
    if axis is not None and block.dtype.kind != "c" and _parts_wanted(block, (axis,)) > 1:
        length = block.shape[axis]
        numbers = xp.arange(length, dtype=np.min_scalar_type(length))
        numbers = numbers.reshape(length, *[1] * (block.ndim - 1 - axis))
        is_extreme = (block == reduce(name, block, (axis,))) | (block != block)
        return reduce("min", xp.where(is_extreme, numbers, length), (axis,)).astype(np.intp)
    if axis is None and not _on_cpu(block):
        block = xp.ascontiguousarray(block)  # See `_parts_wanted`.
    index = getattr(xp, "arg" + name)(block, axis=axis, keepdims=True)
    if _on_cpu(block) or block.dtype.kind not in "fc":
        return index
    nans = xp.isnan(block)
    return xp.where(nans.any(axis, keepdims=True), nans.argmax(axis, keepdims=True), index)


@functools.cache
def _running_product() -> Callable[..., Array]:
    """A thread for each line of a C-ordered block, whose `length` elements lie `step` apart."""
    code = """
        ptrdiff_t at = i / step * step * length + i % step;
        for (ptrdiff_t j = 1; j < length; j++, at += step) {
            block[at + step] = block[at] * block[at + step];
        }
    """
    return cupy().ElementwiseKernel(
        "int64 length, int64 step", "raw T block", code, "mpibridge_cumprod"
    )


def scan(name: str, block: Array, axis: int) -> None:
    """``cumsum`` or ``cumprod`` of a C-ordered block, in place.

    CuPy multiplies as a tree. Two large factors then overflow where the running product is zero.
    """
    if not _on_cpu(block) and name == "cumsum" and block.dtype == np.float16:
        block[...] = block.cumsum(axis, np.float32)  # Half-precision sums could overflow too.
    elif _on_cpu(block) or name == "cumsum" or block.dtype.kind not in "fc":
        getattr(xp_of(block), name)(block, axis=axis, dtype=block.dtype, out=block)
    elif block.size:
        length, step = block.shape[axis], math.prod(block.shape[axis + 1 :])
        _running_product()(length, step, block.reshape(-1), size=block.size // length)


def reduce(name: str, block: Array, axes: tuple[int, ...], **options: object) -> Array:
    """A reduction that keeps its axes. On a GPU, one with few results is done in parts first."""
    xp = xp_of(block)
    function = functools.partial(getattr(xp, name), keepdims=True, **options)
    if (parts := _parts_wanted(block, axes)) < 2:
        return function(block, axis=axes)
    # The outer axes count out the parts. The next one is cut into pieces to make up the rest.
    axis, *inner = sorted(axes, key=lambda axis: -abs(block.strides[axis]))
    while inner and block.shape[axis] < parts:
        parts, axis = -(-parts // block.shape[axis]), inner.pop(0)
    length, before = block.shape[axis], (slice(None),) * axis
    piece = 1 << (max(length // parts, 1).bit_length() - 1)
    whole = length - length % piece
    shape = (*block.shape[:axis], whole // piece, piece, *block.shape[axis + 1 :])
    within = (axis + 1, *(other + (other > axis) for other in inner))
    partial = function(block[(*before, slice(whole))].reshape(shape), axis=within).squeeze(axis + 1)
    if whole < length:
        rest = function(block[(*before, slice(whole, None))], axis=(axis, *inner))
        partial = xp.concatenate([partial, rest], axis)
    return function(partial, axis=axes)


def _parts_wanted(block: Array, axes: Sequence[int]) -> int:
    """Into how many parts to cut the work for each result, to fill a GPU.

    CuPy gives each result a thread block, or one to 32 results if some lie side by side. Only
    for all of a contiguous array does it use the whole GPU by itself.
    """
    if _on_cpu(block) or not block.size or (len(axes) == block.ndim and block.flags.c_contiguous):
        return 1
    length = math.prod(block.shape[axis] for axis in axes)
    step = min((abs(block.strides[axis]) for axis in axes if block.shape[axis] > 1), default=0)
    inside = [n for n, stride in zip(block.shape, block.strides, strict=True) if abs(stride) < step]
    together = 32 if math.prod(inside) > 1 else 1
    wanted = -(-_ENOUGH_BLOCKS * together * length // block.size)
    return min(wanted, length * together // _LEAST_PART, length // 2)
