"""The FFTW plans that transform one tile, an axis at a time, in scratch memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _boxes
from .._boxes import Shape
from . import _paired, _pyfftw
from ._kinds import orthogonalize
from ._modes import clear
from ._transform import Call, Work, perform

EFFORTS = {
    "estimate": ("FFTW_ESTIMATE", None),
    "measure": ("FFTW_MEASURE", 2.0),
    "keen": ("FFTW_PATIENT", 0.5),
    "patient": ("FFTW_PATIENT", None),
    "exhaustive": ("FFTW_EXHAUSTIVE", None),
}
"""FFTW's flag, and its seconds for one plan: a length with a large factor would take minutes."""

SHIFT = 2**11 + 64
"""A load is held up by a store to the same place in another page, so blocks lie this far apart."""


class Tile(NamedTuple):
    """A tile on one side of a stage."""

    shape: Shape
    dtype: np.dtype[Any]

    @property
    def padded(self) -> Shape:
        # Down a column, rows a power of two apart would compete for the same few sets of the cache.
        crowded = self.dtype.kind == "c" and self.shape[-1] * self.dtype.itemsize % 256 == 0
        return (*self.shape[:-1], self.shape[-1] + crowded * 64 // self.dtype.itemsize)

    @property
    def bytes(self) -> int:
        return -(-math.prod(self.padded) * self.dtype.itemsize // 64) * 64

    def within(self, memory: NDArray[np.uint8]) -> NDArray[Any]:
        return np.ndarray(self.padded, self.dtype, memory)[..., : self.shape[-1]]


class Method(NamedTuple):
    """A way to compute a stage. Which is fastest depends on the machine."""

    tile_bytes: int
    direct: bool = False
    """FFTW itself reads or writes a side that is one piece."""
    swap: bool = False
    """Each pass writes to the half of the scratch that it does not read."""
    paired: bool = False
    """Real lines go through the complex transform, in pairs. Not with `direct`."""
    keen: bool = False
    """FFTW searches more widely than ``effort="measure"`` would."""


def _lines(source: Tile, sink: Tile, work: Work) -> Tile:
    real, modes = (source, sink) if work.forward else (sink, source)
    return Tile(_paired.shape(real.shape, work.fourier[-2:]), modes.dtype)


def scratch_bytes(source: Tile, sink: Tile, work: Work, method: Method) -> int:
    half = max(source.bytes, sink.bytes, _lines(source, sink, work).bytes if method.paired else 0)
    return half * (2 if method.swap or source.dtype != sink.dtype else 1)


def aligned(
    shape: Shape, dtype: DTypeLike = np.uint8, allocate: Callable[..., Any] = np.empty
) -> NDArray[Any]:
    """An array that starts on a cache line, where NumPy's own start within one."""
    memory = allocate(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)


def unowned(array: NDArray[Any]) -> NDArray[Any]:
    """A view that does not keep the memory alive, so it may only be read while `array` lives."""
    return np.asarray(SimpleNamespace(__array_interface__=array.__array_interface__))


class Chain:
    """The transforms of a stage, which take a tile from `first` to `last`.

    A `reader` or a `writer` is a model of a tile in a block, which the first or the last pass then
    reaches by itself, once `aim` has said which tile. Planning overwrites them.
    """

    def __init__(
        self,
        source: Tile,
        sink: Tile,
        work: Work,
        memory: NDArray[np.uint8],
        method: Method,
        reader: NDArray[Any] | None = None,
        writer: NDArray[Any] | None = None,
    ) -> None:
        self._work, self.calls = work, list[Call]()
        self._aimed: list[tuple[Any, NDArray[Any] | None, NDArray[Any] | None]] = []
        self.reads, self.writes = reader is not None, writer is not None
        halves, tile = [memory, memory[scratch_bytes(source, sink, work, method) // 2 :]], source
        self.first = here = source.within(memory)
        # The halved axis is the first going forward, and the last coming back.
        axes = work.fourier[::-1] if work.forward else work.fourier
        if not work.forward:
            self._trig(here)
            for axis, runs in work.runs.items():
                gap = slice(runs[0][1], runs[1][0] if runs[1:] else None)
                self.calls.append((clear, (here[(slice(None),) * axis + (gap,)],)))
        for number, axis in enumerate(axes):
            if work.runs and axis != work.fourier[-1]:
                self._pruned(here, axis)
                continue
            tile = sink if axis == work.fourier[-1] else tile
            if method.paired and axis == work.fourier[-1]:
                there = sink.within(halves[0])
                self._in_pairs(here, _lines(source, sink, work).within(halves[1]), there)
                here = there
                continue
            if writer is not None and number == len(axes) - 1:
                self._scale(here)
            if method.swap or tile.dtype != here.dtype:
                halves.reverse()
            there = tile.within(halves[0])
            ends = (reader if number == 0 else None, writer if number == len(axes) - 1 else None)
            self._pass(here, there, axis, *ends)
            here = there
        if work.forward:
            self._trig(here)
        self.last = here
        if writer is None:
            self._scale(here)

    def _scale(self, scratch: NDArray[Any]) -> None:
        if self._work.scale != 1:  # In the cache this costs no more than a multiplying copy.
            values = scratch.view(scratch.real.dtype)
            self.calls.append((np.multiply, (values, self._work.scale, values)))

    def _plan(
        self, a: NDArray[Any], b: NDArray[Any], axes: Shape, kind: Any = None, keep: bool = False
    ) -> Any:
        flag, seconds = EFFORTS[self._work.effort]
        flags = [flag] + ["FFTW_DESTROY_INPUT"] * (not keep)
        kind = kind or ("FFTW_FORWARD" if self._work.forward else "FFTW_BACKWARD")
        plan = _pyfftw.core().FFTW(a, b, axes, kind, flags, planning_timelimit=seconds)
        self.calls.append((plan.execute, ()))
        return plan

    def _pass(
        self,
        here: NDArray[Any],
        there: NDArray[Any],
        axis: int,
        reader: NDArray[Any] | None,
        writer: NDArray[Any] | None,
    ) -> None:
        a, b = here if reader is None else reader, there if writer is None else writer
        plan = self._plan(a, b, (axis,), keep=reader is not None)
        if reader is not None or writer is not None:
            fixed = here if reader is None else None, there if writer is None else None
            self._aimed.append((plan.update_arrays, *fixed))

    def _in_pairs(self, here: NDArray[Any], lines: NDArray[Any], there: NDArray[Any]) -> None:
        axes, forward = self._work.fourier[-2:], self._work.forward
        real, modes = (here, there) if forward else (there, here)
        before, after = _paired.around(real, lines, modes, axes, forward)
        self.calls += before
        self._plan(lines, lines, axes[-1:])
        self.calls += after

    def _pruned(self, modes: NDArray[Any], axis: int) -> None:
        """A pass over only those modes of the later axes that are kept."""
        work = self._work
        later = work.fourier[work.fourier.index(axis) + 1 :]
        for box in itertools.product(
            *(work.runs[a] if a in later else [(0, n)] for a, n in enumerate(modes.shape))
        ):
            part = modes[_boxes.slices(box)]
            self._plan(part, part, (axis,))

    def _trig(self, scratch: NDArray[Any]) -> None:
        trigs = self._work.trigs
        if not trigs:
            return
        if scratch.dtype.kind == "c":
            scratch = scratch[..., None].view(scratch.real.dtype)
        if self._work.orthogonal:
            self.calls.append((orthogonalize, (scratch, trigs, False)))
        self._plan(scratch, scratch, tuple(trigs), [trig.fftw for trig in trigs.values()])
        if self._work.orthogonal:
            self.calls.append((orthogonalize, (scratch, trigs, True)))

    def aim(self, source: NDArray[Any], sink: NDArray[Any]) -> list[Call] | None:
        """What points it at these tiles; None if their dtype, strides or alignment do not fit."""
        calls: list[Call] = [
            (update, (source if a is None else a, sink if b is None else b))
            for update, a, b in self._aimed
        ]
        try:
            perform(calls)
        except ValueError:
            return None
        return calls
