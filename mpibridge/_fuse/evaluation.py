"""From traced results to blocks: layouts, devices, and outputs that overlap inputs."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _device
from .._array import AnyArray, DistArray, held
from .._array.aligning import common_layout, part_on
from .._array.base import Outcome
from .._array.elementwise import compare_operands
from .._array.layout import Layout
from .._array.links import after_write, before_write
from .._array.planes import Plane
from .._device import Array
from .._geometry.boxes import Shape
from . import cpu, gpu, graph, promotion
from .graph import Node
from .symbols import node_of, operand_of

_Input = AnyArray | np.generic


class Result:
    """One array that a call gives. Without an `out`, evaluating it makes one."""

    def __init__(self, value: object, out: AnyArray | None) -> None:
        self.array: Outcome = out
        if out is None:
            self.node = node_of(value)
            return
        operand = operand_of(value)
        dtype = operand.dtype if isinstance(operand, Node) else np.result_type(operand, out.dtype)
        if not np.can_cast(dtype, out.dtype, "same_kind"):
            raise TypeError(f"cannot cast a result of {dtype} to the {out.dtype} of out.")
        _device.refuse_mask(out)
        if not _device.writeable(_block(out)):
            raise ValueError("out is read-only.")
        self.node = promotion.cast(operand, out.dtype)


def _block(array: AnyArray) -> Array:
    return array._local if isinstance(array, DistArray) else _device.bare(array)


class _Operands(dict[tuple[int, Shape], _Input]):
    """The array or the scalar that each input stands for. A component is picked only once."""

    def of(self, value: Any, component: Shape) -> _Input:
        key = id(value), component
        if key not in self:
            for index in component:
                value = value._component(index) if isinstance(value, DistArray) else value[index]
            self[key] = value[()] if type(value) is np.ndarray and not value.ndim else value
        return self[key]


class _Pass:
    """The results that have one shape and one layout, which are computed together."""

    def __init__(self, shape: Shape, layout: Layout | None, first: AnyArray | None) -> None:
        self.shape, self.layout = shape, layout
        self.device = "cpu" if first is None else _device.of(_block(first)) or "cpu"
        self.context = contextlib.nullcontext() if first is None else _device.current(_block(first))
        self.results: list[Result] = []

    def prepare(self, operands: _Operands) -> None:
        """Find the formula, and the blocks that it reads and writes."""
        self.formula, nodes = graph.formula_of([result.node for result in self.results])
        self.inputs = [self._part(operands.of(x.value, x.component)) for x in nodes]
        for result in self.results:
            if result.array is None:
                result.array = self._empty(result.node.dtype)
        self.outs = [_block(result.array) for result in self.results]

    def _part(self, operand: _Input) -> Any:
        if self.layout is not None:
            return part_on(operand, self.layout, self.device)
        return operand if isinstance(operand, np.generic) else _device.put(operand, self.device)

    def _empty(self, dtype: graph.DType) -> AnyArray:
        empty = _device.namespace(self.device).empty
        if self.layout is None:
            return empty(self.shape, dtype)
        block = self.layout._allocate(empty, self.layout.local_shape, dtype)
        return DistArray._wrap(block, self.layout)

    def run(self) -> None:
        if not self.outs[0].size:
            return
        if self.device == "gpu":
            gpu.run(self.formula, self.inputs, self.outs)
        else:
            largest = self.shape if self.layout is None else self.layout._partition.largest
            cpu.run(self.formula, self.inputs, self.outs, math.prod(largest))


def evaluate(results: Sequence[Result]) -> None:
    """Compute all `results` from what the inputs hold now. Nothing is written if it raises."""
    operands, made = _Operands(), [result for result in results if result.array is None]
    given = [result.array for result in results if result.array is not None]
    passes = _passes(results, operands)
    for one in passes:
        with one.context:
            one.prepare(operands)
    _note_use(list(operands.values()), given)
    write_backs = _avoid_overlaps(passes) if given else []
    for one in passes:
        with one.context:
            one.run()
    for block, temporary in write_backs:
        with _device.current(block):
            block[...] = temporary
    for out in given:
        if isinstance(out, DistArray):
            after_write(out)
        elif isinstance(out, Plane):
            out._written()
    for result in made:
        if isinstance(result.array, np.ndarray) and not result.array.ndim:
            result.array = result.array[()]  # As a ufunc's.


def _passes(results: Sequence[Result], operands: _Operands) -> list[_Pass]:
    """Each result has the shape, layout and device that operators would give it."""
    passes: dict[object, _Pass] = {}
    for result in results:
        arrays = [operands.of(x.value, x.component) for x in graph.sources(result.node)]
        arrays += [] if result.array is None else [result.array]
        shape, layout, first = _whereabouts(arrays, result.array)
        place = None if first is None else _device.gpu_of(_block(first))
        kind = layout and (layout._group, layout._partition, layout._order, layout._migration)
        key = shape, place, kind
        if key not in passes:
            passes[key] = _Pass(shape, layout, first)
        passes[key].results.append(result)
    return list(passes.values())


def _whereabouts(
    arrays: list[_Input], out: AnyArray | None
) -> tuple[Shape, Layout | None, AnyArray | None]:
    """The shape and the layout of a result of `arrays`, and one of them that is on its device."""
    if dist_arrays := [x for x in arrays if isinstance(x, DistArray)]:
        shapes = tuple(x.shape for x in arrays if not isinstance(x, DistArray))
        layout = common_layout(dist_arrays, shapes, out if isinstance(out, DistArray) else None)
        if out is not None and not isinstance(out, DistArray):
            raise TypeError(
                "a distributed result cannot be written into a plain array. "
                "Make the target a DistArray, or use .local or .gather()."
            )
        return layout.shape, layout, dist_arrays[0]
    shape = graph.broadcast(*(x.shape for x in arrays))
    if out is not None and out.shape != shape:
        raise ValueError(f"a result of shape {shape} does not fit into out, of shape {out.shape}.")
    on_gpu = next((x for x in arrays if _device.on_gpu(x)), None)
    if on_gpu is not None and isinstance(out, np.ndarray):
        raise ValueError("the operands lie on 'gpu', but out lies on 'cpu'.")
    return shape, None, on_gpu


def _note_use(operands: list[_Input], outs: list[AnyArray]) -> None:
    dist_arrays = [x for x in (*operands, *outs) if isinstance(x, DistArray)]
    if dist_arrays and dist_arrays[0].layout._group.checks:
        compare_operands(dist_arrays[0], "a fused function", [*operands, *outs])
    for out in outs:
        if isinstance(out, DistArray):
            before_write(out)
        else:
            held.refuse_write(_block(out))


def _avoid_overlaps(passes: Sequence[_Pass]) -> list[tuple[Array, Array]]:
    """Give a temporary to each output that could spoil an input or another output.

    An input with just the same elements is safe in the same pass, and becomes the same object.
    """
    write_backs = []
    outs = [out for one in passes for out in one.outs]
    reads = [(one, i, x) for one in passes for i, x in enumerate(one.inputs) if _device.of(x)]
    for one in passes:
        for number, out in enumerate(one.outs):
            shared = [(reader, i, x) for reader, i, x in reads if _device.overlap(x, out)]
            is_safe = sum(_device.overlap(other, out) for other in outs) <= 1 and all(
                reader is one and _device.same_elements(x, out) for reader, _, x in shared
            )
            if is_safe:
                for _, i, _ in shared:
                    one.inputs[i] = out
            else:
                with one.context:
                    one.outs[number] = _device.xp_of(out).empty_like(out)
                write_backs.append((out, one.outs[number]))
    return write_backs
