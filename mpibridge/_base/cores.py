"""Sharing a node's cores among its ranks."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from pathlib import Path

from . import settings

# By threadpoolctl's name for each library. All of them fall back on OMP_NUM_THREADS.
_OWN_VARIABLES = {
    "openblas": ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS"),
    "mkl": ("MKL_NUM_THREADS",),
    "blis": ("BLIS_NUM_THREADS",),
}


def _allowed(pid: int) -> int:
    try:
        return len(os.sched_getaffinity(pid))
    except (AttributeError, OSError):
        return os.cpu_count() or 1


def _launchers_pid(launch: settings.Launch | None) -> int:
    """The first ancestor that is not part of this rank, as a shell or a wrapper script is."""
    pid = os.getppid()
    with contextlib.suppress(OSError):
        while launch and f"\0{launch.variable}=".encode() in b"\0" + _about(pid, "environ"):
            pid = int(_about(pid, "stat").rpartition(b")")[2].split()[1])
    return pid


def is_whole_rank() -> bool:
    """Whether the rank ends with this process. Behind a shell, another program may follow."""
    return _launchers_pid(settings.launch()) == os.getppid()


def _about(pid: int, name: str) -> bytes:
    return Path(f"/proc/{pid}/{name}").read_bytes()


@functools.cache
def cores_per_rank() -> float:
    """This rank's share of the cores; under 1 when ranks have to take turns."""
    launch = settings.launch()
    # A rank may be bound to its own cores; the launcher may use the cores of all ranks.
    cores = max(_allowed(0), _allowed(_launchers_pid(launch)))
    with contextlib.suppress(OSError, ValueError):  # No container, or one with no quota ("max").
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return min(_allowed(0), cores / (launch.local_size if launch else 1))


def threads_per_rank() -> int:
    return max(1, int(cores_per_rank()))


def limit_threads() -> None:
    """In a job of several ranks, hold thread pools to this rank's share, unless they are set."""
    launch = settings.launch()
    if not launch or launch.size == 1 or os.environ.get("OMP_NUM_THREADS"):
        return
    import threadpoolctl

    share = threads_per_rank()
    os.environ["OMP_NUM_THREADS"] = str(share)  # For libraries that are not loaded yet.
    for pool in threadpoolctl.ThreadpoolController().lib_controllers:
        chosen = any(map(os.environ.get, _OWN_VARIABLES.get(pool.internal_api, ())))
        if not chosen and pool.num_threads > share:
            pool.set_num_threads(share)
