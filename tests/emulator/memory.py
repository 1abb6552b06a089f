"""Device memory that the host cannot read, and pinned memory.

An address is the same for the host and for kernels. But the pages of device memory are open only
while the GPU works, so anything else that touches them gets a segmentation fault.
"""

import bisect
import contextlib
import ctypes
import mmap
import os
import threading
from typing import NamedTuple

from . import activity

_CLOSED, _OPEN = 0, mmap.PROT_READ | mmap.PROT_WRITE
_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000
_ANONYMOUS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
_ARENA_BYTES = 2**40

POISON, MOST_POISONED_BYTES = 0x7B, 2**24
"""New memory is filled with this byte, since zeros could pass for a result."""

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def _protect(start, size, access):
    if _libc.mprotect(start, size, access):
        raise OSError(ctypes.get_errno(), "mprotect failed")


class Allocation(NamedTuple):
    start: int
    size: int
    gpu: int


class Arena:
    """One range of addresses, so that one system call opens or closes all of its allocations."""

    def __init__(self, always_open=False):
        self._start = self._end = None
        self._allocations = []
        self._openers, self._lock = int(always_open), threading.RLock()

    def allocate(self, size, gpu, file=None):
        """New memory, or with a `file` the contents of that."""
        with self._lock:
            if self._start is None:
                self._start = self._end = _libc.mmap(None, _ARENA_BYTES, _CLOSED, _ANONYMOUS, -1, 0)
            start, pages = self._end, -(-max(size, 1) // mmap.PAGESIZE) * mmap.PAGESIZE
            if start + pages > self._start + _ARENA_BYTES:
                return None
            self._end += pages
            self._allocations.append(allocation := Allocation(start, size, gpu))
            if file is not None:
                self._map(allocation, file)
                return start
            _protect(start, pages, _OPEN)
            if activity.is_running():
                ctypes.memset(start, POISON, min(size, MOST_POISONED_BYTES))
            if not self._openers:
                _protect(start, pages, _CLOSED)
            return start

    def move_into_file(self, allocation, file):
        """Make it memory that other processes can map. Untouched pages stay out of the file."""
        os.ftruncate(file, allocation.size)
        with self.opened():
            for offset in range(0, allocation.size, 2**20):
                size = min(2**20, allocation.size - offset)
                if (contents := ctypes.string_at(allocation.start + offset, size)) != bytes(size):
                    os.pwrite(file, contents, offset)
            self._map(allocation, file)

    def _map(self, allocation, file=-1):
        flags = _MAP_FIXED | (mmap.MAP_SHARED if file >= 0 else _ANONYMOUS)
        with self._lock:
            access = _OPEN if self._openers else _CLOSED
            _libc.mmap(allocation.start, allocation.size, access, flags, file, 0)

    def find(self, address):
        """The allocation that holds an address, or None."""
        index = bisect.bisect(self._allocations, address, key=lambda found: found.start)
        found = self._allocations[index - 1] if index else None
        return found if found and address < found.start + found.size else None

    def free(self, address):
        """Give the pages back. The address is never used again."""
        if found := self.find(address):
            self._allocations.remove(found)
            self._map(found)

    @contextlib.contextmanager
    def opened(self):
        self._count_opener(+1)
        try:
            yield
        finally:
            self._count_opener(-1)

    def _count_opener(self, change):
        with self._lock:
            was_open, self._openers = self._openers > 0, self._openers + change
            if self._start and was_open != (self._openers > 0):
                _protect(self._start, self._end - self._start, _CLOSED if was_open else _OPEN)


IPC_WORKS = os.environ.get("EMULATOR_IPC", "1") != "0"

# Within a node, a CUDA-aware MPI relies on IPC.
device = Arena(always_open=os.environ.get("EMULATOR_AWARE_MPI") == "1" and IPC_WORKS)
stream_ordered = Arena()
pinned = Arena(always_open=True)


def cuda_aware_mpi():
    """A context in which any MPI can take device memory, as a CUDA-aware one does.

    Memory from the stream-ordered allocator stays closed, because such an MPI cannot share it.
    """
    return device.opened()


def on_device(address):
    """The allocation of device memory that holds an address, or None."""
    return device.find(address) or stream_ordered.find(address)


def view(address, dtype, shape, strides):
    """Device memory as a NumPy array, for the GPU's own work. The strides count elements."""
    import numpy as np

    itemsize = np.dtype(dtype).itemsize
    if 0 in shape:
        return np.empty(shape, dtype)
    size = itemsize * (1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True)))
    allocation = on_device(address)
    if not allocation or address + size > allocation.start + allocation.size:
        raise ValueError(f"the {size} bytes at {address:#x} are not one piece of device memory")
    memory = (ctypes.c_char * size).from_address(address)
    return np.ndarray(shape, dtype, memory, strides=[step * itemsize for step in strides])
