"""A thread that keeps messages to other nodes moving while the rank computes.

Most MPIs move a long message only within an MPI call. So the thread makes one now and then, which
finds nothing and changes no request. It runs whenever the GIL is free, as it is in compiled code.
"""

from __future__ import annotations

import functools
import sys
import threading
import time
import weakref
from collections.abc import Callable

from . import waiting
from .awareness import awareness

_SHORTEST_PAUSE, _LONGEST_PAUSE = 3e-4, 5e-3
"""In seconds. The pause grows while the rank calls MPI itself, as it does between short rounds."""

_IDLE_SECONDS, _IDLE_CALLS, _MOST_CALLS = 6e-6, 3, 32
"""After so many calls in a row that were so short, MPI is taken to have nothing more to do.
The last bound is for an MPI whose calls are never that short."""

_under_way = weakref.WeakKeyDictionary[object, Callable[[], object]]()
_lock, _has_work = threading.Lock(), threading.Event()


def thread_obstacle() -> str:
    """Why no second thread may call MPI, or an empty string."""
    mpi = sys.modules["mpi4py.MPI"]
    return "MPI runs without THREAD_MULTIPLE" if mpi.Query_thread() < mpi.THREAD_MULTIPLE else ""


def drive(owner: object, poll: Callable[[], object]) -> None:
    """Call `poll` now and then, until `release` is called or the `owner` is gone."""
    # The thread has no CUDA context, so it must not be the one in which MPI moves a GPU's memory.
    if not thread_obstacle() and not ("cupy" in sys.modules and awareness()):
        _start_thread()
        with _lock:
            _under_way[owner] = poll
            _has_work.set()


def release(owner: object) -> None:
    with _lock:
        _under_way.pop(owner, None)


def stop() -> None:
    """Before MPI ends. An error may have left messages under way."""
    with _lock:
        _under_way.clear()


@functools.cache
def _start_thread() -> None:
    threading.Thread(target=_run, name="mpibridge-progress", daemon=True).start()


def _run() -> None:
    while _has_work.wait():
        pause = _SHORTEST_PAUSE
        while _has_work.is_set():
            tests = waiting.tests
            time.sleep(pause)
            if waiting.tests == tests or not _under_way:
                _poll_until_idle()
                pause = max(pause / 2, _SHORTEST_PAUSE)
            else:
                pause = min(pause * 4, _LONGEST_PAUSE)


def _poll_until_idle() -> None:
    idle_calls, tests = 0, waiting.tests
    for _ in range(_MOST_CALLS):
        with _lock:
            if not (poll := next(_under_way.values(), None)):
                _has_work.clear()
                return
            start = time.perf_counter()
            poll()
            idle_calls = idle_calls + 1 if time.perf_counter() - start < _IDLE_SECONDS else 0
        if idle_calls == _IDLE_CALLS or waiting.tests != tests:
            return
