"""Functions of neighbouring points. Each rank fetches its box with a margin, and works on that."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from .. import _device, _geometry
from .._array import AnyArray, DistArray, check_array
from .._array.base import Outcome, check_dtype, check_together
from .._array.dispatch import described, distributed, unsupported
from .._array.layout import check_same_particles, integers
from .._base.choices import Boundary
from .._device import Array
from .._geometry.boxes import Partition, Shape
from .axes import broadcast_to
from .moves import concatenate
from .padding import padded
from .placing import (
    Operand,
    allocated,
    as_array,
    axis_window,
    block_on,
    first_distributed,
    partition_of,
    read_boxes,
    resized,
    shape_only,
    tiny_like,
    widened,
    with_length,
    wrapped,
)
from .topics import MOVES, REDUCTIONS

Depth = int | Sequence[int] | Mapping[int, int]

MOST_DEPTH = 2**20

_PAD_MODES = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
    "constant": "constant",
    "grid-constant": "constant",
}
"""What `numpy.pad` calls each mode of `scipy.ndimage`."""


def _only_along(u: DistArray, axis: int, count: int) -> Shape:
    return with_length((0,) * u.ndim, axis, count)


@MOVES.shifting(np.diff)
def diff(
    a: Operand,
    n: int = 1,
    axis: int = -1,
    prepend: Operand | None = None,
    append: Operand | None = None,
) -> Outcome:
    np.diff(tiny_like(a), n, axis)
    if n == 0:
        return a
    u: Outcome = as_array(a)
    axis = normalize_axis_index(axis, u.ndim)
    if prepend is not None or append is not None:
        parts = [as_array(x) for x in (prepend, u, append) if x is not None]
        layer = with_length(u.shape, axis, 1)
        u = concatenate([x if x.ndim else np.broadcast_to(x, layer) for x in parts], axis)
    subtract: Callable[..., Outcome] = np.not_equal if u.dtype == bool else np.subtract
    for _ in range(min(n, max(u.shape[axis], 1))):
        later, earlier = _neighbours(u, axis)
        dtype = np.diff(tiny_like(u), axis=axis).dtype
        u = subtract(later, earlier, out=allocated(u, resized(u, later.shape), dtype))
    return u


def _neighbours(u: AnyArray, axis: int) -> tuple[Outcome, ...]:
    """The views without the first and without the last point along `axis`."""
    if not isinstance(u, DistArray):
        return tuple(u[(slice(None),) * axis + (part,)] for part in np.s_[1:, :-1])
    length = u.shape[axis]
    return axis_window(u, axis, 1, length), axis_window(u, axis, 0, max(length - 1, 0))


@MOVES.shifting(np.gradient)
def gradient(
    f: Operand,
    *varargs: Operand,
    axis: int | Sequence[int] | None = None,
    edge_order: Literal[1, 2] = 1,
) -> DistArray | tuple[DistArray, ...]:
    if not isinstance(f, DistArray):
        raise unsupported("numpy.gradient of a plain array with distributed coordinates")
    axes = normalize_axis_tuple(range(f.ndim) if axis is None else axis, f.ndim)
    spacings = [as_array(x) if np.ndim(x) else x for x in varargs] or [1.0]
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"{len(varargs)} spacings do not fit {len(axes)} axes.")
    if coordinates := [x for x in spacings if np.ndim(x)]:
        with f._collective("numpy.gradient") as call:
            call.agree(coordinates=described(coordinates))
    slopes = tuple(_slope(f, *pair, edge_order) for pair in zip(axes, spacings, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes


def _slope(f: DistArray, axis: int, spacing: Any, edge_order: Literal[1, 2]) -> DistArray:
    """A point's slope depends on two points on each side at most. The margin has one to spare."""
    if np.ndim(spacing) and spacing.shape != (f.shape[axis],):
        raise ValueError(
            f"the coordinates of axis {axis} have shape {spacing.shape}, not ({f.shape[axis]},)."
        )
    rehearsed = np.gradient(tiny_like(f, 3), axis=axis, edge_order=edge_order)
    margin = _only_along(f, axis, 3 if axis in partition_of(f).split else 0)
    boxes, rank = widened(partition_of(f), margin, margin, f.shape), f._layout._group.rank
    block = read_boxes(f, boxes)
    if isinstance(spacing, DistArray):
        spacing = read_boxes(spacing, tuple(box[axis : axis + 1] for box in boxes))
    elif np.ndim(spacing):
        spacing = _device.put(spacing[slice(*boxes[rank][axis])], f.device)
    own = _geometry.relative(f._layout._box, boxes[rank])
    if np.ndim(spacing):
        # NumPy has another formula for even coordinates, which passes over a NaN at the centre. A
        # NaN that is too far away to count keeps it from taking a part of uneven ones for even.
        spacing = spacing.astype(float if spacing.dtype.kind in "iu" else spacing.dtype)
        steps, (start, stop) = f.xp.diff(spacing), own[axis]
        if any(f._layout._group.allgather(bool((steps != steps[:1]).any()))):
            spacing[: max(start - 2, 0)] = spacing[stop + 2 :] = np.nan
    if not f._local.size:
        return allocated(f, partition_of(f), rehearsed.dtype)
    slope = f.xp.gradient(block, spacing, axis=axis, edge_order=edge_order)[_geometry.slices(own)]
    return wrapped(f, f._layout._arrange(slope, f.xp.ascontiguousarray), partition_of(f))


@REDUCTIONS.collective(np.trapezoid)
def trapezoid(y: Operand, x: Operand | None = None, dx: Operand = 1.0, axis: int = -1) -> Outcome:
    values, axis_of_x = as_array(y), axis
    axis = normalize_axis_index(axis, values.ndim)
    steps: Any = dx
    if x is not None:
        steps = np.diff(as_array(x), axis=0 if np.ndim(x) == 1 else axis_of_x)
        if steps.ndim == 1:
            steps = np.expand_dims(steps, tuple(a for a in range(values.ndim) if a != axis))
    sums: Outcome = np.add(*_neighbours(values, axis))
    if np.ndim(steps):
        shape = np.broadcast_arrays(shape_only(steps), shape_only(sums))[0].shape
        leader = broadcast_to(first_distributed(sums, steps), shape)
        blocks = (block_on(term, leader.layout, leader.device) for term in (steps, sums))
        steps, sums = (DistArray._wrap(block, leader.layout) for block in blocks)
    return (steps * sums / 2.0).sum(axis - values.ndim)


def map_overlap(
    function: Callable[..., Array | _device.Lender],
    u: DistArray | Sequence[DistArray],
    depth: Depth,
    *,
    mode: Boundary | Sequence[Boundary] = "reflect",
    cval: complex = 0,
) -> DistArray:
    """Call `function` on each block with the points around it, and trim the result. Collective.

    Parameters
    ----------
    function : callable
        It takes a NumPy or CuPy array for each of `u`, which it may change, and returns one of the
        same shape and of any dtype, which may be PyTorch's or JAX's. It must not communicate, and
        is not called for an empty block.
    u : DistArray or sequence of DistArray
        Several arrays have one shape, and may lie on different layouts.
    depth : int, sequence of int or dict
        How far `function` reaches along each axis. It may be more than a neighbour's block holds.
        An axis that a dict leaves out has the depth 0.
    mode : str or sequence of str
        What lies beyond the array along each axis, as in `scipy.ndimage`: ``"reflect"``,
        ``"mirror"``, ``"nearest"``, ``"wrap"`` or ``"constant"``, or their ``"grid-"`` names.
    cval : scalar
        The value for ``"constant"``. The dtype of each array must be able to hold it.

    Returns
    -------
    DistArray
        On the layout of `u`, or of the first array in it.

    Examples
    --------
    >>> from scipy import ndimage
    >>> u = mb.scatter([0, 0, 9, 0, 0], mb.slab(5))
    >>> mb.map_overlap(lambda block: ndimage.maximum_filter(block, 3), u, 1).gather(root=None)
    array([0, 9, 9, 9, 0])
    """
    given = list(u) if isinstance(u, list | tuple) and u else [u]
    u = check_array(next(distributed(given), given[0]), "u")
    group, partition = u._layout._group, partition_of(u)
    with u._collective("mpibridge.map_overlap") as call:
        arrays = [check_array(x, "each of u") for x in given]
        check_together(arrays)
        check_same_particles(x._layout for x in arrays)
        if len(shapes := {x.shape for x in arrays}) > 1:
            raise ValueError(f"the arrays must have one shape, but have {sorted(shapes)}.")
        depths, modes = _depths(depth, u.ndim), _pad_modes(mode, u.ndim)
        fills = [_fill(cval if "constant" in modes else 0, x.dtype) for x in arrays]
        call.agree(u=described(arrays), depth=depths, mode=modes, cval=[x.item() for x in fills])
        if not u.size:
            return u.copy()
        blocks = [
            _with_margin(x, partition, depths, modes, fill)
            for x, fill in zip(arrays, fills, strict=True)
        ]
        with group.agreeing("the function of mpibridge.map_overlap"):
            block = _checked_call(function, blocks) if u._local.size else None
        del blocks
        dtypes = group.allgather(None if block is None else block.dtype)
        dtype = np.result_type(*(dtype for dtype in dtypes if dtype is not None))
        result = allocated(u, partition, dtype)
        if block is not None:
            inside = tuple(slice(d, n - d) for d, n in zip(depths, block.shape, strict=True))
            result._local[...] = _device.put(block[inside], u.device)
        return result


def _with_margin(
    u: DistArray, partition: Partition, depths: Shape, modes: list[str], fill: Array
) -> Array:
    """A copy of this rank's box under `partition`, with the points around it. Collective."""
    fills = [(fill, fill) if mode == "constant" else (None, None) for mode in modes]
    extended = padded(u, [(depth, depth) for depth in depths], modes, fills)
    both = [2 * depth for depth in depths]
    return read_boxes(extended, widened(partition, (0,) * u.ndim, both, extended.shape))


def _depths(depth: Depth, ndim: int) -> Shape:
    if isinstance(depth, Mapping):
        by_axis = {normalize_axis_index(axis, ndim): points for axis, points in depth.items()}
        depth = [by_axis.get(axis, 0) for axis in range(ndim)]
    depths = integers(depth, "depth") if np.iterable(depth) else (operator.index(depth),) * ndim
    if len(depths) != ndim or min(depths) < 0:
        raise ValueError(f"depth is {depth}. Give one number or {ndim}, and none negative.")
    if max(depths) > MOST_DEPTH:
        raise ValueError(
            f"depth is {depth}, but can be {MOST_DEPTH} at most. For a filter that reaches so far, "
            "use .redistribute to make its axis whole, and the depth 0 along it."
        )
    return depths


def _pad_modes(mode: Boundary | Sequence[Boundary], ndim: int) -> list[str]:
    modes = [mode] * ndim if isinstance(mode, str) else list(mode)
    if len(modes) != ndim or not all(name in _PAD_MODES for name in modes):
        raise ValueError(f"mode is {mode!r}. Give one or {ndim} of {', '.join(_PAD_MODES)}.")
    return [_PAD_MODES[name] for name in modes]


def _fill(cval: complex, dtype: np.dtype[np.generic]) -> Array:
    """`cval` in `dtype`, which may round it only as a floating-point dtype rounds any number."""
    given = _device.put(_device.admit(cval), "cpu").reshape(())
    is_real = given.dtype.kind != "c" or not given.imag
    with np.errstate(all="ignore"):
        fill = (given if dtype.kind == "c" else given.real).astype(dtype)
    if dtype.kind in "fc":
        fits = np.isfinite(fill) == np.isfinite(given) and (is_real or dtype.kind == "c")
    else:
        fits = dtype.kind not in "biu" or fill.item() == given.item()
    if not fits:
        raise ValueError(
            f"cval is {cval}, which {dtype} cannot hold. Convert the array with .astype first."
        )
    return fill


def _checked_call(function: Callable[..., object], blocks: list[Array]) -> Array:
    shape = blocks[0].shape
    result: Any = _device.borrowed(function(*blocks))
    if _device.of(result) is None:
        raise TypeError(f"the function must return an array, not {type(result).__name__}.")
    if result.shape != shape:
        raise ValueError(
            f"the function got the shape {shape} and returned {result.shape}. "
            "It must keep the shape, and leave the trimming to map_overlap."
        )
    check_dtype(result.dtype)
    return _device.admit(result)
