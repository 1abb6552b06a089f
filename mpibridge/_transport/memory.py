"""The arrays behind the names of buffers."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from .. import _device, _runtime
from .._device import Array
from .._geometry.pieces import Buffer, Piece


class Memory:
    """Contiguous arrays of one device, by the names that pieces know them by."""

    def __init__(self, arrays: Mapping[Buffer, Array]) -> None:
        self.arrays = dict(arrays)
        """The caller's blocks are put in for the length of a call."""
        self._addresses = {buffer: _device.address(array) for buffer, array in arrays.items()}

    def address(self, buffer: Buffer) -> int:
        if known := self._addresses.get(buffer):
            return known
        if isinstance(array := self.arrays[buffer], np.ndarray):
            return int(_runtime.mpi().buffer(array).address)  # NumPy takes ten times as long.
        return _device.address(array)

    def view(self, piece: Piece, dtype: np.dtype[np.generic]) -> Array:
        memory = self.arrays[piece.buffer]
        return _device.view(memory, piece.shape, dtype, piece.offset, piece.strides)

    def span(self, piece: Piece) -> Array:
        """All bytes from the first of a piece to its last."""
        return self.arrays[piece.buffer][piece.offset : piece.offset + piece.span]
