"""Spectra that keep only their low modes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from .. import _boxes, _device, _exchange
from .._array import DistArray
from .._boxes import Box, Partition, Shape
from .._device import Array
from .._layout import Layout
from ._transform import Band, Engine, Transform


def band(highest: int, halved: bool) -> Band:
    """The modes up to ``|k| = highest``."""
    return highest + 1, 0 if halved else highest


def runs(band: Band, n: int) -> list[tuple[int, int]]:
    """Where a band lies on an axis of length `n`."""
    return [(start, stop) for start, stop in ((0, band[0]), (n - band[1], n)) if start < stop]


def corners(shape: Shape, bands: dict[int, Band]) -> Iterator[Box]:
    """The boxes that the bands make up, in an order that does not depend on `shape`."""
    return itertools.product(
        *(runs(bands[a], n) if a in bands else [(0, n)] for a, n in enumerate(shape))
    )


def compact(partition: Partition, bands: dict[int, Band]) -> Partition:
    """A spectrum without the modes outside the bands, each of the rest staying on its rank."""

    def before(axis: int | None, edge: int) -> int:
        if axis not in bands:
            return edge
        return sum(
            min(max(edge - a, 0), b - a) for a, b in runs(bands[axis], partition.shape[axis])
        )

    shape = tuple(before(axis, n) for axis, n in enumerate(partition.shape))
    edges = tuple(
        tuple(before(a, e) for e in cuts)
        for a, cuts in zip(partition.axes, partition.edges, strict=True)
    )
    return Partition(shape, partition.grid, partition.axes, edges)


def local_corners(
    partition: Partition, bands: dict[int, Band], rank: int
) -> tuple[list[tuple[Box, Box]], list[Box]]:
    """The boxes of a rank's `compact` block with their places in its full one, and the gaps."""
    small = compact(partition, bands)

    def mine(boxes: Iterable[Box], of: Partition) -> list[Box]:
        shared = (_boxes.intersect(box, of.box(rank)) for box in boxes)
        return [_boxes.relative(box, of.box(rank)) for box in shared if box]

    gaps: list[Box] = []
    for axis, (low, high) in bands.items():
        earlier = {other: band for other, band in bands.items() if other < axis}
        gap = (low, partition.shape[axis] - high)
        gaps += [(*b[:axis], gap, *b[axis + 1 :]) for b in corners(partition.shape, earlier)]
    kept = (mine(corners(of.shape, bands), of) for of in (small, partition))
    return list(zip(*kept, strict=True)), mine(gaps, partition)


def clear(block: Array) -> None:
    contiguous = isinstance(block, np.ndarray) and block.strides[-1] == block.itemsize
    (block.view(np.uint8) if contiguous else block)[...] = 0  # NumPy is faster on bytes.


def copy_modes(source: DistArray, target: DistArray, bands: dict[int, Band]) -> None:
    """Copy the bands between spectra of any lengths, and zero the rest. Collective."""
    group = source.layout._group
    if any(target.shape[axis] > sum(band) for axis, band in bands.items()):
        clear(target.local)
    for boxes in zip(corners(source.shape, bands), corners(target.shape, bands), strict=True):
        partitions, blocks = [], []
        for u, box in zip((source, target), boxes, strict=True):
            partitions.append(u.layout._partition.window(box))
            starts = [start for start, _ in u.layout._box]
            blocks.append(
                u.local[
                    tuple(
                        slice(max(a - s, 0), max(b - s, 0))
                        for (a, b), s in zip(box, starts, strict=True)
                    )
                ]
            )
        _exchange.run(_exchange.plan(*partitions, group.rank), group, *blocks)


class Dealiased:
    """An engine that keeps only the `bands` of an `inner` one's full spectrum, on `between`."""

    def __init__(
        self, transform: Transform, bands: dict[int, Band], inner: Engine, between: Layout
    ) -> None:
        self._transform, self._bands, self._inner, self._between = transform, bands, inner, between
        # On a GPU the pool is as quick, and keeps streams apart.
        self._kept = self._empty(between) if transform.device == "cpu" else None

    def _empty(self, layout: Layout) -> DistArray:
        xp = _device.namespace(self._transform.device)
        return DistArray._wrap(xp.empty(layout.local_shape, self._transform.spectral_dtype), layout)

    def prepare(self, forward: bool) -> None:
        self._inner.prepare(forward)

    def connect(self) -> None:
        self._inner.connect()

    def run(self, forward: bool, u: DistArray, out: DistArray | None) -> DistArray:
        with _device.current(u.local):
            modes = self._empty(self._between) if self._kept is None else self._kept
            if not forward:
                copy_modes(u, modes, self._bands)
                return self._inner.run(False, modes, out)
            out = self._empty(self._transform.spectral) if out is None else out
            copy_modes(self._inner.run(True, u, modes), out, self._bands)
            return out
