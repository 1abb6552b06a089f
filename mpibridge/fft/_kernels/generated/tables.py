"""Describing a round of a stage to the compiled code, as jobs, tasks and segments."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .... import _geometry
from ...._geometry.boxes import Box
from ...._geometry.pieces import Buffer, Cell, Piece, cells
from ..._kinds import AxisTransform, Inexact
from ..._planner.placement import padded
from ..._planner.schedule import Compute
from .records import CACHE_LINE

PLANE = Buffer("plane")
"""Each thread's scratch for the plane between the two sweeps of a stage."""

ZEROS, DISCARDED = Buffer("zeros"), Buffer("discarded")
"""One row each, which stands for all the modes that dealiasing drops."""


class Segment(NamedTuple):
    buffer: Buffer
    offset: int
    step: int
    stride: int
    first: int
    count: int  # type: ignore[assignment]


class Runs(NamedTuple):
    """Columns that lie side by side in runs of `length`, with so many bytes between two runs."""

    length: int
    source_gap: int = 0
    sink_gap: int = 0


class Task(NamedTuple):
    sweep: int
    """Which of the stage's transforms it computes."""
    lines: int
    runs: Runs
    sources: list[Segment]
    sinks: list[Segment]


class Job(NamedTuple):
    repeats: int
    tasks: list[Task]


class _Loop(NamedTuple):
    """Axes that are not transformed, and lie in memory as one axis would."""

    length: int
    axis: int
    """The innermost of them, whose stride is the loop's."""


def jobs(compute: Compute, lanes: int, workers: int) -> list[Job]:
    axes = compute.stage.axes
    found: list[Job] = []
    for cell in cells(compute.source.pieces, compute.sink.pieces, axes):
        if len(axes) == 2:
            found += _two_sweeps(cell, compute)
        elif runs := _runs(cell, compute, lanes):
            found += _one_sweep_across_runs(cell, compute.stage.transforms[0], runs, workers)
        else:
            found += _one_sweep(cell, compute.stage.transforms[0], lanes, workers)
    return found


def plane_shape(transforms: Sequence[AxisTransform], dtype: Inexact) -> tuple[int, int]:
    """The rows of the plane between two sweeps of an input of `dtype`, and their pitch in bytes."""
    first, second = transforms
    lengths = {first.axis: first.output_length, second.axis: second.input_length}
    rows, columns = (lengths[axis] for axis in sorted(lengths))
    return rows, padded(columns * first.output_dtype(dtype).itemsize, CACHE_LINE)


def _one_sweep(cell: Cell, transform: AxisTransform, lanes: int, workers: int) -> Iterator[Job]:
    """One loop fills the lanes, the longest of the others repeats, and the rest make jobs."""
    last_axis = len(cell.box) - 1
    loops = _loops(cell, [transform.axis])
    if transform.axis == last_axis:
        across = max(reversed(loops), key=lambda loop: round(_filling(loop.length, lanes), 1))
    else:
        across = loops[-1]
    loops.remove(across)
    for repeat, corner in _repeats(loops):
        for start, lines in _strips(across.length, lanes, workers / repeat.length):
            place = {**corner, across.axis: start}
            yield Job(repeat.length, [_task(0, transform, cell, across.axis, lines, repeat, place)])


def _runs(cell: Cell, compute: Compute, lanes: int) -> Runs | None:
    """The columns of a cell as runs, if they are dense in the sink and evenly padded in the source.

    The ``n // 2 + 1`` modes of a row do not fill whole bundles, and in the caller's array they do
    not start on a cache line. Bundles that run on from one row into the next have neither trouble.
    """
    loops, last_axis = _loops(cell, compute.stage.axes), len(cell.box) - 1
    if last_axis in compute.stage.axes or compute.source.has_gaps or compute.sink.has_gaps:
        return None
    if len(loops) < 2 or loops[-1].length < lanes or loops[-1].length % lanes == 0:
        return None
    outer, inner = loops[-2:]
    source_gaps, sink_gaps = (
        {p.strides[outer.axis] - inner.length * p.strides[inner.axis] for p in pieces}
        for pieces in (cell.sources, cell.sinks)
    )
    if sink_gaps != {0} or len(source_gaps) > 1:
        return None
    return Runs(inner.length, *source_gaps)


def _one_sweep_across_runs(
    cell: Cell, transform: AxisTransform, runs: Runs, workers: int
) -> Iterator[Job]:
    """The two innermost loops fill the lanes."""
    *loops, outer, inner = _loops(cell, [transform.axis])
    for repeat, corner in _repeats(loops):
        for start, count in _strips(outer.length, 1, workers / repeat.length):
            place, lines = {**corner, outer.axis: start}, count * inner.length
            task = _task(0, transform, cell, inner.axis, lines, repeat, place)
            yield Job(repeat.length, [task._replace(runs=runs)])


def _strips(length: int, unit: int, parts: float) -> list[tuple[int, int]]:
    """The starts and widths of so many parts of a loop, which give every thread something to do."""
    width = math.ceil(length / math.ceil(parts) / unit) * unit
    return [(start, min(width, length - start)) for start in range(0, length, width)]


def _two_sweeps(cell: Cell, compute: Compute) -> Iterator[Job]:
    """Each repeat takes one plane from the source through the scratch into the sink."""
    stage = compute.stage
    first, second = stage.transforms
    strides = [0] * len(cell.box)
    strides[min(stage.axes)] = plane_shape(stage.transforms, stage.dtype)[1]
    strides[-1] = first.output_dtype(stage.dtype).itemsize
    whole = tuple((0, 0) if a in stage.axes else ends for a, ends in enumerate(cell.box))
    plane = Piece(whole, PLANE, 0, tuple(strides))
    # The first sweep leaves out the lines that are all zero, and the second those that are dropped.
    between = [
        plane.part(_with(_with(cell.box, first.axis, kept), second.axis, given))
        for kept in _covered(cell.sinks, first.axis)
        for given in _covered(cell.sources, second.axis)
    ]
    strips = [
        (number, transform, across, strip)
        for number, transform, across, sources, sinks in (
            (0, first, second.axis, cell.sources, between),
            (1, second, first.axis, between, cell.sinks),
        )
        for strip in cells(sources, sinks, [transform.axis])
    ]
    for repeat, corner in _repeats(_loops(cell, stage.axes)):
        tasks = [
            _task(
                number,
                transform,
                strip,
                across,
                _geometry.extent(strip.box)[across],
                repeat,
                corner,
            )
            for number, transform, across, strip in strips
        ]
        yield Job(repeat.length, tasks)


def _task(
    number: int,
    transform: AxisTransform,
    cell: Cell,
    across: int,
    lines: int,
    repeat: _Loop,
    place: dict[int, int],
) -> Task:
    """The sweep of so many lines of a cell, which start at the indices `place` within it."""
    axis, along_rows = transform.axis, transform.axis == len(cell.box) - 1

    def segments(pieces: list[Piece], length: int, filler: Buffer | None) -> list[Segment]:
        found, end = [], 0
        for piece in sorted(pieces, key=lambda piece: piece.box[axis]):
            (start, stop), strides = piece.box[axis], piece.strides
            if filler and end < start:
                found.append(Segment(filler, 0, 0, 0, end, start - end))
            offset = piece.offset + sum(index * strides[a] for a, index in place.items())
            step, stride = strides[repeat.axis], strides[across if along_rows else axis]
            found.append(Segment(piece.buffer, offset, step, stride, start, stop - start))
            end = stop
        if filler and end < length:
            found.append(Segment(filler, 0, 0, 0, end, length - end))
        return found

    sources = segments(cell.sources, transform.input_length, ZEROS)
    sinks = segments(cell.sinks, transform.output_length, None if along_rows else DISCARDED)
    return Task(number, lines, Runs(lines), sources, sinks)


def _loops(cell: Cell, transformed: Sequence[int]) -> list[_Loop]:
    """The loops over the lines of a cell, from the outermost to the innermost."""
    loops: list[_Loop] = []
    pieces = cell.sources + cell.sinks
    for axis, length in enumerate(_geometry.extent(cell.box)):
        if axis in transformed:
            continue
        if loops and (
            loops[-1].length == 1
            or all(p.strides[loops[-1].axis] == length * p.strides[axis] for p in pieces)
        ):
            length *= loops.pop().length
        loops.append(_Loop(length, axis))
    return loops


def _repeats(loops: list[_Loop]) -> Iterator[tuple[_Loop, dict[int, int]]]:
    """The longest loop, with each combination of the others' indices."""
    repeat = max(reversed(loops), key=lambda loop: loop.length, default=_Loop(1, 0))
    others = [loop for loop in loops if loop is not repeat]
    for indices in itertools.product(*(range(loop.length) for loop in others)):
        yield repeat, {loop.axis: index for loop, index in zip(others, indices, strict=True)}


def _filling(lines: int, lanes: int) -> float:
    return lines / (math.ceil(lines / lanes) * lanes)


def _covered(pieces: list[Piece], axis: int) -> list[tuple[int, int]]:
    """The ranges along `axis` in which there are pieces."""
    ranges: list[tuple[int, int]] = []
    for start, stop in sorted({piece.box[axis] for piece in pieces}):
        if ranges and start <= ranges[-1][1]:
            start, earlier_stop = ranges.pop()
            stop = max(stop, earlier_stop)
        ranges.append((start, stop))
    return ranges


def _with(box: Box, axis: int, ends: tuple[int, int]) -> Box:
    return (*box[:axis], ends, *box[axis + 1 :])
