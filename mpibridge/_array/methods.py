"""The ndarray methods that just call a NumPy function, and errors for the missing methods."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._base.choices import IndexMode, Order, SortKind
from .._device import Array
from .._geometry.boxes import Partition
from .base import SOLVERS, Base, Outcome, check_dtype, refuse
from .dispatch import unsupported
from .indexing import Indexing

Operand = Base | ArrayLike


class Methods(Indexing):
    def _numpy(self, function: Callable[..., object], *args: object, **options: object) -> Outcome:
        return function(self, *args, **options)

    @property
    def mT(self) -> Self:
        """The array with its last two axes swapped, as a view."""
        return self._numpy(np.matrix_transpose)

    def swapaxes(self, axis1: int, axis2: int) -> Self:
        """As `numpy.swapaxes`: a view. Not collective."""
        return self._numpy(np.swapaxes, axis1, axis2)

    def squeeze(self, axis: int | tuple[int, ...] | None = None) -> Outcome:
        """As `numpy.squeeze`. Collective."""
        return self._numpy(np.squeeze, axis)

    def view(self, dtype: DTypeLike | None = None) -> Self:
        """As `numpy.ndarray.view`. Collective if `dtype` has another size than the array's."""
        new = self.dtype if dtype is None else check_dtype(dtype)
        if new.itemsize == self.itemsize:
            return self._recast_view(self._local.view(new))
        old = self._layout._partition

        def scaled(length: int) -> int:
            count, rest = divmod(length * self.itemsize, new.itemsize)
            if rest:
                raise ValueError(
                    f"{length} elements of {self.dtype} along the last axis are no whole number of "
                    f"{new}. If a block ends there, use .redistribute to split another axis."
                )
            return count

        with self._collective("view") as call:
            call.notes["dtype"] = new
            shape = (*self.shape[:-1], scaled(self.shape[-1]))
            edges = tuple(
                tuple(map(scaled, cuts)) if axis == self.ndim - 1 else cuts
                for axis, cuts in zip(old.axes, old.edges, strict=True)
            )
            layout = self._layout._with(Partition(shape, old.grid, old.axes, edges))
            block = self._local if self._local.size else self.xp.empty_like(self._local, order="C")
            return self._reshaped_view(block.view(new), layout)

    def reshape(
        self, *shape: int | Sequence[int], order: Order = "C", copy: bool | None = None
    ) -> Outcome:
        """As `numpy.ndarray.reshape`: a view if the blocks fit the new shape. Collective."""
        given = shape[0] if len(shape) == 1 else shape
        return self._numpy(
            np.reshape, given, order=order, **({} if copy is None else {"copy": copy})
        )

    def ravel(self, order: Order = "C") -> Self:
        """As `numpy.ravel`: a view if the blocks follow each other in that order. Collective."""
        return self._numpy(np.ravel, order)

    def flatten(self, order: Order = "C") -> Self:
        """A copy with one axis. Collective."""
        return self._numpy(np.ravel, order).copy()

    def repeat(self, repeats: Operand, axis: int | None = None) -> Self:
        """As `numpy.repeat`. Collective."""
        return self._numpy(np.repeat, repeats, axis)

    def take(
        self,
        indices: Operand,
        axis: int | None = None,
        out: Base | Array | None = None,
        mode: IndexMode = "raise",
    ) -> Outcome:
        """As `numpy.take`. Collective."""
        return self._numpy(np.take, indices, axis, out, mode)

    def nonzero(self) -> tuple[Self, ...]:
        """As `numpy.nonzero`: an evenly split array for each axis. Collective."""
        return tuple(self._numpy(np.nonzero))

    def sort(
        self, axis: int = -1, kind: SortKind | None = None, *, stable: bool | None = None
    ) -> None:
        """Sort in place, as `numpy.ndarray.sort` does. Collective."""
        ordered = self._numpy(np.sort, operator.index(axis), kind, stable=stable)
        self[...] = self._wrap(ordered._local, self._layout)

    def argsort(
        self, axis: int | None = -1, kind: SortKind | None = None, *, stable: bool | None = None
    ) -> Self:
        """As `numpy.argsort`, and always stable. Collective."""
        return self._numpy(np.argsort, axis, kind, stable=stable)

    def dot(self, b: Operand, out: Base | Array | None = None) -> Outcome:
        """As `numpy.dot`. Collective."""
        return self._numpy(np.dot, b, out)

    def trace(self, offset: int = 0, *, dtype: np.dtype[np.generic] | None = None) -> Outcome:
        """As `numpy.trace`, for a matrix. Collective."""
        return self._numpy(np.trace, offset, dtype=dtype)

    def clip(
        self, min: Operand | None = None, max: Operand | None = None, out: Base | None = None
    ) -> Self:
        """As `numpy.clip`. Not collective."""
        return self._numpy(np.clip, min, max, out)

    def round(self, decimals: int = 0, out: Base | None = None) -> Self:
        """As `numpy.round`. Not collective."""
        return self._numpy(np.round, decimals, out)

    def fill(self, value: complex) -> None:
        """Set every element to one value. Collective, though it sends nothing."""
        if np.ndim(value):
            raise ValueError("fill takes one value. Write u[...] = values for an array.")
        self[...] = value

    def item(self, *index: int | tuple[int, ...]) -> complex:
        """One element as a Python number, as `numpy.ndarray.item` gives it. Collective."""
        with self._collective("item") as call:
            np.broadcast_to(0, self.shape).item(*index)  # type: ignore[arg-type]
            place = np.ravel(index or 0).tolist()
            if len(place) == 1:
                place = np.unravel_index(place[0] % self.size, self.shape)
            call.notes["the index"] = place = tuple(map(int, place))
            call.agree()
            return self[place].item()


class _Lacking(AttributeError, TypeError):
    """An AttributeError for `hasattr`, and a TypeError like every other unsupported call."""


class _Refusal:
    """Stands for an attribute of NumPy's arrays that ours lack."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> NoReturn:
        raise _Lacking(*unsupported(f"numpy.ndarray.{self._name}").args)


def refuse_the_rest(cls: type) -> None:
    for name in dir(np.ndarray):
        if not name.startswith("_") and not hasattr(cls, name):
            setattr(cls, name, _Refusal(name))
    # SciPy's solvers call this of a matrix, and without it say only "type not understood".
    cls.matvec = functools.partial(_refuse_scipys_solver)  # type: ignore[attr-defined]


def _refuse_scipys_solver(*_: object) -> NoReturn:
    refuse("the matrix of a SciPy solver", SOLVERS)
