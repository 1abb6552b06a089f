"""Which MPI library mpi4py has loaded."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shlex
import sys


def cannot_load(reason: object) -> RuntimeError:
    remedy = "Load your cluster's MPI module, or on a laptop run `pip install mpich`."
    if found := _overlooked():
        folder = shlex.quote(os.path.join(sys.prefix, "lib"))
        remedy = (
            f"Its wheel does not look for the name of {found}. Run `ln -s {shlex.quote(found)} "
            f"{folder}/libmpi.so.12` and put {folder} into LD_LIBRARY_PATH, or build mpi4py for "
            "that MPI: `MPICC=mpicc pip install --force-reinstall --no-binary mpi4py mpi4py`."
        )
    return RuntimeError(f"mpi4py cannot load an MPI library. {remedy} It said: {reason}")


def _overlooked() -> str:
    """The path of an MPI with MPICH's interface and another name: MVAPICH, or Debian's MPICH."""
    if "MPI4PY_LIBMPI" not in os.environ:
        for name in ("libmpi.so.0", "libmpich.so.12"):
            for path in (os.path.join(sys.prefix, "lib", name), name):
                with contextlib.suppress(OSError, AttributeError):
                    if not hasattr(library := ctypes.CDLL(path), "ompi_mpi_comm_self"):
                        return path_of(library.MPI_Init)
    return ""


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
