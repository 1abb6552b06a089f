"""What reading and writing HDF5 share: finding h5py, and recognising and opening a file."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from h5py import File

_MAGIC = b"\x89HDF\r\n\x1a\n"

SERIES = "mpibridge_series"
"""The attribute that marks a file as a snapshot of a series, with the number of its format."""

PENCIL_ARRAYS = frozenset({"permutation", "extra_dims", "decomposed_dims", "process_dims"})
"""The attributes that together mark a dataset as one from PencilArrays.jl."""


def h5py() -> ModuleType:
    try:
        import h5py
    except ImportError:
        raise RuntimeError("HDF5 files need h5py. Install mpibridge's extra hdf5.") from None
    module: ModuleType = h5py
    return module


def recognises(file: BinaryIO) -> bool:
    """The signature is at byte 0, or after a user block of 512 bytes times a power of two."""
    for start in (0, *(512 << i for i in range(32))):
        file.seek(start)
        if (found := file.read(8)) == _MAGIC or not found:
            break
    return found == _MAGIC


def open_to_read(path: str) -> File:
    with explaining(path):
        return h5py().File(path, "r", driver="sec2")  # The driver that has a descriptor.


@contextlib.contextmanager
def explaining(path: str) -> Iterator[None]:
    """Say why HDF5 cannot open `path`, or a copy of it."""
    try:
        yield
    except OSError as error:
        message = f"cannot read {path}"
        if error.errno == errno.EAGAIN:
            message += ": it is open for writing, and so locked. Close it there first"
        elif "already open for write" in str(error):
            message += ": it is open for writing, or its writer died. Close it, or run h5clear -s"
        elif "truncated file" in str(error):
            message += f" ({os.path.getsize(path)} bytes). Is it cut off?"
        message += f" (HDF5 says: {error})"
        raise (OSError(error.errno, message) if error.errno else OSError(message)) from None
