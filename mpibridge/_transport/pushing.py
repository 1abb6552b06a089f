"""Parcels within a node: the sender writes them into a slot of the receiver's work space.

Ranks meet twice: when their slots are free, and when they are filled. Parcels that do not fit into
their slot go in rounds, which use its two halves in turn, with a meeting for each round.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from .. import _device, _geometry
from .._device import Array
from .._geometry.pieces import WORK, Buffer
from .parcels import ALIGNMENT, Copies, Parcels, places, room_for
from .shared import SharedWorkSpace

_SLOT = struct.Struct("qq")


class Slot(NamedTuple):
    """The bytes of a rank's work space that one peer may write."""

    start: int
    size: int


_DECLINED = Slot(-1, 0)


def share_out(incoming: Parcels, peers: Sequence[int], room: int) -> dict[int, Slot]:
    """A slot for each peer: all that it needs if there is `room`, and else an equal share."""
    sizes = [sum(map(room_for, incoming.get(peer, ()))) for peer in peers]
    if sum(sizes) > room:
        share = room // sum(map(bool, sizes)) // (2 * ALIGNMENT) * (2 * ALIGNMENT)
        sizes = [min(size, share) for size in sizes]
    slots, start = {}, 0
    for peer, size in zip(peers, sizes, strict=True):
        slots[peer] = Slot(start, size)
        start += size
    return slots


def swap_slots(shared: SharedWorkSpace, ours: Mapping[int, Slot]) -> dict[int, Slot]:
    """The first meeting. It gives our slot at each peer that has not declined."""
    words = shared.meet(list(ours), [_SLOT.pack(*slot) for slot in ours.values()])
    theirs = {peer: Slot(*_SLOT.unpack(word)) for peer, word in zip(ours, words, strict=True)}
    return {peer: slot for peer, slot in theirs.items() if slot != _DECLINED}


def decline(shared: SharedWorkSpace, peers: Sequence[int]) -> None:
    """Answer the peers' `swap_slots`, so that they use messages."""
    shared.greet(peers, [_SLOT.pack(*_DECLINED)] * len(peers))


class Round(NamedTuple):
    push: Callable[[], None]
    peers: list[int]
    collect: Callable[[], None]


def rounds(
    shared: SharedWorkSpace,
    outgoing: Parcels,
    incoming: Parcels,
    slots: tuple[Mapping[int, Slot], Mapping[int, Slot]],
    kept: Copies,
    add: bool,
) -> list[Round]:
    """The rounds with the peers that gave us `slots`, which are theirs and ours."""
    theirs, ours = slots
    pushes, arrivals = {}, {}
    for peer, slot in theirs.items():
        pushes[peer] = _loads(outgoing.get(peer, ()), shared.buffers[Buffer(WORK.name, peer)], slot)
        arrivals[peer] = _loads(incoming.get(peer, ()), shared.buffers[WORK], ours[peer])
    counts = {peer: max(len(pushes[peer]), len(arrivals[peer])) for peer in theirs}
    found = []
    for number in range(max(counts.values())):
        pushed, arrived = (
            [pair for loads in side.values() if number < len(loads) for pair in loads[number]]
            for side in (pushes, arrivals)
        )
        collected = [(place, parcel) for parcel, place in arrived]
        if number == 0:
            (collected if add else pushed).extend(kept)
        peers = [peer for peer, count in counts.items() if number < count]
        found.append(Round(_device.copying(pushed), peers, _device.copying(collected, add)))
    return found


def _loads(parcels: Sequence[Array], memory: Array, slot: Slot) -> list[Copies]:
    """For each round, the parts of `parcels` that it carries, each with its place in the slot."""
    if sum(map(room_for, parcels)) <= slot.size:
        return [list(zip(parcels, places(parcels, memory, slot.start), strict=True))] * bool(
            parcels
        )
    half, loads, free = slot.size // 2, list[list[Array]](), 0
    for parcel in parcels:
        tile = _geometry.tile_shape(parcel.shape, half // parcel.itemsize)
        for box in _geometry.tiles(parcel.shape, tile):
            part = parcel[_geometry.slices(box)]
            if room_for(part) > free:
                loads.append([])
                free = half
            loads[-1].append(part)
            free -= room_for(part)
    return [
        list(zip(load, places(load, memory, slot.start + number % 2 * half), strict=True))
        for number, load in enumerate(loads)
    ]
