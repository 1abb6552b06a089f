"""`DistArray` itself: wrapping, copying and moving. Its other methods come from its bases."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike, NDArray

from .. import _device, _geometry, _transport
from .._base.choices import Casting, Device, DeviceChoice
from .._device import Array
from .._geometry import places
from .._geometry.boxes import Partition, Shape
from .._runtime import Collective
from .base import Base, check_dtype, check_fits, on_its_gpu
from .dispatch import FUNCTIONS, dispatch
from .elementwise import as_temporary
from .halo_exchange import Halos
from .layout import Layout, check_layout, check_rank
from .links import after_write
from .methods import Methods, refuse_the_rest
from .operators import Operators
from .outputs import check_out
from .reductions import Reductions
from .window import Windows

if TYPE_CHECKING:
    import typing_extensions

    Element = typing_extensions.TypeVar("Element", bound=np.generic, default=Any, covariant=True)
else:
    Element = TypeVar("Element")  # A default needs Python 3.13.


# NumPy's stubs say that a ufunc of any array-like is an ndarray. For a generic type whose parameter
# is Any, mypy also sees the overload for `__array_ufunc__`, and leaves the result's type open.
class DistArray(Operators, Halos, Methods, Reductions, Windows, Generic[Element]):
    """An array split over ranks. Making one is collective.

    Everything about it means the whole array; only `local` is this rank's block. Attributes,
    slices with positive steps, and operators and ufuncs on operands that lie alike never
    communicate. An operation on shifted slices is collective, and so is ``@``.

    Parameters
    ----------
    block : array
        This rank's block, of shape ``layout.local_shape``: NumPy's, CuPy's, or any with DLPack or
        the CUDA array interface. It is wrapped, not copied, and a read-only one stays so. A
        slab of a matrix may be a CSR block, which serves in products only.
    layout : Layout

    Examples
    --------
    >>> layout = mb.slab((4, 3))
    >>> u = mb.DistArray(np.arange(12).reshape(4, 3)[layout.slices], layout)
    >>> int(u.sum())
    66
    """

    def __init__(self, block: Array | _device.Lender, layout: Layout) -> None:
        group = check_layout(layout)._group
        with Collective("mpibridge.DistArray", group) as call:
            block = check_block(block, len(layout._partition.grid) == 1)
            if block.shape != layout.local_shape:
                raise ValueError(
                    f"block on rank {group.rank} has shape {block.shape}, but the layout gives "
                    f"that rank {layout.local_shape}. Slice the whole array with layout.slices, "
                    "or use mpibridge.from_local for your own sizes."
                )
            call.agree(layout=layout, dtype=block.dtype, device=_device.of(block))
        wrapped = wrap(block, layout)
        vars(self).update(vars(wrapped))
        if _is_sparse(block):
            self.__class__ = type(wrapped)

    @on_its_gpu
    def copy(self) -> DistArray:
        """A copy, halo included. Collective, though it sends nothing."""
        block = self._layout._arrange(self._whole_block, _device.copy)
        return self._wrap_padded(block, self._layout, self._halo)

    def __copy__(self) -> DistArray:
        return self.copy()

    def __deepcopy__(self, memo: object) -> DistArray:
        return self.copy()

    def astype(
        self, dtype: DTypeLike, *, casting: Casting = "unsafe", copy: bool = True
    ) -> DistArray:
        """The array cast to `dtype`, as by `numpy.ndarray.astype`. Collective."""
        with self._collective("astype") as call:
            dtype = check_dtype(dtype)
            if not np.can_cast(self.dtype, dtype, casting):
                raise TypeError(f"cannot cast {self.dtype} to {dtype} under the rule {casting!r}.")
            same = not copy and dtype == self.dtype
            block = self._whole_block
            if not same:
                block = self._layout._arrange(block, lambda part: part.astype(dtype, order="C"))
            call.agree(dtype=block.dtype)
        return self if same else self._wrap_padded(block, self._layout, self._halo)

    def to(self, device: DeviceChoice) -> DistArray:
        """The array on `device`: itself if it is there already. Collective.

        Parameters
        ----------
        device : {"cpu", "gpu", "auto"}
        """
        with self._collective("to") as call:
            call.notes["device"] = device = _device.resolve(device)
            block = _device.put(self._whole_block, device)
        return self if device == self.device else self._wrap_padded(block, self._layout, self._halo)

    @property
    def real(self) -> DistArray:
        """The real part, as a view."""
        return self._recast_view(self._local.real)

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    @on_its_gpu
    def imag(self) -> DistArray:
        """The imaginary part, as a view."""
        block = self._local.imag
        return self._recast_view(block if self.dtype.kind == "c" else _device.read_only(block))

    @imag.setter
    def imag(self, value: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError(f"an array of {self.dtype} has no imaginary part to set.")
        self.imag[...] = value

    @on_its_gpu
    def conj(self) -> DistArray:
        """The complex conjugate. Collective, though it sends nothing."""
        if self.dtype.kind != "c":
            return self.copy()
        block = self._layout._arrange(self._local.conj(), self.xp.ascontiguousarray)
        return self._wrap(block, self._layout)

    conjugate = conj

    def transpose(self, *axes: Any) -> DistArray:
        """As `numpy.ndarray.transpose`. No data moves: the block is a view. Not collective."""
        given = axes[0] if len(axes) == 1 else axes or None
        order = normalize_axis_tuple(range(self.ndim)[::-1] if given is None else given, self.ndim)
        if len(order) != self.ndim:
            raise ValueError("axes don't match array")
        shape = tuple(self.shape[axis] for axis in order)
        partition = self._layout._partition.renumber(
            shape, {old: new for new, old in enumerate(order)}
        )
        layout = self._layout
        if list(order) != sorted(order):
            # `_with` could keep a memory order from Julia, which the transposed block lacks.
            layout = layout._anew(partition, layout._is_lopsided)
        if isinstance(self, SparseMatrix):  # A sparse block's transpose takes no order.
            return self._wrap(self._block if order[0] == 0 else self._block.T, layout)
        view = self._view(self._local.transpose(order), layout, places.whole(self.shape, order))
        if self._halo is not None:
            view._halo, view._padded = self._halo.transposed(order), self._padded.transpose(order)
        return view

    @property
    def T(self) -> DistArray:
        """The array with its axes reversed, as a view."""
        return self.transpose()

    def redistribute(self, layout: Layout, out: DistArray | None = None) -> DistArray:
        """The same array on another layout. Collective.

        Parameters
        ----------
        layout : Layout
            Of the same shape, on the same communicator.
        out : DistArray, optional
            An array on `layout`, of the same dtype and device, to write into.

        Returns
        -------
        DistArray
            `out`, or else a new array, even if the layout is the same.
        """
        group = self._layout._group
        with self._collective("redistribute") as call:
            call.notes["layout"] = check_layout(layout)
            if layout._group is not group:
                raise ValueError("the new layout lies on another communicator than the array.")
            if layout.shape != self.shape:
                raise ValueError(f"the array has shape {self.shape}, the layout {layout.shape}.")
            source = self._local
            if out is None:
                out = self._wrap(self.xp.empty(layout.local_shape, self.dtype), layout)
            else:
                check_out(out, layout, self.dtype, self.device)
                if _device.may_overlap(source, out._local):
                    source = _device.copy(source)
            call.agree(out=out._layout)
            partitions = self._layout._partition, out._layout._partition
            _transport.move_into(out._local, source, *partitions, group)
            after_write(out)
            return out

    @overload
    def gather(self, root: None) -> NDArray[Element]: ...
    @overload
    def gather(self, root: int = 0) -> NDArray[Element] | None: ...
    def gather(self, root: int | None = 0) -> NDArray[Element] | None:
        """The whole array, as a NumPy array. Collective.

        Parameters
        ----------
        root : int or None
            The rank that gets it. None gives it to every rank.

        Returns
        -------
        numpy.ndarray or None
            None on the other ranks.
        """
        group, source = self._layout._group, self._layout._partition
        with self._collective("gather") as call:
            if root is None:
                target = source.renumber(self.shape, {})
            else:
                root = check_rank(root, "root", group.size)
                target = on_one_rank(self.shape, root, group.size)
            call.notes["root"] = root
            whole = np.empty(_geometry.extent(target.box(group.rank)), self.dtype)
            block = _device.put(self._local, "cpu")
            call.agree()
            _transport.move_into(whole, block, source, target, group)
            return whole if root in (None, group.rank) else None

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: Collection[type],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
    ) -> Any:
        if any(hasattr(kind, "_is_traced") for kind in types):
            return NotImplemented  # A fused function has captured this array.
        name = f"{function.__module__}.{function.__name__}"
        with _device.current(self._local):
            return as_temporary(dispatch(name, function, args, kwargs))


AnyArray = DistArray[Any] | Array

Base._result_class = DistArray
refuse_the_rest(DistArray)


class SparseMatrix(DistArray):
    """A matrix with sparse blocks of SciPy's or CuPy's, which takes part only in products.

    `DistArray` and `from_local` give one when they get such a block.
    """

    _block: Any = None

    @classmethod
    def _wrap(cls, block: Any, layout: Layout) -> SparseMatrix:
        matrix = object.__new__(cls)
        matrix._block, matrix._layout = block, layout
        return matrix

    @property
    def _local(self) -> NoReturn:  # type: ignore[override,unused-ignore]
        """Every operation that needs a dense block reads this, and so is refused."""
        raise TypeError(
            "a sparse DistArray supports only `@`, .T and .local. "
            "For a dense one, write mpibridge.DistArray(a.local.toarray(), a.layout)."
        )

    @property  # type: ignore[misc,unused-ignore]
    def local(self) -> Any:
        """This rank's sparse block."""
        return self._block

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self._block.dtype

    @property
    def device(self) -> Device:
        """Where the block lies: ``"cpu"`` or ``"gpu"``."""
        return _device.of(self._block.data) or "cpu"

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.matmul and method == "__call__":
            return FUNCTIONS[np.matmul].function(*inputs, **options)
        return self._local


def on_one_rank(shape: Shape, root: int, ranks: int) -> Partition:
    """The partition in which `root` holds the whole array, and all other blocks are empty."""
    return Partition.slabs(shape, 0, [shape[0] * (rank == root) for rank in range(ranks)])


def _is_sparse(block: Any) -> bool:
    return getattr(block, "format", None) in ("csr", "csc") and len(block.shape) == 2


def wrap(block: Any, layout: Layout) -> DistArray:
    """Wrap a checked block, which may be sparse."""
    return (SparseMatrix if _is_sparse(block) else DistArray)._wrap(block, layout)


def check_block(block: Any, may_be_sparse: bool = False) -> Array:
    if may_be_sparse and _is_sparse(block):
        return block
    _device.refuse_mask(block)
    if _device.of(block := _device.borrowed(_device.bare(block))) is None:
        raise TypeError(
            "the block must be an array of NumPy's or CuPy's, or one with DLPack or the CUDA array "
            f"interface, not {type(block).__name__}."
        )
    check_dtype(block.dtype)
    return _device.admit(block)


def check_array(
    u: object,
    name: str,
    layout: Layout | None = None,
    dtype: np.dtype[Any] | None = None,
    device: Device | None = None,
) -> DistArray:
    """Make sure that the argument `name` is a `DistArray`, with whichever properties are given."""
    if not isinstance(u, DistArray):
        if hasattr(type(u), "_is_traced"):
            raise TypeError(
                "mpibridge.fuse cannot fuse this call. Make it between fused functions."
            )
        raise TypeError(
            f"{name} must be a DistArray, not {type(u).__name__}. "
            "Wrap a block with mpibridge.DistArray, or share out an array with mpibridge.scatter. "
            "An index that leaves no split axis gives a plain copy."
        )
    u._local  # noqa: B018  A sparse or a stale one refuses this.
    check_fits(u, name, layout, dtype, device)
    return u
