"""A transpose, cut into rounds: the stage that pushes or pulls computes a slice in each.

The work spaces of peers on the node are reached directly. What goes to or comes from any other peer
passes through one of two small buffers, and travels while the next round uses the other.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

from ... import _geometry
from ..._geometry import moves
from ..._geometry.boxes import Box, Partition
from ..._geometry.pieces import MESSAGES, WORK, Buffer, Message, Piece, Post, c_strides, within
from .placement import Link, Rest, transposed_axis
from .schedule import Limits, Stage

ONE_ROUND_BYTES = 2**21
"""A transpose that sends no more than this takes one round: short messages cost more per byte."""

BUFFER_SHARE = 0.11
"""The share of a block that the small buffers may take together."""

SMALL_BLOCK_BYTES = 12 * 2**20
"""The buffers of a smaller block may take the bytes of one round, so that it sends few messages."""

CACHED_BYTES = 2**22
"""A buffer of this size is still in the cache when it is sent."""

MOST_MESSAGES = 4096
"""The most messages of a transpose. With very many peers it means fewer rounds, larger buffers."""

MOST_COARSE_ROUNDS = 8
"""The most rounds for a kernel with `round_bytes`."""

MOST_PADDING_SENT = 0.2
"""A piece with more padding than this is packed."""


class Round(NamedTuple):
    region: Box
    """The slice of the block that the stage computes."""
    pieces: list[Piece]
    """Where the stage finds it, if it pulls, or leaves it, if it pushes."""
    post: Post


class Transpose(NamedTuple):
    rounds: list[Round]
    neighbours: tuple[int, ...]
    """The peers on the node that share memory with this rank in it."""
    message_bytes: int


def transpose(
    first: Stage, second: Stage, rest: Rest, limits: Limits, rank: int, node: Collection[int]
) -> Transpose:
    """The part of `rank` in the transpose between two stages. The ranks of `node` share memory."""
    pushes = rest.link is Link.PUSH
    stage, sliced = (first, first.after) if pushes else (second, second.before)
    sent, received = _overlaps(first.after, second.before, rank)
    # What lies in the peers' work spaces for my stage, and what lies in mine for theirs.
    theirs, mine = (sent, received) if pushes else (received, sent)
    # Each rank begins with the peer after itself, so that they do not all reach for the same one.
    theirs = sorted(theirs, key=lambda part: (part[0] - rank) % sliced.ranks)
    neighbours = tuple(sorted({peer for peer, _ in theirs + mine if peer in node}))
    reached = within([rest.block(rank)], sliced.box(rank))
    reached += [
        rest.block(peer, Buffer(WORK.name, peer)).part(box) for peer, box in theirs if peer in node
    ]
    distant = [(peer, box, rest.block(peer)) for peer, box in theirs if peer not in node]
    served = [(peer, box, sliced.box(peer)) for peer, box in mine if peer not in node]

    axis, count = 0, 1
    preferred = transposed_axis(first, second, rest.link) if distant or served else None
    if limits.round_bytes:
        axis, count = _coarse_slicing(stage, sliced, rest, preferred, limits.round_bytes)
    elif distant or served:
        axis, count = _slicing(stage, sliced, rest, preferred)
    own = rest.block(rank)
    rounds, ends = [], [0, 0]
    regions = [_slice_of(sliced.box(rank), axis, i, count) for i in range(count)]
    buffered = [_buffered(distant, region, rest) for region in regions]
    half = max(size for _, size in buffered)
    for i, (region, (messages, size)) in enumerate(zip(regions, buffered, strict=True)):
        if i % 2:
            messages = [
                m._replace(piece=m.piece._replace(offset=m.piece.offset + half)) for m in messages
            ]
        ends[i % 2] = max(ends[i % 2], i % 2 * half + size)
        resting = [
            _message(peer, own, shared, rest)
            for peer, box, block in served
            if (shared := _geometry.intersect(box, _slice_of(block, axis, i, count)))
        ]
        sends, receives = (messages, resting) if pushes else (resting, messages)
        pieces = within(reached, region) + [message.piece for message in messages]
        rounds.append(Round(region, pieces, Post(sends, receives, second.dtype)))
    return Transpose(rounds, neighbours, max(ends))


def _overlaps(old: Partition, new: Partition, rank: int) -> list[list[tuple[int, Box]]]:
    """What `rank` sends and what it receives, as boxes of the whole array."""
    move, whole = moves.from_blocks(old, new, rank), _geometry.whole(old.shape)
    return [
        [(peer, _geometry.carried(box, whole, block)) for peer, box in side]
        for side, block in ((move.sends, old.box(rank)), (move.receives, new.box(rank)))
    ]


def _slice_of(box: Box, axis: int, number: int, count: int) -> Box:
    """One of `count` even slices of `box`. It may be empty."""
    start, length = box[axis][0], box[axis][1] - box[axis][0]
    ends = (start + length * number // count, start + length * (number + 1) // count)
    return (*box[:axis], ends, *box[axis + 1 :])


def _message(peer: int, block: Piece, box: Box, rest: Rest) -> Message:
    """The end of a message that lies in a resting `block`."""
    piece, outer = block.part(box), rest.area.outermost
    is_slab = box[:outer] == block.box[:outer] and box[outer + 1 :] == block.box[outer + 1 :]
    is_dense = piece.span <= (1 + MOST_PADDING_SENT) * piece.size * rest.itemsize
    return Message(peer, piece, is_slab and is_dense)


def _buffered(
    distant: list[tuple[int, Box, Piece]], region: Box, rest: Rest
) -> tuple[list[Message], int]:
    """The ends of a round's messages that lie in a small buffer, and the size of that."""
    messages, size = [], 0
    for peer, box, block in distant:
        if shared := _geometry.intersect(box, region):
            _, far, with_padding = _message(peer, block, shared, rest)
            strides = far.strides if with_padding else c_strides(far.shape, rest.itemsize)
            piece = Piece(shared, MESSAGES, size, strides)
            messages.append(Message(peer, piece, with_padding))
            size += -(-piece.span // 64) * 64
    return messages, size


def _slicing(stage: Stage, sliced: Partition, rest: Rest, preferred: int | None) -> tuple[int, int]:
    """The axis to slice and the number of rounds, from figures that are the same on all ranks."""
    peers = _peers(sliced, rest.partition)
    block = math.prod(sliced.largest) * rest.itemsize
    sent = block * (1 - 1 / peers)
    free = [axis for axis in range(len(sliced.shape)) if axis not in stage.axes]
    if sent <= ONE_ROUND_BYTES or not free:
        return 0, 1
    buffers = 2 if preferred is not None else 4  # Else the resting end is packed into two more.
    room = ONE_ROUND_BYTES if block < SMALL_BLOCK_BYTES else BUFFER_SHARE * block
    for_memory = math.ceil(buffers * sent / room)
    affordable = max(1, MOST_MESSAGES // peers)
    needed = min(for_memory, affordable)
    axis = max(free, key=lambda axis: (min(sliced.largest[axis], needed), axis == preferred))
    length = sliced.largest[axis]
    thickest = max(1, length // max(for_memory, math.ceil(sent / CACHED_BYTES)))
    return axis, min(math.ceil(length / thickest), affordable)


def _coarse_slicing(
    stage: Stage, sliced: Partition, rest: Rest, preferred: int | None, round_bytes: int
) -> tuple[int, int]:
    """The axis to slice, by default the outermost, and the number of rounds of `round_bytes`."""
    count = min(MOST_COARSE_ROUNDS, math.prod(sliced.largest) * rest.itemsize // round_bytes)
    free = [axis for axis in range(len(sliced.shape)) if axis not in stage.axes]
    if count < 2 or not free:
        return 0, 1
    axis = max(free, key=lambda axis: (min(sliced.largest[axis], count), axis == preferred))
    return axis, min(sliced.largest[axis], count)


def _peers(one: Partition, other: Partition) -> int:
    """Among how many ranks a move between two partitions takes place."""
    if one.grid != other.grid:
        return one.ranks
    return math.prod(
        parts
        for dim, parts in enumerate(one.grid)
        if (one.axes[dim], one.edges[dim]) != (other.axes[dim], other.edges[dim])
    )
