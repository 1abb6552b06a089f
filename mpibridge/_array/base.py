"""A block with its layout: the attributes that every part of `DistArray` builds on."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, ClassVar, NoReturn, Self, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _device
from .._base.choices import Device
from .._device import Array
from .._geometry import places
from .._geometry.boxes import Partition, Shape
from .._geometry.places import Place
from .._runtime import ORIGIN, Collective
from . import held
from .halo import Halo
from .layout import Layout
from .links import STALE, Link, Source, end_links
from .selection import Selection

Method = TypeVar("Method", bound=Callable[..., Any])

Outcome = Any
"""A `DistArray` if a split axis is left, else a plain array or a scalar. Only the run can tell."""


def on_its_gpu(method: Method) -> Method:
    """Run a method with its array's GPU current. A user's block may lie on any GPU."""

    @functools.wraps(method)
    def wrapper(self: Base, *args: Any, **options: Any) -> Any:
        if isinstance(self._local, np.ndarray):
            return method(self, *args, **options)
        with self._local.device:
            return method(self, *args, **options)

    return cast(Method, wrapper)


class _MissingBlock:
    """What stands for the block of an array that has gone stale, or that a trace has hidden."""

    def __get__(self, array: Base | None, owner: object = None) -> object:
        if array is None:
            return self
        if (block := array._hidden) is None:
            raise RuntimeError(STALE)
        held.release(block)
        return block


class Base:
    _result_class: ClassVar[type[Base]]
    """The class of results. Never a user's subclass, whose ``__init__`` we could not call."""

    _local: Array = _MissingBlock()  # type: ignore[assignment]
    _layout: Layout
    _halo: Halo | None = None
    _padded: Array
    _root: Self | None = None
    _place: Place | None = None
    """A view's root is the array that owns the memory, and its place is its elements in there."""
    _link: Link | None = None
    """The tie to its source, if this array is a copy that stands in for a view."""
    _links: dict[Place | None, dict[int, Source]] | None = None
    """The links of all such copies of this array's memory, by their place and their id."""
    _windows: tuple[Place, ...] = ()
    """Of the owner of the memory: the places that have a window open."""
    _birth = 0
    """Under ``MPIBRIDGE_CHECK=1``: the number of agreements before the array was made."""
    _views: dict[int, weakref.ref[Base]] | None = None
    """Of the owner of the memory: its views, by their id, which a new view soon takes over."""
    _hidden: Array | None = None

    @classmethod
    def _wrap(cls, block: Array, layout: Layout) -> Self:
        """Wrap a block that is known to fit, with no communication."""
        array = object.__new__(cls._result_class)
        array._local, array._layout = block, layout
        if layout._group.checks:
            array._birth = layout._group.digest.agreements
        return array  # type: ignore[return-value]

    @classmethod
    def _wrap_padded(cls, padded: Array, layout: Layout, halo: Halo | None) -> Self:
        if halo is None:
            return cls._wrap(padded, layout)
        array = cls._wrap(halo.interior(padded) if any(halo.widths) else padded, layout)
        array._halo, array._padded = halo, padded
        return array

    def _view(self, block: Array, layout: Layout, place: Place | None) -> Self:
        """Wrap a view of the block, whose elements lie at `place` within this array."""
        view: Self = object.__new__(self._result_class)  # type: ignore[assignment]
        view._local, view._layout = block, layout
        root = view._root = self if self._root is None else self._root
        if place is None or self._place is None:
            view._place = place or self._place
        else:
            view._place = places.nested(self._place, place)
        if root._views is None:
            root._views = {}
        root._views[id(view)] = weakref.ref(view)
        if root._link is not None:
            root._link.adopt(view)
        return view

    def _hide(self) -> list[Base]:
        """Make each use of this memory call `held.release`. Give the arrays to `_reveal`."""
        arrays: list[Base] = [self]
        if self._views:
            arrays += [view for ref in list(self._views.values()) if (view := ref()) is not None]
            self._views = {id(view): weakref.ref(view) for view in arrays[1:]}
        for array in arrays:
            array._hidden = array._local
            del array._local
        return arrays

    def _reveal(self) -> None:
        assert self._hidden is not None
        self._local, self._hidden = self._hidden, None

    def _go_stale(self) -> None:
        del self._local  # Every use reads this.
        end_links(self)

    def _recast_view(self, block: Array) -> Self:
        """As `_view`, for the same elements as another dtype, or for one part of each."""
        return self._view(block, self._layout, places.recast(self.shape))

    def _selected(self, selection: Selection) -> Self:
        """The view of a selection that is one."""
        view = self._view(self._local[selection.index], selection.layout, selection.place)
        if self._halo is not None and self._halo.was_requested:
            view._halo, view._padded = self._halo.of_view(self._padded, selection)
        return view

    def _reshaped_view(self, block: Array, layout: Layout, strides: Shape | None = None) -> Self:
        """As `_view`, for all or some of the elements, in an order that no index describes."""
        view = self._view(block, layout, None)
        view._place = (self._place or places.whole(self.shape)).reshaped(layout.shape, strides)
        return view

    def _result(self, block: Array, partition: Partition) -> Outcome:
        """A distributed array if an axis is still split, else a plain array or a NumPy scalar."""
        if partition.split:
            return self._wrap(block, self._layout._with(partition))
        return block if partition.shape else _device.put(block, "cpu")[()]

    def _collective(self, name: str, *, hot: bool = False) -> Collective:
        """A collective call on this array's GPU, which compares its layout, dtype and device."""
        call = Collective(name, self._layout._group, self._local, hot=hot)
        call.notes["the array"] = self._layout, self.dtype, self.device, *self._origin
        if self._place is not None and self._place.fingerprint:
            call.notes["the slice"] = self._place.ranges
        return call

    @property
    def _origin(self) -> tuple[str, ...]:
        """For a note: what tells arrays of one layout apart under ``MPIBRIDGE_CHECK=1``."""
        birth = (self if self._root is None else self._root)._birth
        return (f"{ORIGIN}{birth}",) if birth else ()

    @property
    def local(self) -> NDArray[Any]:
        """This rank's block. Write to it with ``u.local[...] = values``."""
        held.release(self._local)
        # NumPy's stubs take only an ndarray for ``out=``, so users see a CuPy array as one too.
        return self._local  # type: ignore[return-value]

    @local.setter
    def local(self, block: Array) -> None:
        if block is not self._local:  # ``u.local += 1`` assigns the same block back.
            raise AttributeError("the block cannot be replaced. Write u.local[...] = values.")

    @property
    def _block(self) -> Array:
        """The block, for reading only. Unlike `_local`, it may be sparse."""
        return self._local

    @property
    def layout(self) -> Layout:
        """Which rank owns which box."""
        return self._layout

    @property
    def shape(self) -> Shape:
        """The shape of the whole array."""
        return self._layout.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements of the whole array."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self._local.dtype

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes of the whole array."""
        return self.size * self.itemsize

    @property
    def device(self) -> Device:
        """Where the block lies: ``"cpu"`` or ``"gpu"``."""
        return _device.of(self._local) or "cpu"

    @property
    def xp(self) -> ModuleType:
        """The module whose functions work on `local`: ``numpy`` or ``cupy``."""
        return _device.namespace(self.device)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        if self._hidden is None and not vars(self).keys() & {"_local", "_block"}:
            return f"DistArray({self._layout!r}, stale)"
        return f"DistArray({self._layout!r}, dtype={self.dtype}, device={self.device!r})"

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        refuse("converted to a NumPy array", SOLVERS + _UNASKED)

    def __bool__(self) -> NoReturn:
        refuse("used as a truth value (but see .any() and .all())")

    def __reduce__(self) -> NoReturn:
        refuse("pickled")


SOLVERS = (
    " For SciPy's iterative and banded solvers, use mpibridge.linalg.cg, mpibridge.linalg.gmres and"
    " mpibridge.linalg.solve_tridiagonal."
)

_UNASKED = (
    " Some calls convert it without asking us. Write np.stack([u, v]) for np.array([u, v]), and add"
    " like=u to np.ascontiguousarray. For SciPy's filters, transforms and fftconvolve, use"
    " mpibridge.map_overlap, mpibridge.fft and mpibridge.spectral.convolve. For table[u], np.take,"
    " np.repeat or np.add.at on a plain table, first make"
    " table = mpibridge.scatter(table, mpibridge.slab(table.shape), device=u.device)."
)


def refuse(what: str, advice: str = "") -> NoReturn:
    raise TypeError(
        f"a DistArray cannot be {what}, because no rank holds all of it. "
        "If every rank has room for the whole array, use .gather(root=None)." + advice
    )


def check_together(arrays: Sequence[Base]) -> None:
    """Make sure that distributed arrays lie on one communicator and one device."""
    first = arrays[0]
    gpu = _device.gpu_of(first._local)
    for other in arrays[1:]:
        if other._layout._group is not first._layout._group:
            raise ValueError(
                "the operands lie on different communicators. Put them on layouts of the same one."
            )
        if _device.gpu_of(other._local) == gpu:
            continue
        if other.device != first.device:
            raise ValueError(
                f"the operands lie on {first.device!r} and on {other.device!r}. Move one with .to."
            )
        raise ValueError("the operands lie on different GPUs. Move one with .to('cpu').to('gpu').")


def check_fits(
    u: Base, name: str, layout: Layout | None, dtype: np.dtype[Any] | None, device: Device | None
) -> None:
    """Make sure that the argument `name` has whichever properties are given.

    The blocks of `u` may be cut elsewhere than the `layout` says, as a view's are.
    """
    if not (layout is None or u._layout is layout or u._layout._is_like_but_for_cuts(layout)):
        if u._layout._group is not layout._group:
            raise ValueError(f"{name} lies on another communicator than the one expected.")
        remedy = " Use .redistribute to move it there." if u.shape == layout.shape else ""
        raise ValueError(f"{name} lies on {u._layout!r}, but must lie on {layout!r}.{remedy}")
    if dtype is not None and u.dtype != dtype:
        raise TypeError(f"{name} has dtype {u.dtype}, but must have {dtype}. Use .astype.")
    if device is not None and u.device != device:
        raise ValueError(f"{name} lies on {u.device!r}, but must lie on {device!r}. Use .to.")


def check_dtype(dtype: DTypeLike | None) -> np.dtype[Any]:
    checked: np.dtype[Any] = np.dtype(dtype)
    if checked.hasobject or checked.subdtype:
        raise TypeError(f"dtype {checked} cannot be sent between ranks. Use a numeric dtype.")
    return checked


def check_floating(dtype: np.dtype[Any]) -> None:
    if dtype not in (np.float32, np.float64, np.complex64, np.complex128):
        raise TypeError(f"dtype is {dtype}. Use float32, float64, complex64 or complex128.")
