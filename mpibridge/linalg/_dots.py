"""The products of two arrays: ``np.dot``, ``inner``, ``outer``, ``tensordot`` and their kin."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from .. import _device
from .._array import AnyArray, DistArray
from .._array.base import Outcome, check_dtype
from .._array.outputs import deliver
from .._base.choices import Casting
from .._device import Array
from .._geometry.boxes import Shape
from .._numpy.placing import Operand, as_array, first_distributed, tiny_like
from .._numpy.reshaping import reshaped
from .._numpy.topics import PRODUCTS
from ._contraction import LETTERS, Contraction, Term, contract
from ._products import matmul


def rehearse(
    function: Callable[..., Outcome],
    *operands: AnyArray,
    out: AnyArray | None = None,
    **options: object,
) -> np.dtype[np.generic]:
    """Call `function` on tiny arrays, so that NumPy raises its own errors and picks the dtype."""
    if out is not None:
        options["out"] = tiny_like(out) if isinstance(out, DistArray) or _device.of(out) else out
    return check_dtype(np.asarray(function(*map(tiny_like, operands), **options)).dtype)


@PRODUCTS.collective(np.dot)
def dot(a: Operand, b: Operand, out: AnyArray | None = None) -> Outcome:
    x, y = as_array(a), as_array(b)
    dtype = rehearse(np.dot, x, y, out=out)
    if {x.ndim, y.ndim} <= {1, 2} and _any_distributed(x, y):
        return deliver(matmul(x, y), out)
    of_x, of_y = ((x.ndim - 1,), (max(y.ndim - 2, 0),)) if x.ndim and y.ndim else ((), ())
    return deliver(_summed_product("numpy.dot", x, y, of_x, of_y, dtype), out)


@PRODUCTS.collective(np.inner)
def inner(a: Operand, b: Operand, /) -> Outcome:
    x, y = as_array(a), as_array(b)
    dtype = rehearse(np.inner, x, y)
    of_x, of_y = ((x.ndim - 1,), (y.ndim - 1,)) if x.ndim and y.ndim else ((), ())
    return _summed_product("numpy.inner", x, y, of_x, of_y, dtype)


@PRODUCTS.collective(np.outer)
def outer(a: Operand, b: Operand, out: AnyArray | None = None) -> Outcome:
    x, y = as_array(a), as_array(b)
    dtype = rehearse(np.outer, x, y)
    x, y = _in_shape(x, (x.size,)), _in_shape(y, (y.size,))
    return deliver(_summed_product("numpy.outer", x, y, (), (), dtype), out)


@PRODUCTS.collective(np.tensordot)
def tensordot(a: Operand, b: Operand, axes: int | Sequence[int | Sequence[int]] = 2) -> Outcome:
    x, y = as_array(a), as_array(b)
    dtype = rehearse(np.tensordot, x, y, axes=axes)
    of_x, of_y = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    summed = normalize_axis_tuple(of_x, x.ndim), normalize_axis_tuple(of_y, y.ndim)
    result = _summed_product("numpy.tensordot", x, y, *summed, dtype)
    return result if result.ndim else np.asarray(result)  # NumPy's is no scalar either.


def _summed_product(
    name: str, x: AnyArray, y: AnyArray, of_x: Shape, of_y: Shape, dtype: np.dtype[np.generic]
) -> Outcome:
    """Sum over pairs of axes. The result has the other axes of `x`, and then those of `y`."""
    for i, j in zip(of_x, of_y, strict=True):
        _check_summed(name, x, y, i, j)
    free_x = tuple(axis for axis in range(x.ndim) if axis not in of_x)
    free_y = tuple(axis for axis in range(y.ndim) if axis not in of_y)
    partner = dict(zip(of_y, of_x, strict=True))
    y_labels = "".join(LETTERS[partner.get(axis, x.ndim + axis)] for axis in range(y.ndim))
    terms = [Term(x, LETTERS[: x.ndim]), Term(y, y_labels)]
    output = "".join([LETTERS[axis] for axis in free_x] + [y_labels[axis] for axis in free_y])
    if _any_distributed(x, y):
        plan = Contraction(name, terms, output)
        if plan.would_gather or plan.needs_slabs:  # A matrix product passes blocks around instead.
            product = matmul(_as_matrix(x, free_x, of_x), _as_matrix(y, of_y, free_y))
            return _in_shape(product, plan.shape)

    def multiply(p: Array, q: Array) -> Array:
        return _device.xp_of(p).tensordot(p, q, (of_x, of_y))

    return contract(name, terms, output, multiply, dtype)


def _check_summed(name: str, x: AnyArray, y: AnyArray, i: int, j: int) -> None:
    if x.shape[i] != y.shape[j]:
        raise ValueError(
            f"{name}: shapes {x.shape} and {y.shape} do not fit together, since axis {i} of the "
            f"first is summed against axis {j} of the second."
        )


def _any_distributed(x: AnyArray, y: AnyArray) -> bool:
    return isinstance(x, DistArray) or isinstance(y, DistArray)


def _in_shape(x: AnyArray, shape: Shape) -> AnyArray:
    return reshaped(x, shape) if isinstance(x, DistArray) else x.reshape(shape)


def _as_matrix(x: AnyArray, rows: Shape, columns: Shape) -> AnyArray:
    shape = tuple(math.prod(x.shape[axis] for axis in axes) for axes in (rows, columns))
    return _in_shape(x.transpose(rows + columns), shape)


@PRODUCTS.collective(np.vecdot, np.linalg.vecdot)
def vecdot(
    x1: Operand,
    x2: Operand,
    /,
    out: tuple[AnyArray | None] = (None,),
    *,
    axis: int = -1,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Outcome:
    x, y, (target,) = as_array(x1), as_array(x2), out
    options: dict[str, Any] = {
        "axis": axis,
        "keepdims": keepdims,
        "dtype": dtype,
        "casting": casting,
    }
    rehearse(np.vecdot, x, y, out=target, **options)
    dtype = rehearse(np.vecdot, x, y, **options)
    _check_summed("numpy.vecdot", x, y, axis, axis)
    broadcast = LETTERS[: max(x.ndim, y.ndim) - 1]

    def labels(ndim: int, at_axis: str) -> str:
        others, place = broadcast[len(broadcast) + 1 - ndim :], normalize_axis_index(axis, ndim)
        return others[:place] + at_axis + others[place:]

    def multiply(p: Array, q: Array) -> Array:
        if (xp := _device.xp_of(p)) is np:
            return xp.vecdot(p, q, axis=axis)
        p, q = xp.moveaxis(p, axis, -1), xp.moveaxis(q, axis, -1)  # CuPy has no vecdot.
        return ((p.conj() if p.dtype.kind == "c" else p) * q).sum(-1, p.dtype)

    terms = [Term(array, labels(array.ndim, "k")) for array in (x, y)]
    output = labels(len(broadcast) + 1, "n") if keepdims else broadcast
    return deliver(contract("numpy.vecdot", terms, output, multiply, dtype), target, "unsafe")


@PRODUCTS.collective(np.vdot)
def vdot(a: Operand, b: Operand, /) -> Outcome:
    u = first_distributed(a, b)
    x, y = as_array(a), as_array(b)
    if x.size != y.size:
        raise ValueError(f"vdot needs operands of one size, not {x.shape} and {y.shape}.")
    dtype = rehearse(np.vdot, x, y)
    x, y = _in_shape(x, u.shape), _in_shape(y, u.shape)
    terms = [Term(array, LETTERS[: array.ndim]) for array in (x, y)]
    return contract("numpy.vdot", terms, "", u.xp.vdot, dtype)
