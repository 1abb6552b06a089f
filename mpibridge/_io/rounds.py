"""Which rank writes or reads which part of an array, so that it has long runs of bytes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from .. import _geometry, _transport
from .._array import DistArray
from .._device import Array
from .._geometry import moves
from .._geometry.boxes import Box, Boxes
from . import raw


def rounds(u: DistArray) -> Iterator[list[tuple[Box, Array]]]:
    """What this rank is to write in each round: a box with its values, or nothing. Collective.

    Ranks write their own blocks, unless blocks interleave finely in the file. Then the array is cut
    into contiguous tiles, and in each round every rank collects one tile from its owners.
    """
    partition, group = u.layout._partition, u.layout._group
    nothing = ((0, 0),) * u.ndim
    if not u.size or not _interleaves_finely(u):
        yield [(u.layout._box, u.local)] if partition.holds_first_copy(group.rank) else []
        return
    boxes = enumerate(partition.boxes)
    owned = tuple(box if partition.holds_first_copy(rank) else nothing for rank, box in boxes)
    for tiles in _dealt_tiles(u):
        block = u.xp.empty(_geometry.extent(tiles[group.rank]), u.dtype)
        _transport.run(group, moves.plan(owned, tiles, group.rank), u.local, block)
        yield [(tiles[group.rank], block)] if block.size else []


def fill_in_rounds(u: DistArray, read: Callable[[Box, Array], None], call: str) -> None:
    """The reverse of `rounds`, where `read` fills a block with a box of the file. Collective."""
    partition, group = u.layout._partition, u.layout._group
    if not u.size or not _interleaves_finely(u):
        with group.agreeing(call):
            read(u.layout._box, u.local)
        return
    for tiles in _dealt_tiles(u):
        with group.agreeing(call):
            block = u.xp.empty(_geometry.extent(tiles[group.rank]), u.dtype)
            if block.size:
                read(tiles[group.rank], block)
        _transport.run(group, moves.plan(tiles, partition.boxes, group.rank), block, u.local)


def _dealt_tiles(u: DistArray) -> Iterator[Boxes]:
    """For each round, each rank's contiguous tile, which may be empty."""
    ranks = u.layout._group.size
    share = math.ceil(u.size / ranks)
    tile = _geometry.tile_shape(u.shape, min(share, raw.tile_elements(share, u.dtype.itemsize)))
    tiles = list(_geometry.tiles(u.shape, tile))
    count = math.ceil(len(tiles) / ranks)
    for number in range(count):
        dealt = tiles[number::count]
        yield (*dealt, *[((0, 0),) * u.ndim] * (ranks - len(dealt)))


def _interleaves_finely(u: DistArray) -> bool:
    """Whether the largest block is many short runs in the file. All ranks find the same."""
    sizes = u.layout._partition.largest
    last_cut = max((axis for axis in range(u.ndim) if sizes[axis] < u.shape[axis]), default=0)
    runs, length = math.prod(sizes[:last_cut]), math.prod(sizes[last_cut:])
    return runs > 1 and length * u.dtype.itemsize < raw.SHORT_RUN
