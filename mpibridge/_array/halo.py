"""What an array knows about its halo: the widths, and which axes are periodic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._device import Array
from .._geometry.boxes import Shape
from .layout import integers
from .selection import Selection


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

    def of_view(self, padded: Array, selection: Selection) -> tuple[Halo, Array]:
        """The halo and the padded block of a view. The axes that it keeps whole keep their halo."""
        assert selection.index is not None
        kept, shape = selection.place.axes, selection.source.shape
        is_whole = [a in kept and r == range(shape[a]) for a, r in enumerate(selection.ranges)]
        dropped = tuple(0 if whole else w for whole, w in zip(is_whole, self.widths, strict=True))
        wholes = iter(is_whole)
        index = [
            slice(None) if entry is not None and next(wholes) else entry
            for entry in selection.index[:-1]
        ]
        widths = tuple(0 if a is None else self.widths[a] - dropped[a] for a in kept)
        periodic = tuple(a is None or self.periodic[a] for a in kept)
        block = self._replace(widths=dropped).interior(padded)[tuple(index)]
        return Halo(widths, periodic, any(widths) or not any(self.widths)), block

    def transposed(self, order: Shape) -> Halo:
        widths, periodic = (tuple(along[axis] for axis in order) for along in self[:2])
        return Halo(widths, tuple(map(bool, periodic)), self.was_requested)
