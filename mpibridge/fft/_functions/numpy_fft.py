"""`numpy.fft` for a `DistArray`.

NumPy defines an n-D transform as 1-D transforms, one after another. So an axis may come twice, and
a length that is left open depends on the transforms before it.
"""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike

from ..._array import DistArray, check_array, check_out
from ..._base.choices import Norm
from ..._base.warnings import users_line
from ..._geometry.boxes import Shape
from ..._numpy.topics import TRANSFORMS
from .._arguments import check_norm
from .common import (
    FFTN,
    HFFTN,
    IFFTN,
    IHFFTN,
    IRFFTN,
    RFFTN,
    Function,
    Integers,
    end_layouts,
    physical_dtype,
    transform,
)

Lengths = Sequence[int | None]


class Step(NamedTuple):
    """One call of a function of `mpibridge.fft`."""

    function: Function
    points: Shape
    """The lengths of `axes` in physical space."""
    axes: Shape


def _with_defaults(
    function: Function, shape: Shape, s: Lengths | None, axes: Sequence[int] | None
) -> list[tuple[int, int | None]]:
    """Each axis of an n-D transform with its length, where None stands for the 1-D default."""
    if s is not None and (axes is None or None in s):
        message = "NumPy has deprecated s without axes, and None in s. Give both, as integers."
        warnings.warn_explicit(message, DeprecationWarning, *users_line())
    if axes is None:
        axes = range(-len(shape if s is None else s), 0)
    axes = [normalize_axis_index(axis, len(shape)) for axis in axes]
    if function.halves and not axes:
        raise IndexError(f"axes is empty, but {function.name} needs an axis to halve.")
    if s is None:
        s = [-1] * len(axes)
        if function.halves and not function.forward:
            s[-1] = 2 * (shape[axes[-1]] - 1)
    if len(s) != len(axes):
        raise ValueError(f"s is {s} and axes is {axes}. They must have the same length.")
    return [(axis, shape[axis] if n == -1 else n) for axis, n in zip(axes, s, strict=True)]


def _one_by_one(
    function: Function, shape: Shape, wanted: Sequence[tuple[int, int | None]]
) -> tuple[list[Step], Shape]:
    """The 1-D transforms in NumPy's order, and the shape that they leave."""
    to_real = function.halves and not function.forward
    complex_one = FFTN if function.forward else IFFTN
    kinds = [complex_one] * (len(wanted) - 1) + [function]
    steps, lengths = [], list(shape)
    for i in range(len(wanted)) if to_real else reversed(range(len(wanted))):
        kind, (axis, n) = kinds[i], wanted[i]
        if n is None:
            n = 2 * (lengths[axis] - 1) if kind.halves and to_real else lengths[axis]
        if (n := operator.index(n)) < 1:
            raise ValueError(f"cannot transform axis {axis} with {n} points.")
        lengths[axis] = n // 2 + 1 if kind.halves and kind.forward else n
        steps.append(Step(kind, (n,), (axis,)))
    return steps, tuple(lengths)


def _joined(function: Function, steps: list[Step]) -> list[Step]:
    """One n-D transform, which needs fewer transposes, unless an axis comes twice."""
    if not steps or len({step.axes for step in steps}) < len(steps):
        return steps
    halved_last = sorted(steps, key=lambda step: (step.function.halves, step.axes))
    points, axes = zip(*(step.points + step.axes for step in halved_last), strict=True)
    return [Step(function, points, axes)]


def _result_dtype(function: Function, dtype: np.dtype[np.generic], count: int) -> np.dtype:
    """After `count` 1-D transforms. Only one that goes straight to real values keeps float16."""
    physical = physical_dtype(function, dtype)
    if not count:
        return dtype
    if function.halves and not function.forward:
        return np.dtype(np.float16) if dtype.char == "e" and count == 1 else physical
    return np.result_type(physical, np.complex64)


def _can_write(step: Step, a: DistArray, out: DistArray) -> bool:
    """Whether the transform's result has the layout and dtype of `out`."""
    lengths = dict(enumerate(a.shape)) | dict(zip(step.axes, step.points, strict=True))
    _, layout = end_layouts(step.function, a.layout, tuple(lengths.values()), step.axes)
    dtype = physical_dtype(step.function, a.dtype)
    if step.function.forward:
        dtype = np.result_type(dtype, np.complex64)
    return out.layout._is(layout) and out.dtype == dtype


def _transform(
    function: Function,
    a: DistArray,
    wanted: Sequence[tuple[int, int | None]],
    norm: Norm | None,
    out: DistArray | None,
) -> DistArray:
    """`wanted` has each axis with its length."""
    check_norm(norm)
    steps, shape = _one_by_one(function, check_array(a, "a").shape, wanted)
    dtype = _result_dtype(function, a.dtype, len(steps))
    if out is not None:
        check_out(out, shape, dtype, a.device, "same_kind")
    if not steps:
        a = a.copy()
    steps = _joined(function, steps)
    for step in steps:
        is_direct = out is not None and len(steps) == 1 and _can_write(step, a, out)
        target = out if is_direct else None
        a = transform(step.function, a, step.points, step.axes, norm, None, target, None)
    if out is None:
        return a if a.dtype == dtype else a.astype(dtype)
    if a is not out:
        out[...] = a
    return out


def _in_1d(function: Function) -> Callable[..., DistArray]:
    def stand_in(
        a: DistArray,
        n: int | None = None,
        axis: int = -1,
        norm: Norm | None = None,
        out: DistArray | None = None,
    ) -> DistArray:
        return _transform(function, a, [(normalize_axis_index(axis, np.ndim(a)), n)], norm, out)

    return stand_in


def _in_nd(function: Function, default_axes: Shape | None = None) -> Callable[..., DistArray]:
    def stand_in(
        a: DistArray,
        s: Lengths | None = None,
        axes: Sequence[int] | None = default_axes,
        norm: Norm | None = None,
        out: DistArray | None = None,
    ) -> DistArray:
        return _transform(function, a, _with_defaults(function, np.shape(a), s, axes), norm, out)

    return stand_in


def _in_2d(function: Function) -> Callable[..., DistArray]:
    return _in_nd(function, (-2, -1))


for _form, _functions in (
    (_in_1d, {"fft": FFTN, "ifft": IFFTN, "rfft": RFFTN, "irfft": IRFFTN}),
    (_in_1d, {"hfft": HFFTN, "ihfft": IHFFTN}),
    (_in_2d, {"fft2": FFTN, "ifft2": IFFTN, "rfft2": RFFTN, "irfft2": IRFFTN}),
    (_in_nd, {"fftn": FFTN, "ifftn": IFFTN, "rfftn": RFFTN, "irfftn": IRFFTN}),
):
    for _name, _function in _functions.items():
        _enter = TRANSFORMS.collective(getattr(np.fft, _name))
        _enter(_form(_function.named(_name)))


def _rolled_by_half(x: DistArray, axes: Integers, sign: int) -> DistArray:
    axes = range(x.ndim) if axes is None else axes
    axes = normalize_axis_tuple(axes, x.ndim, allow_duplicate=True)
    shifts = [sign * (x.shape[axis] // 2) for axis in axes]
    return cast(DistArray, np.roll(cast(ArrayLike, x), shifts, axes))


@TRANSFORMS.collective(np.fft.fftshift)
def fftshift(x: DistArray, axes: Integers = None) -> DistArray:
    return _rolled_by_half(x, axes, 1)


@TRANSFORMS.collective(np.fft.ifftshift)
def ifftshift(x: DistArray, axes: Integers = None) -> DistArray:
    return _rolled_by_half(x, axes, -1)
