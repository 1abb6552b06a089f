"""What an array knows about its halo: the widths, and which axes are periodic."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .. import _transport
from .._boxes import Shape
from .._device import Array
from .._layout import integers


class Halo(NamedTuple):
    widths: Shape
    periodic: tuple[bool, ...]
    was_requested: bool
    """Whether it has any width, or the user has written out a width for each axis."""
    transport: str
    """The setting when the array was made. Ranks compare it then, and not in every exchange."""

    @classmethod
    def checked(cls, halo: Any, periodic: Any, ndim: int) -> Halo:
        widths, flags = integers(halo, "halo"), np.asarray(periodic)
        widths = widths if np.iterable(halo) else widths * ndim
        if len(widths) != ndim or min(widths) < 0:
            raise ValueError(f"halo is {halo}. Give one width or {ndim}, and none negative.")
        if flags.dtype.kind not in "biu":
            raise TypeError(f"periodic must be made of True and False, but is {periodic!r}.")
        if flags.shape not in ((), (ndim,)):
            raise ValueError(f"periodic is {periodic}. Give one value or {ndim}.")
        was_requested = bool(any(widths) or np.iterable(halo))
        return cls(
            widths,
            tuple(map(bool, np.broadcast_to(flags, ndim))),
            was_requested,
            _transport.setting(),
        )

    def around(self, shape: Shape) -> Shape:
        return tuple(n + 2 * width for n, width in zip(shape, self.widths, strict=True))

    def interior(self, padded: Array) -> Array:
        return padded[
            tuple(slice(w, n - w) for w, n in zip(self.widths, padded.shape, strict=True))
        ]
