"""Refusing a write that would be lost, or would change a result.

`mpibridge.fuse` reads the arrays that a function has used only after it has traced the function.
An array with an open window takes the window's values when that closes.
"""

from __future__ import annotations

from contextvars import ContextVar

from .. import _device
from .._device import Array

owners: ContextVar[dict[int, Array] | None] = ContextVar("owners", default=None)
"""While a function is traced, the owners of the blocks that it has used, by their id."""

in_windows: dict[object, Array] = {}
"""The block of each open window."""


def hold(block: Array) -> None:
    if (held := owners.get()) is not None:
        owner = _device.owner(block)
        held[id(owner)] = owner


def before_write(block: Array) -> None:
    if not _device.writeable(block):
        raise ValueError("the array is read-only.")
    refuse_write(block)


def refuse_write(block: Array) -> None:
    if (held := owners.get()) and id(_device.owner(block)) in held:
        raise TypeError(
            "mpibridge.fuse cannot fuse a write into a DistArray that the function has used, since "
            "its values are read only when the function returns. Make a new array, as in w = w * 2."
        )
    if in_windows and any(_device.overlap(block, other) for other in list(in_windows.values())):
        raise ValueError(
            "the array is read-only while its window is open. Use the window's put, or write "
            "after the `with` block."
        )
