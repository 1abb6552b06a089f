"""The mover: it runs planned moves on blocks, by whichever way reaches each peer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import _device, _geometry, _runtime
from .._device import Array
from .._geometry import moves
from .._geometry.boxes import Boxes, Partition, Shape
from .._geometry.moves import Move
from . import pushing
from .choice import choose, takes_all_ranks
from .parcels import ALIGNMENT, Copies, Parcels, Shipment
from .pushing import Round, Slot
from .shared import SharedWorkSpace

MOST_ROOM = {"cpu": 2**22, "gpu": 2**28}
"""The bytes of a work space that a move uses. On the CPU they are few, and stay in the cache."""

_THIN = 16
"""A move of less than a sixteenth of a block, such as a halo's, counts as small on the CPU."""

_SPARE_ROOM = 2**16
"""The bytes that are set aside for the gaps between parcels."""


class Task(NamedTuple):
    """A move with this rank's blocks, which have one dtype. No element is both read and written."""

    move: Move
    source: Array
    target: Array


class Mover:
    """Runs several moves on one device together, as often as it is started.

    Every rank of the group starts it, but waits only for the peers that it has parcels with.
    With `add` the values are added to the targets'. With `snapshot` the sources may change between
    `start` and `finish`.
    """

    def __init__(
        self,
        group: _runtime.Group,
        tasks: Sequence[Task],
        *,
        add: bool = False,
        snapshot: bool = False,
    ) -> None:
        self._group, self._add, self._snapshot = group, add, snapshot
        self._block = tasks[0].target
        self._device = _device.of(self._block) or "cpu"
        self._outgoing: dict[int, list[Array]] = {}
        self._incoming: dict[int, list[Array]] = {}
        self._kept = Copies()
        largest = traffic = self._itemsize = 0
        for move, source, target in tasks:
            source, target = _device.opaque(source), _device.opaque(target)
            for peer, box in move.sends:
                self._outgoing.setdefault(peer, []).append(source[_geometry.slices(box)])
            for peer, box in move.receives:
                self._incoming.setdefault(peer, []).append(target[_geometry.slices(box)])
            for old, new in move.kept:
                self._kept.append((source[_geometry.slices(old)], target[_geometry.slices(new)]))
            largest += move.largest * source.itemsize
            traffic += move.traffic * source.itemsize
            self._itemsize = max(self._itemsize, source.itemsize)
        self._room = MOST_ROOM[self._device]
        self._weight = _weight(self._device, traffic, largest)
        if self._device == "gpu":
            self._room = min(self._room, traffic + _SPARE_ROOM)
        self._route: _Route | None = None

    def start(self) -> Mover:
        shared = self._work_space()
        if shared is None:
            self._route_through(None, {}, {}).messages.start()
            return self
        near = self._group.staggered(shared.node.intersection([*self._outgoing, *self._incoming]))
        if not shared.reaches(self._block):
            pushing.decline(shared, near)
            self._route_through(None, {}, {}).messages.start()
            return self
        with shared.in_use():
            ours = pushing.share_out(self._incoming, near, self._room)
            route = self._route_through(shared, pushing.swap_slots(shared, ours), ours)
            route.messages.start()
            for push, peers, collect in route.rounds:
                push()
                shared.meet(peers)
                collect()
        return self

    def finish(self) -> None:
        assert self._route is not None
        self._route.messages.finish()

    def run(self) -> None:
        self.start().finish()

    def _work_space(self) -> SharedWorkSpace | None:
        """All ranks find the same. The first large move of a group sets the work space up."""
        group = self._group
        if not takes_all_ranks(group, group.transport, self._weight):
            return None
        arguments = group.transport, self._device, self._weight, self._room
        shared = choose(group, *arguments, any_gpu=True).shared
        least_room = 2 * (self._itemsize + 2 * ALIGNMENT)  # For two halves of one element each.
        return shared if shared and least_room * shared.most_on_a_node <= self._room else None

    def _route_through(
        self, shared: SharedWorkSpace | None, theirs: dict[int, Slot], ours: dict[int, Slot]
    ) -> _Route:
        """The route, which is kept until the slots change, or the work space grows and so moves."""
        buffers = shared.buffers if shared and theirs else None
        if self._route is None or self._route.buffers is not buffers or self._route.slots != theirs:
            rounds, kept, sides = [], self._kept, (self._outgoing, self._incoming)
            if shared and theirs:
                rounds, kept = pushing.rounds(shared, *sides, (theirs, ours), kept, self._add), []
            far = [_without(parcels, theirs) for parcels in sides]
            messages = Shipment(self._group, far[0], far[1], kept, self._add, self._snapshot)
            self._route = _Route(buffers, theirs, rounds, messages)
        return self._route


def _weight(device: str, traffic: int, largest: int) -> int:
    """The bytes by which `choose` is to judge a move, of blocks with the `largest` bytes."""
    if device == "gpu":  # Its messages make the host wait, so even a halo is better pushed.
        return largest if traffic else 0
    # A few planes mostly lie in one piece, which MPI copies once, and pushing twice.
    return traffic if traffic * _THIN > largest else min(traffic, 1)


class _Route(NamedTuple):
    """Rounds for the peers that gave us slots in these buffers, and messages for the rest."""

    buffers: object
    slots: dict[int, Slot]
    rounds: list[Round]
    messages: Shipment


def _without(parcels: Parcels, peers: dict[int, Slot]) -> Parcels:
    return {peer: theirs for peer, theirs in parcels.items() if peer not in peers}


def run(group: _runtime.Group, move: Move, source: Array, target: Array) -> None:
    """Run one move once. Collective."""
    if move.sends or move.receives or move.traffic or not isinstance(source, np.ndarray):
        Mover(group, [Task(move, source, target)]).run()
        return
    for old, new in move.kept:
        target[_geometry.slices(new)] = source[_geometry.slices(old)]


def move_into(
    target: Array,
    block: Array,
    source: Partition,
    wanted: Partition | Boxes,
    group: _runtime.Group,
    periods: Shape | None = None,
) -> None:
    """Fill `target` with the box that this rank wants of an array under `source`. Collective."""
    run(group, moves.from_blocks(source, wanted, group.rank, periods), block, target)


def moved(
    block: Array, source: Partition, wanted: Partition | Boxes, group: _runtime.Group
) -> Array:
    """As `move_into`, in new memory. A partition of a larger shape is zero beyond the source's."""
    xp, boxes = _device.xp_of(block), wanted.boxes if isinstance(wanted, Partition) else wanted
    is_padded = isinstance(wanted, Partition) and wanted.shape != source.shape
    result = (xp.zeros if is_padded else xp.empty)(_geometry.extent(boxes[group.rank]), block.dtype)
    move_into(result, block, source, wanted, group)
    return result
