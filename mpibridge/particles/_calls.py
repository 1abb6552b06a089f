"""The public functions. Each particle is handled by the rank that owns its cell."""

from __future__ import annotations

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from .._array import DistArray, check_array
from .._array.creation import filled
from .._array.layout import Layout, Migration, check_layout, check_same_particles
from .._geometry.boxes import Partition
from .._numpy.placing import as_array, block_on, partition_of, placed
from .._transport import items
from ._swarm import Lengths, agreed_swarm


def interpolate(
    u: DistArray, positions: DistArray, *, lengths: Lengths = None, order: Literal[0, 1, 2] = 1
) -> DistArray:
    """The values of a periodic field at the particles, wherever they lie. Collective.

    Parameters
    ----------
    u : DistArray
    positions : DistArray
        Of the shape ``(u.ndim, count)``, and split on axis 1. They may lie outside the box.
    lengths : float or sequence of float, optional
        The size of the box, whose points are those of ``mb.coordinates(u.layout, lengths)``.
        Without it, positions count in cells.
    order : {0, 1, 2}
        The nearest point, cloud-in-cell (which is linear), or the triangular cloud.

    Returns
    -------
    DistArray
        One value for each particle, split as `positions` is. It has the dtype of `u`, or float64
        if that holds integers.

    Examples
    --------
    >>> u = mb.scatter([0.0, 10.0, 20.0, 30.0], mb.slab(4))
    >>> positions = mb.scatter([[0.5, 3.5]], mb.slab((1, 2), axis=1))
    >>> mb.particles.interpolate(u, positions).gather(root=None)
    array([ 5., 15.])
    """
    layout = check_array(u, "u").layout
    with agreed_swarm("interpolate", layout, positions, lengths, order, [u]) as swarm:
        mesh = swarm.mesh(u.dtype)
        mesh[...] = u
        mesh.exchange_halo()
        values = u.xp.empty(swarm.line.local_shape, mesh.dtype)
        outgoing = swarm.visit_ours("interpolate", values, mesh)
        answers = u.xp.empty(len(outgoing.indices), mesh.dtype)
        for delivery, arrived in outgoing.rounds():
            found = u.xp.empty(arrived.shape[1], mesh.dtype)
            swarm.visit("interpolate", arrived, found, mesh)
            delivery.reply(found, answers)
        values[outgoing.indices] = answers
        result = DistArray._wrap(values.astype(_inexact(u.dtype), copy=False), swarm.line)
        return placed(result, _split_of_particles(positions))


def deposit(
    layout: Layout,
    positions: DistArray,
    weights: DistArray | ArrayLike | None = None,
    *,
    lengths: Lengths = None,
    order: Literal[0, 1, 2] = 1,
) -> DistArray:
    """Share out the particles' weights among the mesh points around them. Collective.

    It is the adjoint of `interpolate`, and the result's sum is that of the weights.

    Parameters
    ----------
    layout : Layout
        Of the mesh.
    positions, lengths, order
        As for `interpolate`.
    weights : DistArray or array_like, optional
        One for each particle, or one number for all. By default it is 1.

    Returns
    -------
    DistArray
        On the device of `positions`. It has the dtype of the weights, or float64 if they are
        integers. Divide it by the volume of a cell to get a density.

    Examples
    --------
    >>> positions = mb.scatter([[0.25, 3.5]], mb.slab((1, 2), axis=1))
    >>> mb.particles.deposit(mb.slab(4), positions).gather(root=None)
    array([1.25, 0.25, 0.  , 0.5 ])
    """
    given = 1.0 if weights is None else weights
    with agreed_swarm("deposit", check_layout(layout), positions, lengths, order, [given]) as swarm:
        masses = as_array(given)
        if masses.shape not in ((), swarm.line.shape):
            raise ValueError(
                f"weights has shape {masses.shape}, but there are {positions.shape[1]} particles."
            )
        if positions._layout._migration and masses.ndim and not isinstance(masses, DistArray):
            raise ValueError(
                "plain weights have not been through migrate, which has put the particles in "
                "another order. Scatter the weights first, and pass both to migrate."
            )
        mesh = swarm.mesh(masses.dtype)
        if not isinstance(masses, DistArray) and not masses.ndim:
            values = block_on(masses.astype(mesh.dtype), swarm.line, positions.device)
        else:
            values = block_on(masses, swarm.line, positions.device).astype(mesh.dtype, copy=False)
        outgoing = swarm.visit_ours("deposit", values, mesh)
        leaving = values[outgoing.indices]
        for delivery, arrived in outgoing.rounds():
            swarm.visit("deposit", arrived, delivery.send(leaving), mesh)
        mesh.accumulate_halo()
        result = filled("empty", layout, _inexact(masses.dtype), positions.device, None)
        result[...] = mesh
        return result


def migrate(
    layout: Layout, positions: DistArray, *others: DistArray, lengths: Lengths = None
) -> tuple[DistArray, ...]:
    """Move each particle to the rank that owns its cell. Collective.

    A cell reaches from one mesh point up to the next. After this call, `interpolate` and `deposit`
    on that mesh send no particles.

    Parameters
    ----------
    layout : Layout
        Of the mesh.
    positions, lengths
        As for `interpolate`.
    *others : DistArray
        What else the particles carry, such as velocities. The last axis counts the particles.

    Returns
    -------
    tuple of DistArray
        `positions` and `others`, with the same values and all in one new order. They are split
        alike, on the last axis, and unevenly. The particles of a rank keep their order. An array
        that was left out stays in the old order, and is refused beside them.

    Examples
    --------
    >>> positions = mb.random.uniform(mb.slab((2, 100), axis=1), seed=1)
    >>> velocities = mb.ones(positions.layout)
    >>> mesh = mb.slab((8, 8))
    >>> positions, velocities = mb.particles.migrate(mesh, positions, velocities, lengths=1)
    >>> positions.layout == velocities.layout
    True
    """
    with agreed_swarm("migrate", check_layout(layout), positions, lengths, 0, others) as swarm:
        for number, u in enumerate(others, start=1):
            if check_array(u, f"other array {number}").shape[-1] != positions.shape[1]:
                raise ValueError(
                    f"other array {number} has shape {u.shape}, but its last axis must count the "
                    f"{positions.shape[1]} particles."
                )
        check_same_particles(u._layout for u in (positions, *others))
        group, nothing = layout._group, positions.xp.empty(0)
        owners = swarm.owners("locate", nothing, nothing)
        order, counts = items.by_owner(owners, group.size)
        delivery = items.delivery(group, counts)
        sizes, migration = group.allgather(delivery.arrivals), Migration()

        def migrated(u: DistArray) -> DistArray:
            xp, last = u.xp, u.ndim - 1
            block = placed(u, swarm.line._partition.renumber(u.shape, {0: last}))._local
            leaving = xp.ascontiguousarray(xp.moveaxis(block, last, 0)[order])
            block = xp.ascontiguousarray(xp.moveaxis(delivery.send(leaving), 0, last))
            layout = u._layout._with(Partition.slabs(u.shape, last, sizes))
            return DistArray._wrap(block, layout._after(migration))

        return tuple(map(migrated, (positions, *others)))


def _split_of_particles(u: DistArray) -> Partition:
    return partition_of(u).collapse(range(u.ndim - 1), keepdims=False)


def _inexact(dtype: np.dtype[np.generic]) -> np.dtype[np.generic]:
    return dtype.newbyteorder("=") if dtype.kind in "fc" else np.dtype(float)
