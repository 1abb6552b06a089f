"""Lines that are rows: each is contiguous, so squares of them are transposed into the lanes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from .code import Code, Int, Record, Variable
from .passes import Line
from .records import CACHE_LINE
from .segments import Cursor, End
from .vectors import Lanes, Vector, transposed

_STRIP = np.dtype([(name, np.int64) for name in ("address", "stride", "step")])
"""One cache line of every row."""


class Rows:
    """One end of a sweep, which visits the lines in bundles of one for each lane.

    If the last bundle has too few lines, its other lanes repeat the last one.
    """

    def __init__(self, code: Code, end: End) -> None:
        self._code, self._end = code, end
        self._itemsize = end.reals * code.real.itemsize
        self._cursor = Cursor(code, -(-end.length * self._itemsize // CACHE_LINE))
        if end.is_prefetched:
            self._list_strips()

    def _list_strips(self) -> None:
        """If a row begins within a cache line, the one before it has brought that line."""
        code, filled = self._code, Variable(self._code, 0)
        self._strips = code.allocate(_STRIP.itemsize * self._end.length)
        with self._end.segments() as (segment, start):
            size, earlier = segment["count"] * self._itemsize, filled.get()
            strips = (size + (CACHE_LINE - 1)) // CACHE_LINE
            with code.loop(strips) as i:
                strip = Record(self._strips, _STRIP, earlier + i)
                strip["address"] = start + ((i + 1) * CACHE_LINE).at_most(size) - 1
                strip["stride"], strip["step"] = segment["stride"], segment["step"]
            filled.set(earlier + strips)
        self._strip_count = filled.get()

    def aim(self, first: Int, lines: Int) -> None:
        """Turn to the bundle from line `first` on, of so many `lines`."""
        self._first, self._last = first, lines - 1
        self._goes_on = first + self._code.lanes < lines
        if self._end.is_prefetched:
            self._cursor.rewind(self._strip_count)

    def _addresses(self, start: Int, stride: Int) -> list[Int]:
        addresses, last = [start + self._first * stride], start + self._last * stride
        for _ in range(1, self._code.lanes):
            addresses.append((addresses[-1] + stride).at_most(last))
        return addresses

    def _squares(self) -> Iterator[tuple[list[Int], Int, Lanes | None]]:
        """For each square its rows, its first real number, and its lanes if it is short."""
        code, reals, size = self._code, self._end.reals, self._code.real.itemsize
        with self._end.segments() as (segment, start):
            first, count = segment["first"] * reals, segment["count"] * reals
            rows = self._addresses(start, segment["stride"])
            for is_short in code.branches(count < code.lanes):
                if is_short:
                    yield rows, first, Lanes(count)
                    continue
                with code.loop((count + (code.lanes - 1)) // code.lanes) as i:
                    at = (i * code.lanes).at_most(count - code.lanes)
                    offset = at * size
                    yield [row + offset for row in rows], first + at, None

    def read(self, line: Line) -> None:
        """A short square writes zeros past its end, which the next one overwrites."""
        for rows, first, lanes in self._squares():
            for j, x in enumerate(transposed([Vector.load(row, lanes) for row in rows])):
                line.store_real(first + j, x)

    def write(self, line: Line, scale: Vector | None) -> None:
        for rows, first, lanes in self._squares():
            values = [line.load_real(first + j) for j in range(len(rows))]
            values = values if scale is None else [x * scale for x in values]
            for x, row in zip(transposed(values), rows, strict=True):
                x.store(row, lanes)

    def prefetch(self, share: float) -> None:
        """The next bundle, or after the last one the first of the next repeat."""
        code = self._code
        for i in self._cursor.advance(share):
            strip = Record(self._strips, _STRIP, i)
            stride = strip["stride"]
            address = strip["address"]
            address += self._goes_on.choose((self._first + code.lanes) * stride, strip["step"])
            for _ in range(code.lanes):
                code.prefetch(address)
                address += stride
