"""Strided arrays in the terms of cuFFT's "advanced data layout", where it has terms for them."""

from __future__ import annotations

import itertools
import math
import operator
from typing import NamedTuple

import numpy as np

from ...._geometry.boxes import Shape
from ..._kinds import Inexact

MOST_POINTS = 2**31 - 1
"""CuPy's plans count in 32 bits, so a larger block takes several calls."""

MOST_COMPONENTS = 9


class Strided(NamedTuple):
    shape: Shape
    strides: Shape
    """The strides in bytes."""
    dtype: Inexact


class Side(NamedTuple):
    """The input or the output of a plan. Its numbers count elements.

    A transform's points lie `stride` apart in a C-ordered array of the shape `embedding`, and the
    next transform lies `distance` further on.
    """

    embedding: Shape
    stride: int
    distance: int
    dtype: Inexact


class Batch(NamedTuple):
    """All that a plan is made from."""

    points: Shape
    transforms: int
    source: Side
    sink: Side


class Call(NamedTuple):
    """A run of a plan, which starts so many bytes into the source and the sink."""

    batch: Batch
    source_offset: int
    sink_offset: int


def calls(source: Strided, sink: Strided, axes: Shape) -> list[Call] | None:
    """The transforms along `axes`, of which a halved one is the last. None if cuFFT cannot.

    The components of a field may each take a call of their own, which is cheaper than a copy.
    """
    # Real data has to stay aligned as complex data is.
    alignment = max(source.dtype.itemsize, sink.dtype.itemsize)
    for looped in range(min(axes) + 1):
        stack = source.shape[:looped]
        starts = [
            [sum(map(operator.mul, index, side.strides)) for side in (source, sink)]
            for index in itertools.islice(np.ndindex(stack), MOST_COMPONENTS + 1)
        ]
        if len(starts) > MOST_COMPONENTS or any(at % alignment for pair in starts for at in pair):
            break
        first, second = (x._replace(shape=(1,) * looped + x.shape[looped:]) for x in (source, sink))
        if found := _batched(first, second, axes):
            return [Call(batch, i + x, j + y) for x, y in starts for batch, i, j in found]
    return None


def _batched(source: Strided, sink: Strided, axes: Shape) -> list[Call] | None:
    """cuFFT takes a batch with one stride, so all other axes must lie in memory as one would."""
    is_real = source.dtype != sink.dtype
    physical = sink if sink.dtype.kind == "f" else source

    def outermost_first(some: list[int]) -> list[int]:
        return sorted((a for a in some if physical.shape[a] > 1), key=lambda a: -source.strides[a])

    if is_real:
        order = [*outermost_first(list(axes[:-1])), axes[-1]]
    else:
        order = outermost_first(list(axes)) or [axes[-1]]
    others = outermost_first([a for a in range(len(source.shape)) if a not in axes])
    first, second = _side(source, order, others), _side(sink, order, others)
    if (
        first is None
        or second is None
        or (is_real and not (_is_plain(first) and _is_plain(second)))
    ):
        return None
    most = min(_most_transforms(source, order, first), _most_transforms(sink, order, second))
    count = math.prod(source.shape[axis] for axis in others)
    if most < 1:
        return None
    if count > most > 1:
        most -= most % 2  # Then real data stays aligned as complex data is.
    points = tuple(physical.shape[axis] for axis in order)
    return [
        Call(
            Batch(points, min(most, count - start), first, second),
            *(start * side.distance * side.dtype.itemsize for side in (first, second)),
        )
        for start in range(0, count, most)
    ]


def _side(array: Strided, axes: list[int], others: list[int]) -> Side | None:
    shape, steps = array.shape, [stride // array.dtype.itemsize for stride in array.strides]
    if any(steps[a] != steps[b] * shape[b] for a, b in itertools.pairwise(others)):
        return None
    embedding = [shape[axes[0]]]
    for outer, inner in itertools.pairwise(axes):
        room, rest = divmod(steps[outer], steps[inner])
        if rest or room < shape[inner]:
            return None
        embedding.append(room)
    stride = steps[axes[-1]]
    distance = steps[others[-1]] if others else math.prod(embedding) * stride
    if max(stride, distance) > MOST_POINTS:
        return None
    return Side(tuple(embedding), stride, distance, array.dtype)


def _is_plain(side: Side) -> bool:
    """Rows are contiguous, and transforms do not interleave. We ask no more of a real transform."""
    return side.stride == 1 and side.distance >= math.prod(side.embedding)


def _most_transforms(array: Strided, axes: list[int], side: Side) -> int:
    """So many that no index into the array passes `MOST_POINTS`."""
    last = sum((array.shape[a] - 1) * array.strides[a] for a in axes) // array.dtype.itemsize
    return 1 + (MOST_POINTS - 1 - last) // side.distance
