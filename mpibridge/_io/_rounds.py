"""Which rank writes or reads which part of an array, so that it has long runs of bytes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping

from .. import _boxes, _exchange
from .._array import DistArray
from .._boxes import Box
from .._device import Array
from . import _raw


def rounds(u: DistArray) -> Iterator[list[tuple[Box, Array]]]:
    """What this rank is to write in each round: a box with its values, or nothing. Collective.

    Ranks write their own blocks, unless those interleave finely in the file. Then the array is cut
    into contiguous tiles, and in each round every rank collects one tile from its owners.
    """
    partition, group = u.layout._partition, u.layout._group
    owners = {r: partition.box(r) for r in range(group.size) if partition.holds_first_copy(r)}
    if not u.size or not _interleaves_finely(u):
        yield [(owners[group.rank], u.local)] if group.rank in owners else []
        return
    for writers in _dealt_tiles(u):
        mine = writers.get(group.rank)
        block = u.xp.empty(_boxes.extent(mine) if mine else 0, u.dtype)
        _exchange.run(_move(owners, writers, group.rank), group, u.local, block)
        yield [(mine, block)] if mine else []


def fill_in_rounds(u: DistArray, read: Callable[[Box, Array], None], call: str) -> None:
    """The reverse of `rounds`, where `read` fills a block with a box of the file. Collective."""
    partition, group = u.layout._partition, u.layout._group
    if not u.size or not _interleaves_finely(u):
        with group.agreeing(call):
            read(u.layout._box, u.local)
        return
    owners = {rank: partition.box(rank) for rank in range(group.size)}
    for readers in _dealt_tiles(u):
        mine = readers.get(group.rank)
        with group.agreeing(call):
            block = u.xp.empty(_boxes.extent(mine) if mine else 0, u.dtype)
            if mine:
                read(mine, block)
        _exchange.run(_move(readers, owners, group.rank), group, block, u.local)


def _dealt_tiles(u: DistArray) -> Iterator[dict[int, Box]]:
    """For each round, the contiguous tile of each rank that gets one."""
    ranks = u.layout._group.size
    share = math.ceil(u.size / ranks)
    tile = _boxes.tile_shape(u.shape, min(share, _raw.tile_elements(share, u.dtype.itemsize)))
    tiles = list(_boxes.tiles(u.shape, tile))
    count = math.ceil(len(tiles) / ranks)
    for number in range(count):
        yield dict(enumerate(tiles[number::count]))


def _interleaves_finely(u: DistArray) -> bool:
    """Whether the largest block is many short runs in the file. All ranks find the same."""
    sizes = u.layout._partition.largest
    last_cut = max((axis for axis in range(u.ndim) if sizes[axis] < u.shape[axis]), default=0)
    runs, length = math.prod(sizes[:last_cut]), math.prod(sizes[last_cut:])
    return runs > 1 and length * u.dtype.itemsize < _raw.SHORT_RUN


def _move(senders: Mapping[int, Box], receivers: Mapping[int, Box], rank: int) -> _exchange.Move:
    def overlaps(mine: Box | None, theirs: Mapping[int, Box]) -> dict[int, Box]:
        return {
            peer: _boxes.relative(shared, mine)
            for peer, box in theirs.items()
            if mine and (shared := _boxes.intersect(mine, box))
        }

    sends, receives = overlaps(senders.get(rank), receivers), overlaps(receivers.get(rank), senders)
    kept = ((sends.pop(rank), receives.pop(rank)),) if rank in sends else ()
    return _exchange.Move(tuple(sends.items()), tuple(receives.items()), kept)
