"""Starting MPI on first use, and finding the group of a communicator."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import functools
import os
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .._base import settings
from .._device import choosing
from . import absence, ending, watchdog
from .awareness import CudaAwareness, awareness
from .group import Group, groups
from .libraries import cannot_load, library

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


def prepare() -> None:
    """Do what cannot wait until MPI starts, if this process is one rank of several."""
    launch = settings.launch()
    if launch and launch.size > 1:
        ending.install()
        atexit.register(_start_before_leaving, launch)


def _start_before_leaving(launch: settings.Launch) -> None:
    if absence.must_start_to_leave(launch) and not ending.has_failed():
        with contextlib.suppress(RuntimeError):
            _load(launch)


def _load(launch: settings.Launch | None) -> ModuleType:
    """Import `mpi4py.MPI`, which starts MPI unless the user has told it not to."""
    from mpi4py import rc

    if "juliacall" in sys.modules:  # UCX would take over SIGSEGV, which Julia's threads need.
        os.environ.setdefault("UCX_ERROR_SIGNALS", "SIGILL,SIGBUS,SIGFPE")
    # Under Open MPI's launcher MPICH dies inside MPI_Init, too soon for us to say why.
    risky = launch and launch.size > 1 and launch.launcher.startswith("Open MPI")
    delay = risky and rc.initialize is True and "mpi4py.MPI" not in sys.modules
    if delay:
        rc.initialize, rc.finalize = False, rc.finalize in (None, True, "yes")
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise cannot_load(error) from error
    if launch and delay and not MPI.Is_initialized():
        build = MPI.Get_library_version()
        if build.startswith("MPICH Version") and "pmix" not in build.lower():
            raise _wrong_launcher(launch)
        MPI.Init_thread(
            getattr(MPI, f"THREAD_{rc.thread_level if rc.threads else 'single'}".upper())
        )
    return MPI


def _wrong_launcher(launch: settings.Launch) -> RuntimeError:
    name, path = library()
    return RuntimeError(
        f"{launch.launcher} started {launch.size} processes, but mpi4py loaded {name} from "
        f"{path}, to which each would be rank 0 of 1. Use that library's own mpiexec (with srun, "
        "its --mpi option), or make mpi4py load the launcher's library. If the processes are "
        f"meant to be independent, unset {launch.variable}."
    )


@functools.cache
def mpi() -> ModuleType:
    """`mpi4py.MPI`, started and checked."""
    settings.check()
    # Open MPI looks for a CUDA context as it starts, and without one gives up its fastest path.
    choosing.choose_early()
    launch = settings.launch()
    absence.before_start()
    MPI = _load(launch)
    if not MPI.Is_initialized():
        raise RuntimeError(
            "MPI is not started, and mpi4py.rc.initialize is off. "
            "Call MPI.Init() before the first use of mpibridge."
        )
    if MPI.Is_finalized():
        raise RuntimeError("MPI has been finalized. Call MPI.Finalize() after the last use of it.")
    if launch and launch.size > 1 and MPI.COMM_WORLD.size == 1:
        raise _wrong_launcher(launch)
    if MPI.COMM_WORLD.size > 1:
        ending.install()
    if settings.timeout():
        watchdog.start(settings.timeout())
    # MPI_Finalize deletes this attribute first, which is how we learn of a user's own call.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=_finalizing), True)
    return MPI


def _finalizing(*_: object) -> None:
    ending.farewell()
    for group in groups:
        group.finalized()
    mpi.cache_clear()


def communicator(comm: Intracomm | None) -> Intracomm:
    """Check a ``comm`` argument, of which None means the world."""
    MPI = mpi()
    if comm is None:
        return MPI.COMM_WORLD
    if not isinstance(comm, MPI.Comm) or (comm and comm.Is_inter()):
        raise TypeError(f"comm must be an mpi4py intracommunicator or None, not {comm!r}.")
    if not comm:
        raise ValueError("comm is MPI.COMM_NULL: it was freed, or this rank is not part of it.")
    return comm


@functools.cache
def _group_key() -> int:
    return int(mpi().Comm.Create_keyval(delete_fn=lambda comm, key, group: group.close()))


def group_of(comm: Intracomm) -> Group:
    """The group cached on a checked communicator. The first call for each is collective."""
    group = comm.Get_attr(_group_key())
    if not isinstance(group, Group):
        group = Group(comm)
        comm.Set_attr(_group_key(), group)
    return group


def cuda_aware() -> CudaAwareness:
    """Whether the MPI library that mpi4py has loaded takes GPU memory. Not collective.

    ``MPIBRIDGE_CUDA_AWARE=0`` or ``1`` overrides what the library says.

    Returns
    -------
    CudaAwareness
        Its ``supported`` is True, False or None (unknown), and its ``reason`` gives the evidence.
        It is true only if ``supported`` is. Otherwise GPU buffers are staged through the host.

    Examples
    --------
    >>> verdict = mb.cuda_aware()
    >>> bool(verdict) == (verdict.supported is True)
    True
    """
    mpi()
    return awareness()


def print(*values: object, comm: Intracomm | None = None, **options: Any) -> None:
    """Print on rank 0 only. Not collective.

    Parameters
    ----------
    *values, **options
        As for the built-in `print`, except that ``flush`` is on by default.
    comm : mpi4py.MPI.Intracomm, optional
        Whose rank 0 prints. The world by default.
    """
    if communicator(comm).rank == 0:
        builtins.print(*values, **{"flush": True, **options})
