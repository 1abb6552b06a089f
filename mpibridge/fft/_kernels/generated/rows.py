"""Lines that are rows: each is contiguous, so squares of them are transposed into the lanes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .code import Code, Condition, Index, Int, Record, Variable
from .passes import Line
from .records import CACHE_LINE
from .segments import Cursor, End
from .vectors import Lanes, Vector, transposed

LONG_ROW_BYTES = 2048
"""A shorter row is streamed only if it starts on a cache line, since partial lines are slow."""

_STRIP = np.dtype([(name, np.int64) for name in ("address", "stride", "step")])
"""One cache line of every row."""


class _Square(NamedTuple):
    """A vector of each line: their addresses, the first real's number, and the lanes if short."""

    rows: list[Int]
    first: Int
    lanes: Lanes | None = None

    def moved(self, reals: Int) -> _Square:
        offset = reals * reals.code.real.itemsize
        return _Square([row + offset for row in self.rows], self.first + reals)


class Rows:
    """One end of a sweep, which visits the lines in bundles of one for each lane.

    If the last bundle has too few lines, its other lanes repeat the last one.
    """

    def __init__(self, code: Code, end: End, streams: Int | None = None) -> None:
        """If `streams` is not 0, rows are written past the cache where their stride allows."""
        self._code, self._end = code, end
        # Streaming half a cache line to each row in turn is slower than not streaming.
        self._streams = streams if code.target.vector_bytes == CACHE_LINE else None
        self._itemsize = end.reals * code.real.itemsize
        self._cursor = Cursor(code, -(-end.length * self._itemsize // CACHE_LINE))
        if end.is_prefetched:
            self._list_strips()

    def _is_streamed(self, segment: Record, start: Int) -> Condition:
        assert self._streams is not None
        misfit = (segment["stride"] % CACHE_LINE) | (start % self._code.real.itemsize)
        is_short = segment["count"] * self._itemsize < LONG_ROW_BYTES
        pays = ~is_short | (start % CACHE_LINE).equals(0)
        return self._streams.differs(0) & misfit.equals(0) & pays

    def _list_strips(self) -> None:
        """If a row begins within a cache line, the one before it has brought that line."""
        code, filled = self._code, Variable(self._code, 0)
        self._strips = code.allocate(_STRIP.itemsize * self._end.length)
        with self._end.segments() as (segment, start):
            size = segment["count"] * self._itemsize
            first: Index = 0
            stop = (size + (CACHE_LINE - 1)) // CACHE_LINE
            if self._streams is not None:  # Only a partial line needs its old contents.
                partial = ((start + size) % CACHE_LINE).at_most(1)
                first = self._is_streamed(segment, start).choose(stop - partial, 0)
            with code.loop(stop, first) as i:
                strip = Record(self._strips, _STRIP, filled.get())
                strip["address"] = start + ((i + 1) * CACHE_LINE).at_most(size) - 1
                strip["stride"], strip["step"] = segment["stride"], segment["step"]
                filled.set(filled.get() + 1)
        self._strip_count = filled.get()

    def aim(self, first: Int, lines: Int) -> None:
        """Turn to the bundle from line `first` on, of so many `lines`."""
        self._first, self._last = first, lines - 1
        self._goes_on = first + self._code.lanes < lines
        if self._end.is_prefetched:
            self._cursor.rewind(self._strip_count)

    def _squares(self, segment: Record, start: Int) -> Iterator[_Square]:
        """The last square overlaps the one before it, so that only a short segment needs a mask."""
        code, count = self._code, segment["count"] * self._end.reals
        square = self._first_square(segment, start)
        for is_short in code.branches(count < code.lanes):
            if is_short:
                yield square._replace(lanes=Lanes(count))
                continue
            with code.loop((count + (code.lanes - 1)) // code.lanes) as i:
                yield square.moved((i * code.lanes).at_most(count - code.lanes))

    def _aligned_squares(self, segment: Record, start: Int) -> Iterator[_Square]:
        """Squares that lie on cache lines, and the short ones before and after them."""
        code, count = self._code, segment["count"] * self._end.reals
        square = self._first_square(segment, start)
        head = ((0 - start) % CACHE_LINE // code.real.itemsize).at_most(count)
        with code.loop(full := (count - head) // code.lanes) as i:
            yield square.moved(head + i * code.lanes)
        with code.loop(2) as is_tail:
            at = is_tail * (head + full * code.lanes)
            width = is_tail.equals(0).choose(head, count - at)
            with code.when(width.differs(0)):
                yield square.moved(at)._replace(lanes=Lanes(width))

    def _first_square(self, segment: Record, start: Int) -> _Square:
        stride = segment["stride"]
        rows, last = [start + self._first * stride], start + self._last * stride
        for _ in range(1, self._code.lanes):
            rows.append((rows[-1] + stride).at_most(last))
        return _Square(rows, segment["first"] * self._end.reals)

    def read(self, line: Line) -> None:
        """A short square writes zeros past its end, which the next one overwrites."""
        with self._end.segments() as place:
            for rows, first, lanes in self._squares(*place):
                for j, x in enumerate(transposed([Vector.load(row, lanes) for row in rows])):
                    line.store_real(first + j, x)

    def write(self, line: Line, scale: Vector | None) -> None:
        with self._end.segments() as place:
            can_stream = self._streams is not None
            for streams in (
                self._code.branches(self._is_streamed(*place)) if can_stream else [False]
            ):
                for rows, first, lanes in (self._aligned_squares if streams else self._squares)(
                    *place
                ):
                    values = [line.load_real(first + j) for j in range(len(rows))]
                    values = values if scale is None else [x * scale for x in values]
                    for x, row in zip(transposed(values), rows, strict=True):
                        if streams and lanes is None:
                            x.stream(row)
                        else:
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
