"""What the rounds of one transform use in turn: scratch, cuFFT's plans, and its work area."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from .... import _device, _geometry
from ...._device import Array, GpuArray
from ...._geometry.boxes import Box
from ...._geometry.pieces import Buffer, Piece, c_strides, cells
from ...._transport import Memory
from ..._kinds import Inexact
from ..._planner.schedule import Block
from .layouts import Batch, Call

SCRATCH = Buffer("scratch")
MIDDLE = Buffer("middle")
"""Where a round with two kinds of transforms keeps its block between them."""

_TYPES = {"FF": "C2C", "fF": "R2C", "Ff": "C2R", "DD": "Z2Z", "dD": "D2Z", "Dd": "Z2D"}


class _Plan(Protocol):
    def fft(self, source: Array, target: Array, direction: int) -> None: ...


class Resources:
    """Rounds `require` what they need while they are prepared. Then `provide` makes it."""

    def __init__(self) -> None:
        self.scratch = _device.aligned((0,), np.uint8, "gpu")
        self.middle = self._work_area = self.scratch
        self._needed, self._work_needed = {SCRATCH: 0, MIDDLE: 0}, 0
        self._plans: dict[Batch, _Plan | None] = {}

    @property
    def bytes(self) -> int:
        return int(self.scratch.size + self.middle.size + self._work_area.size)

    def require(self, pieces: Iterable[Piece], calls: Iterable[Call] = ()) -> None:
        for piece in pieces:
            if (needed := self._needed.get(piece.buffer)) is not None:
                self._needed[piece.buffer] = max(needed, piece.offset + piece.span)
        for call in calls:
            self._plans.setdefault(call.batch)

    def provide(self) -> None:
        self.scratch = _enlarged(self.scratch, self._needed[SCRATCH])
        self.middle = _enlarged(self.middle, self._needed[MIDDLE])
        self._plans = {batch: plan or self._plan(batch) for batch, plan in self._plans.items()}
        # Only making a plan tells how much it needs, and a plan keeps the area that it was given.
        if self._work_area.size < self._work_needed:
            self._work_area = _enlarged(self._work_area, self._work_needed)
            self._plans = {batch: self._plan(batch) for batch in self._plans}

    def _plan(self, batch: Batch) -> _Plan:
        cuda, (points, count, source, sink) = _device.cupy().cuda, batch
        kind = getattr(cuda.cufft, "CUFFT_" + _TYPES[source.dtype.char + sink.dtype.char])
        # cuFFT may refuse a null pointer, even for a plan that is only made to be measured.
        area = self._work_area if self._work_area.size else _device.aligned((1,), np.uint8, "gpu")

        def work_area(size: int) -> object:
            self._work_needed = max(self._work_needed, size)
            return area.data

        # The last three only serve CuPy to allocate a result.
        with cuda.using_allocator(work_area):
            plan: _Plan = cuda.cufft.PlanNd(points, *source[:3], *sink[:3], kind, count, "C", -1, 0)
        return plan

    def transform(self, calls: Sequence[Call], source: Array, sink: Array, sign: int) -> None:
        """Run cuFFT from the first element of `source` on, into that of `sink`."""
        for batch, source_offset, sink_offset in calls:
            plan = self._plans[batch]
            assert plan is not None
            plan.fft(_moved(source, source_offset), _moved(sink, sink_offset), sign)


def _moved(array: Array, offset: int) -> Array:
    return _device.view(array, (1,), array.dtype, offset, (array.itemsize,)) if offset else array


def _enlarged(memory: GpuArray, size: int) -> GpuArray:
    if size <= memory.size:
        return memory
    if memory.size:
        memory.device.synchronize()  # The pool does not know which streams still use it.
    return _device.aligned((size,), np.uint8, "gpu")


class Copies:
    """One launch that copies what some pieces have in common with others.

    It goes through the buffers in the order in which they are given, which staggers the peers.
    """

    def __init__(
        self, sources: Sequence[Piece], sinks: Sequence[Piece], dtype: Inexact, scale: float = 1
    ) -> None:
        pairs = [(cell.sources[0], cell.sinks[0]) for cell in cells(sources, sinks, axes=())]
        turns = {piece.buffer: turn for turn, piece in enumerate([*sources, *sinks])}
        pairs.sort(key=lambda pair: [turns[piece.buffer] for piece in pair])
        self._ends = list(zip(*pairs, strict=True))
        copies = [_device.Copy(a.shape, a.strides, b.strides) for a, b in pairs]
        self._copier = _device.Copier(copies, dtype, scale)

    def __call__(self, memory: Memory) -> None:
        self._copier(*([memory.address(p.buffer) + p.offset for p in end] for end in self._ends))


def in_scratch(box: Box, dtype: Inexact, order: Sequence[int], after: Piece | None = None) -> Piece:
    """A dense piece, whose axes lie in that `order` from the outermost on."""
    shape, taken = _geometry.extent(box), after.offset + after.span if after else 0
    strides = dict(
        zip(order, c_strides(tuple(shape[a] for a in order), dtype.itemsize), strict=True)
    )
    return Piece(box, SCRATCH, -(-taken // 256) * 256, tuple(strides[a] for a in range(len(box))))


def in_one_piece(block: Block) -> Piece | None:
    """The piece that is the whole block, if it lies on this rank."""
    piece = block.pieces[0]
    return piece if piece.box == block.box and piece.buffer.peer is None else None
