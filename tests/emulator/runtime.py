"""CUDA's runtime, under the names of ``cupy_backends.cuda.api.runtime``."""

import ctypes
import functools
import time

from . import activity, ipc, memory, streams
from .streams import error

_VERSION = 13000
_NOT_READY = 600
_NON_BLOCKING = 1
_INTERPROCESS = 4
_MOST_TABLE_BYTES = 2**16
_UNREGISTERED_MEMORY, _HOST_MEMORY, _DEVICE_MEMORY = 0, 1, 2

# By their numbers in cudaDeviceAttr. The GPU is like an H100.
_ATTRIBUTES = {
    1: 1024,  # Threads in a block
    10: 32,  # Threads in a warp
    16: 132,  # Multiprocessors
    75: 9,  # Compute capability, major
    115: 1,  # Whether it has stream-ordered pools
}

# Devices


def runtimeGetVersion():
    return _VERSION


driverGetVersion = runtimeGetVersion


def getDeviceCount():
    if not streams.GPUS:
        raise error("NoDevice")
    return streams.GPUS


def getDevice():
    return streams.current_gpu()


def setDevice(gpu):
    streams.use(gpu)


def _ensure_context():
    return streams.use(streams.current_gpu())


def deviceGetAttribute(attribute, gpu):
    return _ATTRIBUTES.get(attribute, 0)


def getDeviceProperties(gpu):
    return {"name": b"Emulated GPU", "major": 9, "minor": 0, "warpSize": 32}


def deviceGetPCIBusId(gpu):
    return f"0000:{gpu + 1:02X}:00.0"


def deviceCanAccessPeer(gpu, peer):
    return 0


def deviceSynchronize():
    activity.note("waits", "device")
    streams.finish(_ensure_context())


# Memory


def _allocate(arena, size):
    address = arena.allocate(size, _ensure_context())
    if address is None:
        raise error("MemoryAllocation")
    return address


def malloc(size):
    return _allocate(memory.device, size)


def mallocAsync(size, stream):
    return _allocate(memory.stream_ordered, size)


def hostAlloc(size, flags):
    activity.note("pinned", size)
    return _allocate(memory.pinned, size)


def _free(arena, address):
    """CUDA first lets the GPU finish. With a null pointer this only makes the context."""
    if allocation := arena.find(address):
        streams.finish(allocation.gpu)
        ipc.before_freeing(address)
        arena.free(address)
    else:
        _ensure_context()


free = functools.partial(_free, memory.device)
freeHost = functools.partial(_free, memory.pinned)


def freeAsync(address, stream):
    streams.stream(stream).enqueue(lambda: memory.stream_ordered.free(address))


def memGetInfo():
    _ensure_context()
    return 80 * 2**30, 80 * 2**30


def pointerGetAttributes(address):
    from cupy_backends.cuda.api.runtime import PointerAttributes

    if allocation := memory.on_device(address):
        return PointerAttributes(allocation.gpu, address, 0, _DEVICE_MEMORY)
    if allocation := memory.pinned.find(address):
        return PointerAttributes(allocation.gpu, address, address, _HOST_MEMORY)
    return PointerAttributes(-2, 0, address, _UNREGISTERED_MEMORY)


def pointerGetMemoryType(address):
    return pointerGetAttributes(address).type


def memcpyAsync(target, source, size, kind, stream):
    if size and target != source and abs(target - source) < size:
        raise RuntimeError(f"a copy of {size} bytes overlaps itself, which CUDA leaves undefined")
    from_gpu, to_gpu = bool(memory.on_device(source)), bool(memory.on_device(target))
    direction = [["host", "upload"], ["download", "device"]][from_gpu][to_gpu]
    activity.note("copies", (direction, size))
    activity.note("copy_streams", stream)
    queue = streams.stream(stream)
    if direction == "upload" and size <= _MOST_TABLE_BYTES and not activity.is_running():
        with memory.device.opened(), memory.stream_ordered.opened():
            ctypes.memmove(target, source, size)
    # Only pinned memory is copied later. Other host memory is done with when the call returns.
    if not (from_gpu or memory.pinned.find(source)) and activity.is_running():
        source = ctypes.string_at(source, size)
    queue.enqueue(lambda: ctypes.memmove(target, source, size))
    if not (to_gpu or memory.pinned.find(target)):
        queue.end.reach()


def memcpy(target, source, size, kind):
    memcpyAsync(target, source, size, kind, 0)
    if not (memory.on_device(source) and memory.on_device(target)):
        streamSynchronize(0)


def memsetAsync(address, value, size, stream):
    work = functools.partial(ctypes.memset, address, value, size)
    streams.launch("memset", work, stream, getDevice())


def memset(address, value, size):
    memsetAsync(address, value, size, 0)


# Streams


def streamCreateWithFlags(flags):
    handle = next(streams.handles)
    streams.created[handle] = streams.Stream(_ensure_context(), not flags & _NON_BLOCKING)
    return handle


def streamCreateWithPriority(flags, priority):
    return streamCreateWithFlags(flags)


def streamGetFlags(stream):
    return 0 if streams.stream(stream).blocking else _NON_BLOCKING


def streamDestroy(stream):
    del streams.created[stream]  # Its work still gets done.


def streamIsCapturing(stream):
    return False


def streamSynchronize(stream):
    activity.note("waits", "stream")
    streams.stream(stream).mark().reach()


def streamQuery(stream):
    return 0 if streams.stream(stream).end.is_reached() else _NOT_READY


def streamWaitEvent(stream, event, flags=0):
    if point := _events[event].point:
        streams.stream(stream).enqueue(lambda: None, after=[point])


# Events


class _Event:
    def __init__(self, flags):
        self.gpu, self.point, self.time = _ensure_context(), None, None
        self.exported = ipc.ExportedEvent() if flags & _INTERPROCESS else None

    def stamp(self):
        self.time = time.perf_counter()


_events = {}


def eventCreateWithFlags(flags):
    handle = next(streams.handles)
    _events[handle] = _Event(flags)
    return handle


def eventDestroy(event):
    if exported := getattr(_events.pop(event), "exported", None):
        exported.destroy()


def eventRecord(event, stream):
    recorded, queue = _events[event], streams.stream(stream)
    if recorded.gpu != queue.gpu:
        raise error("InvalidResourceHandle")
    queue.enqueue(recorded.stamp)
    if recorded.exported:
        recorded.exported.record(queue)
    recorded.point = queue.end


def eventQuery(event):
    point = _events[event].point
    return 0 if point is None or point.is_reached() else _NOT_READY


def eventSynchronize(event):
    activity.note("waits", "event")
    if point := _events[event].point:
        point.reach()


def eventElapsedTime(start, end):
    return 1000 * (_events[end].time - _events[start].time)


# Between processes


def ipcGetMemHandle(address):
    return ipc.export_memory(address)


def ipcOpenMemHandle(handle, flags=1):
    return ipc.open_memory(handle)


def ipcCloseMemHandle(address):
    ipc.close_memory(address)


def ipcGetEventHandle(event):
    if not (exported := _events[event].exported):
        raise error("InvalidResourceHandle")
    return exported.handle


def ipcOpenEventHandle(handle):
    _events[event := next(streams.handles)] = ipc.ImportedEvent(handle)
    return event
