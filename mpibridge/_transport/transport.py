"""A plan's transport: its work space, and the messages of its rounds."""

from __future__ import annotations

import weakref

import numpy as np

from .. import _device, _exchange, _runtime
from .._device import Array
from .._geometry.pieces import MESSAGES, Message, Post
from .choice import Choice
from .memory import Memory
from .work_space import PrivateWorkSpace, WorkSpace


class Transport:
    """Posts a round, and tells when it has arrived and its buffer is free again."""

    def __init__(self, group: _runtime.Group, device: str, choice: Choice, work_bytes: int) -> None:
        self._group, self._device, self._choice = group, device, choice
        self.work_space: WorkSpace = choice.shared or PrivateWorkSpace(device, work_bytes)
        self._messages = _device.aligned((0,), np.uint8, device)
        self._under_way: dict[Post, _Exchange] = {}
        self._bind()

    def _bind(self) -> None:
        self._buffers = self.work_space.buffers
        self._memory = Memory({**self._buffers, MESSAGES: self._messages})
        self._kept = weakref.WeakKeyDictionary[Post, _Exchange]()

    def reserve(self, message_bytes: int) -> None:
        if self._messages.size < message_bytes:
            self._messages = _device.aligned((message_bytes,), np.uint8, self._device)
            self._bind()

    @property
    def memory(self) -> Memory:
        """Ask anew in each call, since a shared work space moves when another plan enlarges it."""
        if self.work_space.node:
            # It raises if the communicator was freed, or this is a forked process.
            self._group.comm  # noqa: B018
        if self._buffers is not self.work_space.buffers:
            self._bind()
        return self._memory

    def post(self, post: Post) -> None:
        exchange = self._kept.get(post) or _Exchange(self._group, post, self._memory)
        # Caching the packing buffers of all rounds would take as much memory as a whole block.
        if not exchange.packs:
            self._kept[post] = exchange
        self._under_way[post] = exchange
        exchange.start()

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


class _Exchange:
    """One round's messages in memory. A piece that is not contiguous travels as a packed copy."""

    def __init__(self, group: _runtime.Group, post: Post, memory: Memory) -> None:
        self._outgoing: list[tuple[Array, Array]] = []
        self._incoming: list[tuple[Array, Array]] = []

        def buffer(message: Message, copies: list[tuple[Array, Array]]) -> tuple[int, Array]:
            if message.with_padding:
                return message.peer, memory.span(message.piece)
            view = memory.view(message.piece, post.dtype)
            if view.flags.c_contiguous:
                return message.peer, view
            copies.append((view, _device.xp_of(view).empty(view.shape, view.dtype)))
            return message.peer, copies[-1][1]

        sends = [buffer(message, self._outgoing) for message in post.sends]
        receives = [buffer(message, self._incoming) for message in post.receives]
        self._transfer = _exchange.Transfer(group, sends, receives)
        self.packs = bool(self._outgoing or self._incoming)

    def start(self) -> None:
        for view, packed in self._outgoing:
            packed[...] = view
        self._transfer.start()

    def finish(self) -> None:
        self._transfer.finish()
        for view, packed in self._incoming:
            view[...] = packed
