"""Which MPI library mpi4py has loaded."""

from __future__ import annotations

import ctypes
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
    info = (ctypes.c_char_p * 4)()  # A Dl_info, whose first field is the path.
    ctypes.CDLL(None).dladdr(function, info)
    return os.path.abspath(os.fsdecode(info[0])) if info[0] else ""
