"""The particles of one call: checking them, and bringing them to the owners of their cells."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from .. import _device
from .._array import DistArray, check_array
from .._array.base import check_together
from .._array.creation import check_lengths, filled
from .._array.dispatch import described, distributed
from .._array.halo import Halo
from .._array.layout import Layout
from .._device import Array
from .._numpy.placing import Operand, as_array, partition_of, slabs, split_only
from .._runtime import Collective
from .._transport import items
from . import _kernels
from ._kernels import Task

Lengths = Sequence[float] | float | None

SMALLEST_ROUND = 2**16
"""A rank receives at most as many particles a round as any rank holds, or this if more."""


@contextlib.contextmanager
def agreed_swarm(
    name: str,
    layout: Layout,
    positions: DistArray,
    lengths: Lengths,
    order: int,
    arrays: Sequence[Operand],
) -> Iterator[Swarm]:
    """Check and compare the arguments. In the body, a plain ``raise`` happens on all ranks."""
    name, group = f"mpibridge.particles.{name}", layout._group
    with Collective(name, group, getattr(positions, "_block", None)) as call:
        _check_positions(check_array(positions, "positions"), layout)
        check_together([positions, *distributed(arrays)])
        box = layout.shape if lengths is None else check_lengths(lengths, len(layout.shape))
        if operator.index(order) not in (0, 1, 2):
            raise ValueError(f"order is {order}. Use 0, 1 or 2.")
        call.notes.update(layout=layout, positions=described(positions), lengths=box)
        call.agree(order=int(order), arrays=described([*map(as_array, arrays)]))
        yield Swarm(name, layout, positions, box, int(order))


def _check_positions(positions: DistArray, layout: Layout) -> None:
    if positions._layout._group is not layout._group:
        raise ValueError("the positions lie on another communicator than the mesh.")
    if not all(layout.shape):
        raise ValueError(f"the mesh has the shape {layout.shape}, and so no cells.")
    if positions.shape[:-1] != (len(layout.shape),):
        is_transposed = positions.shape[1:] == (len(layout.shape),)
        advice = (
            "Use positions.T" if is_transposed else "Take a vector field one component at a time"
        )
        raise ValueError(
            f"positions has shape {positions.shape}, but a mesh of shape {layout.shape} needs "
            f"({len(layout.shape)}, count). {advice}."
        )
    if 1 not in partition_of(positions).split:
        raise ValueError(
            "positions must be split on axis 1, which counts the particles. "
            "Use positions.redistribute(mpibridge.slab(positions.shape, axis=1))."
        )
    if positions.dtype.kind not in "iuf":
        raise TypeError(f"positions must be real numbers, not {positions.dtype}.")


class Swarm:
    """This rank's particles and its part of the mesh. Making one is collective."""

    def __init__(
        self, name: str, layout: Layout, positions: DistArray, box: Sequence[float], order: int
    ) -> None:
        self._name, self._order, self._device = name, order, positions.device
        if None in layout._partition.axes:  # Ranks hold copies, and a cell needs one owner.
            layout = layout._with(slabs(positions, layout.shape))
        self._layout, self._width = layout._in_c_order, _kernels.halo_width(order)
        self._cells = _kernels.Cells.of(layout, box, self._width, self._device)
        positions = split_only(positions, [1])
        real = np.float32 if positions.dtype == np.float32 else np.float64
        self._positions = positions._local.astype(real, copy=False)
        self.line = positions._layout._of_component
        """The layout of an array with one value for each particle."""

    def mesh(self, dtype: np.dtype[np.generic]) -> DistArray:
        """Zeros with a halo. In single precision, a large sum would lose small weights."""
        if dtype.kind not in "biufc":
            raise TypeError(f"{self._name} needs numbers, not {dtype}.")
        wide = np.dtype(complex if dtype.kind == "c" else float)
        halo = Halo.checked(self._width, True, len(self._layout.shape))
        return filled("zeros", self._layout, wide, self._device, halo)

    def visit(self, task: Task, positions: Array, values: Array, mesh: DistArray) -> None:
        """Do the task for particles that have arrived."""
        _kernels.visit(task, self._order, self._cells, positions, values, mesh.padded)

    def owners(self, task: Task, values: Array, padded: Array) -> Array:
        """Do the task for particles in our own cells. Give each particle's owner. Collective."""
        with self._layout._group.agreeing(self._name):
            owners = _kernels.visit(task, self._order, self._cells, self._positions, values, padded)
            if owners.size and owners.min() == _kernels.NOT_FINITE:
                first = int(owners.argmin())
                raise ValueError(
                    f"positions must be finite, but particle {self.line._box[0][0] + first} lies "
                    f"at {self._positions[:, first].tolist()}."
                )
        return owners

    def visit_ours(self, task: Task, values: Array, mesh: DistArray) -> Outgoing:
        """As `owners`, but it gives the particles that are left for other ranks."""
        return Outgoing(self._positions, self.owners(task, values, mesh.padded), self.line)


class Outgoing:
    """The particles that lie in other ranks' cells, in the order of those ranks."""

    def __init__(self, positions: Array, owners: Array, line: Layout) -> None:
        self._group, self._xp = line._group, _device.xp_of(owners)
        self._most = max(line._partition.largest[0], SMALLEST_ROUND)
        away = self._xp.flatnonzero(owners != self._group.rank)
        order, self._counts = items.by_owner(owners[away], self._group.size)
        self.indices = away[order]
        self._coordinates = [row[self.indices] for row in positions]

    def rounds(self) -> Iterator[tuple[items.Delivery, Array]]:
        """Each delivery, with the positions that it has brought to this rank. Collective."""
        for delivery in items.deliveries(self._group, self._counts, self._most):
            yield delivery, self._xp.stack([delivery.send(row) for row in self._coordinates])
