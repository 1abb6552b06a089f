"""Which elements of an array a view stands for. It is the same on every rank."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np

from .boxes import Shape
from .pieces import c_strides


@dataclass(frozen=True, eq=False)
class Place:
    """The indices that a view covers along each axis of the array that owns the memory."""

    ranges: tuple[range, ...]
    axes: tuple[int | None, ...]
    """For each axis of the view, its position in `ranges`, or None for a new axis."""
    fingerprint: int = 0
    """Of the indices that have cut split axes on the way to this view. 0 if none has."""
    frame: Place | None = None
    """After a reshape, `ranges` count in the new shape, and this is the place that was reshaped."""
    is_recast: bool = False
    """Whether the view has only the real or imaginary parts, or has another dtype."""
    new_strides: Shape | None = None
    """Of a frame: the strides that NumPy would give the new shape, if they are known."""

    @functools.cached_property
    def shape(self) -> Shape:
        return tuple(1 if axis is None else len(self.ranges[axis]) for axis in self.axes)

    def strides(self, outer: Shape) -> Shape:
        """Of the view, if the array has the strides `outer`."""
        return tuple(0 if a is None else outer[a] * self.ranges[a].step for a in self.axes)

    def meets(self, other: Place) -> bool:
        """Whether the two share an element. Across reshapes it errs on the side of True."""
        if self.frame is not other.frame:
            return (self.frame or self).meets(other.frame or other)
        return all(map(ranges_meet, self.ranges, other.ranges))

    def equals(self, other: Place) -> bool:
        return self.frame is other.frame and (self.ranges, self.axes) == (other.ranges, other.axes)

    def reshaped(self, shape: Shape, strides: Shape | None) -> Place:
        frame = replace(self.frame or self, new_strides=strides)
        return replace(whole(shape), fingerprint=self.fingerprint, frame=frame)


@functools.lru_cache(maxsize=256)
def whole(shape: Shape, axes: tuple[int | None, ...] | None = None) -> Place:
    """All of an array, by default with its axes in their order."""
    return Place(tuple(map(range, shape)), tuple(range(len(shape))) if axes is None else axes)


@functools.lru_cache(maxsize=4096)
def nested(outer: Place, inner: Place) -> Place:
    """The place of a view of a view, where `inner` counts within the view that `outer` gives."""
    ranges = list(outer.ranges)
    for axis, picked in zip(outer.axes, inner.ranges, strict=True):
        if axis is not None:
            start, step = ranges[axis].start, ranges[axis].step
            ends = start + picked.start * step, start + picked.stop * step
            ranges[axis] = range(*ends, picked.step * step)
    axes = tuple(None if axis is None else outer.axes[axis] for axis in inner.axes)
    fingerprint = (3 * outer.fingerprint + inner.fingerprint) % 2**32
    return Place(tuple(ranges), axes, fingerprint, outer.frame, outer.is_recast or inner.is_recast)


@functools.lru_cache(maxsize=256)
def recast(shape: Shape) -> Place:
    return replace(whole(shape), is_recast=True)


def of_memory(shape: Shape, view: Shape, offset: int, strides: Shape) -> Place | None:
    """The place of a `view` in a C-ordered array of `shape`, unless no index gives that view.

    Its `offset` and `strides` count in elements.
    """
    starts, steps = np.unravel_index(offset, shape), c_strides(shape, 1)
    ranges = [range(start, start + 1) for start in map(int, starts)]
    axes: list[int | None] = []
    for length, stride in zip(view, strides, strict=True):
        axis = next(
            (a for a, step in enumerate(steps) if step <= abs(stride) and shape[a] > 1), None
        )
        if length == 1:
            axes.append(None)
            continue
        if axis is None or axis in axes or stride % steps[axis]:
            return None
        start, step = ranges[axis].start, stride // steps[axis]
        ranges[axis] = range(start, start + length * step, step)
        if not 0 <= ranges[axis][-1] < shape[axis]:
            return None
        axes.append(axis)
    return Place(tuple(ranges), tuple(axes))


def ranges_meet(one: range, other: range) -> bool:
    one, other = (indices if indices.step > 0 else indices[::-1] for indices in (one, other))
    skipped = max(0, -((one.start - other.start) // one.step))
    # From there on, whether an index of the one falls on the other repeats with that one's step.
    return any(index in other for index in one[skipped : skipped + other.step])
