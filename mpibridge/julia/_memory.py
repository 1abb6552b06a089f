"""Memory that one language owns and the other uses."""

from __future__ import annotations

import functools

import numpy as np

from .. import _device
from .._device import Array
from .._geometry.boxes import Shape
from ._bridge import CuArrayInfo, PencilArrayInfo, Value
from ._crossing import gpu_of
from ._session import bridge
from ._strides import Slice

_gpus: set[int] = set()
"""The GPUs whose memory both languages have."""


def wait_for_gpus() -> None:
    """Each language queues work on streams that the other knows nothing of."""
    for gpu in _gpus:
        _device.cupy().cuda.Device(gpu).synchronize()


@functools.cache
def type_name(dtype: np.dtype[np.generic]) -> str | None:
    """What MPIBridge.jl calls a dtype, if Julia has a type for it."""
    return dtype.name if dtype.kind in "biufc" and dtype.char not in "gG" else None


class _KeepAlive:
    """The allocations that Julia may still refer to.

    Julia's collector does not see their size, so a loop that passes new arrays would never make it
    run. We do, whenever the lent memory has doubled.
    """

    LEAST_BYTES = 2**28
    """Less than this is never worth a collection."""
    LOANS_BETWEEN_LOOKS = 1000

    def __init__(self) -> None:
        self._allocations: dict[int, Array] = {}
        self._bytes, self._limit, self._since_look = 0, self.LEAST_BYTES, 0

    def add(self, allocation: Array) -> int:
        """Keep `allocation` alive, and give the number of the loan."""
        self._since_look += 1
        if self._bytes > self._limit:
            self._collect()
        elif self._since_look > self.LOANS_BETWEEN_LOOKS:
            self._drop_dead()
        if id(allocation) not in self._allocations:
            self._allocations[id(allocation)] = allocation
            self._bytes += allocation.nbytes
        return id(allocation)

    def _drop_dead(self) -> None:
        alive = set(np.asarray(bridge().loans()).tolist())
        self._allocations = {n: lent for n, lent in self._allocations.items() if n in alive}
        self._bytes = sum(lent.nbytes for lent in self._allocations.values())
        self._since_look = 0

    def _collect(self) -> None:
        for full in (False, True):  # The quick collection finds only what died young.
            bridge().collect_garbage(full)
            self._drop_dead()
            if self._bytes <= self._limit // 2:
                break
        self._limit = max(self.LEAST_BYTES, 2 * self._bytes)


_keep_alive = _KeepAlive()


def lend(block: Array, part: Slice | None) -> Value:
    """A Julia array over `block`, which is dense, or else that `part` of its allocation.

    The block's axes run from the slowest to the fastest, so Julia's dimensions are their reverse.
    """
    julia, allocation, gpu = bridge(), _device.owner(block), gpu_of(block)
    if gpu >= 0:
        _gpus.add(gpu)
    what = _keep_alive.add(allocation), type_name(block.dtype) or "", gpu
    if part is None:
        return julia.borrow(*what, _device.address(block), *block.shape[::-1])
    array = julia.borrow(*what, _device.address(allocation), *part.dims)
    array = julia.slice(array, *(n for r in part.ranges for n in (r.start, r.step, len(r))))
    return array if sorted(part.axes) == list(part.axes) else julia.reorder(array, *part.axes)


def borrow(description: PencilArrayInfo) -> Array:
    """The block of a PencilArray over Julia's memory, which it keeps alive."""
    dense, offset, size, strides = description.block
    flat = (
        _on_gpu(CuArrayInfo(*dense)) if isinstance(dense, tuple) else np.asarray(dense).ravel("F")
    )
    if flat.dtype.hasobject:
        raise TypeError("NumPy has no dtype for its elements.")
    # Julia's dimension d is the axis that is d-th fastest.
    dimensions = [description.order[::-1].index(axis) for axis in range(len(size))]
    shape: Shape = tuple(size[d] for d in dimensions)
    steps = tuple(strides[d] * flat.itemsize for d in dimensions)
    if 0 in shape:
        return _device.xp_of(flat).empty_like(flat, shape=shape)
    if isinstance(flat, np.ndarray):
        return np.ndarray(shape, flat.dtype, flat, offset * flat.itemsize, steps)
    return _device.cupy().lib.stride_tricks.as_strided(flat[offset:], shape, steps)


def _on_gpu(array: CuArrayInfo) -> Array:
    if array.dtype == "object":
        return np.empty(0, object)
    _gpus.add(array.gpu)
    if array.length == 0:  # It has no address.
        with _device.cupy().cuda.Device(array.gpu):
            return _device.cupy().empty(0, array.dtype)
    return _device.foreign(array.address, (array.length,), array.dtype, array.gpu, array.array)
