"""Refusing writes into the arrays that a function has used while `mpibridge.fuse` traces it.

Their values are read only after the trace, so a write would change the result.
"""

from __future__ import annotations

from contextvars import ContextVar

from .. import _device
from .._device import Array

owners: ContextVar[dict[int, Array] | None] = ContextVar("owners", default=None)
"""While a function is traced, the owners of the blocks that it has used, by their id."""


def hold(block: Array) -> None:
    if (held := owners.get()) is not None:
        owner = _device.owner(block)
        held[id(owner)] = owner


def refuse_write(block: Array) -> None:
    if (held := owners.get()) and id(_device.owner(block)) in held:
        raise TypeError(
            "mpibridge.fuse cannot fuse a write into a DistArray that the function has used, since "
            "its values are read only when the function returns. Make a new array, as in w = w * 2."
        )
