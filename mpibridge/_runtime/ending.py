"""Ending the whole job when one rank fails or leaves early."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import functools
import os
import socket
import struct
import sys
import time
import traceback
from pathlib import Path
from types import TracebackType
from typing import Any, NoReturn

from .._base import settings
from .aborting import GRACE, abort, job, pid, say
from .group import OUT_OF_STEP, groups

_status = 0


def _abort_before_start(reason: str, status: int) -> None:
    """Hydra overlooks a rank that fails before MPI_Init, and the others wait in theirs for good."""
    launch, mpi = settings.launch(), sys.modules.get("mpi4py.MPI")
    if not launch or launch.size == 1 or os.getpid() != pid or (mpi and mpi.Is_initialized()):
        return
    with contextlib.suppress(KeyError, ValueError, OSError, AttributeError):
        pmi = socket.fromfd(int(os.environ["PMI_FD"]), socket.AF_UNIX, socket.SOCK_STREAM)
        # A rank's child process inherits the variable, but may have another socket by that number.
        (peer,) = struct.unpack_from("i", pmi.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if Path(f"/proc/{peer}/comm").read_text().startswith("hydra"):
            say(f"mpibridge: ending the job, because rank {launch.rank} of {launch.size} {reason}")
            time.sleep(GRACE)
            pmi.sendall(b"cmd=abort exitcode=%d\n" % status)  # What MPI_Abort would send.


class _Exit(SystemExit):
    """A SystemExit that records its status when Python reads it, since `atexit` is not told."""

    @property
    def code(self) -> Any:
        global _status
        code = super().code
        # Only the interpreter asks with no Python frame below: then nothing has caught this.
        if sys._getframe().f_back is None and code is not None:
            _status = code % 256 if isinstance(code, int) else 1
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
    error = getattr(sys, "last_value", None)
    if error is not None and _was_uncaught(error):
        (abort if mpi else _abort_before_start)(f"raised {type(error).__name__}.", 1)
    elif _status and not mpi:
        _abort_before_start(f"exited with status {_status}.", _status)
    if mpi is None:
        return
    for group in groups:
        group.leave()
    sees_all = any(group.size == mpi.COMM_WORLD.size for group in groups)
    deadline = time.monotonic() + GRACE if _status else None
    while (_status and not sees_all) or not all(group.all_left() for group in groups):
        if deadline is None:
            if any(group.is_awaited() for group in groups):
                deadline = time.monotonic() + GRACE
        elif time.monotonic() > deadline:
            if _status:
                abort(f"exited with status {_status}.", _status)
            abort("has finished while other ranks wait for it in a collective call.")
        time.sleep(0.001)
    if any(group.left_out_of_step() for group in groups):
        abort(f"has finished out of step with another. {OUT_OF_STEP}")
    for group in groups:
        group.free_abandoned()  # Some MPIs complain of a window that is left.


def _was_uncaught(error: BaseException) -> bool:
    """Whether `error` ended the program. Test runners and shells also set `sys.last_value`."""
    trace = error.__traceback__
    if trace is None or hasattr(sys, "ps1"):
        return False
    frame = trace.tb_frame
    return frame.f_back is None and frame.f_globals.get("__name__") in ("__main__", "runpy")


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
    atexit.register(farewell)
