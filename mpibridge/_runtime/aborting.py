"""Ending every rank of the job at once."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from types import ModuleType
from typing import NoReturn, TextIO

GRACE = 1.0
"""Seconds that the other ranks get to finish, or to print their own errors, before an abort."""

pid = os.getpid()
last_words: TextIO | None = None
"""Where to say why the job ends, if stderr is being captured."""


def job() -> ModuleType | None:
    """`mpi4py.MPI`, if other ranks could be left waiting for this process."""
    mpi = sys.modules.get("mpi4py.MPI")
    running = mpi and os.getpid() == pid and mpi.Is_initialized() and not mpi.Is_finalized()
    return mpi if mpi and running and mpi.COMM_WORLD.size > 1 else None


def say(text: str) -> None:
    """Write in one piece, so that the lines of different ranks do not mix."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
    with contextlib.suppress(OSError, ValueError, AttributeError):
        print(text + "\n", end="", file=last_words or sys.stderr, flush=True)


def abort(reason: str, status: int = 1) -> NoReturn:
    """End every rank of the job. `reason` completes the sentence "rank 3 ..."."""
    if mpi := job():
        world = mpi.COMM_WORLD
        say(f"mpibridge: ending the job, because rank {world.rank} of {world.size} {reason}")
        time.sleep(GRACE / 5)  # A launcher that gets the abort first drops the pending output.
        world.Abort(status)
    else:
        say(f"mpibridge: this process {reason}")
    os._exit(status)
