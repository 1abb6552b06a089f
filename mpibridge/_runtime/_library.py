"""Which MPI library mpi4py has loaded."""

from __future__ import annotations

import ctypes
import functools
import os


def cannot_load(reason: object) -> RuntimeError:
    return RuntimeError(
        "mpi4py cannot load an MPI library. Load your cluster's MPI module, or on a laptop "
        f"run `pip install mpich`. It said: {reason}"
    )


def symbols() -> ctypes.CDLL:
    """What mpi4py's extension is linked to, which a search by name might not find."""
    from mpi4py import MPI

    return ctypes.CDLL(MPI.__file__)


def library() -> tuple[str, str]:
    """The library's name with its version, and its path."""
    from mpi4py import MPI

    vendor, version = MPI.get_vendor()
    return f"{vendor} {'.'.join(map(str, version))}", path_of(symbols().MPI_Init)


def path_of(function: object) -> str:
    """The absolute path of the file that holds a C function, or nothing."""
    return os.path.abspath(name) if (name := file_of(function)) else ""


def file_of(function: object) -> str:
    """That file as the loader names it, for which the current folder need not exist."""
    info = (ctypes.c_char_p * 4)()  # A Dl_info, whose first field is the path.
    _process().dladdr(function, info)
    return os.fsdecode(info[0] or b"")


@functools.cache
def _process() -> ctypes.CDLL:
    return ctypes.CDLL(None)
