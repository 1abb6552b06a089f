"""What all transform functions do: read the arguments of `scipy.fft`, and run a cached plan."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple, SupportsIndex

import numpy as np

from ... import _device, _transport
from ..._array import DistArray, check_array, check_out
from ..._array.layout import Layout, integers
from ..._array.outputs import computed_into
from ..._base import settings
from ..._base.choices import Effort, EngineName, Norm, TrigType
from ..._geometry.boxes import Shape
from .._arguments import (
    check_axes,
    check_blocks,
    check_engine,
    check_norm,
    check_points,
    check_workers,
)
from .._engines import choosing
from .._kinds import Inexact, spectral_shape
from .._planner.route import rotated
from .._transform import Transform, Transformer

CACHED_PLANS = 8

MOST_ESTIMATED_POINTS = 2**15
"""Up to this size, compiling kernels or searching for a method takes longer than it saves."""

Integers = Sequence[int] | int | None


class Function(NamedTuple):
    """What tells one transform function from another."""

    name: str
    forward: bool
    family: str = "fft"
    """The family of transforms: "fft", "dct" or "dst"."""
    halves: bool = False
    """Whether the function goes between real values and half of their spectrum."""
    is_hermitian: bool = False
    """Whether the function is `hfft` or its inverse, which are `irfft` and `rfft` with the other
    sign in the exponent, so `forward` is true of the inverse."""
    takes_one_axis: bool = False
    """Whether the function has the arguments `n` and `axis`, and not `s` and `axes`."""

    def named(self, name: str) -> Function:
        """The same transform, under the name that its error messages give."""
        return self._replace(name=name)

    def in_1d(self, name: str) -> Function:
        return self._replace(name=name, takes_one_axis=True)


FFTN, IFFTN = Function("fftn", True), Function("ifftn", False)
RFFTN, IRFFTN = Function("rfftn", True, halves=True), Function("irfftn", False, halves=True)
HFFTN = IRFFTN._replace(name="hfftn", is_hermitian=True)
IHFFTN = RFFTN._replace(name="ihfftn", is_hermitian=True)

_OPPOSITE_NORM: dict[Norm, Norm] = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _check_one_axis(n: object, axis: object, ndim: int) -> None:
    """Check `n` and `axis`, for which SciPy raises other errors than for `s` and `axes`."""
    if not isinstance(axis, SupportsIndex) or not isinstance(n, SupportsIndex | None):
        raise TypeError(f"n and axis must be integers, but are {n!r} and {axis!r}.")
    if not -ndim <= operator.index(axis) < ndim:
        raise IndexError(f"axis {axis} is out of bounds for an array of {ndim} dimensions.")
    if n is not None and operator.index(n) < 1:
        raise ValueError(f"n is {n}, but a transform needs at least one point.")


def _shape_and_axes(
    function: Function, shape: Shape, s: Integers, axes: Integers
) -> tuple[Shape, Shape]:
    """The shape in physical space, and the axes to transform."""
    if function.takes_one_axis:
        _check_one_axis(s, axes, len(shape))
    points = None if s is None else integers(s, "s")
    if points is not None and axes is None:
        if len(points) > len(shape):
            raise ValueError(f"s is {points}, but the array has only {len(shape)} axes.")
        axes = range(len(shape) - len(points), len(shape))
    axes = check_axes(axes, len(shape))
    lengths = list(shape)
    if points is not None:
        if len(points) != len(axes):
            raise ValueError(f"s is {points} and axes is {axes}. They must have the same length.")
        for axis, n in zip(axes, points, strict=True):
            lengths[axis] = shape[axis] if n == -1 else n
    elif function.halves and not function.forward and axes:
        lengths[axes[-1]] = 2 * (shape[axes[-1]] - 1)
    return tuple(lengths), axes


def physical_dtype(function: Function, dtype: np.dtype[np.generic]) -> Inexact:
    """The dtype in physical space, by SciPy's rules."""
    if dtype.kind not in "biufc" or dtype.char in "gG":
        raise TypeError(
            f"{function.name} works in single or double precision, not on {dtype}. Use .astype."
        )
    if function.halves and function.forward and dtype.kind == "c":
        raise TypeError(
            f"{function.name} needs a real array, not {dtype}. Use a complex transform, or .real."
        )
    real: Inexact = np.dtype(np.float32 if dtype.char in "efF" else np.float64)
    stays_real = function.halves or (function.family != "fft" and dtype.kind != "c")
    return real if stays_real else np.result_type(real, np.complex64)


def end_layouts(
    function: Function, given: Layout, shape: Shape, axes: Shape
) -> tuple[Layout, Layout]:
    """Where the input lies once it is cut or padded, and where the result lies.

    `shape` is that in physical space.
    """
    modes = spectral_shape(shape, axes[-1] if function.halves else None)
    first, last = (shape, modes) if function.forward else (modes, shape)
    is_inverse = function.forward if function.is_hermitian else not function.forward
    start = given._balanced.resplit(first, given._partition.axes)
    end = rotated(start, last, axes, -1 if is_inverse else 1)
    check_blocks(start, end)
    return given._with(start), given._with(end)


@functools.lru_cache(maxsize=CACHED_PLANS)
def _engine(name: str, transform: Transform, identity: tuple[object, ...]) -> Transformer:
    """`identity` tells GPUs apart, and layouts that are equal but split along other axes."""
    return choosing.make(name, transform)


def transform(
    function: Function,
    x: DistArray,
    s: Integers,
    axes: Integers,
    norm: Norm | None,
    workers: int | None,
    out: DistArray | None,
    engine: EngineName | None,
    type: TrigType = 2,
    orthogonalize: bool | None = None,
) -> DistArray:
    forward, group = function.forward, check_array(x, "x").layout._group
    with x._collective(f"mpibridge.fft.{function.name}") as call:
        shape, axes = _shape_and_axes(function, x.shape, s, axes)
        dtype = physical_dtype(function, x.dtype)
        norm, engine = check_norm(norm), check_engine(engine)
        workers = check_workers(workers, engine)
        if type not in (1, 2, 3, 4):
            raise ValueError(f"type is {type!r}. Use 1, 2, 3 or 4.")
        kind = "fft" if function.family == "fft" else f"{function.family}{int(type)}"
        kinds = (kind,) * len(axes)
        orthogonal = norm == "ortho" if orthogonalize is None else bool(orthogonalize)
        call.notes.update(s=shape, axes=axes, type=kinds, norm=(norm, orthogonal), engine=engine)
        transport = settings.transport()
        if not axes and not function.halves and out is None:
            return x.copy()  # As SciPy does.
        check_points(shape, axes, kinds)
        start, end = end_layouts(function, x.layout._after(None), shape, axes)
        physical, spectral = (start, end) if forward else (end, start)
        if function.is_hermitian:
            norm = _OPPOSITE_NORM[norm]
        effort: Effort = "estimate" if math.prod(shape) <= MOST_ESTIMATED_POINTS else "measure"
        wanted = Transform(
            *(physical, spectral, dtype, axes, kinds, norm, orthogonal),
            *(x.device, effort, workers, transport),
        )
        if out is not None:
            check_out(out, *wanted.result(forward), x.device)
        identity = physical._partition, spectral._partition, _device.gpu_of(x.local)
        chosen = _engine(engine, wanted, identity)
        chosen.prepare(forward)
        call.agree(out=out._layout if out is not None and not out._layout._is_like(end) else None)
        chosen.connect()
        if not start._is(x.layout):
            block = _transport.moved(x.local, x.layout._partition, start._partition, group)
            x = DistArray._wrap(block, start)
        run = (
            functools.partial(_run_with_other_sign, chosen) if function.is_hermitian else chosen.run
        )
        return computed_into(out, end, functools.partial(run, forward, x))


def _run_with_other_sign(
    engine: Transformer, forward: bool, x: DistArray, out: DistArray | None
) -> DistArray:
    """One side of the transform is real, so conjugating the other turns the exponent's sign."""
    if not forward:
        return engine.run(forward, x.conj() if x.dtype.kind == "c" else x, out)
    result = engine.run(forward, x, out)
    result.xp.conjugate(result._local, out=result._local)
    return result
