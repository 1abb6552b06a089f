"""One call of a reduction or a scan: agreeing on its arguments, and computing its result."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .. import _device
from .._device import Array
from .._geometry.boxes import Shape
from . import combine
from .aligning import Operands
from .base import Base, Outcome
from .dispatch import described
from .exact import exact_sum
from .product import running_product

Axis = int | tuple[int, ...] | None
Dtype = DTypeLike | None
Out = Base | NDArray[np.generic] | None
Mask = Base | ArrayLike

_NEUTRAL = {"sum": 0, "prod": 1, "any": False, "all": True}
"""What takes the place of the elements that a mask leaves out. For an extreme it is `initial`."""

_UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


class Request(NamedTuple):
    name: str
    axis: Axis
    dtype: Dtype
    out: Out
    keepdims: bool = False
    initial: complex | None = None
    where: Mask = True
    ddof: float = 0
    exact: bool = False


def _rehearse(
    name: str,
    ndim: int,
    given: np.dtype[np.generic],
    axis: Axis,
    dtype: Dtype,
    initial: complex | None,
    mask: np.dtype[np.generic] | None,
) -> tuple[np.dtype[np.generic], Shape]:
    """Make the call on one element."""
    options = {
        "dtype": dtype,
        "initial": initial,
        "where": None if mask is None else np.ones(1, mask),
    }
    method = getattr(np.zeros((1,) * ndim, given), name)
    result = method(axis=axis, **{key: x for key, x in options.items() if x is not None})
    axes = normalize_axis_tuple(range(ndim) if axis is None else axis, ndim)
    return np.asarray(result).dtype, axes


_rehearse_once: Callable[..., tuple[np.dtype[np.generic], Shape]] = functools.lru_cache(256)(
    _rehearse
)


class Reduction:
    """Making one checks the arguments. Its blocks keep the reduced axes until the end."""

    def __init__(self, u: Base, request: Request) -> None:
        self._u, self._request, self._mask, self._dtype = u, request, None, request.dtype
        if request.where is not True:
            (mask,) = Operands([request.where], u).parts()
            self._mask = u.xp.broadcast_to(u.xp.asarray(mask), u._local.shape)
        self._result_dtype, self._axes = self._rehearsed()
        self._length = math.prod(u.shape[axis] for axis in self._axes)
        if request.name.endswith(("min", "max")) and not self._length and request.initial is None:
            raise ValueError(f"cannot take the {request.name} of no elements: shape is {u.shape}.")
        if request.exact and u.dtype.char in "gG":
            raise TypeError(f"an exact sum takes float64 at the most, not {u.dtype}.")
        # A result that is a single number can be left on the host, where the ranks combine it.
        self._ends_on_host = not request.keepdims and self._mask is None

    def notes(self) -> dict[str, object]:
        """What the ranks must agree on."""
        request = self._request
        return {
            "axis": self._axes,
            "keepdims": bool(request.keepdims),
            "dtype": self._result_dtype,
            "ddof": float(request.ddof),
            "exact": request.exact,
            "out": described(request.out, False),
            "initial": described(request.initial),
            "where": described(request.where),
        }

    def _rehearsed(self) -> tuple[np.dtype[np.generic], Shape]:
        """The result's dtype and the axes to reduce, or NumPy's error alike on all ranks."""
        request, mask = self._request, None if self._mask is None else self._mask.dtype
        is_plain = request.dtype is None and request.initial is None
        is_cached = is_plain and (request.axis is None or type(request.axis) is int)
        rehearse = _rehearse_once if is_cached else _rehearse
        kind, axes = rehearse(
            request.name,
            self._u.ndim,
            self._u.dtype,
            request.axis,
            request.dtype,
            request.initial,
            mask,
        )
        is_arithmetic = not request.name.endswith(("min", "max", "any", "all"))
        if is_arithmetic and request.dtype is None and hasattr(request.out, "dtype"):
            kind = np.result_type(kind, request.out)
            self._dtype = (
                np.result_type(kind, self._u.dtype) if request.name in ("var", "std") else kind
            )
        return kind, axes

    def result(self) -> Outcome:
        u, axes, name = self._u, self._axes, self._request.name
        if name.startswith("cum"):
            source = u if len(axes) == 1 else combine.flatten(u)
            return source._wrap(
                combine.scan(source, name, axes[0], self._result_dtype), source._layout
            )
        if name.startswith("arg"):
            block = combine.locate(u, name[3:], axes[0] if len(axes) < u.ndim else None)
        elif name == "mean":
            block = self._mean(self._count()).astype(self._result_dtype, copy=False)
        elif name in ("var", "std"):
            block = self._variance_or_std().astype(self._result_dtype, copy=False)
        else:
            block = self._plain_reduction()
        partition = u._layout._partition.collapse(axes, self._request.keepdims)
        if self._request.keepdims:
            return u._result(_device.put(block, u.device), partition)
        return u._result(block.squeeze(axes), partition)

    def _across(self, block: Array, name: str, dtype: Dtype) -> Array:
        return combine.reduce(self._u, block, name, self._axes, dtype, fetch=self._ends_on_host)

    def _masked(self, block: Array, neutral: complex | None) -> Array:
        if self._mask is None:
            return block
        return self._u.xp.where(self._mask, block, np.array(neutral).astype(block.dtype)[()])

    def _plain_reduction(self) -> Array:
        """A sum, a product, an extreme, ``any`` or ``all``."""
        u, name, initial = self._u, self._request.name, self._request.initial
        block = self._masked(u._local, _NEUTRAL.get(name, initial))
        if name == "prod" and self._result_dtype.kind in "fc" and self._length > 1:
            return running_product(u, block, self._axes, self._result_dtype, initial)
        if self._request.exact:
            result = exact_sum(u, block, self._axes).astype(self._result_dtype)
        elif self._length or name in _NEUTRAL:
            result = self._across(block, name, self._dtype)
        else:
            shape = [1 if axis in self._axes else n for axis, n in enumerate(block.shape)]
            return u.xp.full(shape, np.array(initial).astype(self._result_dtype)[()])
        if initial is None:
            return result
        operands = [result, np.array(initial).astype(self._result_dtype)[()]]
        return _device.call(_UFUNCS[name], _device.of(result) or "cpu", operands, {})

    def _count(self) -> Array | np.intp:
        if self._mask is None:
            return np.intp(self._length)
        return self._across(self._mask, "sum", np.intp)

    def _mean(self, count: Array | np.intp) -> Array:
        dtype, given = self._dtype, self._u.dtype
        if dtype is None and given.kind in "biu":
            dtype = np.float64
        elif dtype is None and given == np.float16:
            dtype = np.float32
        total = self._across(self._masked(self._u._local, 0), "sum", dtype)
        return (total / count).astype(total.dtype, copy=False)

    def _variance_or_std(self) -> Array:
        """In two passes, since ``mean(u**2) - mean(u)**2`` loses digits under a large mean."""
        u, count = self._u, self._count()
        mean = self._mean(count)
        squares = u._local - (mean if _device.of(mean) == u.device else mean.flat[0])
        squares = self._masked(squares, 0)
        if squares.dtype.kind == "c":
            squares = squares.real**2 + squares.imag**2
        else:
            squares *= squares
        xp, freedom = _device.xp_of(count), count - float(self._request.ddof)
        result = self._across(squares, "sum", self._request.dtype) / xp.maximum(freedom, 0)
        if (freedom <= 0).any():
            warnings.warn("Degrees of freedom <= 0 for slice", RuntimeWarning, stacklevel=2)
        return _device.xp_of(result).sqrt(result) if self._request.name == "std" else result
