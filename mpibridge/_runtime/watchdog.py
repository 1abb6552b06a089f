"""``MPIBRIDGE_TIMEOUT``: end the job when a rank has waited too long in one of our calls.

A thread looks at the other threads' stacks now and then. So the calls themselves pay nothing, and
can block inside MPI.
"""

from __future__ import annotations

import functools
import linecache
import sys
import threading
import time
from types import FrameType

from .aborting import abort
from .group import groups
from .waiting import blocking_code


@functools.cache
def start(seconds: float) -> None:
    threading.Thread(target=_watch, args=(seconds,), name="mpibridge-timeout", daemon=True).start()


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _watch(seconds: float) -> None:
    since: dict[int, float] = {}
    while True:
        time.sleep(min(seconds / 4, 1))
        since = _look(since, seconds)


def _look(since: dict[int, float], seconds: float) -> dict[int, float]:
    """Since when each waiting thread has been in its call. No frame is kept, nor its arrays."""
    now, found = time.monotonic(), dict[int, float]()
    for thread, frame in sys._current_frames().items():
        if frame.f_code not in blocking_code:
            # Now and then a waiting thread calls out of its frame, which is no end to its wait.
            found |= {thread: since[thread]} if thread in since else {}
            continue
        # Clearing this flag marks the frame as seen. Its id would not do: a later call's frame
        # may get the same one.
        is_new, frame.f_trace_lines = frame.f_trace_lines, False
        found[thread] = now if is_new else since.get(thread, now)
        if now - found[thread] >= seconds:
            abort(f"has waited for {seconds:g} s (MPIBRIDGE_TIMEOUT) {_whereabouts(thread, frame)}")
    return found


def _whereabouts(thread: int, frame: FrameType) -> str:
    """Name the call that a thread is in, and the user's line that made it."""
    name = frame.f_code.co_name
    while frame.f_back and _module(frame).startswith(("mpibridge", "contextlib", "numpy")):
        name, frame = frame.f_code.co_name, frame.f_back
    # A call of `mpibridge.mpi` has no group, and goes by the name of its function.
    calls = [group.call for group in groups]
    name = next((call.name for call in calls if call and call.thread == thread), name)
    path, line = frame.f_code.co_filename, frame.f_lineno
    source = linecache.getline(path, line).strip()
    return (
        f"in {name}, called from {path}, line {line}:\n    {source}\n"
        "Is there a rank that does not make this call?"
    )
