"""The work space that the ranks of a node share on their GPUs, by CUDA's IPC.

Events order the ranks' streams, so no rank waits for its GPU. A rank records its event, tells its
peers so by a message, and lets its stream wait for theirs.
"""

from __future__ import annotations

import atexit
import contextlib
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _device, _runtime
from .._device import Array
from .._geometry.pieces import WORK, Buffer
from .shared import SharedWorkSpace

GRANULE = 2**21
"""CUDA carves smaller allocations out of blocks of this size, and a handle names a whole block."""

_PATTERN_WORDS = 32


class _Handles(NamedTuple):
    memory: bytes
    event: bytes


class _Segments:
    """This rank's memory and event, and the peers' that it has opened. Nothing frees them unasked.

    The memory does not come from CuPy's pool, which would hand out parts of an allocation.
    """

    def __init__(self, size: int) -> None:
        self.size, self._runtime = size, _device.cupy().cuda.runtime
        self._memory = self._event = 0
        self._their_memory: dict[int, int] = {}
        self._their_events: dict[int, int] = {}

    def export(self) -> _Handles:
        cuda = self._runtime
        _device.cupy().get_default_memory_pool().free_all_blocks()
        self._memory = cuda.malloc(self.size)
        self._event = cuda.eventCreateWithFlags(cuda.eventDisableTiming | cuda.eventInterprocess)
        return _Handles(cuda.ipcGetMemHandle(self._memory), cuda.ipcGetEventHandle(self._event))

    def open(self, peers: Mapping[int, _Handles]) -> dict[Buffer, Array]:
        for peer, handles in peers.items():
            self._their_memory[peer] = self._runtime.ipcOpenMemHandle(handles.memory)
            self._their_events[peer] = self._runtime.ipcOpenEventHandle(handles.event)
        starts = {Buffer(WORK.name, peer): start for peer, start in self._their_memory.items()}
        gpu = self._runtime.getDevice()
        return {
            buffer: _device.foreign(start, (self.size,), "uint8", gpu, self)
            for buffer, start in {WORK: self._memory, **starts}.items()
        }

    def record(self) -> None:
        self._runtime.eventRecord(self._event, _device.stream().ptr)

    def wait_for(self, peers: Sequence[int]) -> None:
        """Later work on the current stream follows what the peers had queued at their `record`."""
        stream = _device.stream().ptr
        for peer in peers:
            self._runtime.streamWaitEvent(stream, self._their_events[peer])

    def close(self) -> None:
        self._runtime.deviceSynchronize()
        while self._their_events:
            self._runtime.eventDestroy(self._their_events.popitem()[1])
        while self._their_memory:
            self._runtime.ipcCloseMemHandle(self._their_memory.popitem()[1])

    def free(self) -> None:
        """Only once all peers have closed."""
        if self._event:
            self._runtime.eventDestroy(self._event)
        self._runtime.free(self._memory)


class GpuWorkSpace(SharedWorkSpace):
    """A segment for each rank, on the GPU that is current when the group first asks for one."""

    place = "on GPUs that the node's ranks share"

    def __init__(self, group: _runtime.Group) -> None:
        super().__init__(group)
        self.gpu = _device.cupy().cuda.Device()
        self._peers = sorted(self.node - {group.rank})
        self._segments: _Segments | None = None
        self._order = _device.StreamOrder()
        # A peer's kernels may still reach this memory. The last meeting has waited for them.
        atexit.register(self._finish, os.getpid())

    def require_current_gpu(self) -> None:
        """Raise `OSError` on all ranks if one's segment is not on its current GPU. Collective."""
        if not all(self._group.allgather(self.gpu == _device.cupy().cuda.Device())):
            raise OSError("a rank has changed its GPU since the communicator first shared one")

    def _grow(self, size: int) -> None:
        segments = _Segments(max(1, math.ceil(size / GRANULE)) * GRANULE)
        with self.gpu:
            try:
                buffers = self._connect(segments)
            except OSError:
                self._release(segments)
                raise
            self._free_segments()
        self._segments, self.buffers, self._size = segments, buffers, segments.size

    def _connect(self, segments: _Segments) -> dict[Buffer, Array]:
        """Open the peers' segments, and try them as a transform would use them."""
        rank = self._group.rank
        with self._agreeing("making room on a GPU"):
            handles = segments.export()
        everyones = self._group.allgather(handles)
        with self._agreeing("opening a peer's GPU memory"):
            buffers = segments.open({peer: everyones[peer] for peer in self._peers})
            for buffer, memory in buffers.items():
                owner = rank if buffer.peer is None else buffer.peer
                _copy(_device.put(_pattern(rank, owner), "gpu"), self._slot(memory, rank))
            segments.record()
        with self._agreeing("checking a peer's GPU memory"):
            segments.wait_for(self._peers)
            for peer in self._peers:
                for owner, buffer in ((rank, WORK), (peer, Buffer(WORK.name, peer))):
                    found = _device.aligned((_PATTERN_WORDS,), np.uint64, "gpu")
                    _copy(self._slot(buffers[buffer], peer), found)
                    if not np.array_equal(found.get(), _pattern(peer, owner)):
                        raise OSError(f"a test pattern from rank {peer} did not reach rank {rank}")
        return buffers

    def _slot(self, memory: Array, writer: int) -> Array:
        start = self._ranks.index(writer) * _PATTERN_WORDS * 8
        return _device.view(memory, (_PATTERN_WORDS,), np.uint64, start, (8,))

    @contextlib.contextmanager
    def _agreeing(self, call: str) -> Iterator[None]:
        with self._group.agreeing(call):
            try:
                yield
            except (RuntimeError, MemoryError) as error:  # CuPy's errors are of these kinds.
                raise OSError(f"CUDA IPC failed with {error}") from error

    def _release(self, segments: _Segments) -> None:
        with self.gpu:
            try:
                segments.close()
            except RuntimeError as error:  # After a kernel's fault, nothing works on this GPU.
                error.add_note("MPIBRIDGE_TRANSPORT=mpi keeps mpibridge from trying CUDA IPC.")
                raise
            finally:
                _runtime.wait([self._comm.Ibarrier()])
            segments.free()

    def _free_segments(self) -> None:
        if self._segments is not None:
            self._release(self._segments)
        self._segments, self.buffers = None, {}

    def _finish(self, process: int) -> None:
        if os.getpid() == process:
            self._order.wait()

    def in_use(self) -> _device.StreamOrder:
        """The last use may have been on another stream."""
        return self._order

    def reaches(self, block: Array) -> bool:
        return bool(_device.gpu_of(block) == self.gpu.id)

    def meet(self, peers: Sequence[int], words: Sequence[bytes] = ()) -> list[bytearray]:
        assert self._segments is not None
        self._segments.record()
        answers = self.greet(peers, words)
        self._segments.wait_for(peers)
        return answers


def _pattern(writer: int, owner: int) -> NDArray[np.unsignedinteger]:
    return np.random.SeedSequence([writer, owner]).generate_state(_PATTERN_WORDS, np.uint64)


def _copy(source: Array, target: Array) -> None:
    """By the kernel that packs, since CUDA's own copies can work where a kernel's accesses fail."""
    _device.copying([(source, target)])()
