"""The parts of blocks and buffers that a rank's kernels read and write."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._array.selection import as_slice
from .._device import Array
from .._geometry.access import Access, Run
from .._geometry.boxes import Box, Shape, whole
from .formula import DType
from .graph import Memory

_ALIGNMENT = 64


@dataclass(eq=False)
class Buffer:
    """An array in a loop's scratch memory."""

    shape: Shape
    dtype: DType
    offset: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Scratch:
    """The buffers of one loop, one after another."""

    def __init__(self) -> None:
        self.buffers: list[Buffer] = []
        self.nbytes = 0

    def buffer(self, shape: Shape, dtype: DType) -> Buffer:
        self.buffers.append(buffer := Buffer(shape, dtype, self.nbytes))
        self.nbytes += -(-buffer.nbytes // _ALIGNMENT) * _ALIGNMENT
        return buffer


Blocks = dict[Memory | Buffer, Array]
"""The arrays of one call."""


class Piece(NamedTuple):
    """A view of a block, or of a buffer."""

    owner: Memory | Buffer
    key: tuple[Any, ...]
    order: Shape | None = None
    """The transposition after the index."""

    def of(self, blocks: Blocks) -> Array:
        view = blocks[self.owner][self.key]
        return view if self.order is None else view.transpose(self.order)


def own_indices(memory: Memory) -> list[range]:
    """The global indices of this rank's block."""
    box = memory.home.layout._box if memory.home.layout else whole(memory.shape)
    return [range(*ends) for ends in box]


def counted_in(held: range, run: Run) -> range:
    """The positions of a run's indices among those that an array holds."""
    start, step = held.index(run.start), run.step // held.step if run.length > 1 else 0
    return range(start, start + run.length * step, step) if step else range(start, start + 1)


def piece_of(owner: Memory | Buffer, held: Sequence[range], at: Access, cell: Box) -> Piece:
    """What a loop reaches in a cell, with the loop's axes. Where it stays put, the length is 1."""
    key: list[Any] = []
    for along, indices in zip(at, held, strict=True):
        (run,) = along.runs_in(cell)
        positions = counted_in(indices, run)
        key.append(positions.start if along.axis is None else as_slice(positions))
    axes = [along.axis for along in at if along.axis is not None]
    added = [axis for axis in range(len(cell)) if axis not in axes]
    order = tuple(map((axes + added).index, range(len(cell))))
    is_in_order = order == tuple(range(len(cell)))
    return Piece(owner, (*key, *[None] * len(added), ...), None if is_in_order else order)
