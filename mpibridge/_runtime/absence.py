"""Noticing a rank that ends before the ranks have a communicator of ours to tell each other on.

A message on the user's communicator could reach a wildcard receive, and a collective call there
would hang ranks that run another program. So the news goes through the launcher's name service.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from .._base import settings
from .._base.cores import is_whole_rank
from . import hydra
from .aborting import GRACE, abort, job, pid, say
from .digest import whereabouts
from .waiting import OnDelay

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_LONGEST_PAUSE = 60
"""In seconds. A rank asks ever more rarely, since one launcher answers for all."""


def _is_unstarted() -> bool:
    """Whether this process has not started MPI, by mpi4py or by any other binding."""
    if os.getpid() != pid:
        return False
    if mpi := sys.modules.get("mpi4py.MPI"):
        return not mpi.Is_initialized()
    maps = Path("/proc/self/maps")
    return maps.exists() and b"/libmpi" not in maps.read_bytes()


def _hydra_before_start() -> tuple[hydra.Hydra, settings.Launch] | None:
    launch, launcher = settings.launch(), hydra.connection()
    if launch and launch.size > 1 and launcher and _is_unstarted():
        return launcher, launch
    return None


def _end_before_start(rank: int, reason: str, status: int) -> None:
    if found := _hydra_before_start():
        launcher, launch = found
        say(f"mpibridge: ending the job, because rank {rank} of {launch.size} {reason}")
        time.sleep(GRACE)
        launcher.tell(f"abort exitcode={status}")  # What MPI_Abort would send.


def _meet(ours: str, theirs: str) -> int | None:
    """A rank that has published `theirs`. All publish first, so one side sees the other."""
    if not (found := _hydra_before_start()) or found[0].is_intels:
        return None
    launcher, launch = found
    launcher.publish(ours, launch.rank)
    return launcher.look_up(theirs)


_UNSTARTED = "has finished before starting MPI, while other ranks wait for it there."


def before_start() -> None:
    """End the job if a rank has finished without MPI, which can then never start."""
    if (finished := _meet("starting", "finished")) is not None:
        _end_before_start(finished, _UNSTARTED, 1)


def leave_without_start(failure: str, status: int) -> None:
    """End the job if this rank has failed, or if another has gone on to start MPI."""
    if not (found := _hydra_before_start()):
        return
    launcher, launch = found
    if status:
        _end_before_start(launch.rank, failure, status)
    elif is_whole_rank() and not launcher.is_intels:
        if _meet("finished", "starting") is None:
            launcher.take_leave()
        else:
            _end_before_start(launch.rank, _UNSTARTED, 1)


def must_start_to_leave(launch: settings.Launch) -> bool:
    """Whether the launcher takes no news without MPI, and would leave others in MPI_Init."""
    launcher = hydra.connection()
    is_deaf = launcher.is_intels if launcher else launch.launcher.startswith("Open MPI")
    return is_deaf and _is_unstarted() and is_whole_rank()


def _name_of(rank: int) -> str | None:
    """What a rank of the world publishes when it finishes, if the name service can be used."""
    mpi, launch, launcher = job(), settings.launch(), hydra.connection()
    if not mpi or not launch:
        return None
    if any(comm.Get_errhandler() != mpi.ERRORS_RETURN for comm in (mpi.COMM_WORLD, mpi.COMM_SELF)):
        return None  # Not finding a name would be fatal.
    is_open_mpi = launch.launcher.startswith("Open MPI")
    name = launcher.job() if launcher else is_open_mpi and os.environ.get("PMIX_NAMESPACE")
    return f"mpibridge-{name}-finished-{rank}" if name else None


@functools.cache
def announce() -> None:
    """Say that this rank will make no further layout."""
    if (mpi := job()) and (name := _name_of(mpi.COMM_WORLD.rank)):
        with contextlib.suppress(mpi.Exception):
            mpi.Publish_name(name, "finished")


def watching(comm: Intracomm) -> OnDelay:
    """What to do during a long wait for all ranks of `comm`. Each rank watches the next one."""
    start = due = time.monotonic()

    def look() -> None:
        nonlocal due
        if not (mpi := job()) or (now := time.monotonic()) < due:
            return
        due = now + min((now - start) / 2, _LONGEST_PAUSE)
        (rank,) = comm.group.Translate_ranks([(comm.rank + 1) % comm.size], mpi.COMM_WORLD.group)
        if name := _name_of(rank):
            with contextlib.suppress(mpi.Exception):
                if mpi.Lookup_name(name):
                    where = whereabouts("its first collective call on a communicator")
                    abort(f"waits {where}, but rank {rank} has finished without making it.")

    return look
