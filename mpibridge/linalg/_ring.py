"""Ring algorithms for a matrix product, which pass on either an operand or partial results.

Blocks travel in panels, and each panel's transfer overlaps the arithmetic on the one before.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import _device, _geometry, _runtime, _transport
from .._device import Array
from .._geometry.boxes import Box, Partition, Shape
from .._geometry.moves import Move
from .._transport import Mover, Task

PANELS = 4
"""A block travels in so many parts, which bounds the memory that is in flight."""


class Matrix(NamedTuple):
    """This rank's block of a matrix that is split along `axis` at `edges`, or not at all."""

    block: Any
    shape: Shape
    axis: int | None
    edges: Shape = ()

    @property
    def T(self) -> Matrix:
        axis = None if self.axis is None else 1 - self.axis
        return Matrix(self.block.T, self.shape[::-1], axis, self.edges)

    def partition(self, ranks: int) -> Partition:
        return Partition(self.shape, (ranks,), (self.axis,), (self.edges,))

    def split(self, axis: int, edges: Shape, group: _runtime.Group) -> Matrix:
        """The same matrix, split along `axis` at `edges`."""
        moved = self._replace(axis=axis, edges=edges)
        if (self.axis, self.edges) == (axis, edges):
            return self
        old, new = self.partition(group.size), moved.partition(group.size)
        if self.axis is None:
            return moved._replace(block=self.block[_geometry.slices(new.box(group.rank))])
        return moved._replace(block=_transport.moved(self.block, old, new, group))


def _panel(start: int, stop: int, i: int) -> slice:
    edges = _geometry.even_edges(stop - start, PANELS)
    return slice(start + edges[i], start + edges[i + 1])


def _pass_on(
    group: _runtime.Group, leaving: Array, step: int, arriving: Array, largest: int
) -> Mover:
    """Start to send a panel `step` ranks ahead. No rank's block has over `largest` elements."""

    def whole(panel: Array, step: int) -> tuple[tuple[int, Box], ...]:
        return (((group.rank + step) % group.size, _geometry.whole(panel.shape)),) * bool(
            panel.size
        )

    move = Move(whole(leaving, step), whole(arriving, -step), (), largest, -(-largest // PANELS))
    return Mover(group, [Task(move, leaving, arriving)]).start()


def circulate(b: Matrix, group: _runtime.Group) -> Iterator[tuple[slice, slice, Array]]:
    """Yield all of `b` in parts, this rank's block first, as rows, columns and values."""
    xp, partition, rank = _device.xp_of(b.block), b.partition(group.size), group.rank
    rows, columns = _geometry.slices(partition.box(rank))
    ready = rows, columns, b.block
    for step, i in itertools.product(
        range(1, group.size if b.axis is not None else 1), range(PANELS)
    ):
        source = (rank + step) % group.size
        (top, bottom), across = partition.box(source)
        theirs = _panel(*across, i)
        arriving = xp.empty((bottom - top, theirs.stop - theirs.start), b.block.dtype)
        leaving = b.block[:, _panel(0, b.block.shape[1], i)]
        transfer = _pass_on(group, leaving, -step, arriving, math.prod(partition.largest))
        yield ready
        transfer.finish()
        ready = slice(top, bottom), theirs, arriving
    yield ready


def product(a: Any, b: Array) -> Array:
    """``a @ b``, where `a` may be sparse. cuSPARSE refuses an operand that has no elements."""
    if 0 in a.shape or 0 in b.shape:
        shape = a.shape[0], b.shape[1]
        return _device.xp_of(b).zeros(shape, np.result_type(a.dtype, b.dtype))
    return a @ b


def multiply(a: Any, b: Array, out: Array) -> None:
    if _device.of(a):
        _device.xp_of(out).matmul(a, b, out=out)
    else:
        out[...] = product(a, b)


def pass_operand(a: Matrix, b: Matrix, out: Array, group: _runtime.Group) -> None:
    """``a @ b`` for `a` split by rows. Every rank receives all of `b`, but never holds it."""
    for i, (rows, columns, part) in enumerate(circulate(b, group)):
        left = a.block if b.axis != 0 else a.block[:, rows]
        if i and b.axis == 0:
            out[:, columns] += product(left, part)
        else:
            multiply(left, part, out[:, columns])


def pass_result(a: Matrix, b: Matrix, edges: Shape, out: Array, group: _runtime.Group) -> None:
    """``a @ b`` for operands split alike along the inner axis, into rows that end at `edges`.

    Every rank sends a partial sum of all of the result, but never holds it.
    """
    xp, rank = _device.xp_of(out), group.rank
    multiply(a.block[edges[rank] : edges[rank + 1]], b.block, out)
    pending, largest = None, max(b - a for a, b in itertools.pairwise(edges)) * out.shape[1]
    for step, i in itertools.product(range(1, group.size), range(PANELS)):
        target, columns = (rank + step) % group.size, _panel(0, out.shape[1], i)
        leaving = product(a.block[edges[target] : edges[target + 1]], b.block[:, columns])
        if pending:
            _add(*pending)
        arriving = xp.empty(out[:, columns].shape, out.dtype)
        transfer = _pass_on(group, leaving.astype(out.dtype, copy=False), step, arriving, largest)
        pending = transfer, out[:, columns], arriving
    if pending:
        _add(*pending)


def _add(transfer: Mover, total: Array, arriving: Array) -> None:
    transfer.finish()
    total += arriving
