"""Ending the whole job when one rank fails or leaves early."""

from __future__ import annotations

import atexit
import builtins
import functools
import sys
import threading
import time
import traceback
from types import TracebackType
from typing import Any, NoReturn

from .._base import settings
from . import absence, progress
from .aborting import GRACE, abort, job, say
from .group import OUT_OF_STEP, groups

_status = 0


def _note_status(code: object) -> None:
    global _status
    if code is not None:
        _status = code % 256 if isinstance(code, int) else 1


def _watch_for_system_exit() -> None:
    """Since Python 3.12, a hook can see a plain ``raise SystemExit(3)`` leave the last frame."""
    if sys.version_info >= (3, 12):

        def unwinding(code: object, offset: int, error: BaseException) -> None:
            is_last = isinstance(error, SystemExit) and sys._getframe(1).f_back is None
            if is_last and threading.current_thread() is threading.main_thread():
                _note_status(error.code)

        monitoring, event = sys.monitoring, sys.monitoring.events.PY_UNWIND
        # The other numbers are those of debuggers, coverage tools, profilers and optimizers.
        if tool := next((tool for tool in (4, 3) if not monitoring.get_tool(tool)), None):
            monitoring.use_tool_id(tool, "mpibridge")
            monitoring.register_callback(tool, event, unwinding)
            monitoring.set_events(tool, event)


class _Exit(SystemExit):
    """A SystemExit that records its status when Python reads it, since `atexit` is not told."""

    @property
    def code(self) -> Any:
        code = super().code
        # Only the interpreter asks with no Python frame below: then nothing has caught this.
        if sys._getframe().f_back is None:
            _note_status(code)
        return code

    @code.setter
    def code(self, code: Any) -> None:
        SystemExit.__dict__["code"].__set__(self, code)

    def __reduce__(self) -> tuple[Any, ...]:
        return SystemExit, self.args


_Exit.__module__, _Exit.__name__, _Exit.__qualname__ = "builtins", "SystemExit", "SystemExit"


@functools.wraps(sys.exit)
def _exit(code: object = None) -> NoReturn:
    raise _Exit() if code is None else _Exit(code)


def farewell() -> None:
    """Wait until the others finish too; abort if this rank failed or one of them needs it."""
    mpi = job()
    failure, status = f"exited with status {_status}.", _status
    if (error := _uncaught_error()) is not None:
        failure, status = f"raised {type(error).__name__}.", 1
        if mpi:
            abort(failure, status)
    if mpi is None:
        absence.leave_without_start(failure, status)
        return
    progress.stop()
    for group in groups:
        group.leave()
    sees_all = any(group.size == mpi.COMM_WORLD.size for group in groups)
    if not (sees_all or status):
        absence.announce()
    start = time.monotonic()
    deadline = start + GRACE if status else None
    while (status and not sees_all) or not all(group.all_left() for group in groups):
        if deadline is None:
            if any(group.is_awaited() for group in groups):
                deadline = time.monotonic() + GRACE
            elif time.monotonic() > start + GRACE:
                absence.announce()
        elif time.monotonic() > deadline:
            if status:
                abort(failure, status)
            abort("has finished while other ranks wait for it in a collective call.")
        time.sleep(0.001)
    if any(group.left_out_of_step() for group in groups):
        abort(f"has finished out of step with another. {OUT_OF_STEP}")
    for group in groups:
        group.free_abandoned()  # Some MPIs complain of a window that is left.


def _uncaught_error() -> BaseException | None:
    """The error that ended the program. Test runners and shells also set `sys.last_value`."""
    error: BaseException | None = getattr(sys, "last_value", None)
    if error is None or error.__traceback__ is None or hasattr(sys, "ps1"):
        return None
    frame = error.__traceback__.tb_frame
    is_last = frame.f_back is None and frame.f_globals.get("__name__") in ("__main__", "runpy")
    return error if is_last else None


def has_failed() -> bool:
    return bool(_status) or _uncaught_error() is not None


@functools.cache
def install() -> None:
    """Catch the ways in which Python ends. The hooks act only in a job of several ranks."""
    previous = sys.excepthook

    def excepthook(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        launch, mpi = settings.launch(), job()
        rank = mpi.COMM_WORLD.rank if mpi else launch.rank if launch else None
        if rank is None or previous is not sys.__excepthook__:
            previous(kind, error, trace)
        else:
            lines = "".join(traceback.format_exception(kind, error, trace)).splitlines()
            say("\n".join(f"[rank {rank}] {line}" for line in lines))
        if mpi:
            abort(f"raised {kind.__name__}.", 130 if kind is KeyboardInterrupt else 1)

    sys.excepthook = excepthook
    sys.exit = _exit
    for name in ("exit", "quit"):
        if type(getattr(builtins, name, None)).__name__ == "Quitter":
            setattr(builtins, name, _exit)
    _watch_for_system_exit()
    atexit.register(farewell)
