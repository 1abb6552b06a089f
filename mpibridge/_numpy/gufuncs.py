"""Generalized ufuncs, NumPy's and numba's, and ``apply_along_axis`` and ``take_along_axis``."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from .. import _device
from .._array import AnyArray, DistArray
from .._array.aligning import SCALARS
from .._array.base import Outcome, check_dtype
from .._array.dispatch import distributed, unsupported
from .._array.outputs import check_out
from .._device import Array
from .._geometry.boxes import Shape
from .index_arrays import in_range
from .placing import Operand, as_array, balanced_and_whole, first_distributed, with_length
from .stacks import Loop, OfBlocks, Stack, on_blocks
from .topics import BY_VALUE, STACKS

_ON_A_GPU: dict[object, OfBlocks] = {
    np.matmul: lambda a, b: a @ b,
    getattr(np, "matvec", None): lambda a, x: (a @ x[..., None])[..., 0],
    getattr(np, "vecmat", None): lambda x, a: (x[..., None, :].conj() @ a)[..., 0, :],
}


@STACKS.collective(np.ufunc.__call__)
def call(gufunc: np.ufunc, *operands: Operand, **options: Any) -> Outcome:
    """Call a generalized ufunc. Its outputs follow its inputs, or are the option ``out``."""
    name, nin = gufunc.__name__, gufunc.nin
    named = operands[nin:] or options.pop("out", None)
    outs = named if isinstance(named, tuple) else (named,)
    outs += (None,) * (gufunc.nout - len(outs))
    given: dict[int, Any] = {n: out for n, out in enumerate(outs) if out is not None}
    inputs, device = operands[:nin], first_distributed(*operands, *outs).device
    for out in given.values():
        check_out(out, np.shape(out), np.dtype(getattr(out, "dtype", float)), device)
    arrays = [as_array(x) for x in inputs]
    cores = _cores(gufunc, [x.ndim for x in arrays], options)
    stacks = [Stack.of(x, core) for x, core in zip(arrays, cores, strict=False)]
    targets = [Stack.of(out, cores[nin + number]) for number, out in given.items()]
    loop = np.broadcast_shapes(*(stack.loop_shape for stack in stacks + targets))
    if any(target.loop_shape != loop for target in targets):
        raise ValueError(f"{name}: out does not have the axes {loop} that the operands have.")

    def on_the_host(*blocks: Array) -> tuple[Array, ...]:
        # Scalars stay as they are, for NumPy's rules of promotion. `out` is written after success.
        parts = [x if isinstance(x, SCALARS) else b for x, b in zip(inputs, blocks, strict=False)]
        copies = dict(zip(given, map(_device.copy, blocks[nin:]), strict=True))
        results = gufunc(*parts, out=tuple(map(copies.get, range(gufunc.nout))), **options)
        return results if gufunc.nout > 1 else (results,)

    def on_a_gpu(*blocks: Array) -> Array | tuple[Array, ...]:
        return _ON_A_GPU[gufunc](*blocks[:nin])

    has_own = gufunc in _ON_A_GPU and not options
    results = on_blocks(
        name, on_the_host, stacks + targets, cores[nin:], on_a_gpu if has_own else None
    )
    for number, out in given.items():
        out[...], results[number] = results[number], out
    return tuple(results) if gufunc.nout > 1 else results[0]


def _cores(gufunc: np.ufunc, ndims: list[int], options: Mapping[str, Any]) -> list[Shape]:
    """The core axes of each input and output, by the signature and the options that move them."""
    if gufunc is np.matmul and min(ndims) in (1, 2) and "axes" not in options:
        # Against one matrix or vector, the stack's own rows or columns need not be whole.
        if ndims[1] <= 2:
            return [(-1,), (0, 1)[: ndims[1]], (-1,) * (ndims[1] - 1)]
        return [(0, 1)[: ndims[0]], (-2,), (-2,) * (ndims[0] - 1)]
    names = [re.findall(r"[\w?]+", part) for part in re.findall(r"\(.*?\)", gufunc.signature or "")]
    short = [core for core, ndim in zip(names, ndims, strict=False) if ndim < len(core)]
    missing = {name for core in short for name in core if name.endswith("?")}
    counts = [sum(name not in missing for name in core) for core in names]
    if any(ndim < count for ndim, count in zip(ndims, counts, strict=False)):
        raise ValueError(
            f"{gufunc.__name__}: operands of {ndims} dimensions do not have enough for the "
            f"signature {gufunc.signature}."
        )
    if options.get("keepdims"):
        counts[gufunc.nin :] = [counts[0]] * gufunc.nout
    if "axis" in options:
        return [(options["axis"],) * min(count, 1) for count in counts]
    chosen = [tuple(x) if np.iterable(x) else (x,) for x in options.get("axes", ())]
    return (chosen + [tuple(range(-count, 0)) for count in counts[len(chosen) :]])[: len(counts)]


@STACKS.collective(np.apply_along_axis)
def apply_along_axis(
    func1d: Callable[..., ArrayLike], axis: int, arr: DistArray, *args: object, **kwargs: object
) -> Outcome:
    name, group = "numpy.apply_along_axis", arr._layout._group
    if any(True for _ in distributed([*args, *kwargs.values()])):
        raise unsupported(f"{name} with a further DistArray for its function")
    axis = normalize_axis_index(axis, arr.ndim)
    loop = Loop(name, [stack := Stack(arr, (axis,))])
    if 0 in loop.shape:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    lines = arr.xp.moveaxis(_device.read_only(loop.block(stack)), axis, -1)

    def value_at(index: Shape) -> Array:
        return _device.put(_device.admit(func1d(lines[index], *args, **kwargs)), arr.device)

    counts = lines.shape[:-1]
    with group.agreeing(name):
        first = value_at((0,) * len(counts)) if all(counts) else None
    # As in NumPy, the very first line sets the shape and dtype. The lowest rank with lines has it.
    kinds = group.allgather(None if first is None else (first.shape, first.dtype))
    shape, dtype = next(filter(None, kinds))
    block = arr.xp.empty(counts + shape, check_dtype(dtype))
    with group.agreeing(name):
        for number, index in enumerate(np.ndindex(counts)):
            block[index] = value_at(index) if number else first
    core = range(axis, axis + len(shape))
    return loop.result(arr.xp.moveaxis(block, range(-len(shape), 0), core), core)


@BY_VALUE.collective(np.take_along_axis)
def take_along_axis(arr: Operand, indices: AnyArray, axis: int | None = -1) -> Outcome:
    values, places = as_array(arr), as_array(indices)
    np.take_along_axis(
        np.zeros((1,) * values.ndim), np.zeros((1,) * places.ndim, places.dtype), axis
    )
    if axis is None or values.ndim == 1:
        return np.take(values, places)
    axis = normalize_axis_index(axis, values.ndim)
    stacks = [Stack(places, (axis,)), Stack(values, (axis,))]
    try:
        np.broadcast_shapes(*(stack.loop_shape for stack in stacks))
    except ValueError as error:
        raise IndexError(str(error)) from None
    if isinstance(values, DistArray) and balanced_and_whole(values, [axis]) is None:
        index: list[AnyArray] = list(np.indices(with_length(values.shape, axis, 1), sparse=True))
        index[axis] = places
        return values[tuple(index)]  # The lines are too few to give each rank some.
    loop = Loop("numpy.take_along_axis", stacks)
    unchecked, block = map(loop.block, stacks)
    with first_distributed(values, places)._layout._group.agreeing("numpy.take_along_axis"):
        chosen = in_range(unchecked, values.shape[axis])
    return loop.result(_device.xp_of(block).take_along_axis(block, chosen, axis), [axis])
