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

from .awareness import awareness

PAUSE = 3e-4
"""In seconds. A socket's buffer lasts for longer than this."""

_IDLE_SECONDS, _IDLE_CALLS = 4e-6, 4
"""After so many calls in a row that were so short, MPI is taken to have nothing more to do."""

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
        _thread()
        with _lock:
            _under_way[owner] = poll
            _has_work.set()


def release(owner: object) -> None:
    with _lock:
        _under_way.pop(owner, None)


def stop() -> None:
    """Before MPI ends. An error may have left messages under way."""
    if _has_work.is_set():
        with _lock:
            _under_way.clear()


@functools.cache
def _thread() -> None:
    threading.Thread(target=_run, name="mpibridge-progress", daemon=True).start()


def _run() -> None:
    while _has_work.wait():
        time.sleep(PAUSE)
        idle_calls = 0
        while idle_calls < _IDLE_CALLS:
            with _lock:
                if not (poll := next(_under_way.values(), None)):
                    _has_work.clear()
                    break
                start = time.perf_counter()
                poll()
                idle_calls = idle_calls + 1 if time.perf_counter() - start < _IDLE_SECONDS else 0
