"""The bytes of a buffer that a message touches. No others are ever copied back into it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from .. import _device, _runtime
from .._device import Array
from ._spec import Run

Bytes = Callable[[int, int], Array]
"""Gives a view of some memory's bytes, from one offset up to another."""


class Footprint:
    """All that is needed of the datatypes is taken here, so the user may free them."""

    def __init__(self, runs: Sequence[Run]) -> None:
        bounds = [run.bounds() for run in runs]
        self.ranges = _merged(bounds)
        self.start, self.stop = (self.ranges[0][0], self.ranges[-1][1]) if runs else (0, 0)
        self._runs = runs
        self._has_holes = any(
            run.length * run.datatype.size < stop - start
            for run, (start, stop) in zip(runs, bounds, strict=True)
        )
        self.in_order = not self._has_holes and all(run.datatype.is_predefined for run in runs)
        """Whether a message that is too short fills just the first bytes."""
        self._mask: NDArray[np.bool_] | None = None

    def find_holes(self) -> None:
        """Have MPI unpack ones into zeros. Only a buffer that is copied back needs this."""
        if not self._has_holes:
            return
        mpi, self._mask = _runtime.mpi(), np.zeros(self.stop - self.start, bool)
        origin = _device.address(self._mask) - self.start
        for offset, length, datatype in self._runs:
            # Unpack infers its count from the buffer's size, so make that one element of one byte.
            repeated = datatype.Create_contiguous(length)
            whole = repeated.Create_resized(0, 1).Commit()
            target = mpi.buffer.fromaddress(origin + offset, 1)
            whole.Unpack(np.ones(length * datatype.size, bool), 0, target, mpi.COMM_SELF)
            whole.Free()
            repeated.Free()

    def copy(self, source: Bytes, target: Bytes, arrived: int | None) -> None:
        """Copy what a receive has written, of which so many bytes have `arrived`, if known."""
        for start, stop in self.ranges:
            if arrived is not None and self.in_order:
                stop = min(stop, start + arrived)
            values, place = source(start, stop), target(start, stop)
            if self._mask is not None:
                device = _device.of(place) or "cpu"
                mask: Array = self._mask[start - self.start : stop - self.start]
                values, mask = _device.put(values, device), _device.put(mask, device)
                _device.xp_of(place).copyto(place, values, where=mask)
            elif _device.of(values) == _device.of(place):
                place[...] = values
            else:
                place.set(values)  # type: ignore[union-attr]


def _merged(bounds: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    ranges: list[tuple[int, int]] = []
    for start, stop in sorted(bounds):
        if ranges and start <= ranges[-1][1]:
            ranges[-1] = (ranges[-1][0], max(ranges[-1][1], stop))
        else:
            ranges.append((start, stop))
    return ranges
