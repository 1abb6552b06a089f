"""Which element of an array each point of a loop reaches.

Slices, broadcasts, rolls and pads all have one form. Along each axis of the array, the index
follows one axis of the loop in a few evenly spaced *runs*. So any chain of them is one `Access`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .boxes import Box, Partition, Shape
from .places import Place, ranges_meet


class Run(NamedTuple):
    """So many indices. With the step 0, one index repeats."""

    length: int
    start: int
    step: int

    @property
    def indices(self) -> range:
        """Each index once, and rising."""
        last = self.start + (self.length - 1) * self.step
        return range(min(self.start, last), max(self.start, last) + 1, abs(self.step) or 1)

    def within(self, low: int, high: int) -> tuple[int, int]:
        """The range of the positions in the run whose index is from `low` to before `high`."""
        length, start, step = self
        if step == 0:
            return 0, length * (low <= start < high)
        if step < 0:
            start, step, low, high = -start, -step, 1 - high, 1 - low
        first, stop = (min(max(-((start - end) // step), 0), length) for end in (low, high))
        return first, stop


class Track(NamedTuple):
    """The indices along one axis of an array. They follow an `axis` of the loop, or are fixed."""

    axis: int | None
    runs: tuple[Run, ...]

    def placed_runs(self) -> Iterator[tuple[int, Run]]:
        """Each run with the point of the loop at which it begins."""
        starts = itertools.accumulate((run.length for run in self.runs), initial=0)
        return zip(starts, self.runs, strict=False)

    def runs_in(self, box: Box) -> list[Run]:
        """What a box of the loop reaches."""
        if self.axis is None:
            return list(self.runs)
        low, high = box[self.axis]
        return [
            Run(stop - first, start + (first - begin) * step, step)
            for begin, (length, start, step) in self.placed_runs()
            if (first := max(low, begin)) < (stop := min(high, begin + length))
        ]


Access = tuple[Track, ...]
"""A track for each axis of the array."""


def fixed(index: int) -> Track:
    return Track(None, (Run(1, index, 0),))


def track(axis: int | None, runs: Iterable[tuple[int, int, int]]) -> Track:
    """The track of these runs, joined where one continues the other."""
    joined: list[Run] = []
    for length, start, step in (run for run in runs if run[0]):
        if joined:
            before, first, old_step = joined[-1]
            gap = start - first - (before - 1) * old_step
            if (before == 1 or gap == old_step) and (length == 1 or gap == step):
                joined[-1] = Run(before + length, first, gap)
                continue
        joined.append(Run(length, start, step if length > 1 else 0))
    if len(joined) == 1 and joined[0].step == 0:
        return fixed(joined[0].start)
    return Track(axis, tuple(joined))


@functools.lru_cache(maxsize=256)
def identity(shape: Shape, leading: Shape = ()) -> Access:
    """A loop over an array, or over the part of it that the `leading` indices pick."""
    rest = enumerate(shape[len(leading) :])
    return *map(fixed, leading), *(track(axis, [(n, 0, 1)]) for axis, n in rest)


def of_place(place: Place) -> Access:
    """A loop over a view."""
    return tuple(
        track(place.axes.index(axis), [(len(indices), indices.start, indices.step)])
        if axis in place.axes
        else fixed(indices.start)
        for axis, indices in enumerate(place.ranges)
    )


def fixed_part(access: Access) -> tuple[int | None, ...]:
    """The indices that stay put. They tell one component or plane of an array from another."""
    return tuple(along.runs[0].start if along.axis is None else None for along in access)


def broadcast(access: Access, shape: Shape) -> Access:
    """The access to an operand of `shape`, from that to a result which it is broadcast to."""
    tracks = (fixed(0),) * (len(shape) - len(access)) + access[max(len(access) - len(shape), 0) :]
    return tuple(fixed(0) if n == 1 else along for n, along in zip(shape, tracks, strict=True))


def rolled(axis: int, length: int, shift: int) -> Track:
    shift %= length
    return track(axis, [(shift, length - shift, 1), (length - shift, 0, 1)])


def padded(axis: int, length: int, before: int, after: int, mode: str) -> Track:
    """As `numpy.pad` in the modes that only repeat values."""

    def source(index: int) -> int:
        if mode == "edge" or length == 1:
            return min(max(index, 0), length - 1)
        if mode == "wrap":
            return index % length
        period = 2 * length - 2 * (mode == "reflect")
        return min(index % period, period - index % period - (mode == "symmetric"))

    low, high = (
        [(1, source(index), 0) for index in margin]
        for margin in (range(-before, 0), range(length, length + after))
    )
    # The margins are joined first, so that they take no point from the middle.
    return track(axis, [*_runs_of(low), (length, 0, 1), *_runs_of(high)])


def _runs_of(singles: list[tuple[int, int, int]]) -> tuple[Run, ...]:
    joined = track(0, singles)
    return (Run(len(singles), joined.runs[0].start, 0),) if joined.axis is None else joined.runs


@functools.lru_cache(maxsize=4096)
def composed(outer: Access, inner: Access) -> Access:
    """A loop reaches a view by `outer`, and the view reaches an array by `inner`."""
    return tuple(
        along if along.axis is None else _followed(outer[along.axis], along) for along in inner
    )


def _followed(path: Track, inner: Track) -> Track:
    runs = []
    for run in path.runs:
        parts = []
        for begin, (length, start, step) in inner.placed_runs():
            first, stop = run.within(begin, begin + length)
            position = run.start + first * run.step - begin
            parts.append((first, (stop - first, start + position * step, run.step * step)))
        runs += [part for _, part in sorted(parts)]
    return track(path.axis, runs)


@functools.lru_cache(maxsize=4096)
def meet(one: Access, other: Access) -> bool:
    """Whether two loops reach a common element of an array."""
    return all(
        any(ranges_meet(a.indices, b.indices) for a in ours.runs for b in theirs.runs)
        for ours, theirs in zip(one, other, strict=True)
    )


def reaching(access: Access, shape: Shape, block: Box) -> Box:
    """The box of a loop of `shape` that reaches a `block` of the array. Each track is one run."""
    box = [(0, n) for n in shape]
    for along, (low, high) in zip(access, block, strict=True):
        first, stop = along.runs[0].within(low, high)
        if first == stop:
            return NOWHERE
        if along.axis is not None:
            box[along.axis] = first, stop
    return tuple(box)


NOWHERE: Box = ((0, 0),)
"""A box without points, in a loop with any number of axes."""


def cells(box: Box, reads: Iterable[tuple[Access, Partition | None]]) -> list[Box]:
    """Cut a box of a loop so that within each cell, each read is one run in one block."""
    cuts = [set(ends) for ends in box]
    for access, partition in reads:
        edges = dict(zip(partition.axes, partition.edges, strict=True)) if partition else {}
        for array_axis, along in enumerate(access):
            if along.axis is None:
                continue
            position = box[along.axis][0]
            for run in along.runs_in(box):
                low, high = run.indices[0], run.indices[-1]
                for edge in (edge for edge in edges.get(array_axis, ()) if low < edge <= high):
                    cuts[along.axis].update(position + end for end in run.within(low, edge))
                position += run.length
                cuts[along.axis].add(position)
    return list(itertools.product(*(itertools.pairwise(sorted(ends)) for ends in cuts)))
