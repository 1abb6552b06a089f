"""Operators and ufuncs: broadcasting over the whole shape, with no communication."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .. import _device
from .._boxes import Partition, Shape
from .._device import Array
from .._layout import Layout, check_same_particles
from .._runtime import Collective
from . import _copies
from ._base import Base, check_together, on_its_gpu
from ._dispatch import FUNCTIONS, dispatch, unsupported

_SCALARS = (int, float, complex, np.generic, str, bytes, type(None))
_KNOWN = (Base, *_SCALARS)
_REDUCTIONS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.logical_and: np.all,
    np.logical_or: np.any,
}


@functools.lru_cache(maxsize=256)
def broadcast(partitions: tuple[Partition, ...], plain: tuple[Shape, ...]) -> Partition:
    """The one partition under which each rank already holds what it needs of every operand."""
    shape = np.broadcast_shapes(*(p.shape for p in partitions), *plain)
    result = None
    for operand in partitions:
        if not operand.split:
            continue
        shift = len(shape) - len(operand.shape)
        for axis in operand.split:
            if operand.shape[axis] != shape[axis + shift]:
                raise ValueError(
                    f"axis {axis} of {operand} is split, so it cannot be broadcast to length "
                    f"{shape[axis + shift]}. Use its .gather(root=None), or .redistribute all "
                    "operands to split another axis."
                )
        aligned = operand.renumber(shape, {axis: axis + shift for axis in operand.split})
        merged = aligned if result is None else _merge(result, aligned)
        if merged is None and result is not None and result.is_like(aligned):
            merged = result
        if merged is None:
            raise ValueError(
                f"the operands are split in different ways: {result} and {operand}. "
                "Use .redistribute to bring them onto one layout."
            )
        result = merged
    return result or partitions[0].renumber(shape, {})


def _merge(a: Partition, b: Partition) -> Partition | None:
    """The partition with the splits of both, or None if they conflict."""
    if a.grid != b.grid:
        return None
    cuts = []
    pairs = zip(zip(a.axes, a.edges, strict=True), zip(b.axes, b.edges, strict=True), strict=True)
    for ours, theirs in pairs:
        if ours[0] is not None and theirs[0] is not None and ours != theirs:
            return None
        cuts.append(theirs if ours[0] is None else ours)
    axes, edges = zip(*cuts, strict=True)
    merged = Partition(a.shape, a.grid, axes, edges)
    return merged if len(merged.split) == len(axes) - axes.count(None) else None


def common_layout(dist_arrays: Sequence[Base], plain: tuple[Shape, ...]) -> Layout:
    """The layout of an elementwise result of distributed arrays, and plain ones of these shapes."""
    check_together(dist_arrays)
    layout = dist_arrays[0]._layout
    if marked := [x._layout for x in dist_arrays if x._layout._migration]:
        check_same_particles(x._layout for x in dist_arrays)
        layout = layout._after(marked[0]._migration)
    if plain or not all(other._layout._is(layout) for other in dist_arrays):
        layout = layout._with(broadcast(tuple(x._layout._partition for x in dist_arrays), plain))
    # Prefer a layout that came from Julia, since its plans take arrays only on that one.
    for other in dist_arrays:
        if other._layout._order and not layout._order and other._layout._is_like(layout):
            layout = other._layout
    return layout


def align(operands: Sequence[Any]) -> tuple[Layout, list[Any]]:
    """The layout of an elementwise result, and this rank's part of each operand."""
    dist_arrays = [operand for operand in operands if isinstance(operand, Base)]
    operands = [x if isinstance(x, _KNOWN) else _plain(x) for x in operands]
    layout = common_layout(
        dist_arrays, tuple(x.shape for x in operands if not isinstance(x, _KNOWN))
    )
    device = dist_arrays[0].device
    return layout, [part_on(operand, layout, device) for operand in operands]


def _plain(operand: Any) -> Array:
    _device.refuse_mask(operand)
    return _device.admit(operand)


def part_on(operand: Any, layout: Layout, device: str) -> Any:
    """What this rank needs of an operand, for a result on `layout`."""
    if isinstance(operand, _SCALARS):
        return operand  # As it is, so that NumPy's rules for Python scalars apply.
    block, split = operand, frozenset[int]()
    if isinstance(operand, Base):
        block, split = operand._local, operand._layout._partition.split
        if operand._layout._is(layout):
            return block
    shift = len(layout.shape) - block.ndim
    index = tuple(
        slice(None) if axis in split or n == 1 else slice(*layout._box[axis + shift])
        for axis, n in enumerate(block.shape)
    )
    return _device.put(block[(*index, ...)], device)


def check_target(target: Base, layout: Layout) -> None:
    """Make sure that a result on `layout` can be written into `target`."""
    if target.shape != layout.shape:
        raise ValueError(
            f"a result of shape {layout.shape} does not fit into an array of shape {target.shape}."
        )
    ours = target._layout
    if ours._partition.split != layout._partition.split and not ours._is_like(layout):
        raise ValueError(
            f"a result on {layout!r} cannot be written into an array on {target._layout!r}. "
            "Use .redistribute to bring them onto one layout."
        )


def summary(operand: Array) -> object:
    """What ``MPIBRIDGE_CHECK=1`` compares: a scalar's value, or an array's shape or layout."""
    if isinstance(operand, Base):
        return operand._layout, operand.dtype
    shape = np.shape(operand)
    return _device.put(operand, "cpu").item() if math.prod(shape) == 1 else shape


def compare_operands(first: Base, name: str, operands: Sequence[object]) -> None:
    """What a call that does not communicate does under ``MPIBRIDGE_CHECK=1``."""
    with Collective(name, first._layout._group) as call:
        call.notes.update({f"operand {i + 1}": summary(x) for i, x in enumerate(operands)})


def note_reads(operands: Sequence[object]) -> None:
    for operand in operands:
        if isinstance(operand, Base):
            _copies.note_read(operand._local)


def apply(function: Callable[..., Array], *operands: Any) -> Any:
    """Call an elementwise function of blocks on operands of which at least one is distributed."""
    first = next(operand for operand in operands if isinstance(operand, Base))
    if first._layout._group.checks:
        compare_operands(first, "an elementwise function", operands)
    layout, parts = align(operands)
    note_reads(operands)
    return first._wrap(layout._arrange(function(*parts), first.xp.ascontiguousarray), layout)


class Elementwise(Base, NDArrayOperatorsMixin):
    @on_its_gpu
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        for operand in inputs:
            if not isinstance(operand, _KNOWN) and _device.has_own_arithmetic(operand):
                return NotImplemented  # NumPy then asks the operand.
        if method == "reduce" and ufunc in _REDUCTIONS and inputs[0] is self:
            (out,) = options.pop("out", (None,))
            options = {"axis": 0, "out": out, **options}
            return dispatch(f"numpy.{ufunc.__name__}.reduce", _REDUCTIONS[ufunc], inputs, options)
        if method == "at":
            return dispatch(f"numpy.{ufunc.__name__}.at", np.ufunc.at, (ufunc, *inputs), options)
        if method == "__call__" and ufunc in FUNCTIONS:
            return dispatch(f"numpy.{ufunc.__name__}", ufunc, inputs, options)
        if method != "__call__" or ufunc.signature:
            name = ufunc.__name__ + ("" if method == "__call__" else f".{method}")
            raise unsupported(name)
        # NumPy gathers the outputs into a tuple. numba's functions pass them on as they were given.
        inputs, outs = inputs[: ufunc.nin], inputs[ufunc.nin :] or options.pop("out", None)
        outs = outs if isinstance(outs, tuple) else (outs,) * ufunc.nout
        given = [out for out in outs if out is not None]
        if not all(isinstance(out, Base) for out in given):
            raise TypeError(
                "a distributed result cannot be written into a plain array. "
                "Make the target a DistArray, or use .local or .gather()."
            )
        masks = [options["where"]] if "where" in options else []
        if self._layout._group.checks:
            compare_operands(self, ufunc.__name__, [*inputs, *masks, *given])
        layout, parts = align([*inputs, *masks, *given])
        if _copies.unread:
            note_reads(inputs)
        for out in given:
            check_target(out, layout)
            _copies.note_write(out._local)
        if masks:
            options["where"] = parts[ufunc.nin]
        if given:
            options["out"] = tuple(None if out is None else out._local for out in outs)
        blocks = _device.call(ufunc, self.device, parts[: ufunc.nin], options)
        results = tuple(
            self._wrap(layout._arrange(block, self.xp.ascontiguousarray), layout)
            if out is None
            else out
            for out, block in zip(outs, blocks if ufunc.nout > 1 else [blocks], strict=True)
        )
        return results if ufunc.nout > 1 else results[0]
