"""Where a block lies, and moving and copying it."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
import zlib
from collections.abc import Callable
from types import ModuleType
from typing import Any, Literal, TypeGuard, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _geometry
from .._base import settings
from .._base.choices import Device, DeviceChoice
from . import choosing
from .choosing import cupy, gpus
from .protocol import Array, GpuArray

Same = TypeVar("Same", bound=Array)

_ON_THE_HOST = contextlib.nullcontext()

_CHECKSUM_TILE = 2**20


def resolve(device: DeviceChoice | None) -> Device:
    """Turn a ``device`` argument into "cpu" or "gpu". The latter is CuPy's current GPU."""
    wanted = settings.choice("DEVICE", "device", device)
    if wanted == "cpu" or (wanted == "auto" and not gpus().visible):
        return "cpu"
    if not gpus().visible:
        raise RuntimeError(f"device is 'gpu', but {gpus().reason}. 'auto' would use the CPU.")
    choosing.choose()
    return "gpu"


def namespace(device: Device) -> ModuleType:
    """The array module of a resolved device."""
    return np if device == "cpu" else cupy()


def of(block: object) -> Device | None:
    """The device of an array, or None for anything else."""
    if isinstance(block, np.ndarray):
        return "cpu"
    return "gpu" if isinstance(block, getattr(sys.modules.get("cupy"), "ndarray", ())) else None


def is_array(value: object) -> TypeGuard[Array]:
    return isinstance(value, np.ndarray) or on_gpu(value)


def on_gpu(value: object) -> TypeGuard[GpuArray]:
    if isinstance(value, np.ndarray):
        return False
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def xp_of(block: object) -> ModuleType:
    """The array module of a block: NumPy for anything but a CuPy array."""
    return cupy() if of(block) == "gpu" else np


def as_bytes(block: Array) -> Array:
    """The bytes of a C-contiguous block, as a flat view."""
    return block.reshape(-1).view(np.uint8)


def byte_range(block: Array, start: int, stop: int) -> Array:
    """Some bytes of a C-contiguous block. On a GPU they may lie around it, in its allocation."""
    if isinstance(block, np.ndarray):
        return as_bytes(block)[start:stop]
    return cupy().ndarray(stop - start, np.uint8, block.data + start)


def gpu_of(block: Array) -> int | None:
    return None if isinstance(block, np.ndarray) else block.device.id


def gpu_at(address: int) -> int | None:
    """The GPU whose memory holds an address, or None for the host's."""
    runtime = cupy().cuda.runtime
    place = runtime.pointerGetAttributes(address)
    is_on_gpu = place.type in (runtime.memoryTypeDevice, runtime.memoryTypeManaged)
    return place.device if is_on_gpu else None


def current(block: Array | None) -> contextlib.AbstractContextManager[Any]:
    """A context in which CuPy works on the GPU of `block`."""
    return block.device if on_gpu(block) else _ON_THE_HOST


def here(device: Device) -> Callable[[], contextlib.AbstractContextManager[object]]:
    """Remember the current GPU. The result makes contexts in which that one is current again."""
    if device == "cpu":
        return contextlib.nullcontext
    return functools.partial(cupy().cuda.Device, cupy().cuda.Device().id)


@overload
def put(array: ArrayLike, device: Literal["cpu"]) -> NDArray[Any]: ...
@overload
def put(array: ArrayLike, device: Literal["gpu"]) -> GpuArray: ...
@overload
def put(array: ArrayLike, device: Device) -> Array: ...
def put(array: Any, device: Device) -> Array:
    """`array` on `device`: itself if it is there already, else a C-ordered copy."""
    if of(array) != "gpu":
        array = np.asarray(array)
        return array if device == "cpu" else cupy().asarray(array, order="C", blocking=True)
    if device == "gpu":
        return array
    with array.device:
        return opaque(array).get().view(array.dtype)


def opaque(block: Same) -> Same:
    """On a GPU, a view of records as raw bytes, since CuPy's kernels refuse unaligned fields."""
    if block.dtype.names is None or isinstance(block, np.ndarray):
        return block
    return block.view(f"V{block.dtype.itemsize}")


def check_kernels_take(block: Array) -> None:
    """Raise CuPy's error for unaligned records on all ranks, even with empty blocks."""
    if opaque(block) is not block:
        cupy().empty(3, block.dtype)[::2].copy()


def copy(block: Array) -> Array:
    """A C-ordered copy."""
    source = opaque(block)
    return block.copy(order="C") if source is block else source.copy(order="C").view(block.dtype)


def assign(target: Array, values: Array, where: Array | None = None) -> None:
    """``target[...] = values``, also where they overlap, which CuPy may leave to a plain memcpy."""
    if of(values) == "gpu":
        if values.dtype == target.dtype:
            target, values = opaque(target), opaque(values)
        same = (address(values), values.strides) == (address(target), target.strides)
        if not same and may_overlap(target, values):
            values = values.copy()
    if where is None:
        target[...] = values
    else:
        xp_of(target).copyto(target, values, "unsafe", where)


def checksum(block: Array) -> int:
    """A checksum of the bytes in C order, to tell whether an array has been changed."""
    return _summed(block, lambda tile: as_bytes(np.ascontiguousarray(tile)).data)


def checksum_of_values(block: Array) -> int:
    """A checksum that equal arrays share, though their pointers and padding may differ."""
    if block.dtype.names:
        parts = [checksum_of_values(block[name]) for name in block.dtype.names]
        return zlib.crc32(repr(parts).encode())
    if block.dtype.hasobject or block.dtype.type in (np.longdouble, np.clongdouble):
        return _summed(block, lambda tile: repr(tile.tolist()).encode())
    return checksum(block)


def _summed(block: Array, encode: Callable[[Array], bytes | memoryview]) -> int:
    """A tile at a time, so that a large array is never copied whole."""
    total, shape = 0, block.shape
    for box in (
        _geometry.tiles(shape, _geometry.tile_shape(shape, _CHECKSUM_TILE)) if block.size else ()
    ):
        total = zlib.crc32(encode(put(block[_geometry.view_index(box)], "cpu")), total)
    return total


def writeable(block: Array) -> bool:
    if isinstance(block, np.ndarray):
        return block.flags.writeable
    return not hasattr(block.data.mem, "read_only_view_of")


def owner(block: Array) -> Array:
    """The array that all views of this memory keep alive."""
    while is_array(block.base):
        block = block.base
    if on_gpu(block) and not writeable(block):
        return owner(block.data.mem.read_only_view_of)
    return block


def address(block: Array) -> int:
    return int(block.ctypes.data if isinstance(block, np.ndarray) else block.data.ptr)


def bounds(block: Array) -> tuple[int, int]:
    """The addresses of the first byte of a block with elements, and of the one after its last."""
    reaches = [(n - 1) * stride for n, stride in zip(block.shape, block.strides, strict=True)]
    start = address(block) + sum(min(reach, 0) for reach in reaches)
    return start, start + sum(map(abs, reaches)) + block.itemsize


def may_overlap(one: Array, other: Array) -> bool:
    """Whether the `bounds` meet. CuPy's own test misses memory that has come back by DLPack."""
    if not (on_gpu(one) and on_gpu(other)):
        return of(one) == of(other) and np.may_share_memory(one, other)
    if hasattr(one.data.mem, "pool") and hasattr(other.data.mem, "pool"):
        return bool(cupy().may_share_memory(one, other))
    (start, stop), (other_start, other_stop) = bounds(one), bounds(other)
    return bool(one.size and other.size) and start < other_stop and other_start < stop


def foreign(start: int, shape: tuple[int, ...], dtype: str, gpu: int, owner: object) -> Array:
    """A CuPy array over the Fortran-ordered memory of `owner`, which it keeps alive."""
    cuda, size = cupy().cuda, math.prod(shape) * np.dtype(dtype).itemsize
    pointer = cuda.MemoryPointer(cuda.UnownedMemory(start, size, owner, gpu), 0)
    return cupy().ndarray(shape, dtype, pointer, order="F")
