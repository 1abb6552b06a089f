"""A kernel's jobs as the numbers that compiled code takes: lengths, offsets and strides."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from .. import _device
from .._geometry.boxes import Shape, extent
from .graph import Memory
from .lowering import Load
from .pieces import Blocks, Buffer, Piece
from .scheduling import Kernel
from .tiling import Cell, Job


class Axis(NamedTuple):
    length: int
    strides: Shape
    """Of each array, in bytes."""


class Nest(NamedTuple):
    """The nested loops of a job. Each array starts at an offset from its owner's first element."""

    axes: tuple[Axis, ...]
    owners: list[Memory | Buffer]
    offsets: list[int]

    def with_axes(self, count: int) -> Nest:
        """With outer axes of length 1."""
        return self._replace(axes=(self.once,) * (count - len(self.axes)) + self.axes)

    @property
    def once(self) -> Axis:
        return Axis(1, (0,) * len(self.owners))


def places_of(kernel: Kernel) -> tuple[int | None, ...]:
    """The array of each input and then of each result, or None for a number.

    A result that is written where an input is read has that input's array.
    """
    arrays = {(load.memory, load.at): number for number, load in enumerate(kernel.loads)}
    inputs = [arrays[x.memory, x.at] if isinstance(x, Load) else None for x in kernel.inputs]
    targets = (object() if x.is_buffered else (x.memory, x.at) for x in kernel.outputs)
    return *inputs, *(arrays.setdefault(target, len(arrays)) for target in targets)  # type: ignore[arg-type]


def nests_of(kernel: Kernel, jobs: Sequence[Job], blocks: Blocks) -> list[Nest]:
    """They hold for all calls, since the strides of the blocks are part of a tape's path."""
    first = len(kernel.loads)
    is_new = [place is not None and place >= first for place in places_of(kernel)]

    def located(piece: Piece) -> tuple[Memory | Buffer, int, Shape]:
        view = piece.of(blocks)
        strides = (stride * (n > 1) for n, stride in zip(view.shape, view.strides, strict=True))
        return piece.owner, _device.address(view) - address_of(piece.owner), tuple(strides)

    @functools.cache
    def address_of(owner: Memory | Buffer) -> int:
        return _device.address(blocks[owner])

    @functools.cache
    def inputs_of(cell: Cell) -> list[tuple[Memory | Buffer, int, Shape]]:
        return [located(piece) for piece in cell.inputs if isinstance(piece, Piece)]

    nests = []
    for cell, box, outputs in jobs:
        arrays = [
            (owner, offset + sum(a * s for (a, _), s in zip(box, strides, strict=True)), strides)
            for owner, offset, strides in inputs_of(cell)
        ]
        written = zip(outputs, is_new[len(kernel.inputs) :], strict=True)
        arrays += [located(piece) for piece, is_own in written if is_own]
        owners, offsets, strides = zip(*arrays, strict=True)
        nests.append(Nest(_axes(extent(box), strides), list(owners), list(offsets)))
    return nests


@functools.lru_cache(maxsize=256)
def _axes(shape: Shape, strides: tuple[Shape, ...]) -> tuple[Axis, ...]:
    """The axes go in the order in which they lie in memory, and join where all arrays allow it."""
    given = (Axis(n, tuple(its[axis] for its in strides)) for axis, n in enumerate(shape) if n > 1)
    axes: list[Axis] = []
    for axis in sorted(given, key=lambda axis: -sum(map(abs, axis.strides))):
        if axes and axes[-1].strides == tuple(axis.length * stride for stride in axis.strides):
            axis = axis._replace(length=axis.length * axes.pop().length)
        axes.append(axis)
    return tuple(axes)
