"""The arrays that `mpibridge.fuse` holds while it traces a function.

The trace reads and writes them only later. If the function reaches one under another name, and
writes what is yet to be read, or reads what is yet to be written, the trace must catch up first.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import Protocol

from .._device import Array


class Holder(Protocol):
    def release(self, block: Array) -> None:
        """Do now all that was put off, if any of it concerns the memory of `block`."""


holder: ContextVar[Holder | None] = ContextVar("holder", default=None)


def release(block: Array) -> None:
    if (current := holder.get()) is not None:
        current.release(block)
