"""``np.linalg.norm``, ``vector_norm`` and ``matrix_norm``."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .. import _device
from .._array import AnyArray, DistArray
from .._array.base import Outcome
from .._array.dispatch import unsupported
from .._geometry.boxes import Shape
from .._numpy.placing import tiny_like
from .._numpy.topics import PRODUCTS

TOLERANCE = {4: 1e-5, 8: 1e-10}
"""The relative error at which the iteration stops, by the bytes of a real number."""

MOST_STEPS = 3000


@PRODUCTS.collective(np.linalg.norm)
def norm(x: DistArray, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if len(axes) not in (1, 2) and not (axis is None and ord is None):
        raise ValueError("Improper number of dimensions to norm.")
    if len(axes) == 2 and ord == 2 and x.ndim > 2:
        raise unsupported("the matrix norm of order 2 of a stack of matrices")
    if len(axes) == 2 and ord in (-2, "nuc"):
        raise unsupported(f"the matrix norm of order {ord!r}")
    np.linalg.norm(np.ones((1,) * len(axes)), ord)  # NumPy's own error for a bad order.
    if len(axes) == 2 and ord == 2:
        x = x if x.dtype.char in "fdFD" else x.astype(float)
        largest = _largest_singular_value(x if x.shape[0] >= x.shape[1] else x.T)
        value = np.finfo(x.dtype.char).dtype.type(largest)
        return x.xp.full((1, 1), value) if keepdims else value
    if len(axes) != 2 or ord in (None, "fro", "f"):
        return _vector_norm(x, 2 if isinstance(ord, str) else ord, axes, keepdims)
    sums = _magnitudes(x).sum(axes[0 if abs(ord) == 1 else 1], keepdims=True)
    result = _extreme(sums, ord, axes, keepdims)
    return result if result.ndim else _device.put(result, "cpu")[()]  # The sums may be plain.


@PRODUCTS.collective(np.linalg.matrix_norm)
def matrix_norm(
    x: DistArray, /, *, keepdims: bool = False, ord: float | str | None = "fro"
) -> Outcome:
    return norm(x, ord, (-2, -1), keepdims)


@PRODUCTS.collective(np.linalg.vector_norm)
def vector_norm(
    x: DistArray, /, *, axis: int | Shape | None = None, keepdims: bool = False, ord: float = 2
) -> Outcome:
    np.linalg.vector_norm(tiny_like(x), axis=axis, ord=ord)  # For NumPy's own errors.
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    return _vector_norm(x, ord, axes, keepdims)


def _magnitudes(x: DistArray) -> DistArray:
    return abs(x if x.dtype.kind in "fc" else x.astype(float))


def _vector_norm(x: DistArray, ord: float | None, axes: Shape, keepdims: bool) -> Outcome:
    """The norm of all elements along `axes`, taken as one vector."""
    magnitudes = _magnitudes(x)
    if ord is None or ord == 2:
        magnitudes *= magnitudes
        return np.sqrt(magnitudes.sum(axes, keepdims=keepdims))
    if abs(ord) == np.inf:
        return _extreme(magnitudes, ord, axes, keepdims)
    if ord == 0:
        return (magnitudes != 0).sum(axes, magnitudes.dtype, keepdims=keepdims)
    return (magnitudes ** float(ord)).sum(axes, keepdims=keepdims) ** (1 / float(ord))


def _extreme(magnitudes: AnyArray, ord: float, axes: Shape, keepdims: bool) -> Outcome:
    if ord > 0 and not all(magnitudes.shape[axis] for axis in axes):
        return magnitudes.sum(axes, keepdims=keepdims)  # NumPy gives 0 for an empty array.
    return (magnitudes.max if ord > 0 else magnitudes.min)(axis=axes, keepdims=keepdims)


def _largest_singular_value(a: Any) -> float:
    """Lanczos's iteration on ``a.conj().T @ a``, with vectors as long as the shorter side."""
    scale = float(abs(a).max()) if a.size else 0.0
    if not 0 < scale < np.inf:
        return scale
    tolerance, group = TOLERANCE[np.finfo(a.dtype).dtype.itemsize], a.layout._group
    v = np.random.default_rng(0).standard_normal(a.shape[1]).astype(a.dtype)
    v, previous = v / np.linalg.norm(v), 0 * v
    alphas, betas = [], [0.0]
    for step in range(1, MOST_STEPS + 1):
        product = ((a @ v) / scale).conj() @ a / scale
        whole = product.gather(None) if isinstance(product, DistArray) else product
        w = _device.put(whole, "cpu").conj()
        alphas.append(float(np.vdot(v, w).real))
        w = w - alphas[-1] * v - betas[-1] * previous
        betas.append(float(np.linalg.norm(w)))
        if step < 20 or step % (step // 10) == 0 or betas[-1] < tolerance:
            values, vectors = np.linalg.eigh(np.diag(alphas) + np.diag(betas[1:-1], -1))
            # The residual bounds the error. Rank 0 decides, in case ranks round differently.
            done = betas[-1] * abs(vectors[-1, -1]) <= tolerance * values[-1]
            done, largest = group.allgather((done, float(values[-1])))[0]
            if done:
                return float(scale * largest**0.5)
        v, previous = w / betas[-1], v
    raise RuntimeError(f"the 2-norm has not converged in {MOST_STEPS} steps.")
