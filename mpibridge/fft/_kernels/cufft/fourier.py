"""A round of Fourier transforms: one run of cuFFT, with a copy only where it cannot reach."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .... import _device
from ...._device import Array
from ...._geometry.boxes import Shape
from ...._geometry.pieces import INPUT, Piece
from ...._transport import Memory
from ..._kinds import Fourier
from ..._planner.schedule import Compute
from . import layouts
from .layouts import Call, Strided
from .resources import SCRATCH, Copies, Resources, in_one_piece, in_scratch


class _Way(NamedTuple):
    """cuFFT reads `first` and writes `second`. `collect` packs before it, `deal` unpacks after."""

    collect: Copies | None
    first: Piece
    calls: list[Call]
    second: Piece
    deal: Copies | None


class FourierRound:
    def __init__(self, compute: Compute, resources: Resources) -> None:
        self._compute, self._resources = compute, resources
        transforms = sorted(compute.stage.transforms, key=lambda t: t.is_real)
        self._axes, kind = tuple(t.axis for t in transforms), transforms[-1].kind
        assert isinstance(kind, Fourier)
        self._kind = kind
        self._ways = {True: self._find_way(reaches_reals=True)}
        self._reals = {
            Fourier.REAL_TO_COMPLEX: self._ways[True].first,
            Fourier.COMPLEX_TO_REAL: self._ways[True].second,
        }.get(kind)

    def __call__(self, memory: Memory) -> None:
        source, sink = self._compute.source, self._compute.sink
        memory.arrays[SCRATCH] = self._resources.scratch
        way = self._way_for(memory)
        first, second = memory.view(way.first, source.dtype), memory.view(way.second, sink.dtype)
        if way.collect:
            if source.has_gaps:
                first[...] = 0
            way.collect(memory)
        if self._kind is Fourier.COMPLEX_TO_REAL:
            _make_hermitian(first, self._axes, sink.shape[self._axes[-1]])
        self._resources.transform(way.calls, first, second, self._kind.sign)
        if way.deal:
            way.deal(memory)

    def _way_for(self, memory: Memory) -> _Way:
        """cuFFT wants real data aligned as complex data is, which a block in a halo may not be."""
        is_aligned = True
        if (reals := self._reals) and reals.buffer != SCRATCH:
            size = max(self._compute.source.dtype.itemsize, self._compute.sink.dtype.itemsize)
            is_aligned = (memory.address(reals.buffer) + reals.offset) % size == 0
        if is_aligned not in self._ways:
            self._ways[is_aligned] = self._find_way(reaches_reals=False)
            self._resources.provide()
            memory.arrays[SCRATCH] = self._resources.scratch
        return self._ways[is_aligned]

    def _find_way(self, reaches_reals: bool) -> _Way:
        source, sink, scale = self._compute.source, self._compute.sink, self._compute.stage.scale
        for first, second in self._ends(reaches_reals):
            calls = layouts.calls(
                Strided(source.shape, first.strides, source.dtype),
                Strided(sink.shape, second.strides, sink.dtype),
                self._axes,
            )
            if calls:
                break
        else:
            raise ValueError(
                f"cuFFT takes at most {layouts.MOST_POINTS} points along an axis, and a block has "
                f"the shape {source.shape}."
            )
        self._resources.require([first, second], calls)
        collect = deal = None
        if [first] != source.pieces:
            collect, scale = Copies(source.pieces, [first], source.dtype, scale), 1
        if [second] != sink.pieces or scale != 1:
            deal = Copies([second], sink.pieces, sink.dtype, scale)
        return _Way(collect, first, calls, second, deal)

    def _ends(self, reaches_reals: bool) -> Iterator[tuple[Piece, Piece]]:
        """Where cuFFT could read and write, from the fewest copies to the most."""
        source, sink = self._compute.source, self._compute.sink
        given, wanted = (
            in_one_piece(block) if reaches_reals or block.dtype.kind == "c" else None
            for block in (source, sink)
        )
        if given and given.buffer == INPUT and self._kind is Fourier.COMPLEX_TO_REAL:
            given = None  # This transform overwrites its input.
        in_place = not self._kind.is_real
        is_apart = wanted and not any(_overlap(piece, wanted) for piece in source.pieces)
        if given and wanted and (is_apart or (in_place and given == wanted)):
            yield given, wanted
        if given:
            yield given, in_scratch(sink.box, sink.dtype, _order(given))
        if wanted and is_apart and in_place:
            yield wanted, wanted
        if wanted:
            yield in_scratch(source.box, source.dtype, _order(wanted)), wanted
        natural = range(len(source.box))
        for order in (natural, (*(a for a in natural if a not in self._axes), *self._axes)):
            first = in_scratch(source.box, source.dtype, order)
            yield first, first if in_place else in_scratch(sink.box, sink.dtype, order, first)


def _order(piece: Piece) -> list[int]:
    return sorted(range(len(piece.box)), key=lambda axis: -piece.strides[axis])


def _overlap(one: Piece, other: Piece) -> bool:
    apart = one.offset + one.span <= other.offset or other.offset + other.span <= one.offset
    return one.buffer == other.buffer and not apart


def _make_hermitian(spectrum: Array, axes: Shape, points: int) -> None:
    """Enforce Hermitian symmetry, without which cuFFT's complex-to-real result is undefined."""
    *mirrored, halved = axes
    # The zero mode, and for an even length the last one, are their own mirror images.
    planes = spectrum[(slice(None),) * halved + (slice(0, None, (points + 1) // 2),)]
    planes = planes.transpose([a for a in range(planes.ndim) if a not in mirrored] + mirrored)
    rows, columns = [1, 1, *(spectrum.shape[axis] for axis in mirrored)][-2:]
    _mirror_mean()(rows, columns, planes, size=planes.size)


@functools.cache
def _mirror_mean() -> Callable[..., Array]:
    """A kernel that averages each two modes that mirror each other. One thread sets both."""
    code = """
        ptrdiff_t row = i / columns % rows, column = i % columns;
        ptrdiff_t mirror = i + ((rows - row) % rows - row) * columns;
        mirror += (columns - column) % columns - column;
        if (i == mirror) {
            planes[i] = T(planes[i].real());
        } else if (i < mirror) {
            T sum = planes[i] + conj(planes[mirror]);
            planes[i] = T(sum.real() / 2, sum.imag() / 2);
            planes[mirror] = conj(planes[i]);
        }
    """
    kernel: Callable[..., Array] = _device.cupy().ElementwiseKernel(
        "int64 rows, int64 columns", "raw T planes", code, "mpibridge_hermitian"
    )
    return kernel
