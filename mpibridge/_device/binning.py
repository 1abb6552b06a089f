"""Adding many values into few bins."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from .by_value import write_at
from .choosing import cupy
from .protocol import Array

_SHARED_BYTES = 48 * 2**10
"""What a thread block may have of shared memory on every GPU."""

_THREADS, _MOST_BLOCKS = 256, 2**10

_SOURCE = """
// Each block adds into its own copy of the totals, so that few additions go to global memory.
// A complex bin has two parts. Without weights each value counts 1.
extern "C" __global__ void mpibridge_bins(
    T* totals, int size, int parts, const long long* bins, const T* weights, long long count
) {
    extern __shared__ T own[];
    for (int at = threadIdx.x; at < size; at += blockDim.x) own[at] = 0;
    __syncthreads();
    const long long step = (long long)gridDim.x * blockDim.x;
    for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += step) {
        for (int part = 0; part < parts; part++) {
            atomicAdd(&own[bins[i] * parts + part], weights ? weights[i * parts + part] : T(1));
        }
    }
    __syncthreads();
    for (int at = threadIdx.x; at < size; at += blockDim.x) {
        if (own[at] != 0) atomicAdd(&totals[at], own[at]);
    }
}
"""


def add_to_bins(totals: Array, bins: Array, weights: Array | None = None) -> None:
    """``np.add.at(totals, bins, weights)``, or of ones. `totals` is contiguous and has each bin."""
    if weights is not None:
        weights = weights.astype(totals.dtype, copy=False).ravel()
    is_small = totals.size <= bins.size
    if isinstance(totals, np.ndarray):
        if is_small and (weights is None or weights.dtype == np.float64):  # bincount is faster.
            totals += np.bincount(bins, weights, totals.size)
        else:
            np.add.at(totals, bins, 1 if weights is None else weights)
    elif is_small and 0 < totals.nbytes <= _SHARED_BYTES and totals.real.itemsize == 8:
        _add_in_shared_memory(totals, cupy().ascontiguousarray(bins, np.int64), weights)
    else:
        ones = cupy().broadcast_to(cupy().ones(1, totals.dtype), bins.shape)
        write_at(np.add, totals, (bins,), ones if weights is None else weights)


def _add_in_shared_memory(totals: Array, bins: Array, weights: Array | None) -> None:
    size, parts = totals.nbytes // 8, totals.itemsize // 8
    # A block takes many more values than it has bins to clear and to add up.
    blocks = min(-(-bins.size // (8 * max(_THREADS, size))), _MOST_BLOCKS)
    given = np.uintp(0) if weights is None else cupy().ascontiguousarray(weights)
    arguments = totals, np.int32(size), np.int32(parts), bins, given, np.int64(bins.size)
    _kernel(totals.dtype.kind in "iu")((blocks,), (_THREADS,), arguments, shared_mem=totals.nbytes)


@functools.cache
def _kernel(is_integer: bool) -> Callable[..., None]:
    source = f"typedef {'unsigned long long' if is_integer else 'double'} T;{_SOURCE}"
    kernel: Callable[..., None] = cupy().RawKernel(source, "mpibridge_bins")
    return kernel
