"""The environment: ``MPIBRIDGE_*`` settings, and what a launcher says about the job."""

from __future__ import annotations

import contextlib
import difflib
import math
import os
import re
from typing import NamedTuple, get_args

from .choices import DeviceChoice, EngineName
from .warnings import warn

PREFIX = "MPIBRIDGE_"
CHOICES: dict[str, tuple[str, ...]] = {
    "DEVICE": get_args(DeviceChoice),
    "FFT_ENGINE": get_args(EngineName),
    "TRANSPORT": ("auto", "mpi", "shared"),
    "CUDA_AWARE": ("", "0", "1"),
    "CHECK": ("", "0", "1"),
}
NAMES = (*CHOICES, "JULIA_CONFIG", "MPIEXEC", "TIMEOUT")


def raw(name: str) -> str:
    """``MPIBRIDGE_<name>`` unchecked, or else its first choice."""
    return os.environ.get(PREFIX + name) or CHOICES[name][0]


def choice(name: str, argument: str, given: object = None) -> str:
    """The value of an argument, else that of ``MPIBRIDGE_<name>``, else the first choice."""
    choices = CHOICES[name]
    if given is None:
        argument, given = PREFIX + name, raw(name)
    if not isinstance(given, str) or given not in choices:
        raise ValueError(
            f"{argument} is {given!r}. Use one of {', '.join(repr(c) for c in choices if c)}."
        )
    return given


def transport() -> str:
    """``MPIBRIDGE_TRANSPORT``. A group's ranks compare it in every agreement."""
    return choice("TRANSPORT", "transport")


def timeout() -> float:
    """The seconds that a rank may wait in one call; 0 for no limit."""
    text = os.environ.get(PREFIX + "TIMEOUT") or "0"
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise ValueError(f"{PREFIX}TIMEOUT is {text!r}. Give a number of seconds, or 0 for no limit.")


def check() -> None:
    """Refuse a misspelt setting, whether or not this run would read it."""
    for variable in os.environ:
        name = variable.removeprefix(PREFIX)
        if name == variable or name in NAMES:
            continue
        if close := difflib.get_close_matches(name.upper(), NAMES, n=1, cutoff=0.8):
            raise ValueError(f"{variable} is not a setting. Did you mean {PREFIX}{close[0]}?")
        known = ", ".join(PREFIX + name for name in NAMES)
        warn(f"{variable} has no effect. The settings are {known}.")
    for name in CHOICES:
        choice(name, name)
    timeout()


class Launch(NamedTuple):
    """What the launcher of this process told it, which needs no MPI call to find out."""

    launcher: str
    variable: str
    size: int
    rank: int
    local_size: int
    local_rank: int


# Each launcher's variables for: job size, rank, ranks on this node, rank on this node; and any
# more that tell it from other launchers.
# Slurm comes last because an mpiexec inside a job step inherits that step's variables.
_LAUNCHERS = {
    "Open MPI's mpiexec": (
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
        "OMPI_COMM_WORLD_LOCAL_RANK",
    ),
    "MVAPICH's mpirun_rsh": (
        "MV2_COMM_WORLD_SIZE",
        "MV2_COMM_WORLD_RANK",
        "MV2_COMM_WORLD_LOCAL_SIZE",
        "MV2_COMM_WORLD_LOCAL_RANK",
    ),
    "MPICH's mpiexec (Hydra)": ("PMI_SIZE", "PMI_RANK", "MPI_LOCALNRANKS", "MPI_LOCALRANKID"),
    "a PMI launcher": ("PMI_SIZE", "PMI_RANK", "PMI_LOCAL_SIZE", "PMI_LOCAL_RANK"),
    # gforker starts all ranks on one node.
    "MPICH's mpiexec.gforker": ("PMI_SIZE", "PMI_RANK", "PMI_SIZE", "PMI_RANK", "MPI_APPNUM"),
    # PALS does not tell the job's size, so that is taken to be the least that it can be.
    "HPE's PALS": ("PALS_LOCAL_SIZE", "PALS_RANKID", "PALS_LOCAL_SIZE", "PALS_LOCAL_RANKID"),
    "Slurm's srun": (
        "SLURM_STEP_NUM_TASKS",
        "SLURM_PROCID",
        "SLURM_STEP_TASKS_PER_NODE",
        "SLURM_LOCALID",
    ),
}


def launch() -> Launch | None:
    """How this process was launched, or None for plain Python and for an unknown launcher."""
    for launcher, variables in _LAUNCHERS.items():
        if all(variable in os.environ for variable in variables):
            size, rank, per_node, local_rank = (os.environ[name] for name in variables[:4])
            ranks, local_size = max(int(size), int(rank) + 1), _on_this_node(per_node)
            return Launch(launcher, variables[0], ranks, int(rank), local_size, int(local_rank))
    return None


def _on_this_node(counts: str) -> int:
    """Read a plain count, or Slurm's count for every node, such as ``4(x2),3``."""
    nodes = [
        int(count)
        for count, repeat in re.findall(r"(\d+)(?:\(x(\d+)\))?", counts)
        for _ in range(int(repeat or 1))
    ]
    return nodes[min(int(os.environ.get("SLURM_NODEID", 0)), len(nodes) - 1)]


def without_launch() -> dict[str, str]:
    """The environment, less what would make a new job take itself for part of a running one."""
    stale: tuple[str, ...] = (
        "PMI_",
        "PMIX_",
        "OMPI_COMM_WORLD_",
        "OMPI_MCA_ess",
        "OMPI_MCA_orte_",
        "MPI_LOCAL",
    )
    stale += ("MPI_APPNUM", "PALS_RANKID", "PALS_LOCAL_")
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(stale) or name.startswith("PMIX_MCA_")
    }
