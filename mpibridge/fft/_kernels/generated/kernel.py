"""The kernel that runs stages by compiled sweeps."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Sequence

import numpy as np

from .... import _device
from ...._geometry.pieces import MESSAGES, Buffer
from ...._transport import Memory
from ..._kinds import Fourier, real_dtype
from ..._planner.schedule import Compute, Stage
from ..workers import Workers
from . import tables
from .library import Library
from .records import JOB, SEGMENT, TASK, Driver, Function, Sweep
from .tables import DISCARDED, PLANE, ZEROS

PREFETCHED_FROM = 2**16
"""A smaller block is in the cache."""

STREAMED_FROM = 2**21
"""A block of so many bytes will have left the cache before it is read again."""

STREAMED_TO_PEERS_FROM = 2**19
"""A store that goes through the cache must first take its line from the core that read it last.
Between chiplets or sockets that is slower than writing to memory."""

SCRATCH_BYTES, SCRATCH_SHARE = 2**21, 1 / 16
"""A bundle of lines may take the larger of so many bytes, and that share of the block."""

_BUNDLE_BYTES_PER_POINT = 256
"""The rough size of a bundle: a complex vector of AVX-512 in each of two lines of scratch."""

_DRIVER = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)


def suits(stage: Stage) -> bool:
    """Lines are transformed in bundles, which is wasteful where they are few and long."""
    room = max(SCRATCH_BYTES, SCRATCH_SHARE * stage.bytes)
    return all(t.points * _BUNDLE_BYTES_PER_POINT <= room for t in stage.transforms)


def sweeps_of(stage: Stage) -> list[Sweep]:
    """A sweep for each of the stage's transforms. The sweep along the rows, if any, scales."""
    last_axis, dtype, found = len(stage.before.shape) - 1, stage.dtype, []
    for transform in stage.transforms:
        along_rows = transform.axis == last_axis
        scales = stage.scale != 1 and transform.axis == max(stage.axes)
        is_first, is_last = transform is stage.transforms[0], transform is stage.transforms[-1]
        streams = is_last and stage.bytes >= STREAMED_TO_PEERS_FROM
        streams &= along_rows or transform.kind in (Fourier.FORWARD, Fourier.INVERSE)
        outside = ("source",) * is_first + ("sink",) * is_last  # Between them lies the plane.
        prefetched = outside if stage.bytes >= PREFETCHED_FROM else ()
        found.append(
            Sweep(transform.kind, transform.points, dtype, along_rows, scales, streams, prefetched)
        )
        dtype = transform.output_dtype(dtype)
    return found


def _should_stream(stage: Stage, sinks: list[Buffer]) -> bool:
    if MESSAGES in sinks:  # A message is sent at once, so it should stay in the cache.
        return False
    if DISCARDED in sinks:  # Streaming stores to one and the same row wait for each other.
        return False
    return stage.bytes >= STREAMED_FROM or any(sink.peer is not None for sink in sinks)


def functions_of(stages: Sequence[Stage]) -> list[Function]:
    return [*(sweep for stage in stages for sweep in sweeps_of(stage)), Driver()]


class Generated:
    """Runs `stages`, whose functions are in the `library`, with scratch for each worker."""

    def __init__(self, stages: Sequence[Stage], library: Library, workers: Workers) -> None:
        assert library.target is not None
        self.library, self.workers, self.target = library, workers, library.target
        self.driver = _DRIVER(library[Driver()].address)
        sweeps = max(library[function].scratch_bytes for function in functions_of(stages))
        planes = (tables.plane_shape(s.transforms, s.dtype) for s in stages if len(s.axes) == 2)
        plane = max((rows * pitch for rows, pitch in planes), default=0)
        self.scratch_bytes = workers.count * (sweeps + plane)
        self._memory = _device.aligned((workers.count, sweeps + plane), np.uint8)
        self.scratch = [
            (_device.address(row), _device.address(row) + sweeps) for row in self._memory
        ]
        """For each worker, the addresses of the sweeps' scratch and of its plane."""

    def describe(self, stage: Stage) -> str:
        lanes = self.target.vector_bytes // real_dtype(stage.dtype).itemsize
        return f"generated for {self.target.cpu}, {lanes} lines at a time"

    def prepare(self, compute: Compute) -> _Round:
        return _Round(self, compute)


class _Round:
    """The tables of one round, which name buffers by number. Their addresses come with the call."""

    def __init__(self, kernel: Generated, compute: Compute) -> None:
        self._kernel, stage = kernel, compute.stage
        real = real_dtype(stage.dtype)
        jobs = tables.jobs(
            compute, kernel.target.vector_bytes // real.itemsize, kernel.workers.count
        )
        tasks = [task for job in jobs for task in job.tasks]
        segments = [segment for task in tasks for segment in task.sources + task.sinks]
        names = dict.fromkeys([PLANE, ZEROS, DISCARDED, *(segment.buffer for segment in segments)])
        numbers = {buffer: number for number, buffer in enumerate(names)}
        self._outside: list[Buffer] = list(names)[3:]
        self._segments = np.array([(numbers[s.buffer], *s[1:]) for s in segments], SEGMENT)
        self._tasks = np.array(self._task_records(tasks, stage), TASK)
        firsts = [0, *itertools.accumulate(job.repeats for job in jobs)]
        places = itertools.accumulate(
            (len(job.tasks) * TASK.itemsize for job in jobs), initial=_device.address(self._tasks)
        )
        records = zip(firsts, jobs, places, strict=False)
        self._jobs = np.array([(i, job.repeats, at, len(job.tasks)) for i, job, at in records], JOB)

        longest = max(*(task.lines for task in tasks), *(t.points for t in stage.transforms))
        has_gaps = compute.source.has_gaps or compute.sink.has_gaps
        self._fillers = _device.aligned((2, has_gaps * -(-longest // 8) * 8), np.complex128)
        self._fillers[0] = 0
        zeros, discarded = map(_device.address, self._fillers)
        count = kernel.workers.count
        self._buffers = [
            (ctypes.c_int64 * len(names))(plane, zeros, discarded) for _, plane in kernel.scratch
        ]
        self._calls = [
            (
                *(_device.address(self._jobs), len(jobs)),
                *(firsts[-1] * i // count, firsts[-1] * (i + 1) // count),
                *(ctypes.addressof(self._buffers[i]), kernel.scratch[i][0]),
            )
            for i in range(count)
        ]

    def _task_records(self, tasks: list[tables.Task], stage: Stage) -> list[tuple[float, ...]]:
        sweeps, address = sweeps_of(stage), _device.address(self._segments)
        records: list[tuple[float, ...]] = []
        for number, lines, runs, sources, sinks in tasks:
            sweep, sinks_at = sweeps[number], address + len(sources) * SEGMENT.itemsize
            streams = sweep.streams and _should_stream(stage, [sink.buffer for sink in sinks])
            records.append(
                (
                    *(self._kernel.library[sweep].address, lines, *runs),
                    *(address, len(sources), sinks_at, len(sinks)),
                    *(streams, stage.scale),
                )
            )
            address = sinks_at + len(sinks) * SEGMENT.itemsize
        return records

    def __call__(self, memory: Memory) -> None:
        addresses = [memory.address(buffer) for buffer in self._outside]
        for buffers in self._buffers:
            buffers[3:] = addresses  # type: ignore[assignment]
        self._kernel.workers.run(self._kernel.driver, self._calls)
