"""All that differs between NumPy and CuPy. No other module imports CuPy."""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _settings

Array = Any
"""A NumPy or a CuPy array."""

_ON_THE_HOST = contextlib.nullcontext()
_uploading: list[tuple[Any, NDArray[Any]]] = []


def cupy(module: str = "cupy") -> Any:
    """CuPy, or another of its modules."""
    return sys.modules.get(module) or importlib.import_module(module)


class Gpus(NamedTuple):
    """How many GPUs this process can use; if none, why."""

    visible: int
    reason: str = ""


@functools.cache
def gpus() -> Gpus:
    try:
        count = cupy().cuda.runtime.getDeviceCount()
    except ImportError as error:
        if error.name == "cupy":
            return Gpus(0, "CuPy is not installed: install mpibridge's extra cuda12 or cuda13")
        return Gpus(0, f"CuPy fails to load: {error.__cause__ or error}")
    except RuntimeError as error:
        return Gpus(0, f"CuPy finds no GPU ({error}): check nvidia-smi and CUDA_VISIBLE_DEVICES")
    return Gpus(count, "" if count else "CuPy finds no GPU: check CUDA_VISIBLE_DEVICES")


def own_gpu() -> int:
    """The GPU of this rank's number on its node. A sole visible GPU is that of every rank."""
    launch, mpi, visible = _settings.launch(), sys.modules.get("mpi4py.MPI"), gpus().visible
    if launch:
        return launch.local_rank % visible
    if visible > 1 and mpi and mpi.Is_initialized() and mpi.COMM_WORLD.size > 1:
        raise RuntimeError(
            "this launcher does not say which rank of its node a process is, so all would take "
            "the same GPU. Show each rank one GPU, through CUDA_VISIBLE_DEVICES."
        )
    return 0


def resolve(device: str | None) -> str:
    """Turn a ``device`` argument into "cpu" or "gpu", and make this rank's GPU the current one."""
    device = _settings.choice("DEVICE", "device", device)
    if device == "cpu" or (device == "auto" and not gpus().visible):
        return "cpu"
    if not gpus().visible:
        raise RuntimeError(f"device is 'gpu', but {gpus().reason}. 'auto' would use the CPU.")
    cupy().cuda.Device(own_gpu()).use()
    return "gpu"


def namespace(device: str) -> ModuleType:
    """The array module of a resolved device."""
    return np if device == "cpu" else cupy()


def of(block: object) -> str | None:
    """The device of an array, or None for anything else."""
    if isinstance(block, np.ndarray):
        return "cpu"
    return "gpu" if isinstance(block, getattr(sys.modules.get("cupy"), "ndarray", ())) else None


def xp_of(block: object) -> ModuleType:
    """The array module of a block: NumPy for anything but a CuPy array."""
    return cupy() if of(block) == "gpu" else np


def as_bytes(block: Array) -> Array:
    """The bytes of a C-contiguous block, as a flat view."""
    return block.reshape(-1).view(np.uint8)


def gpu_of(block: Array) -> int | None:
    return None if isinstance(block, np.ndarray) else block.device.id


def current(block: Array) -> contextlib.AbstractContextManager[Any]:
    """A context in which CuPy works on the GPU of `block`."""
    return _ON_THE_HOST if isinstance(block, np.ndarray) else block.device


def put(array: Array, device: str) -> Array:
    """`array` on `device`: itself if it is there already, else a C-ordered copy."""
    if of(array) != "gpu":
        array = np.asarray(array)
        return array if device == "cpu" else cupy().asarray(array, order="C", blocking=True)
    if device == "gpu":
        return array
    with array.device:
        return array.get()


def writeable(block: Array) -> bool:
    return block.flags.writeable if isinstance(block, np.ndarray) else True


def address(block: Array) -> int:
    return int(block.ctypes.data if isinstance(block, np.ndarray) else block.data.ptr)


def foreign(start: int, shape: tuple[int, ...], dtype: str, gpu: int, owner: object) -> Array:
    """A CuPy array over the Fortran-ordered memory of `owner`, which it keeps alive."""
    cuda, size = cupy().cuda, math.prod(shape) * np.dtype(dtype).itemsize
    pointer = cuda.MemoryPointer(cuda.UnownedMemory(start, size, owner, gpu), 0)
    return cupy().ndarray(shape, dtype, pointer, order="F")


def settle(block: Array) -> None:
    """Wait for the current stream, before code that knows nothing of it gets `block`."""
    if of(block) == "gpu":
        stream().synchronize()


def call(ufunc: np.ufunc, device: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    """Call a NumPy or SciPy ufunc. CuPy's know no ``order`` and no ``where``."""
    if device == "cpu":
        return ufunc(*inputs, **{"order": "K" if "out" in options else "C", **options})
    xp = cupy()
    function = getattr(xp, ufunc.__name__, ufunc)
    options.pop("order", None)
    mask, outs = options.pop("where", True), options.get("out")
    if mask is True or outs is None:
        return function(*inputs, **options)
    del options["out"]
    results = function(*inputs, **options)
    results = results if ufunc.nout > 1 else (results,)
    for out, result in zip(outs, results, strict=True):
        if out is not None:
            xp.copyto(out, result, options.get("casting", "same_kind"), xp.asarray(mask))
    return results if ufunc.nout > 1 else results[0]


def stream() -> Any:
    return cupy().cuda.get_current_stream()


def mark() -> Any:
    """An event that is done when all that is now queued on the current stream is."""
    return stream().record(cupy().cuda.Event(disable_timing=True))


def mpi_can_share(block: Array) -> bool:
    """MPI shares GPU memory between processes in a way that the stream-ordered pool forbids."""
    memory = block.data.mem
    return getattr(memory, "identity", type(memory).__name__) != "MemoryAsync"


def pinned(block: Array) -> NDArray[Any]:
    """Pooled, page-locked host memory for a copy of `block`."""
    _uploading[:] = [entry for entry in _uploading if not entry[0].done]
    return cupy("cupyx").empty_pinned(block.shape, block.dtype)  # type: ignore[no-any-return]


def download(block: Array) -> tuple[NDArray[Any], Any]:
    """Start to copy a block to pinned memory. The copy is there when the event is done."""
    host = pinned(block)
    block.get(out=host, blocking=False)
    return host, mark()


def upload(host: NDArray[Any], block: Array) -> None:
    """Queue a copy from pinned memory into a contiguous block."""
    block.set(host)
    # CuPy would return the memory to its pool at once, and the next message would land in it.
    _uploading.append((mark(), host))
