"""Waiting for a GPU, and copying to and from it without waiting."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from .blocks import of
from .choosing import cupy
from .protocol import Array, GpuArray


class Event(Protocol):
    done: bool

    def synchronize(self) -> None: ...


class Stream(contextlib.AbstractContextManager[object], Protocol):
    ptr: int

    def record(self, event: Event) -> Event: ...
    def wait_event(self, event: Event) -> None: ...
    def synchronize(self) -> None: ...


_uploading: list[tuple[Event, NDArray[np.uint8]]] = []


def stream() -> Stream:
    current: Stream = cupy().cuda.get_current_stream()
    return current


def mark() -> Event:
    """An event that is done when all that is now queued on the current stream is."""
    return stream().record(cupy().cuda.Event(disable_timing=True))


class StreamOrder:
    """Work that is queued in this context follows what was queued in it before, on any stream."""

    def __init__(self) -> None:
        self._idle: Event | None = None

    def __enter__(self) -> None:
        if self._idle:
            stream().wait_event(self._idle)

    def __exit__(self, *_: object) -> None:
        self._idle = mark()

    def wait(self) -> None:
        if self._idle:
            self._idle.synchronize()


@functools.cache
def _side_stream(gpu: int) -> Stream:
    side: Stream = cupy().cuda.Stream(non_blocking=True)
    return side


@contextlib.contextmanager
def beside_the_stream(after: Event) -> Iterator[None]:
    """Queue work on a side stream, behind `after`. The current stream then waits for it."""
    with (side := _side_stream(cupy().cuda.Device().id)):
        side.wait_event(after)
        yield
        done = mark()
    stream().wait_event(done)


@contextlib.contextmanager
def profiled(name: str) -> Iterator[None]:
    """A range that NVIDIA's profilers show."""
    nvtx = cupy().cuda.nvtx
    nvtx.RangePush(name)
    try:
        yield
    finally:
        nvtx.RangePop()


def settle(block: Array) -> None:
    """Wait for the current stream, before code that knows nothing of it gets `block`."""
    if of(block) == "gpu":
        stream().synchronize()


def mpi_can_share(block: GpuArray) -> bool:
    """False for memory that MPI cannot share by CUDA IPC, as that of a stream-ordered pool."""
    memory, cuda = block.data.mem, cupy().cuda
    kind = getattr(memory, "identity", type(memory).__name__)
    if kind in ("Memory", "ManagedMemory", "MemoryAsync"):
        return kind != "MemoryAsync"
    try:  # Only CUDA knows where another library's memory is from.
        with block.device:
            cuda.runtime.ipcGetMemHandle(block.data.ptr)
    except cuda.runtime.CUDARuntimeError:
        return False
    return True


def pinned_bytes(size: int) -> NDArray[np.uint8]:
    """Pooled, page-locked host memory."""
    _uploading[:] = [entry for entry in _uploading if not entry[0].done]
    return cupy("cupyx").empty_pinned(size, np.uint8)


def download(block: GpuArray) -> NDArray[np.uint8]:
    """A copy of some bytes in pinned memory. It waits for the current stream."""
    host = pinned_bytes(block.nbytes)
    block.get(out=host)
    return host


def upload(host: NDArray[np.uint8], block: GpuArray) -> Event:
    """Queue a copy from pinned memory into a contiguous block."""
    block.set(host)
    # CuPy would return the memory to its pool at once, and the next message would land in it.
    _uploading.append((done := mark(), host))
    return done
