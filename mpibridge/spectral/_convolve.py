"""Linear convolution, as the product of two padded spectra."""

from __future__ import annotations

from collections.abc import Sequence
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from .. import _device, _geometry, _transport, fft
from .._array import AnyArray, DistArray, check_array
from .._array.base import check_together
from .._array.creation import filled
from .._array.dispatch import described
from .._array.layout import Layout
from .._base.choices import Device, Extent
from .._geometry.boxes import Box, Partition, Shape
from .._numpy.placing import partition_of, slabs, window
from .._runtime import Collective
from ..fft._arguments import check_axes, check_blocks
from ..fft._functions.common import Function, Integers, physical_dtype

_NAME = "mpibridge.spectral.convolve"


def convolve(
    in1: DistArray | ArrayLike,
    in2: DistArray | ArrayLike,
    mode: Extent = "full",
    axes: Integers = None,
) -> DistArray:
    """The convolution of two arrays, as `scipy.signal.fftconvolve` gives it. Collective.

    Parameters
    ----------
    in1, in2 : DistArray or array_like
        With the same number of axes, on any layouts. One may be a plain array, which must be the
        same on every rank.
    mode : {"full", "same", "valid"}
        Which part to give: all of it, the middle with the shape of `in1`, or the points at which
        one operand lies wholly within the other.
    axes : int or sequence of int, optional
        By default all axes. Along the others the operands broadcast.

    Returns
    -------
    DistArray
        For ``"same"`` it lies on the layout of `in1`, if that is distributed. Otherwise it is split
        evenly along the axes of the first distributed operand, or along its own longest axis if
        that would leave ranks idle.

    Examples
    --------
    >>> u = mb.scatter([1.0, 2.0, 3.0], mb.slab(3))
    >>> mb.spectral.convolve(u, [1, 1]).gather(root=None).round(9)
    array([1., 3., 5., 3.])
    """
    like = in1 if isinstance(in1, DistArray) else check_array(in2, "in1 or in2")
    given = like.layout
    with Collective(_NAME, given._group, like._local) as call:
        a, b = _operands(in1, in2)
        if mode not in get_args(Extent):
            raise ValueError(f"mode is {mode!r}. Use 'full', 'same' or 'valid'.")
        is_empty = not (a.size and b.size)
        axes = () if is_empty else _convolved_axes(a.shape, b.shape, axes, mode)
        dtype = np.dtype(float) if is_empty else _result_dtype(a.dtype, b.dtype, axes)
        call.agree(in1=described(a), in2=described(b), mode=str(mode), axes=axes)
        if is_empty:  # SciPy's answer has this shape, whatever the operands' are.
            return filled("empty", given._with(slabs(like, (0,))), dtype, like.device, None)

        wanted, shape = _window_and_period(a.shape, b.shape, axes, mode)
        # A transform along one axis alone would move a split off that axis, and then back.
        work = _balanced(given, shape, avoid=axes if len(axes) == 1 else ())
        check_blocks(work._partition)  # All ranks raise, since they have agreed on the shapes.
        if axes:
            periodic = _circular(a, b, work, axes, dtype, like.device)
        else:
            a, b = (_padded(x, work, dtype, like.device) for x in (a, b))
            periodic = a * b
        keeps_layout = mode == "same" and like is in1
        layout = given if keeps_layout else _balanced(given, _geometry.extent(wanted))
        result = filled("empty", layout, dtype, like.device, None)
        result[...] = window(periodic, wanted)
        return result


def _operands(in1: object, in2: object) -> tuple[AnyArray, AnyArray]:
    a, b = (
        check_array(x, name) if isinstance(x, DistArray) else _device.admit(x)
        for name, x in (("in1", in1), ("in2", in2))
    )
    check_together([x for x in (a, b) if isinstance(x, DistArray)])
    if a.ndim != b.ndim:
        raise ValueError(
            f"in1 has shape {a.shape} and in2 {b.shape}, but they need the same number of axes. "
            "Add axes of length 1 by indexing with None."
        )
    return a, b


def _convolved_axes(first: Shape, second: Shape, axes: Integers, mode: Extent) -> Shape:
    """The `axes` that need a transform. A length of 1 only multiplies, as in broadcasting."""
    named = check_axes(axes, len(first))
    if not named:
        raise ValueError("axes is empty. Name at least one axis to convolve.")
    long_in_both = [axis for axis in range(len(first)) if 1 not in (first[axis], second[axis])]
    if any(first[axis] != second[axis] for axis in long_in_both if axis not in named):
        raise ValueError(f"shapes {first} and {second} do not broadcast outside of axes {named}.")
    excess = [first[axis] - second[axis] for axis in long_in_both]
    if mode == "valid" and min(excess, default=0) < 0 < max(excess, default=0):
        raise ValueError(
            f"mode 'valid' needs one operand to fit into the other, but their shapes are {first} "
            f"and {second}."
        )
    return tuple(axis for axis in long_in_both if axis in named)


def _result_dtype(
    first: np.dtype[np.generic], second: np.dtype[np.generic], axes: Shape
) -> np.dtype[np.generic]:
    spectra = [physical_dtype(Function(_NAME, forward=True), dtype) for dtype in (first, second)]
    if not axes:
        return np.result_type(first, second)
    dtype = np.result_type(*spectra)
    return dtype if "c" in (first.kind, second.kind) else np.finfo(dtype).dtype


def _window_and_period(first: Shape, second: Shape, axes: Shape, mode: Extent) -> tuple[Box, Shape]:
    """The wanted part of the full convolution, and the shape of a circular one that has it too."""
    wanted, period = [], []
    for axis, (n, m) in enumerate(zip(first, second, strict=True)):
        full, valid = (n + m - 1, abs(n - m) + 1) if axis in axes else (max(n, m),) * 2
        length = {"full": full, "same": n, "valid": valid}[mode]
        start = (full - length) // 2
        wanted.append((start, start + length))
        # The end may wrap around onto the points before the window, which are thrown away.
        period.append(fft.next_fast_len(full - start, real=True) if axis in axes else full)
    return tuple(wanted), tuple(period)


def _balanced(given: Layout, shape: Shape, avoid: Shape = ()) -> Layout:
    """`shape` split evenly like `given` if every rank then has a part of its own, or else slabs."""
    grid, split = given._partition.grid, given._partition.axes
    fit = [axis for axis, n in enumerate(shape) if n > 1 and axis not in avoid] or [*avoid] or [0]
    pairs = zip(split, grid, strict=True)
    if not all(axis is not None and axis in fit and shape[axis] >= parts for axis, parts in pairs):
        grid, split = (given._group.size,), (max(fit, key=lambda axis: shape[axis]),)
    return given._with(Partition.even(shape, grid, split))


def _padded(x: AnyArray, work: Layout, dtype: np.dtype[np.generic], device: Device) -> DistArray:
    """`x` padded with zeros or cut to the shape of `work`, except where it is broadcast."""
    broadcast = [axis for axis, n in enumerate(x.shape) if n == 1 < work.shape[axis]]
    layout = work._with(work._partition.collapse(broadcast, keepdims=True))
    if isinstance(x, DistArray):
        block = _transport.moved(x._local, partition_of(x), layout._partition, layout._group)
        return DistArray._wrap(block.astype(dtype, copy=False), layout)
    padded, part = filled("zeros", layout, dtype, device, None), x[layout.slices]
    padded._local[_geometry.slices(_geometry.whole(part.shape))] = _device.put(
        part.astype(dtype), device
    )
    return padded


def _circular(
    a: AnyArray, b: AnyArray, work: Layout, axes: Shape, dtype: np.dtype[np.generic], device: Device
) -> DistArray:
    """The convolution that has the shape of `work` for its period."""
    forward, inverse = (fft.fftn, fft.ifftn) if dtype.kind == "c" else (fft.rfftn, fft.irfftn)
    # A long signal of shape (n, 1) stays spread over the ranks only if it is transformed as 1-D.
    kept = [axis for axis, n in enumerate(work.shape) if n > 1]
    # The last axis of a real transform is best not split.
    order = sorted(axes, key=lambda axis: axis not in work._partition.split)
    along, points = [kept.index(axis) for axis in order], [work.shape[axis] for axis in order]

    def spectrum(x: AnyArray) -> DistArray:
        return forward(_squeezed(_padded(x, work, dtype, device), kept), axes=along)

    result = inverse(_product(spectrum(a), spectrum(b)), points, along)
    return DistArray._wrap(result._local.reshape(work.local_shape), work)


def _product(ah: DistArray, bh: DistArray) -> DistArray:
    """The product of two spectra, in the memory of `ah` unless that is broadcast."""
    if ah.shape == np.broadcast_shapes(ah.shape, bh.shape):
        ah *= bh
    else:
        ah = ah * bh
    return ah


def _squeezed(u: DistArray, kept: Sequence[int]) -> DistArray:
    dropped = [axis for axis in range(u.ndim) if axis not in kept]
    layout = u.layout._with(partition_of(u).collapse(dropped, keepdims=False))
    return DistArray._wrap(u._local.reshape(layout.local_shape), layout)
