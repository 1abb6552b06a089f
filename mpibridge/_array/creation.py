"""Making distributed arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike, DTypeLike

from .. import _device, _runtime, _transport
from .._base.choices import Device, DeviceChoice
from .._device import Array
from .._geometry.boxes import Partition
from .._runtime import Collective
from .base import check_dtype
from .core import DistArray, check_block, on_one_rank, wrap
from .dispatch import described
from .halo import Halo
from .layout import Layout, check_layout, check_rank, interned

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

PerAxis = int | Sequence[int]


def filled(
    name: str, layout: Layout, dtype: np.dtype[Any], device: Device, halo: Halo | None
) -> DistArray:
    """An array that is ``"empty"``, ``"zeros"`` or ``"ones"``, within a halo of zeros."""
    xp = _device.namespace(device)
    if halo is None or not any(halo.widths):
        block = layout._allocate(getattr(xp, name), layout.local_shape, dtype)
        return DistArray._wrap_padded(block, layout, halo)
    padded = layout._allocate(xp.zeros, halo.around(layout.local_shape), dtype)
    u = DistArray._wrap_padded(padded, layout, halo)
    if name == "ones":
        u.local[...] = 1
    return u


def _allocate(
    name: str,
    layout: Layout,
    dtype: DTypeLike | None,
    device: DeviceChoice | None,
    halo: PerAxis,
    periodic: PerAxis,
    fill_value: ArrayLike | DistArray = 0.0,
) -> DistArray:
    with Collective(f"mpibridge.{name}", check_layout(layout)._group) as call:
        value = fill_value if isinstance(fill_value, DistArray) else _device.admit(fill_value)
        dtype = check_dtype(value.dtype if dtype is None else dtype)
        device, margin = _device.resolve(device), Halo.checked(halo, periodic, len(layout.shape))
        call.notes.update(layout=layout, dtype=dtype, device=device, halo=margin[:2])
        if name != "full":
            return filled(name, layout, dtype, device, margin)
        u = filled("empty", layout, dtype, device, margin)
        call.agree(fill_value=described(value))
        u[...] = fill_value
        return u


def empty(
    layout: Layout,
    dtype: DTypeLike = float,
    *,
    device: DeviceChoice | None = None,
    halo: PerAxis = 0,
    periodic: PerAxis = True,
) -> DistArray:
    """An array whose values are not set. Collective.

    Parameters
    ----------
    layout : Layout
    dtype : data-type
    device : {"cpu", "gpu", "auto"}, optional
        By default ``MPIBRIDGE_DEVICE``, or else ``"cpu"``.
    halo : int or sequence of int
        The width of the halo on both sides of each axis. It starts at zero.
    periodic : bool or sequence of bool
        Whether the halo wraps around along each axis.

    Returns
    -------
    DistArray
    """
    return _allocate("empty", layout, dtype, device, halo, periodic)


def zeros(
    layout: Layout,
    dtype: DTypeLike = float,
    *,
    device: DeviceChoice | None = None,
    halo: PerAxis = 0,
    periodic: PerAxis = True,
) -> DistArray:
    """An array of zeros, with the arguments of `empty`. Collective."""
    return _allocate("zeros", layout, dtype, device, halo, periodic)


def ones(
    layout: Layout,
    dtype: DTypeLike = float,
    *,
    device: DeviceChoice | None = None,
    halo: PerAxis = 0,
    periodic: PerAxis = True,
) -> DistArray:
    """An array of ones, with the arguments of `empty`. Collective."""
    return _allocate("ones", layout, dtype, device, halo, periodic)


def full(
    layout: Layout,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceChoice | None = None,
    halo: PerAxis = 0,
    periodic: PerAxis = True,
) -> DistArray:
    """An array of `fill_value`, with the other arguments of `empty`. Collective.

    `fill_value` is broadcast to the whole shape, and gives the dtype if none is named.

    Examples
    --------
    >>> mb.full(mb.slab(3), 7).gather(root=None)
    array([7, 7, 7])
    """
    return _allocate("full", layout, dtype, device, halo, periodic, fill_value)


def from_local(
    block: Array | _device.Lender, axis: int = 0, *, comm: Intracomm | None = None
) -> DistArray:
    """Join the ranks' blocks along `axis`, in rank order, with no copy. Collective.

    Parameters
    ----------
    block : array
        As for `DistArray`. Its length along `axis` may differ from rank to rank, and may be zero.
    axis : int
    comm : mpi4py.MPI.Intracomm, optional
        The world by default.

    Returns
    -------
    DistArray
    """
    comm = _runtime.communicator(comm)
    group = _runtime.group_of(comm)
    with Collective("mpibridge.from_local", group) as call:
        block = check_block(block, may_be_sparse=True)
        axis = normalize_axis_index(axis, len(block.shape))
        before, after = block.shape[:axis], block.shape[axis + 1 :]
        call.notes.update(axis=axis, dtype=block.dtype, device=_device.of(block))
        call.notes["the shape along the other axes"] = before + after
        call.agree()
        sizes = group.allgather(block.shape[axis])
        partition = Partition.slabs((*before, sum(sizes), *after), axis, sizes)
        return wrap(block, interned(partition, comm, group))


def scatter(
    a: ArrayLike | None, layout: Layout, *, root: int = 0, device: DeviceChoice | None = None
) -> DistArray:
    """Share out an array that one rank holds. Collective.

    Parameters
    ----------
    a : array_like or None
        The whole array on `root`. It is not read on the other ranks.
    layout : Layout
    root : int
    device : {"cpu", "gpu", "auto"}, optional
        By default ``MPIBRIDGE_DEVICE``, or else ``"cpu"``.

    Returns
    -------
    DistArray

    Examples
    --------
    >>> mb.scatter([1, 2, 3], mb.slab(3)).gather(root=None)
    array([1, 2, 3])
    """
    group = check_layout(layout)._group
    whole: Any = None
    with Collective("mpibridge.scatter", group) as call:
        root, device = check_rank(root, "root", group.size), _device.resolve(device)
        if group.rank == root:
            if a is None:
                raise TypeError(f"the array to scatter is None on the root, rank {root}.")
            whole = _device.put(check_block(a if _device.of(a) else _device.admit(a)), "cpu")
            if whole.shape != layout.shape:
                raise ValueError(f"the array has shape {whole.shape}, the layout {layout.shape}.")
        call.agree(layout=layout, root=root, device=device)
        dtype = group.allgather(None if whole is None else whole.dtype)[root]
        source = on_one_rank(layout.shape, root, group.size)
        whole = np.empty((0, *layout.shape[1:]), dtype) if whole is None else whole
        block = _transport.moved(whole, source, layout._partition, group)
        return DistArray._wrap(_device.put(block, device), layout)


def check_lengths(lengths: Sequence[float] | float, count: int) -> tuple[float, ...]:
    """Read the size of a box: one number for all of `count` axes, or one for each."""
    values = _device.put(_device.admit(lengths), "cpu")
    if values.dtype.kind not in "iuf":
        raise TypeError(f"lengths must be real numbers, not {lengths!r}.")
    if values.shape not in ((), (count,)) or not np.all((values > 0) & np.isfinite(values)):
        raise ValueError(f"lengths is {lengths}, but must be {count} positive numbers.")
    return tuple(map(float, np.broadcast_to(values, count)))


def along(layout: Layout, axis: int, values: Array, device: Device) -> DistArray:
    """An array of length 1 along all axes but `axis`, where this rank holds `values`."""
    others = [other for other in range(len(layout.shape)) if other != axis]
    line = layout._with(layout._partition.collapse(others, keepdims=True))
    return DistArray._wrap(_device.put(values.reshape(line.local_shape), device), line)


def check_holds_points(dtype: np.dtype[np.generic], last_index: int | None = None) -> None:
    """Check that `dtype` can hold coordinates. Integers can only if these are indices."""
    is_integer = last_index is not None and dtype.kind in "iu"
    if dtype.kind not in "fc" and not is_integer:
        raise TypeError(f"dtype {dtype} cannot hold these coordinates. Use a floating one.")
    if last_index is not None and is_integer and last_index > np.iinfo(dtype.name).max:
        raise ValueError(f"dtype {dtype} cannot hold the index {last_index}. Use a wider one.")


def coordinates(
    layout: Layout,
    lengths: Sequence[float] | float | None = None,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceChoice | None = None,
) -> tuple[DistArray, ...]:
    """The points of a regular grid, as arrays that broadcast with each other. Collective.

    Parameters
    ----------
    layout : Layout
    lengths : float or sequence of float, optional
        The size ``L`` of the box along each axis, whose ``n`` points are then ``i * L / n``.
        Without it the points are the integer indices.
    dtype : data-type, optional
        By default float64, and for the indices NumPy's default integer.
    device : {"cpu", "gpu", "auto"}, optional
        By default ``MPIBRIDGE_DEVICE``, or else ``"cpu"``.

    Returns
    -------
    tuple of DistArray
        One for each axis, of length 1 along the others.

    Examples
    --------
    >>> x, y = mb.coordinates(mb.slab((4, 2)), (1.0, 1.0))
    >>> float((x + y).max())
    1.25
    """
    with Collective("mpibridge.coordinates", check_layout(layout)._group) as call:
        device = _device.resolve(device)
        sizes = None if lengths is None else check_lengths(lengths, len(layout.shape))
        natural = np.dtype(int if sizes is None else float)
        dtype = natural if dtype is None else np.dtype(dtype)
        check_holds_points(dtype, max(layout.shape) - 1 if sizes is None else None)
        call.agree(layout=layout, lengths=sizes, dtype=dtype, device=device)
    arrays = []
    for axis, n in enumerate(layout.shape):
        indices = np.arange(*layout._box[axis])
        points = indices if sizes is None else indices * sizes[axis] / n
        arrays.append(along(layout, axis, points.astype(dtype), device))
    return tuple(arrays)
