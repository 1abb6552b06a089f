"""Memory and events that several processes share. A handle names open files of its owner."""

import fcntl
import mmap
import os
import struct
import threading
import time

from . import memory, streams

_HANDLE = struct.Struct("qqq40x")  # The owner's process, and two numbers that depend on the kind.
_NUMBER = struct.Struct("q")
_RECORDED, _DONE = 0, 1

_exported, _imported = {}, {}
"""The file behind each shared allocation, by its address."""


def _open(process, descriptor, flags=os.O_RDWR):
    if process == os.getpid():
        raise streams.error("InvalidResourceHandle")  # CUDA refuses a process its own handles.
    return os.open(f"/proc/{process}/fd/{descriptor}", flags)


def export_memory(address):
    """The handle of the whole allocation, as with CUDA, wherever in it `address` lies."""
    if not memory.IPC_WORKS:
        raise streams.error("NotSupported")
    if not (allocation := memory.device.find(address)):
        raise streams.error("InvalidValue")
    start, size, _ = allocation
    if start not in _exported:
        _exported[start] = os.memfd_create("device memory")
        memory.device.move_into_file(allocation, _exported[start])
    return _HANDLE.pack(os.getpid(), _exported[start], size)


def open_memory(handle):
    process, descriptor, size = _HANDLE.unpack(handle)
    file = _open(process, descriptor)
    fcntl.flock(file, fcntl.LOCK_SH)
    start = memory.device.allocate(size, streams.current_gpu(), file)
    _imported[start] = file
    return start


def close_memory(address):
    """Work that is still queued will crash on it."""
    memory.device.free(address)
    os.close(_imported.pop(address))


def before_freeing(address):
    if (file := _exported.pop(address, None)) is not None:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AssertionError("memory is freed while another process has it open") from None
        os.close(file)


def finish_in_turn(order, rank, barrier):
    """Run the queued work of all processes' GPUs, in an order that no timing changes.

    The ranks finish one after another, in `order`. Meanwhile the other GPUs work only up to the
    events that are waited for, and the waiting one stands still. So one GPU works at a time.
    """
    for turn in order:
        barrier()
        if turn == rank:
            streams.finish(streams.current_gpu())
    barrier()


def _counters(file):
    """How often an event has been recorded, and the last of those records that is done."""
    return memoryview(mmap.mmap(file, 2 * _NUMBER.size)).cast(_NUMBER.format)


class ExportedEvent:
    """Its work too is put off until it is needed. So a thread listens for who needs it."""

    def __init__(self):
        self._file, (requests, self._pipe) = os.memfd_create("event"), os.pipe()
        os.ftruncate(self._file, 2 * _NUMBER.size)
        self._counters, self._points = _counters(self._file), {}
        self.handle = _HANDLE.pack(os.getpid(), self._file, self._pipe)
        threading.Thread(target=self._serve, args=[requests], daemon=True).start()

    def record(self, stream):
        number = self._counters[_RECORDED] + 1

        def done():
            self._counters[_DONE] = max(self._counters[_DONE], number)
            del self._points[number]

        with streams.lock:
            if stream.enqueue(done):
                self._points[number], self._counters[_RECORDED] = stream.end, number

    def _serve(self, requests):
        while request := os.read(requests, _NUMBER.size):
            if point := self._points.get(*_NUMBER.unpack(request)):
                point.reach()
        os.close(requests)

    def destroy(self):
        os.close(self._file)
        os.close(self._pipe)


class ImportedEvent:
    def __init__(self, handle):
        process, file, pipe = _HANDLE.unpack(handle)
        with open(_open(process, file), "r+b") as counters:
            self._counters = _counters(counters.fileno())
        self._pipe = open(_open(process, pipe, os.O_WRONLY), "wb", buffering=0)  # noqa: SIM115

    @property
    def point(self):
        return _RemotePoint(self._counters, self._pipe)


class _RemotePoint:
    """The latest record of another process's event."""

    def __init__(self, counters, pipe):
        self._counters, self._pipe, self._number = counters, pipe, counters[_RECORDED]

    def reach(self):
        polls = 0
        while self._counters[_DONE] < self._number:
            if polls % 10_000 == 0:  # Asking again raises if the owner has died.
                self._pipe.write(_NUMBER.pack(self._number))
            polls += 1
            time.sleep(1e-4)
