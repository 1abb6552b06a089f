"""The plan of a move: each peer gets the intersection of my box with the box that it wants."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from .boxes import Box, Boxes, Partition, Shape, volume


class Move(NamedTuple):
    """One rank's part of a move. Boxes count from the corner of its own source or target.

    Between two ranks, the boxes are sent in the order in which they are received.
    """

    sends: tuple[tuple[int, Box], ...]
    receives: tuple[tuple[int, Box], ...]
    """Peers, each with a box."""
    kept: tuple[tuple[Box, Box], ...] = ()
    """What stays on this rank: where it lies in the source, and where in the target."""
    largest: int = 0
    traffic: int = 0
    """The most elements that any rank holds, and that any rank receives.

    All ranks must have the same two numbers, since they choose the transport by them.
    """

    @property
    def reversed(self) -> Move:
        kept = tuple((new, old) for old, new in self.kept)
        return self._replace(sends=self.receives, receives=self.sends, kept=kept)

    def among(self, ranks: Sequence[int]) -> Move:
        """A move that was planned for only these `ranks`, which other ranks know nothing of."""
        sends, receives = (tuple((ranks[peer], box) for peer, box in side) for side in self[:2])
        return Move(sends, receives, self.kept)


def plan(
    held: Boxes,
    wanted: Boxes,
    rank: int,
    peers: Sequence[int] | None = None,
    periods: Shape | None = None,
) -> Move:
    """Plan for `rank`, from the box that each rank holds and the box that it wants. O(ranks).

    The boxes that the `peers` hold must not overlap; by default these are all ranks. The wanted
    boxes may overlap, and what nobody holds of them is left as it is. Along an axis whose period
    is not 0, the array repeats without end.
    """
    peers, repeats = peers or range(len(held)), periods or (0,) * len(held[0])
    here = peers.index(rank)
    others = [*peers[here + 1 :], *peers[:here]]  # So that not all ranks send to rank 0 first.

    def overlaps(holder: int, wanter: int) -> list[tuple[Box, Box]]:
        return _overlaps(held[holder], wanted[wanter], repeats)

    def lacking(wanter: int) -> int:
        at_hand = sum(volume(old) for old, _ in overlaps(wanter, wanter))
        return volume(wanted[wanter]) - at_hand

    return Move(
        sends=tuple((peer, old) for peer in others for old, _ in overlaps(rank, peer)),
        receives=tuple((peer, new) for peer in others for _, new in overlaps(peer, rank)),
        kept=tuple(overlaps(rank, rank)),
        largest=max(map(volume, held)),
        traffic=max(map(lacking, range(len(held)))),
    )


@functools.lru_cache(maxsize=256)
def from_blocks(
    source: Partition, wanted: Partition | Boxes, rank: int, periods: Shape | None = None
) -> Move:
    """`plan`, cached, for the blocks of a partition. Each copy of an array serves its own ranks."""
    boxes = wanted.boxes if isinstance(wanted, Partition) else wanted
    return plan(source.boxes, boxes, rank, source.ranks_of_copy(rank), periods)


def _overlaps(held: Box, wanted: Box, periods: Shape) -> list[tuple[Box, Box]]:
    """Each part that two boxes share, counted from the corner of the one and of the other."""
    along_axes = []
    for (start, stop), (low, high), period in zip(held, wanted, periods, strict=True):
        shifts = (
            range(((low - stop) // period + 1) * period, high - start, period) if period else [0]
        )
        ranges = [
            ((first - shift - start, last - shift - start), (first - low, last - low))
            for shift in shifts
            if (first := max(start + shift, low)) < (last := min(stop + shift, high))
        ]
        if not ranges:
            return []
        along_axes.append(ranges)
    return [
        (tuple(old for old, _ in choice), tuple(new for _, new in choice))
        for choice in itertools.product(*along_axes)
    ]
