"""Parcels by messages. A parcel is a view of a block that goes to a peer, or comes from one."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from .. import _device, _runtime
from .._device import Array
from .._geometry.pieces import c_strides
from .messages import Transfer

Parcels = Mapping[int, Sequence[Array]]
"""For each peer, its parcels in an order that both ends know. None is empty."""

Copies = list[tuple[Array, Array]]
"""Pairs of a source and a target."""

JOINED_BELOW = 2**16
"""A peer's parcels of fewer bytes share one message."""

ALIGNMENT = 16


def room_for(parcel: Array) -> int:
    return -(-int(parcel.nbytes) // ALIGNMENT) * ALIGNMENT


def places(parcels: Sequence[Array], memory: Array, start: int = 0) -> list[Array]:
    """A contiguous array like each parcel, one after another from the byte `start` of `memory`."""
    offsets = itertools.accumulate(map(room_for, parcels), initial=start)
    return [
        _device.view(memory, like.shape, like.dtype, offset, c_strides(like.shape, like.itemsize))
        for like, offset in zip(parcels, offsets, strict=False)
    ]


class Shipment:
    """Packs parcels, sends them and unpacks them, as often as it is started.

    The `kept` copies are made on the way. With `add` the values are added to the targets.
    With `snapshot` the sources may change before `finish`.
    """

    def __init__(
        self,
        group: _runtime.Group,
        outgoing: Parcels,
        incoming: Parcels,
        kept: Iterable[tuple[Array, Array]] = (),
        add: bool = False,
        snapshot: bool = False,
        is_round: bool = False,
    ) -> None:
        sends, packing = _buffers(outgoing, always_packed=snapshot)
        receives, arriving = _buffers(incoming, always_packed=add)
        self.packed_bytes = sum(parcel.nbytes for parcel, _ in packing + arriving)
        unpacking = [(place, parcel) for parcel, place in arriving]
        (unpacking if add else packing).extend(kept)
        self._pack, self._unpack = _device.copying(packing), _device.copying(unpacking, add)
        self._transfer = (
            Transfer(group, sends, receives, snapshot, is_round) if sends or receives else None
        )

    def start(self) -> None:
        self._pack()
        if self._transfer:
            self._transfer.start()

    def finish(self) -> None:
        if self._transfer:
            self._transfer.finish()
        self._unpack()


def _buffers(parcels: Parcels, always_packed: bool) -> tuple[list[tuple[int, Array]], Copies]:
    """The buffer of each message, and each parcel that is packed with its place in one."""
    buffers, copies = [], Copies()
    for peer, theirs in parcels.items():
        contents = [[parcel] for parcel in theirs if parcel.nbytes >= JOINED_BELOW]
        if small := [parcel for parcel in theirs if parcel.nbytes < JOINED_BELOW]:
            contents.append(small)
        for joined in contents:
            *earlier, buffer = joined
            if earlier or always_packed or not buffer.flags.c_contiguous:
                size = sum(map(room_for, earlier)) + buffer.nbytes
                buffer = _device.xp_of(buffer).empty(size, np.uint8)
                copies += zip(joined, places(joined, buffer), strict=True)
            buffers.append((peer, buffer))
    return buffers, copies
