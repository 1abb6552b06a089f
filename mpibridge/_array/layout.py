"""Layouts: a partition, tied to a communicator."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from .. import _device, _geometry, _runtime
from .._base.memo import Memo
from .._device import Array
from .._geometry import picture
from .._geometry.boxes import Partition, Shape
from .._geometry.grids import default_grid
from .._runtime import Collective

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class Migration:
    """Marks the layouts from one call of ``migrate``: their particles have their own order."""


class Layout:
    """Which rank owns which box of an array. Made by `slab` and `pencil`.

    A layout is immutable and hashable. Two are equal when their shapes, boxes and communicators
    are. Printing one draws it. None of its attributes and methods is collective.
    """

    __slots__ = ("_box", "_comm", "_group", "_inner", "_is_lopsided", "_migration", "_partition")

    _order: Shape | None = None
    """The axes from the slowest to the fastest in memory, if Julia has laid the array out."""

    def __init__(
        self,
        partition: Partition,
        comm: Intracomm,
        group: _runtime.Group,
        migration: Migration | None = None,
        is_lopsided: bool = False,
    ) -> None:
        self._partition = partition
        self._comm = comm
        self._group = group
        self._migration = migration
        self._is_lopsided = is_lopsided
        """Whether an index has left some ranks much more than their share."""
        self._box = partition.box(group.rank)
        self._inner: Layout | None = None

    def _with(self, partition: Partition) -> Layout:
        """Another partition on the same communicator."""
        if partition is self._partition or partition == self._partition:
            return self
        return self._anew(partition, self._is_lopsided)

    def _picked(self, partition: Partition) -> Layout:
        """As `_with`, for what an index has picked."""
        if partition.is_lopsided and partition != self._partition:
            return self._anew(partition, True)
        return self._with(partition)

    def _anew(self, partition: Partition, may_be_lopsided: bool) -> Layout:
        """In C order. Equal layouts are mostly one object, which operators can tell at once."""
        is_lopsided = may_be_lopsided and partition.is_lopsided
        if self._migration:
            return Layout(partition, self._comm, self._group, self._migration, is_lopsided)
        return interned(partition, self._comm, self._group, is_lopsided)

    @property
    def _balanced(self) -> Partition:
        """The cuts for a larger result, which must not lie on as few ranks as a view may."""
        return self._partition.evened if self._is_lopsided else self._partition

    def _after(self, migration: Migration | None) -> Layout:
        """The same partition, for particles in the order of that migration, or in no such order."""
        if migration is self._migration:
            return self
        return Layout(self._partition, self._comm, self._group, migration)

    @property
    def _in_c_order(self) -> Layout:
        """The same partition, without the memory order that Julia may have given it."""
        if self._order is None:
            return self
        return self._anew(self._partition, self._is_lopsided)

    def _arrange(self, block: Array, in_c_order: Callable[[Array], Array]) -> Array:
        """Make a new block in this layout's memory order, by a function that gives C order."""
        if self._order is None:
            return in_c_order(block)
        return in_c_order(block.transpose(self._order)).transpose(np.argsort(self._order).tolist())

    def _allocate(self, make: Callable[..., Array], shape: Shape, dtype: DTypeLike) -> Array:
        """Call a function such as `numpy.zeros` for a block in this layout's memory order."""
        if self._order is None:
            return make(shape, dtype)
        block = make([shape[axis] for axis in self._order], dtype)
        return block.transpose(np.argsort(self._order).tolist())

    def _is(self, other: Layout) -> bool:
        """Stricter than ``==``, which on one rank cannot tell which axes are split."""
        return self is other or (self._group, self._partition) == (other._group, other._partition)

    def _is_like(self, other: Layout) -> bool:
        """Whether an array on one can serve on the other, as a slab can on an n x 1 pencil."""
        return self._is(other) or (self._is_like_but_for_cuts(other) and self == other)

    def _is_like_but_for_cuts(self, other: Layout) -> bool:
        ours, theirs = self._partition, other._partition
        if self._group is not other._group or ours.shape != theirs.shape:
            return False
        if (ours.grid, ours.axes) == (theirs.grid, theirs.axes):
            return True
        return None not in ours.axes + theirs.axes and ours.is_split_like(theirs)

    @property
    def shape(self) -> Shape:
        """The shape of the whole array."""
        return self._partition.shape

    @property
    def local_shape(self) -> Shape:
        """The shape of this rank's block."""
        return _geometry.extent(self._box)

    @property
    def slices(self) -> tuple[slice, ...]:
        """This rank's block, as an index into the whole array."""
        return _geometry.slices(self._box)

    @property
    def comm(self) -> Intracomm:
        """The communicator that the layout was made with."""
        return self._comm

    def slices_of(self, rank: int) -> tuple[slice, ...]:
        """The block of any rank, as an index into the whole array. Not collective.

        Parameters
        ----------
        rank : int
            A rank of the layout's communicator.

        Returns
        -------
        tuple of slice
        """
        return _geometry.slices(self._partition.box(check_rank(rank, "rank", self._group.size)))

    def stacked(self, *lengths: int) -> Layout:
        """The layout of a vector or tensor field on this one. Not collective.

        Parameters
        ----------
        *lengths : int
            Of the axes of the components, which come first and are not split.

        Returns
        -------
        Layout

        Examples
        --------
        >>> x, y, z = mb.zeros(mb.slab((8, 6)).stacked(3))
        >>> x.shape
        (8, 6)
        """
        stack = integers(lengths, "lengths")
        if min(stack, default=0) < 0:
            raise ValueError(f"lengths is {stack}, but none may be negative.")
        layout = self
        for length in reversed(stack):
            inner, layout = layout, self._with(_restacked(layout._partition, 0, (length,)))
            layout._inner = None if inner._order else inner
        return layout

    def staggered(self, *axes: int) -> Layout:
        """The layout of the faces between the cells of this one. Not collective.

        Parameters
        ----------
        *axes : int
            Each of these gets one more point. Every block starts where it does in this layout.

        Returns
        -------
        Layout

        Examples
        --------
        >>> mb.slab((30, 8)).staggered(0).shape
        (31, 8)
        """
        longer, old = normalize_axis_tuple(integers(axes, "axes"), len(self.shape)), self._partition
        shape = tuple(n + (axis in longer) for axis, n in enumerate(self.shape))
        edges = tuple(
            (*cuts[:-1], cuts[-1] + 1) if axis in longer else cuts
            for axis, cuts in zip(old.axes, old.edges, strict=True)
        )
        return self._with(Partition(shape, old.grid, old.axes, edges))

    @property
    def _of_component(self) -> Layout:
        """What is left without axis 0, which is not split."""
        if self._inner is None:
            self._inner = self._with(_restacked(self._partition, 1, ()))
        return self._inner

    def owner(self, index: Any) -> Any:
        """The rank that holds an element; of several with copies, the lowest. Not collective.

        Parameters
        ----------
        index : tuple of int or of array_like
            One entry per axis, as in ``a[index]``. Arrays broadcast together.

        Returns
        -------
        int or numpy.ndarray
        """
        shape = self.shape
        if len(shape) == 1 and not isinstance(index, tuple):
            index = (index,)
        if not isinstance(index, Iterable) or len(index := tuple(index)) != len(shape):
            raise IndexError(f"owner needs one index for each axis of shape {shape}.")
        indices = np.broadcast_arrays(*index)
        for axis, (i, n) in enumerate(zip(indices, shape, strict=True)):
            if i.size and i.dtype.kind not in "iu":
                raise IndexError(f"indices must be integers, not {i.dtype}.")
            if (outside := i[(i < -n) | (i >= n)]).size:
                raise IndexError(
                    f"index {outside[0]} is out of bounds for axis {axis} with size {n}"
                )
        rank = self._owners(
            [i.astype(np.intp) % max(n, 1) for i, n in zip(indices, shape, strict=True)]
        )
        return rank if rank.ndim else int(rank)

    def _owners(self, indices: Sequence[Array]) -> Array:
        """`owner`, for arrays of one shape and device that are in range. Only split axes count."""
        xp, partition = _device.xp_of(indices[0]), self._partition
        rank = xp.zeros(indices[0].shape, np.intp)
        for axis, parts, edges in zip(partition.axes, partition.grid, partition.edges, strict=True):
            rank *= parts
            if axis is not None:
                rank += _device.searchsorted(
                    xp.asarray(edges[1:-1], np.intp), indices[axis], "right"
                )
        return rank

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Layout):
            return NotImplemented
        return self._group is other._group and self._partition.same_boxes(other._partition)

    def __hash__(self) -> int:
        return hash((self.shape, self._partition.box(0)))

    def __repr__(self) -> str:
        return repr(self._partition)

    def __str__(self) -> str:
        return picture.text(self._partition)

    def _repr_html_(self) -> str:
        return picture.html(self._partition)

    def __copy__(self) -> Layout:
        return self

    def __deepcopy__(self, memo: object) -> Layout:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Layout belongs to a running job and cannot be pickled. Make it on the ranks."
        )


_interned = Memo[tuple[object, ...], Layout](1024)


def interned(
    partition: Partition, comm: Intracomm, group: _runtime.Group, is_lopsided: bool = False
) -> Layout:
    key = partition, id(comm), group, is_lopsided
    known = _interned.get(key)
    return known or _interned.keep(key, Layout(partition, comm, group, None, is_lopsided))


@functools.lru_cache(maxsize=256)
def _restacked(partition: Partition, removed: int, added: Shape) -> Partition:
    """The same cuts, with other unsplit axes in front."""
    shift = len(added) - removed
    shape = added + partition.shape[removed:]
    return partition.renumber(shape, {axis: axis + shift for axis in partition.split})


def integers(value: Any, name: str) -> Shape:
    """Read an argument that is an integer or a sequence of them."""
    try:
        return tuple(map(operator.index, value if np.iterable(value) else [value]))
    except TypeError:
        raise TypeError(f"{name} must be made of integers, but is {value!r}.") from None


def check_rank(rank: int, name: str, size: int) -> int:
    if not isinstance(rank, int | np.integer):
        raise TypeError(f"{name} must be an integer, not {rank!r}.")
    if not 0 <= rank < size:
        raise ValueError(f"{name} is {rank}, but the ranks run from 0 to {size - 1}.")
    return int(rank)


def check_same_particles(layouts: Iterable[Layout]) -> None:
    """Refuse to pair the elements of arrays whose particles are in different orders."""
    if len({layout._migration for layout in layouts if layout._partition.split}) > 1:
        raise ValueError(
            "these arrays have not been through the same call of migrate, so their particles are "
            "in different orders: pass both to migrate. If you know that the orders agree, bring "
            "one onto the other's layout with .redistribute."
        )


def check_layout(layout: object) -> Layout:
    if not isinstance(layout, Layout):
        raise TypeError(
            f"expected a Layout, not {type(layout).__name__}. "
            "Make one with mpibridge.slab(shape) or mpibridge.pencil(shape)."
        )
    return layout


def _check_shape(shape: int | Sequence[int]) -> Shape:
    lengths = integers(shape, "shape")
    if not lengths or min(lengths) < 0:
        raise ValueError(f"shape needs at least one axis and no negative length, but is {lengths}.")
    return lengths


def _edges_of(sizes: Sequence[int], parts: int, length: int) -> Shape:
    sizes = integers(sizes, "sizes")
    if len(sizes) != parts or min(sizes) < 0 or sum(sizes) != length:
        raise ValueError(
            f"sizes is {sizes}, but must be {parts} lengths, one for each rank along that axis, "
            f"that are not negative and add up to {length}."
        )
    return 0, *itertools.accumulate(sizes)


def slab(
    shape: int | Sequence[int],
    axis: int = 0,
    *,
    sizes: Sequence[int] | None = None,
    comm: Intracomm | None = None,
) -> Layout:
    """Split one axis over all ranks. Collective.

    Parameters
    ----------
    shape : int or sequence of int
        The shape of the whole array.
    axis : int
        The axis to split.
    sizes : sequence of int, optional
        Each rank's length along `axis`. By default rank ``i`` of ``p`` gets
        ``[n*i//p, n*(i+1)//p)``.
    comm : mpi4py.MPI.Intracomm, optional
        The world by default.

    Returns
    -------
    Layout

    Examples
    --------
    >>> mb.slab((8, 6)).shape
    (8, 6)
    """
    comm = _runtime.communicator(comm)
    group = _runtime.group_of(comm)
    with Collective("mpibridge.slab", group) as call:
        shape = _check_shape(shape)
        axis = normalize_axis_index(axis, len(shape))
        if sizes is None:
            partition = Partition.even(shape, (group.size,), (axis,))
        else:
            edges = _edges_of(sizes, group.size, shape[axis])
            partition = Partition(shape, (group.size,), (axis,), (edges,))
        call.agree(shape=shape, axis=axis, sizes=partition)
    return interned(partition, comm, group)


def pencil(
    shape: Sequence[int],
    axes: Sequence[int] = (0, 1),
    *,
    grid: Sequence[int] | None = None,
    sizes: Sequence[Sequence[int]] | None = None,
    comm: Intracomm | None = None,
) -> Layout:
    """Split several axes over a grid of ranks. Collective.

    Parameters
    ----------
    shape : sequence of int
        The shape of the whole array.
    axes : sequence of int
        The axis that each dimension of the grid splits.
    grid : sequence of int, optional
        The number of parts along each of `axes`; ranks are numbered over it in C order.
        By default it is as near to square as can be, with the larger numbers first. On several
        nodes, a grid that keeps one transpose within the nodes comes first, unless it is very
        thin. The default never depends on `shape`.
    sizes : sequence of sequence of int, optional
        For each of `axes`, the lengths of its blocks. Their numbers then give the grid.
    comm : mpi4py.MPI.Intracomm, optional
        The world by default.

    Returns
    -------
    Layout

    Examples
    --------
    >>> mb.pencil((8, 6, 4)).local_shape[2]
    4
    """
    comm = _runtime.communicator(comm)
    group = _runtime.group_of(comm)
    with Collective("mpibridge.pencil", group) as call:
        shape = _check_shape(shape)
        axes = normalize_axis_tuple(integers(axes, "axes"), len(shape), "axes")
        if not axes:
            raise ValueError("axes is empty. Name at least one axis to split.")
        if sizes is not None:
            if not np.iterable(sizes) or len(sizes) != len(axes):
                raise ValueError(
                    f"sizes is {sizes}, but must hold lengths for each of axes {axes}."
                )
            sizes = [integers(lengths, "sizes") for lengths in sizes]
        if grid is None:
            grid = [*map(len, sizes)] if sizes else default_grid(group.nodes, len(axes))
        grid = integers(grid, "grid")
        if len(grid) != len(axes) or min(grid) < 1 or math.prod(grid) != group.size:
            raise ValueError(
                f"grid is {grid}, but must be {len(axes)} positive numbers, one for each of "
                f"axes {axes}, whose product is the number of ranks, {group.size}."
            )
        partition = Partition.even(shape, grid, axes)
        if sizes is not None:
            edges = map(_edges_of, sizes, grid, (shape[axis] for axis in axes))
            partition = Partition(shape, grid, axes, tuple(edges))
        call.agree(shape=shape, axes=axes, grid=grid, sizes=partition)
    return interned(partition, comm, group)
