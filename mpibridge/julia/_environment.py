"""Which Julia and which project this Python environment uses, as set-up has saved it."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import json
import os
import sys
import zlib
from pathlib import Path
from typing import NamedTuple

PACKAGE = Path(__file__).parent.parent / "MPIBridge"
SET_UP = "Run `mpibridge julia setup` once, not under mpiexec."
FORMAT = 1


class Environment(NamedTuple):
    executable: str
    project: str
    depot: str
    """JULIA_DEPOT_PATH, or empty for Julia's default."""

    def variables(self) -> dict[str, str]:
        """What a Julia of this environment needs to have set. The user's own depots come first."""
        depot = self.depot
        if theirs := os.environ.get("JULIA_DEPOT_PATH"):
            # An empty entry stands for Julia's own depots, but from 1.11 on not for ~/.julia.
            ours = self.depot or os.path.expanduser("~/.julia") + os.pathsep
            entries = [*theirs.split(os.pathsep), *ours.split(os.pathsep)]
            depot = os.pathsep.join(dict.fromkeys(entries))
        # PythonCall would otherwise install a Python of its own.
        found = {"JULIA_CONDAPKG_BACKEND": "Null", "JULIA_PYTHONCALL_EXE": sys.executable}
        return found | ({"JULIA_DEPOT_PATH": depot} if depot else {})

    def command(self) -> list[str]:
        return [self.executable, f"--project={self.project}", "--startup-file=no"]


def places() -> list[Path]:
    """Where the choice is kept: the user's own place is for a Python that is read-only."""
    if chosen := os.environ.get("MPIBRIDGE_JULIA_CONFIG"):
        return [Path(chosen)]
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    name = f"julia-{zlib.crc32(os.fsencode(sys.prefix)):08x}.json"
    return [Path(home, "mpibridge", name), Path(sys.prefix, "share", "mpibridge", "julia.json")]


def save(environment: Environment, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}")
    partial.write_text(json.dumps({"format": FORMAT, **environment._asdict()}, indent=2) + "\n")
    partial.replace(path)


def load() -> Environment:
    """The saved environment. If it cannot be used, a RuntimeError that says what to do."""
    if importlib.util.find_spec("juliacall") is None:
        raise RuntimeError(f"juliacall is not installed. Install mpibridge's extra julia. {SET_UP}")
    path = next((path for path in places() if os.path.isfile(path)), None)
    if path is None:
        raise RuntimeError(f"no Julia environment is set up for this Python. {SET_UP}")
    try:
        saved = json.loads(path.read_bytes())
        if saved["format"] != FORMAT:
            raise ValueError(f"its format is {saved['format']!r}, and not {FORMAT}")
        environment = Environment(*(os.fspath(saved[name]) for name in Environment._fields))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RuntimeError(f"cannot read {path} ({error!r}). {SET_UP}") from None
    for part in environment[:2]:
        if not os.path.exists(part):
            raise RuntimeError(f"the Julia environment is incomplete: {part} is gone. {SET_UP}")
    return environment


def is_same_library(theirs: str, ours: str) -> bool:
    """Whether MPIPreferences' path or bare name stands for `ours`, which is loaded."""
    for name in (theirs, f"{theirs}.so", f"{theirs}.dylib"):
        with contextlib.suppress(OSError):
            return ctypes.CDLL(name, os.RTLD_NOLOAD)._handle == ctypes.CDLL(ours)._handle
    return False


def prepare() -> None:
    """Set what MPI.jl would set only once we have started MPI, if this job can use Julia."""
    if available():
        # UCX's cache of pointer types takes memory that CUDA.jl has allocated for the host's.
        os.environ.setdefault("UCX_MEMTYPE_CACHE", "no")


def available() -> bool:
    """Whether juliacall is installed and an environment is set up. Not collective.

    It does not start Julia. ``mpibridge doctor`` says what is missing.
    """
    try:
        load()
    except RuntimeError:
        return False
    return True
