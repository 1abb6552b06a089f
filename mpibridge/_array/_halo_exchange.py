"""Filling the halo around a block with copies of its neighbours' edges, and the adjoint."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from .. import _boxes, _device, _exchange, _transport
from .._boxes import Box, Partition, Shape
from .._device import Array
from . import _copies
from ._base import Base, collective
from ._halo import Halo

Range = tuple[int, int]
Index = tuple[slice, ...]


def _sources(
    edges: Shape, part: int, width: int, periodic: bool
) -> Iterator[tuple[int, Range, Range]]:
    """Along one axis, the ranges that fill the padded block of `part`.

    Each comes as the part that owns it, its range in that part's padded block, and its range in
    ours.
    """
    n, low, high = edges[-1], edges[part] - width, edges[part + 1] + width
    at, high = (low, high) if periodic and n else (max(low, 0), min(high, n))
    while at < high:
        owner = int(np.searchsorted(edges, at % n, side="right")) - 1
        count = min(high - at, edges[owner + 1] - at % n)
        start = at % n - edges[owner] + width
        yield owner, (start, start + count), (at - low, at - low + count)
        at += count


@functools.lru_cache(maxsize=64)
def _plan(
    partition: Partition, halo: Halo, rank: int
) -> tuple[list[tuple[Index, Index]], _exchange.Move]:
    """The copies that wrap the unsplit axes around, and then the move along the split ones.

    The move takes the wrapped halos along. That fills the corners, and makes the messages of a slab
    contiguous.
    """
    widths, sizes = halo.widths, _boxes.extent(partition.box(rank))
    inside = [(w, w + n) for w, n in zip(widths, sizes, strict=True)]
    filled, wraps = list(inside), []
    for axis in reversed(range(len(sizes))):
        if axis not in partition.split and halo.periodic[axis] and sizes[axis]:
            for _, *ends in _sources((0, sizes[axis]), 0, widths[axis], True):
                if ends[1] != inside[axis]:
                    source, target = (
                        _boxes.slices((*filled[:axis], e, *filled[axis + 1 :])) for e in ends
                    )
                    wraps.append((source, target))
            filled[axis] = (0, sizes[axis] + 2 * widths[axis])
    # For each dimension of the grid: the peer's place along it, the source and the target.
    incoming, outgoing = [], []
    for axis_or_none, edges, here in zip(
        partition.axes, partition.edges, partition.position(rank), strict=True
    ):
        if axis_or_none is None:
            incoming.append([(here, (0, 0), (0, 0))])
            outgoing.append(incoming[-1])
            continue
        rule = widths[axis_or_none], halo.periodic[axis_or_none]
        needs = [list(_sources(edges, part, *rule)) for part in range(len(edges) - 1)]
        incoming.append(needs[here])
        outgoing.append(
            [
                (part, old, new)
                for part, need in enumerate(needs)
                for owner, old, new in need
                if owner == here
            ]
        )

    def boxes(choices: list[list[tuple[int, Range, Range]]]) -> Iterator[tuple[int, Box, Box]]:
        for choice in itertools.product(*choices):
            peer, source, target = 0, list(filled), list(filled)
            for axis, parts, (place, old, new) in zip(
                partition.axes, partition.grid, choice, strict=True
            ):
                peer = peer * parts + place
                if axis is not None:
                    source[axis], target[axis] = old, new
            if all(_boxes.extent(tuple(source))):
                yield peer, tuple(source), tuple(target)

    return wraps, _exchange.Move(
        sends=tuple((peer, source) for peer, source, _ in boxes(outgoing) if peer != rank),
        receives=tuple((peer, target) for peer, _, target in boxes(incoming) if peer != rank),
        kept=tuple((old, new) for peer, old, new in boxes(incoming) if peer == rank and old != new),
    )


def _thinnest(partition: Partition, axis: int) -> int:
    edges = partition.edges[partition.axes.index(axis)]
    return min(stop - start for start, stop in itertools.pairwise(edges))


class Halos(Base):
    """The `padded` block is `local` with a margin."""

    @property
    def halo(self) -> Shape:
        """The width of the halo on both sides of each axis."""
        return (0,) * self.ndim if self._halo is None else self._halo.widths

    @property
    def periodic(self) -> tuple[bool, ...]:
        """Whether the halo wraps around along each axis."""
        return (True,) * self.ndim if self._halo is None else self._halo.periodic

    def _halo_for(self, call: str) -> Halo:
        if self._layout._group.checks:
            with self._agreeing(call) as notes:
                notes["the halo"] = self.halo, self.periodic
        if self._halo is None or not self._halo.was_requested:
            raise ValueError(
                f"{call} needs a halo, and this array has no halo. The result of an operator has "
                "none, so write u += x or u[...] = u + x where you now write u = u + x."
            )
        return self._halo

    @property
    def _whole_block(self) -> Array:
        return self._local if self._halo is None else self._padded

    @property
    def padded(self) -> Array:
        """This rank's block with its halo. `local` is a view of its interior."""
        if _copies.watched:
            _copies.expose(self._local)
        return self._whole_block

    @padded.setter
    def padded(self, block: Array) -> None:
        if block is not self.padded:  # ``u.padded += 1`` assigns the same block back.
            raise AttributeError("the block cannot be replaced. Write u.padded[...] = values.")

    @functools.cached_property
    def _bound(self) -> dict[bool, tuple[list[tuple[Array, Array]], _transport.BoundMove]]:
        """The local copies and the move of an exchange, cached for each value of `snapshot`."""
        return {}

    def _bind(self, halo: Halo, add: bool = False, snapshot: bool = False) -> _transport.BoundMove:
        """The move that fills the halo, or with `add` its adjoint."""
        partition, padded, itemsize = self._layout._partition, self._padded, self.dtype.itemsize

        def move_of(rank: int) -> _exchange.Move:
            move = _plan(partition, halo, rank)[1]
            return move.reversed if add else move

        block = math.prod(halo.around(partition.largest)) * itemsize
        room = block - math.prod(partition.largest) * itemsize
        # Where a block is thinner than the halo, more than two halos reach it along that axis.
        if add and any(_thinnest(partition, axis) < halo.widths[axis] for axis in partition.split):
            room *= partition.ranks
        arguments = self._layout._group, halo.transport, move_of, padded, padded, block, room
        return _transport.bind(*arguments, add=add, snapshot=snapshot)

    @collective
    def _start(self, snapshot: bool) -> _transport.BoundMove:
        halo = self._halo_for("exchanging_halo" if snapshot else "exchange_halo")
        if snapshot not in self._bound:
            group, padded = self._layout._group, _device.opaque(self._padded)
            wraps, _ = _plan(self._layout._partition, halo, group.rank)
            views = [(padded[source], padded[target]) for source, target in wraps]
            self._bound[snapshot] = views, self._bind(halo, snapshot=snapshot)
        views, bound = self._bound[snapshot]
        for source, target in views:
            target[...] = source
        return bound.start()

    @collective
    def _finish(self, running: _transport.BoundMove) -> None:
        running.finish()

    def exchange_halo(self) -> None:
        """Fill the halo, corners too, from the ranks that own those elements. Collective.

        The halo beyond an edge that is not periodic is left as it is.

        Examples
        --------
        >>> u = mb.zeros(mb.slab(3), int, halo=1)
        >>> u[...] = [1, 2, 3]
        >>> u.exchange_halo()
        >>> u.padded
        array([3, 1, 2, 3, 1])
        """
        with self._layout._group.turn:
            self._finish(self._start(snapshot=False))

    @contextlib.contextmanager
    def exchanging_halo(self) -> Iterator[None]:
        """`exchange_halo`, while the body of a ``with`` works on the interior. Collective.

        The halo gets the values from before the body. In the body, only the halo that lies beside
        the interior along unsplit axes is ready, and none of it may be written.
        """
        running = self._start(snapshot=True)
        try:
            yield
        finally:
            self._finish(running)

    @collective
    def accumulate_halo(self) -> None:
        """Add the halo's values to their owners, and zero them. Collective.

        It is the adjoint of `exchange_halo`. So the halo beyond an edge that is not periodic,
        which no rank owns, is left as it is.
        """
        halo = self._halo_for("accumulate_halo")
        group, padded = self._layout._group, self._padded
        wraps, move = _plan(self._layout._partition, halo, group.rank)
        self._bind(halo, add=True).start().finish()
        for box in [box for _, box in move.receives] + [new for _, new in move.kept]:
            padded[_boxes.slices(box)] = 0
        for source, target in reversed(wraps):
            padded[source] += padded[target]
            padded[target] = 0
