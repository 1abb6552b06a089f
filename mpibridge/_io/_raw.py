"""A box of an array that lies in a file in C order, read and written through MPI-IO."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import _boxes, _device, _runtime
from .._boxes import Box, Shape
from .._device import Array

if TYPE_CHECKING:
    from mpi4py.MPI import File


def tiles(block: Array, box: Box) -> Iterator[tuple[Array, Box]]:
    """Parts of `block`, which is `box` of the array, that are small enough to copy."""
    if block.size:
        size = min(max(block.nbytes // 32, 2**20), 2**26)
        tile = _boxes.tile_shape(block.shape, max(1, size // block.dtype.itemsize))
        for part in _boxes.tiles(block.shape, tile):
            place = tuple(
                (a + start, b + start) for (a, b), (start, _) in zip(part, box, strict=True)
            )
            yield block[(*_boxes.slices(part), ...)], place


@contextlib.contextmanager
def _opened(path: str, write: bool) -> Iterator[File]:
    """Each rank opens the file alone, so that an error on one cannot strand the others in MPI."""
    mpi = _runtime.mpi()
    with contextlib.ExitStack() as stack:
        name = path
        if ":" in path:  # MPI would take what precedes it for the name of a file system.
            name = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "link")
            os.symlink(os.path.abspath(path), name)
        # Sieving would read and write back the bytes between ours, which are other ranks'.
        hints = mpi.Info.Create({"romio_ds_write": "disable"})
        stack.callback(hints.Free)
        try:
            file = mpi.File.Open(
                mpi.COMM_SELF, name, mpi.MODE_RDWR if write else mpi.MODE_RDONLY, hints
            )
            try:
                yield file
            finally:
                file.Close()
        except mpi.Exception as error:
            raise OSError(f"cannot {'write' if write else 'read'} {path}: {error}") from None


def _transfer(
    file: File, call: Any, offset: int, shape: Shape, box: Box, data: NDArray[Any]
) -> None:
    mpi = _runtime.mpi()
    status = mpi.Status()
    with _runtime.box_type(box, shape, data.itemsize, mpi.BYTE) as (start, datatype):
        file.Set_view(offset + start, mpi.BYTE, datatype)
        call(_device.as_bytes(data), status)
    if (count := status.Get_count(mpi.BYTE)) != data.nbytes:
        raise OSError(f"only {count} of {data.nbytes} bytes were transferred. Is the disk full?")


def write(path: str, offset: int, shape: Shape, box: Box, block: Array) -> None:
    with _opened(path, write=True) as file:
        for part, place in tiles(block, box):
            data = np.ascontiguousarray(_device.put(part, "cpu"))
            _transfer(file, file.Write, offset, shape, place, data)


def read(
    path: str, offset: int, shape: Shape, dtype: np.dtype[Any], box: Box, block: NDArray[Any]
) -> None:
    """Fill `block`, of any order and byte order, from elements of `dtype`."""
    with _opened(path, write=False) as file:
        for part, place in tiles(block, box):
            direct = part.flags.c_contiguous and part.dtype == dtype
            data = part if direct else np.empty(part.shape, dtype)
            _transfer(file, file.Read, offset, shape, place, data)
            if not direct:
                part[...] = data
