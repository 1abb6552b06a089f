"""A move between blocks on GPUs, in which a rank packs straight into its peers' work spaces."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .. import _boxes, _device, _exchange, _runtime
from .._device import Array
from .._geometry.moves import Move, Overlaps
from .._geometry.pieces import WORK, Buffer, Piece, c_strides
from .choice import choose
from .ipc import GpuWorkSpace


class _Parcel(NamedTuple):
    """Part of a block, and its place in a work space."""

    peer: int
    values: Array
    place: Piece


class _Copies:
    """One launch that copies parcels into the work spaces, or out of them."""

    def __init__(
        self, shared: GpuWorkSpace, parcels: list[_Parcel], block: Array, inwards: bool
    ) -> None:
        self._shared, self._places = shared, [parcel.place for parcel in parcels]
        self._in_block = [_device.address(parcel.values) for parcel in parcels]
        self._direction = 1 if inwards else -1
        copies = [
            _device.Copy(place.shape, *(values.strides, place.strides)[:: self._direction])
            for _, values, place in parcels
        ]
        self._copier = _device.Copier(copies, block.dtype)

    def __call__(self) -> None:
        buffers = self._shared.buffers  # They move when the work space grows.
        places = [_device.address(buffers[piece.buffer]) + piece.offset for piece in self._places]
        self._copier(*(self._in_block, places)[:: self._direction])


class SharedMove:
    """As `_exchange.Bound`, but `start` queues all copies within the node on the GPU's stream.

    `move_of` gives any rank's part of the move, from which this rank learns where to write.
    """

    def __init__(
        self,
        shared: GpuWorkSpace,
        move_of: Callable[[int], Move],
        group: _runtime.Group,
        source: Array,
        target: Array,
        *,
        add: bool = False,
        snapshot: bool = False,
    ) -> None:
        self._shared, self._group, self._move = shared, group, move_of(group.rank)
        self._source, self._target = _device.opaque(source), _device.opaque(target)
        self._add, self._snapshot = add, snapshot
        itemsize, node = source.dtype.itemsize, shared.node
        self._peers = sorted({peer for peer, _ in self._move.sends + self._move.receives} & node)
        self._incoming = [
            _Parcel(peer, self._target[_boxes.slices(place.box)], place)
            for peer, place in _places(self._move.receives, node, WORK, itemsize)
        ]
        # Between two ranks, the boxes are sent in the order in which they are received.
        awaited = collections.defaultdict[int, list[Piece]](list)
        for peer in self._peers:
            theirs = _places(move_of(peer).receives, node, Buffer(WORK.name, peer), itemsize)
            awaited[peer] += [place for sender, place in theirs if sender == group.rank]
        self._outgoing = [
            _Parcel(peer, self._source[_boxes.slices(box)], awaited[peer].pop(0))
            for peer, box in self._move.sends
            if peer in node
        ]
        self._bound: dict[tuple[int, ...], tuple[_Copies, _Copies, _exchange.Bound]] = {}

    def start(self) -> SharedMove:
        """A block that lies on another GPU than its rank's work space travels by messages."""
        shared = self._shared
        if _device.gpu_of(self._source) != shared.gpu.id:
            self._messages = self._bind(shared.meet_if(False, self._peers))[2].start()
            return self
        with shared.in_use():
            near = shared.meet_if(True, self._peers)  # Their work spaces are free.
            pack, unpack, self._messages = self._bind(near)
            pack()
            shared.meet(near)  # And now they are filled.
            self._messages.start()
            if self._add:
                self._add_up(near)
            else:
                unpack()
        return self

    def finish(self) -> None:
        self._messages.finish()

    def _add_up(self, near: Sequence[int]) -> None:
        own = self._shared.buffers[WORK]
        for peer, values, place in self._incoming:
            if peer in near:
                values += _device.view(own, place.shape, values.dtype, place.offset, place.strides)

    def _bind(self, near: Sequence[int]) -> tuple[_Copies, _Copies, _exchange.Bound]:
        if (key := tuple(near)) not in self._bound:
            outgoing, incoming = (
                [parcel for parcel in parcels if parcel.peer in near]
                for parcels in (self._outgoing, self._incoming)
            )
            self._bound[key] = (
                _Copies(self._shared, outgoing, self._source, inwards=True),
                _Copies(self._shared, incoming, self._source, inwards=False),
                _exchange.Bound(
                    self._move.without(near),
                    self._group,
                    self._source,
                    self._target,
                    add=self._add,
                    snapshot=self._snapshot,
                ),
            )
        return self._bound[key]


BoundMove = SharedMove | _exchange.Bound


def bind(
    group: _runtime.Group,
    wanted: str,
    move_of: Callable[[int], Move],
    source: Array,
    target: Array,
    block: int,
    room: int,
    *,
    add: bool = False,
    snapshot: bool = False,
) -> BoundMove:
    """A move through the GPUs' work spaces if the `wanted` transport allows, or else by messages.

    No rank's `block` has more than so many bytes, and none receives more than fit into `room`.
    """
    if _device.of(source) == "gpu":
        shared, _ = choose(group, wanted, "gpu", block, room, any_gpu=True)
        if isinstance(shared, GpuWorkSpace):
            return SharedMove(shared, move_of, group, source, target, add=add, snapshot=snapshot)
    return _exchange.Bound(move_of(group.rank), group, source, target, add=add, snapshot=snapshot)


def _places(
    receives: Overlaps, node: frozenset[int], buffer: Buffer, itemsize: int
) -> Iterator[tuple[int, Piece]]:
    """What a rank receives from its node lies in its work space one box after another."""
    offset = 0
    for peer, box in receives:
        if peer in node:
            yield (
                peer,
                (place := Piece(box, buffer, offset, c_strides(_boxes.extent(box), itemsize))),
            )
            offset += place.span
