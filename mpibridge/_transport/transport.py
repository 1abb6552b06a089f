"""A plan's transport: its work space, and the messages of its rounds."""

from __future__ import annotations

import weakref

import numpy as np

from .. import _device, _runtime
from .._base.choices import Device
from .._device import Array
from .._geometry.pieces import MESSAGES, Message, Post
from .choice import Choice
from .memory import Memory
from .parcels import JOINED_BELOW, Parcels, Shipment
from .work_space import PrivateWorkSpace, WorkSpace


class Transport:
    """Posts a round, and tells when it has arrived and its buffer is free again."""

    def __init__(
        self, group: _runtime.Group, device: Device, choice: Choice, work_bytes: int
    ) -> None:
        self._group, self._device, self._choice = group, device, choice
        self.work_space: WorkSpace = choice.shared or PrivateWorkSpace(device, work_bytes)
        self._messages = _device.aligned((0,), np.uint8, device)
        self._under_way: dict[Post, Shipment] = {}
        self._bind()

    def _bind(self) -> None:
        self._buffers = self.work_space.buffers
        self._memory = Memory({**self._buffers, MESSAGES: self._messages})
        self._kept = weakref.WeakKeyDictionary[Post, Shipment]()

    def reserve(self, message_bytes: int) -> None:
        if self._messages.size < message_bytes:
            self._messages = _device.aligned((message_bytes,), np.uint8, self._device)
            self._bind()

    @property
    def memory(self) -> Memory:
        """Ask anew in each call, since a shared work space moves when another plan enlarges it."""
        if self.work_space.node:
            # Reading `comm` raises if the communicator was freed, or this is a forked process.
            self._group.comm  # noqa: B018
        if self._buffers is not self.work_space.buffers:
            self._bind()
        return self._memory

    def post(self, post: Post) -> None:
        shipment = self._kept.get(post)
        if shipment is None:
            sides = (self._parcels(side, post) for side in (post.sends, post.receives))
            shipment = Shipment(self._group, next(sides), next(sides), is_round=True)
            # Keeping the packing buffers of all rounds would take as much memory as a whole block.
            if shipment.packed_bytes < JOINED_BELOW:
                self._kept[post] = shipment
        self._under_way[post] = shipment
        shipment.start()

    def _parcels(self, messages: list[Message], post: Post) -> Parcels:
        parcels: dict[int, list[Array]] = {}
        for peer, piece, with_padding in messages:
            memory = self._memory
            parcel = memory.span(piece) if with_padding else memory.view(piece, post.dtype)
            parcels.setdefault(peer, []).append(parcel)
        return parcels

    def wait(self, post: Post) -> None:
        self._under_way.pop(post).finish()

    def describe(self) -> str:
        (shared, reason), messages = self._choice, "mpi"
        if self._device == "gpu" and self._group.size > 1:
            messages += " (direct)" if self._group.direct else " (staged through the host)"
        if shared is not None:
            others = f", and {messages} to the other nodes" * (len(shared.node) < self._group.size)
            return f"shared{others}, because {reason}"
        return f"{messages}, because {reason}"
