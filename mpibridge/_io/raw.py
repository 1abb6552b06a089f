"""Reading and writing a box of an array that lies in a file in C order."""

from __future__ import annotations

import contextlib
import errno
import itertools
import math
import operator
import os
import tempfile
from collections.abc import Iterator
from io import BufferedReader
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import _device, _geometry, _runtime
from .._device import Array
from .._geometry.boxes import Box, Shape

if TYPE_CHECKING:
    from mpi4py.MPI import File

SHORT_RUN = 2**16
"""For fewer bytes in a row than this, a call to the file system costs more than the data does."""


def tile_elements(elements: int, itemsize: int) -> int:
    """How much of a block to copy at a time: a 32nd, but from 1 to 64 MiB."""
    return max(1, min(max(elements * itemsize // 32, 2**20), 2**26) // itemsize)


def tiles(block: Array, box: Box) -> Iterator[tuple[Array, Box]]:
    """Parts of `block`, which is `box` of the array, that are small enough to copy."""
    if block.size:
        tile = _geometry.tile_shape(block.shape, tile_elements(block.size, block.dtype.itemsize))
        for part in _geometry.tiles(block.shape, tile):
            place = _geometry.carried(part, _geometry.whole(block.shape), box)
            yield block[_geometry.view_index(part)], place


@contextlib.contextmanager
def _as_os_errors(path: str) -> Iterator[None]:
    mpi = _runtime.mpi()
    try:
        yield
    except mpi.Exception as error:
        numbers = {
            mpi.ERR_NO_SPACE: errno.ENOSPC,
            mpi.ERR_QUOTA: errno.EDQUOT,
            mpi.ERR_ACCESS: errno.EACCES,
            mpi.ERR_READ_ONLY: errno.EROFS,
        }
        number = numbers.get(error.Get_error_class(), errno.EIO)
        raise OSError(number, f"cannot write {path}: {error}") from None


class Writer:
    """A file that other ranks write other boxes of, through MPI-IO.

    Each rank opens the file alone, so that an error on one cannot strand the others in MPI.
    """

    def __init__(self, path: str) -> None:
        mpi = _runtime.mpi()
        with contextlib.ExitStack() as stack, _as_os_errors(path):
            self._path = name = path
            if ":" in path:  # MPI would take the text before a colon for a file system.
                name = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "link")
                os.symlink(os.path.abspath(path), name)
            # Sieving would read and write back the bytes between ours, which are other ranks'.
            hints = mpi.Info.Create({"romio_ds_write": "disable"})
            stack.callback(hints.Free)
            self._file: File = mpi.File.Open(mpi.COMM_SELF, name, mpi.MODE_RDWR, hints)
            stack.callback(self._file.Close)
            self._cleanup = stack.pop_all()

    def close(self) -> None:
        with _as_os_errors(self._path):
            self._cleanup.close()

    def write(self, offset: int, shape: Shape, box: Box, block: Array) -> None:
        """Store `block` as `box` of the array of `shape` that starts at the byte `offset`."""
        mpi = _runtime.mpi()
        for part, place in tiles(block, box):
            data, status = np.ascontiguousarray(_device.put(part, "cpu")), mpi.Status()
            with (
                _as_os_errors(self._path),
                _runtime.box_type(place, shape, data.itemsize, mpi.BYTE) as (start, datatype),
            ):
                self._file.Set_view(offset + start, mpi.BYTE, datatype)
                self._file.Write(_device.as_bytes(data), status)
            if (count := status.Get_count(mpi.BYTE)) != data.nbytes:
                raise OSError(
                    errno.ENOSPC,
                    f"only {count} of {data.nbytes} bytes were written. Is the disk full?",
                )


def read(
    file: BufferedReader,
    offset: int,
    shape: Shape,
    dtype: np.dtype[np.generic],
    box: Box,
    block: NDArray[np.generic],
) -> None:
    """Fill `block`, of any order and byte order, from elements of `dtype`."""
    if not block.size:
        return
    # Short last axes are read whole and then cut, which is faster than skipping parts of them.
    outer = sum(math.prod(shape[axis:]) * dtype.itemsize > SHORT_RUN for axis in range(len(shape)))
    wide = box[:outer] + _geometry.whole(shape[outer:])
    sizes = _geometry.extent(wide)
    tile = _geometry.tile_shape(sizes, tile_elements(block.size, dtype.itemsize))
    for part in _geometry.tiles(sizes, tile):
        target = block[_geometry.slices(part[:outer])] if outer else block
        direct = wide == box and target.flags.c_contiguous and target.dtype == dtype
        data = target if direct else np.empty(_geometry.extent(part), dtype)
        _read_runs(file, offset, shape, _geometry.carried(part, _geometry.whole(sizes), wide), data)
        if not direct:
            target[...] = data[_geometry.slices(_geometry.whole(data.shape[:outer]) + box[outer:])]


def _read_runs(
    file: BufferedReader, offset: int, shape: Shape, box: Box, data: NDArray[np.generic]
) -> None:
    """Read `box` into the contiguous `data`, with one call for each run of bytes in the file."""
    strides = [data.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    outer = next(a for a in range(len(shape) + 1) if _geometry.is_contiguous(box[a:], shape[a:]))
    first = offset + sum(start * stride for (start, _), stride in zip(box, strides, strict=True))
    runs: Any = _device.as_bytes(data).reshape(math.prod(data.shape[:outer]), -1)
    for index, run in zip(itertools.product(*map(range, data.shape[:outer])), runs, strict=True):
        file.seek(first + sum(map(operator.mul, index, strides)))
        if file.readinto(run) != run.size:
            raise OSError(f"{file.name} was cut off while it was being read.")
