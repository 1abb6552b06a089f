"""Dealiased spectra, which keep only the low modes at both ends of each axis.

Between stages the dropped modes take no room: the kept ones are numbered without a gap, which we
call the compact spectrum. In the caller's array they lie in its corners.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping

from ... import _geometry
from ..._geometry.boxes import Box, Partition, Shape
from ..._geometry.pieces import Piece
from .schedule import Band

Bands = Mapping[int, Band]


def up_to(highest: int, halved: bool) -> Band:
    """The modes up to ``|k| = highest``."""
    return Band(highest + 1, 0 if halved else highest)


def ranges(band: Band, n: int) -> list[tuple[int, int]]:
    """Where a band lies on an axis of length `n`."""
    return [(start, stop) for start, stop in ((0, band.low), (n - band.high, n)) if start < stop]


def corners(shape: Shape, bands: Bands) -> Iterator[Box]:
    """The boxes that the bands make up, in an order that does not depend on `shape`."""
    return itertools.product(
        *(ranges(bands[a], n) if a in bands else [(0, n)] for a, n in enumerate(shape))
    )


def gaps(shape: Shape, bands: Bands) -> Iterator[Box]:
    """The boxes that lie between the corners."""
    earlier: dict[int, Band] = {}
    for axis, band in sorted(bands.items()):
        for box in corners(shape, earlier):
            yield (*box[:axis], (band.low, shape[axis] - band.high), *box[axis + 1 :])
        earlier[axis] = band


def compact(partition: Partition, bands: Bands) -> Partition:
    """The partition of the compact spectrum, in which every mode stays on its rank."""

    def kept_before(axis: int | None, edge: int) -> int:
        if axis is None or axis not in bands:
            return edge
        kept = ranges(bands[axis], partition.shape[axis])
        return sum(min(max(edge - start, 0), stop - start) for start, stop in kept)

    shape = tuple(kept_before(axis, n) for axis, n in enumerate(partition.shape))
    edges = tuple(
        tuple(kept_before(axis, edge) for edge in cuts)
        for axis, cuts in zip(partition.axes, partition.edges, strict=True)
    )
    return Partition(shape, partition.grid, partition.axes, edges)


def renumbered(pieces: Iterable[Piece], old: Shape, new: Shape, bands: Bands) -> list[Piece]:
    """The kept modes of `pieces`, as modes of a spectrum whose banded axes have other lengths."""
    places = list(zip(corners(old, bands), corners(new, bands), strict=True))
    return [
        piece.part(shared)._replace(box=_geometry.carried(shared, here, there))
        for piece in pieces
        for here, there in places
        if (shared := _geometry.intersect(piece.box, here))
    ]
