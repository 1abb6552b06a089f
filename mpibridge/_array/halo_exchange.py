"""Filling the halo around a block with copies of its neighbours' edges, and the adjoint."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from .. import _device, _geometry
from .._device import Array
from .._geometry import halos
from .._geometry.boxes import Shape
from .._geometry.moves import Move
from .._runtime import Collective, fingerprint
from .._transport import Mover, Task
from . import held
from .base import Base
from .halo import Halo
from .links import after_write, before_write


class Halos(Base):
    """The `padded` block is `local` with a margin."""

    @property
    def halo(self) -> Shape:
        """The width of the halo on both sides of each axis."""
        return (0,) * self.ndim if self._halo is None else self._halo.widths

    @property
    def periodic(self) -> tuple[bool, ...]:
        """Whether the halo wraps around along each axis."""
        return (True,) * self.ndim if self._halo is None else self._halo.periodic

    def _agreed_halo(self, call: Collective) -> Halo:
        call.agree(halo=self._halo)
        if self._halo is None or not self._halo.was_requested:
            raise ValueError(
                f"{call.name} needs a halo, and this array has no halo. An operator's result has "
                "none, so write u += x or u[...] = u + x where you now write u = u + x."
            )
        self._layout._group.digest.add(self._fingerprint)
        return self._halo

    @functools.cached_property
    def _fingerprint(self) -> int:
        return fingerprint(self._layout, self._halo, self.dtype, self._place and self._place.ranges)

    @property
    def _whole_block(self) -> Array:
        block = self._local  # A stale array refuses this.
        return block if self._halo is None else self._padded

    @property
    def padded(self) -> NDArray[Any]:
        """This rank's block with its halo. `local` is a view of its interior."""
        held.release(self._local)
        return self._whole_block  # type: ignore[return-value]

    @padded.setter
    def padded(self, block: Array) -> None:
        if block is not self.padded:  # ``u.padded += 1`` assigns the same block back.
            raise AttributeError("the block cannot be replaced. Write u.padded[...] = values.")

    def _moves(self, halo: Halo) -> tuple[Move, Move]:
        layout = self._layout
        return halos.plan(layout._partition, halo.widths, halo.periodic, layout._group.rank)

    def _mover(self, move: Move, add: bool = False, snapshot: bool = False) -> Mover:
        task = Task(move, self._padded, self._padded)
        return Mover(self._layout._group, [task], add=add, snapshot=snapshot)

    @functools.cached_property
    def _movers(self) -> dict[bool, tuple[Mover, Mover]]:
        """The two steps of an exchange, for each value of `snapshot`."""
        return {}

    def _start(self, halo: Halo, snapshot: bool) -> Mover:
        if snapshot not in self._movers:
            wrap, exchange = self._moves(halo)
            self._movers[snapshot] = self._mover(wrap), self._mover(exchange, snapshot=snapshot)
        wrapping, exchanging = self._movers[snapshot]
        wrapping.run()
        return exchanging.start()

    def exchange_halo(self) -> None:
        """Fill the halo, corners too, from the ranks that own those elements. Collective.

        Beyond an edge that is not periodic lies a wall. The part of it beside this rank's block is
        left as it is, and the part beside a neighbour's block comes from that neighbour.

        Examples
        --------
        >>> u = mb.zeros(mb.slab(3), int, halo=1)
        >>> u[...] = [1, 2, 3]
        >>> u.exchange_halo()
        >>> u.padded
        array([3, 1, 2, 3, 1])
        """
        with self._collective("exchange_halo", hot=True) as call:
            self._start(self._agreed_halo(call), snapshot=False).finish()

    @contextlib.contextmanager
    def exchanging_halo(self) -> Iterator[None]:
        """`exchange_halo`, while the body of a ``with`` works on the interior. Collective.

        The halo gets the values from before the body. In the body, only the halo that lies beside
        the interior along unsplit axes is ready, and none of it may be written.
        """
        with self._collective("exchanging_halo", hot=True) as call:
            running = self._start(self._agreed_halo(call), snapshot=True)
        try:
            yield
        finally:
            # The body may have failed on one rank only, so there is nothing to agree on.
            with self._layout._group.lock, _device.current(self._local):
                running.finish()

    def accumulate_halo(self) -> None:
        """Add the halo's values to their owners, and zero them. Collective.

        It is the adjoint of `exchange_halo`. So the wall beside this rank's block keeps its values,
        and its copies' values are added to them.
        """
        with self._collective("accumulate_halo", hot=True) as call:
            before_write(self)
            for move in reversed(self._moves(self._agreed_halo(call))):
                self._mover(move.reversed, add=True).run()
                for _, box in move.receives + move.kept:
                    self._padded[_geometry.slices(box)] = 0
            after_write(self)
