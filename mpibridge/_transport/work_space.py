"""Work spaces: the memory in which a block rests between two stages."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from .. import _device
from .._base.choices import Device
from .._device import Array
from .._geometry.pieces import WORK, Buffer


class WorkSpace(Protocol):
    """Scratch memory that holds nothing between calls. Using it takes the group's lock."""

    node: frozenset[int]
    """The ranks that reach each other's work space."""

    place: str
    """Where the memory lies, in words."""

    @property
    def buffers(self) -> Mapping[Buffer, Array]:
        """The buffers of this rank and its `node`. If they move, this becomes another object."""

    def meet(self, peers: Sequence[int]) -> object:
        """Wait until these ranks of the `node` meet this one, and see what they have written.

        On a GPU it is the current stream that waits.
        """

    def in_use(self) -> contextlib.AbstractContextManager[object]:
        """A context for each use. It orders the uses of several plans on several streams."""


class PrivateWorkSpace:
    """One plan's own work space, on the heap or on a GPU."""

    node: frozenset[int] = frozenset()

    def __init__(self, device: Device, size: int) -> None:
        self.place = "on the heap" if device == "cpu" else "on the GPU"
        self.buffers = {WORK: _device.aligned((size,), np.uint8, device)}

    def meet(self, peers: Sequence[int]) -> None:
        assert not peers

    def in_use(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()
