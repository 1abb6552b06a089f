"""What an array knows about its halo: the widths, and which axes are periodic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._boxes import Shape
from .._device import Array
from .._layout import integers


class Halo(NamedTuple):
    widths: Shape
    periodic: tuple[bool, ...]
    was_requested: bool
    """False for the default ``halo=0``, whose exchange is refused. True for ``halo=(0, 0)``."""

    @classmethod
    def checked(cls, halo: int | Sequence[int], periodic: int | Sequence[int], ndim: int) -> Halo:
        widths, flags = integers(halo, "halo"), np.asarray(periodic)
        widths = widths if np.iterable(halo) else widths * ndim
        if len(widths) != ndim or min(widths) < 0:
            raise ValueError(f"halo is {halo}. Give one width or {ndim}, and none negative.")
        if flags.dtype.kind not in "biu":
            raise TypeError(f"periodic must be made of True and False, but is {periodic!r}.")
        if flags.shape not in ((), (ndim,)):
            raise ValueError(f"periodic is {periodic}. Give one value or {ndim}.")
        was_requested = bool(any(widths) or np.iterable(halo))
        return cls(widths, tuple(map(bool, np.broadcast_to(flags, ndim))), was_requested)

    def around(self, shape: Shape) -> Shape:
        """The shape of a block with this halo."""
        return tuple(n + 2 * width for n, width in zip(shape, self.widths, strict=True))

    def interior(self, padded: Array) -> Array:
        return padded[
            tuple(slice(w, n - w) for w, n in zip(self.widths, padded.shape, strict=True))
        ]
