"""The ``.npy`` format."""

from __future__ import annotations

import io
import math

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from .. import _geometry
from .._geometry.boxes import Box, Shape
from . import raw
from .region import Ranges, Values, fortran_chunks, take_by_boxes
from .source import Source
from .versions import Seen

MAGIC = b"\x93NUMPY"
_LONGEST_HEADER = 2**20


def header(shape: Shape, dtype: np.dtype[np.generic]) -> bytes:
    text = ascii({"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape})
    version, width = (1, 2) if len(text) < 65000 else (2, 4)
    text += " " * (-(len(text) + 9 + width) % 64) + "\n"
    return MAGIC + bytes([version, 0]) + len(text).to_bytes(width, "little") + text.encode()


class NpySource(Source):
    """An array in a ``.npy`` file, whose header has been checked against the file."""

    def __init__(self, path: str, file: io.BufferedReader) -> None:
        self._file, self.seen = file, [Seen.open(path, file.fileno())]
        size = file.seek(0, io.SEEK_END)
        file.seek(len(MAGIC))
        version = tuple(file.read(2))
        if version not in ((1, 0), (2, 0), (3, 0)):
            raise ValueError(f"{path} is cut off, or has the unknown .npy version {version}.")
        length = int.from_bytes(file.read(2 if version == (1, 0) else 4), "little")
        self._offset = file.tell() + length
        if self._offset > size or length > _LONGEST_HEADER:
            raise ValueError(f"{path} is cut off or damaged: its header claims {length} bytes.")
        text = file.read(length)
        try:
            # NumPy has no public reader for version 3, which only allows Unicode in the header.
            if version == (3, 0):
                text = text.decode().encode("ascii", "backslashreplace")
            stream = io.BytesIO(len(text).to_bytes(4, "little") + text)
            found = npy.read_array_header_2_0(stream, max_header_size=len(text))
        except Exception as error:  # NumPy's parser has many ways to fail.
            raise ValueError(f"{path} has a damaged header: {error}") from None
        self.shape, self._fortran, self._stored = found
        if self._stored.hasobject:
            raise ValueError(f"{path} holds pickled Python objects, which are never loaded.")
        if self._stored.subdtype:
            raise ValueError(
                f"{path} has a damaged header: its dtype {self._stored} is a subarray, "
                "whose axes belong in the shape."
            )
        if not self._stored.itemsize and 0 not in self.shape:
            raise ValueError(f"{path} holds no data: its dtype {self._stored} has item size 0.")
        if any(isinstance(n, bool) for n in self.shape):
            raise ValueError(f"{path} has a damaged header: its shape is {self.shape}.")
        self.dtype = self._stored.newbyteorder("=")
        self.chunks = fortran_chunks(self.shape) if self._fortran else None
        needed = self._offset + math.prod(self.shape) * self.dtype.itemsize
        if needed > size or min(self.shape, default=0) < 0:
            raise ValueError(
                f"{path} is cut off: shape {self.shape} needs {needed} bytes, not {size}."
            )

    def read(self, box: Box, block: NDArray[np.generic]) -> None:
        step = -1 if self._fortran else 1
        target = block.T if self._fortran else block
        raw.read(self._file, self._offset, self.shape[::step], self._stored, box[::step], target)

    def take(self, ranges: Ranges) -> Values:
        step = -1 if self._fortran else 1
        shape = self.shape[::step]

        def read(box: Box) -> Values:
            block = np.empty(_geometry.extent(box), self.dtype)
            raw.read(self._file, self._offset, shape, self._stored, box, block)
            return block

        values = take_by_boxes(read, ranges[::step], shape, self.dtype.itemsize)
        return values.T if self._fortran else values
