"""A thread that keeps messages to other nodes moving while the rank computes.

Most MPIs move a long message only within an MPI call. So the thread now and then asks for the
state of the requests, which changes none. It runs whenever the GIL is free, as in compiled code.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import time
import weakref
from typing import TYPE_CHECKING

from . import waiting
from .awareness import awareness

if TYPE_CHECKING:
    from mpi4py.MPI import Request

_FIRST_PAUSE, _LONGEST_PAUSE = 5e-4, 3e-3
"""In seconds. A handshake wants an early answer, and then a socket's buffer lasts for a while."""

_IDLE_SECONDS, _IDLE_CALLS, _MOST_CALLS = 6e-6, 3, 64
"""After so many calls in a row that were so short, MPI is taken to have nothing more to do.
The last bound is for an MPI whose calls are never that short."""

_under_way: weakref.WeakKeyDictionary[object, list[Request]] = weakref.WeakKeyDictionary()
_lock, _has_work = threading.Lock(), threading.Event()


def thread_obstacle() -> str:
    """Why no second thread may call MPI, or an empty string."""
    mpi = sys.modules["mpi4py.MPI"]
    return "MPI runs without THREAD_MULTIPLE" if mpi.Query_thread() < mpi.THREAD_MULTIPLE else ""


def drive(owner: object, requests: list[Request]) -> None:
    """Drive `requests` until they are complete, or their `owner` is released or gone."""
    # The thread has no CUDA context, so it must not be the one in which MPI moves a GPU's memory.
    if not thread_obstacle() and not ("cupy" in sys.modules and awareness()):
        _start_thread()
        with _lock:
            _under_way[owner] = requests[::-1]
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
        pause = _FIRST_PAUSE
        while _has_work.is_set():
            tests, idle_calls = waiting.tests, 0
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
            for _ in range(_MOST_CALLS):
                if _under_way and waiting.tests != tests:  # The rank calls MPI itself.
                    break
                idle_calls = idle_calls + 1 if _ask() < _IDLE_SECONDS else 0
                if idle_calls == _IDLE_CALLS:
                    break


def _ask() -> float:
    """Forget complete requests up to one that is not, and give the seconds that this one took."""
    with _lock:
        for requests in _under_way.values():
            while requests:
                start = time.perf_counter()
                with contextlib.suppress(sys.modules["mpi4py.MPI"].Exception):  # Its owner gets it.
                    if not requests[-1].Get_status():
                        return time.perf_counter() - start
                requests.pop()
        _has_work.clear()
    return 0
