"""Finding the ``mpiexec`` that belongs to the MPI library that mpi4py loads."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

from .. import _runtime
from .._base import settings

# The probe runs in a process of its own, so that asking does not start MPI in this one.
_PROBE = """
import mpi4py
mpi4py.rc.initialize = False
from mpibridge._runtime import library
print(*library(), sep="\\n")
"""


def _output(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        env=settings.without_launch(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )


@functools.cache
def _is_open_mpi(mpiexec: str) -> bool:
    result = _output([mpiexec, "--version"])
    return any(name in result.stdout + result.stderr for name in ("Open MPI", "OpenRTE"))


@functools.cache
def _search() -> str:
    probe = _output([sys.executable, "-c", _PROBE])
    if probe.returncode:
        raise _runtime.cannot_load(probe.stderr.strip())
    name, library = probe.stdout.splitlines()[-2:]
    folders = [parent / "bin" for parent in list(Path(library).resolve().parents)[1:3]]
    open_mpi = name.startswith("Open MPI")
    for folder in (*folders, Path(sys.executable).parent, *map(Path, os.get_exec_path())):
        # Debian installs each MPI's launcher with a suffix, and links one to the plain name.
        for program in ("mpiexec.openmpi" if open_mpi else "mpiexec.mpich", "mpiexec"):
            found = shutil.which(program, path=folder)
            if found and _is_open_mpi(found) == open_mpi:
                return found
    raise RuntimeError(
        f"found no mpiexec for {name}, which mpi4py loads from {library}. "
        "Put it on PATH, or name it in MPIBRIDGE_MPIEXEC."
    )


def find() -> str:
    """The path of the launcher."""
    chosen = os.environ.get("MPIBRIDGE_MPIEXEC")
    if not chosen:
        return _search()
    found = shutil.which(chosen)
    if not found:
        raise RuntimeError(f"MPIBRIDGE_MPIEXEC is {chosen!r}, which is not a program.")
    return found


def command(ranks: int, *exported: str) -> list[str]:
    """The start of a command line that runs a program on so many ranks, however few the cores.

    The `exported` variables reach the ranks on other nodes too. Hydra passes all on by itself.
    """
    mpiexec = find()
    options = []
    if _is_open_mpi(mpiexec):
        options = ["--oversubscribe", "--bind-to", "none"]
        options += [word for variable in exported for word in ("-x", variable)]
        if os.geteuid() == 0:  # As in a container.
            options.append("--allow-run-as-root")
    return [mpiexec, *options, "-n", str(ranks)]
