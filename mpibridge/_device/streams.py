"""Waiting for a GPU, and copying to and from it without waiting."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import NamedTuple, Protocol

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


_under_way: list[HostCopy] = []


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


class HostCopy(NamedTuple):
    """Some pinned memory, and the event that is done when a copy to or from it is."""

    host: NDArray[np.uint8]
    event: Event


@functools.cache
def _side_streams(gpu: int) -> tuple[Stream, Stream]:
    return cupy().cuda.Stream(non_blocking=True), cupy().cuda.Stream(non_blocking=True)


class HostLink:
    """Copies to and from pinned memory, `after` an event and beside the current stream.

    A GPU has an engine for each direction, so each has its own stream.
    """

    def __init__(self, after: Event) -> None:
        self._down, self._up = _side_streams(cupy().cuda.Device().id)
        self._down.wait_event(after)
        self._up.wait_event(after)

    def download(self, block: GpuArray) -> HostCopy:
        host = pinned_bytes(block.nbytes)
        with self._down:
            block.get(out=host, blocking=False)
            return _kept(host)

    def upload(self, host: NDArray[np.uint8], block: GpuArray) -> HostCopy:
        with self._up:
            block.set(host)
            return _kept(host)

    def join(self) -> None:
        """Let later work on the current stream follow the copies so far."""
        for side in (self._down, self._up):
            stream().wait_event(side.record(cupy().cuda.Event(disable_timing=True)))


def _kept(host: NDArray[np.uint8]) -> HostCopy:
    """CuPy would return the memory to its pool at once, and the next message would land in it."""
    _under_way.append(copy := HostCopy(host, mark()))
    return copy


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
    _under_way[:] = [copy for copy in _under_way if not copy.event.done]
    return cupy("cupyx").empty_pinned(size, np.uint8)
