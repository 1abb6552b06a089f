"""Lines that are columns: neighbouring lines are contiguous, so a row of memory fills the lanes.

The butterflies of the first pass read the source themselves, and those of the last write the sink.
Each element has an address of its own in a table, so a line may run through any number of pieces.
"""

from __future__ import annotations

from . import vectors
from .code import Code, Condition, Index, Int, Variable
from .records import CACHE_LINE
from .segments import Cursor, End
from .vectors import Complex, Lanes, Vector

LONG_LINE = 1024
"""Prefetching runs two bundles ahead. Of longer lines the cache has room for only one."""


class Staging:
    """Where the lines of a bundle wait if they do not fill whole vectors where they lie."""

    def __init__(self, code: Code, length: int) -> None:
        pitch = 2 * code.target.vector_bytes
        rows, self.table = code.allocate(length * pitch), code.allocate(8 * length)
        with code.loop(length) as j:
            code.store(self.table + j * 8, rows + j * pitch)


class Columns:
    """One end of a sweep, which visits the lines in bundles of one for each lane."""

    def __init__(self, code: Code, end: End, staging: Staging, any_order: bool) -> None:
        """With `any_order`, both ends are alike, so the lines may take the lanes in any order."""
        self._code, self._end, self._staging, self._any_order = code, end, staging, any_order
        self._itemsize = end.reals * code.real.itemsize
        self._addresses = code.allocate(8 * end.length)
        self._step, self._low_bits = Variable(code, 0), Variable(code, end.gap)
        with end.segments() as (segment, start):
            first, stride = segment["first"], segment["stride"]
            with code.loop(segment["count"]) as j:
                code.store(self._addresses + (first + j) * 8, start + j * stride)
            misfit = (start - code.load(self._addresses)) | stride
            self._low_bits.set(self._low_bits.get() | misfit)
            self._step.set(self._step.get().at_least(segment["step"]))
        self._cursor = Cursor(code, end.length)
        self.streams = False
        """Whether the stores that are written next bypass the cache."""
        self.scale: Vector | None = None

    def alignment(self) -> tuple[Condition, Int]:
        """Whether some bundles start on cache lines, and the number of lines before the first."""
        first = self._code.load(self._addresses)
        alike = (self._low_bits.get() % CACHE_LINE).equals(0) & (first % self._itemsize).equals(0)
        return alike, (0 - first) % CACHE_LINE // self._itemsize

    def aim(self, first: Int, count: Int, streaming: Condition | None = None) -> None:
        """Turn to the `count` lines from `first` on. Full bundles may be `streaming`."""
        self._first, self._count = first, count
        run, reals = self._end.task["run"], self._end.reals
        left_in_run = run - (first - first // run * run)
        self._offset, self._reals = self._offset_of(first), count * reals
        self._reals_before_gap = self._end.gap.equals(0).choose(count, left_in_run) * reals
        self._is_staged = self._reals.at_most(self._reals_before_gap) < self._code.lanes * reals
        self._table = self._is_staged.choose(self._staging.table, self._addresses)
        self._shift = self._is_staged.choose(0, self._offset)
        if self._end.is_prefetched:
            self._look_ahead(first + count, streaming)

    def _offset_of(self, line: Int) -> Int:
        return line * self._itemsize + line // self._end.task["run"] * self._end.gap

    def _look_ahead(self, following: Int, streaming: Condition | None) -> None:
        """Choose the bundle to prefetch, which may lie in the next repeat."""
        lanes, lines, step = self._code.lanes, self._end.task["lines"], self._step.get()
        ahead = following + (lanes if self._end.length <= LONG_LINE else 0)
        is_here, beyond = ahead < lines, (ahead - lines) // lanes * lanes
        self._ahead = is_here.choose(self._offset_of(ahead), step + beyond * self._itemsize)
        entries: Index = self._end.length
        if streaming is not None:  # Only a partial bundle needs the old contents of its lines.
            is_tail = is_here & (lines < ahead + lanes)
            is_head = beyond.equals(0) & (step % CACHE_LINE).differs(0)
            entries = (~streaming | is_tail | is_head).choose(entries, 0)
        self._cursor.rewind(entries)

    def stage(self) -> None:
        """Copy a bundle that has to be staged into that area. No other memory is touched."""
        code, size, gap = self._code, self._code.target.vector_bytes, self._end.gap
        with code.when(self._is_staged):
            cut = self._reals_before_gap.at_most(self._reals)
            parts = [
                (part * size, Lanes(cut - lane), Lanes(self._reals - lane, start=cut - lane))
                for part, lane in enumerate(range(0, self._end.reals * code.lanes, code.lanes))
            ]
            with code.loop(self._end.length) as j:
                outside = code.load(self._addresses + j * 8) + self._offset
                inside = code.load(self._staging.table + j * 8)
                for offset, before_gap, after_gap in parts:
                    x = Vector.load(outside + offset, before_gap)
                    Vector.load(outside + offset + gap, after_gap, x).store(inside + offset)

    def unstage(self) -> None:
        """Copy it back line by line, since a store of some lanes is very slow on AMD's AVX2."""
        code = self._code
        with code.when(self._is_staged), code.loop(self._count) as line:
            outside, inside = self._offset_of(self._first + line), line * self._itemsize
            with code.loop(self._end.length) as j:
                source, target = (
                    code.load(t + j * 8) for t in (self._staging.table, self._addresses)
                )
                code.copy(source + inside, target + outside, self._itemsize)

    def prefetch(self, share: float) -> None:
        """If a bundle begins within a cache line, the one before it has brought that line."""
        code, size = self._code, self._code.lanes * self._itemsize
        for j in self._cursor.advance(share):
            address = code.load(self._addresses + j * 8) + self._ahead
            for offset in range(size - 1, 0, -CACHE_LINE):
                code.prefetch(address + offset)

    def _address(self, j: Index) -> Int:
        return self._code.load(self._table + j * 8) + self._shift

    def load_real(self, j: Index) -> Vector:
        return Vector.load(self._address(j))

    def load(self, j: Index) -> Complex:
        address = self._address(j)
        x, y = Vector.load(address), Vector.load(address + self._code.target.vector_bytes)
        return Complex(
            *(vectors.exchanged(x, y, 1) if self._any_order else vectors.deinterleaved(x, y))
        )

    def store_real(self, j: Index, x: Vector) -> None:
        self._write(self._address(j), x)

    def store(self, j: Index, z: Complex) -> None:
        address = self._address(j)
        x, y = (
            vectors.exchanged(z.re, z.im, 1) if self._any_order else vectors.interleaved(z.re, z.im)
        )
        self._write(address, x)
        self._write(address + self._code.target.vector_bytes, y)

    def _write(self, address: Int, x: Vector) -> None:
        x = x if self.scale is None else x * self.scale
        (x.stream if self.streams else x.store)(address)
