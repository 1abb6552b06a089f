"""GPUs, streams and events. Work is put off for as long as CUDA's rules allow.

So a program that forgets to wait always reads stale data, where on a GPU it would only sometimes.
"""

import collections
import itertools
import os
import threading

from . import activity, memory

GPUS = int(os.environ.get("EMULATOR_GPUS", 2))

PATIENCE = 100
"""Work gets done once it has been asked about so often, or a program that polls would hang."""

_DEFAULT_HANDLES = (0, 1, 2)  # The null, the legacy and the per-thread stream are taken as one.

contexts = []
"""The GPUs on which this process has made a context, in order."""

handles = itertools.count(100)
_thread = threading.local()
lock = threading.RLock()
"""Held to queue work, and to do it. A stream that waits for another does not hold it."""


def error(name):
    """CuPy's exception for one of CUDA's errors."""
    from cupy_backends.cuda.api import runtime

    statuses = {"InvalidValue": 1, "MemoryAllocation": 2, "DevicesUnavailable": 46}
    statuses |= {"NoDevice": 100, "InvalidDevice": 101, "InvalidResourceHandle": 400}
    statuses |= {"NotSupported": 801}
    return runtime.CUDARuntimeError(statuses[name])


def current_gpu():
    """As in CUDA, each thread has its own, and starts on GPU 0."""
    if not GPUS:
        raise error("NoDevice")
    return getattr(_thread, "gpu", 0)


def use(gpu):
    """Make a GPU current, with a context."""
    if not 0 <= gpu < GPUS:
        raise error("InvalidDevice")
    if gpu not in contexts:
        if os.environ.get("EMULATOR_BUSY") == "1":
            raise error("DevicesUnavailable")
        contexts.append(gpu)
    _thread.gpu = gpu
    return gpu


class Point:
    """A place in a stream: all the work that was queued before it."""

    def __init__(self, stream):
        self._stream, self._position, self._queries = stream, stream.queued, 0

    def reach(self):
        self._stream.run_until(self._position)

    def is_reached(self):
        self._queries += 1
        if self._queries >= PATIENCE:
            self.reach()
        return self._stream.finished >= self._position


class Stream:
    def __init__(self, gpu, blocking):
        self.gpu, self.blocking = gpu, blocking
        self.queued = self.finished = 0
        self._queue, self._running = collections.deque(), threading.RLock()
        self.end = Point(self)

    def _follows(self):
        """The default stream and the blocking streams of a GPU wait for each other."""
        default = _default[self.gpu]
        if self is default:
            others = [s for s in list(_busy) if s.gpu == self.gpu and s.blocking and s is not self]
            return [other.end for other in others]
        return [default.end] if self.blocking and default in _busy else []

    def enqueue(self, work, after=()):
        """Queue `work`, which also follows the points `after`. Say whether it will be done."""
        if not activity.is_running():
            return False
        with lock:
            self._queue.append(([*self._follows(), *after], work))
            self.queued += 1
            self.end = Point(self)
            _busy[self] = True
        return True

    def mark(self):
        """The point that an event records, or that the host waits for."""
        if self._follows():
            self.enqueue(lambda: None)
        return self.end

    def run_until(self, position):
        """Another thread may be running this stream, past `position` and on into a long wait."""
        while self.finished < position:
            if self._running.acquire(timeout=0.001):
                try:
                    with memory.device.opened(), memory.stream_ordered.opened():
                        while self.finished < position:
                            self._run_next()
                finally:
                    self._running.release()

    def _run_next(self):
        earlier, work = self._queue.popleft()
        try:
            for point in earlier:
                point.reach()
            with lock:
                work()
        finally:
            with lock:
                self.finished += 1
                if not self._queue:
                    _busy.pop(self, None)


_default = [Stream(gpu, blocking=True) for gpu in range(GPUS)]
_busy = {}
"""The streams that have work queued, oldest first."""
created = {}
"""The other streams, by handle."""


def stream(handle):
    """The stream of a handle. The default one is that of the current GPU."""
    if handle in _DEFAULT_HANDLES:
        return _default[use(current_gpu())]
    if handle not in created:
        raise error("InvalidResourceHandle")
    return created[handle]


def launch(name, work, handle, gpu, size=0, blocks=0):
    """Queue a kernel or a library's call, which belongs to `gpu`. See `Activity.sizes`."""
    target = stream(handle)
    if not gpu == target.gpu == current_gpu():
        raise error("InvalidResourceHandle")
    activity.note("launches", name)
    activity.note("sizes", size)
    activity.note("blocks", blocks)
    target.enqueue(work)


def finish(gpu):
    """Run all of a GPU's work, the newest stream first: the worst order that it could take."""
    for busy in reversed(list(_busy)):
        if busy.gpu == gpu:
            busy.end.reach()
