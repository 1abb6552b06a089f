"""What the compiled functions are specialised for, and the records that they read at run time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..._kinds import Fourier, Inexact, Trig

CACHE_LINE = 64


class Target(NamedTuple):
    """A CPU, in LLVM's terms, and how we use its vectors."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    largest_radix: int
    """The most points of a butterfly whose values about fit into the registers."""


class Sweep(NamedTuple):
    """A function that transforms any number of lines of one length."""

    kind: Fourier | Trig
    points: int
    dtype: Inexact
    """The dtype of the input."""
    along_rows: bool
    """Whether each line is contiguous. Otherwise neighbouring lines are."""
    scales: bool
    streams: bool
    """Whether the sweep can write past the cache."""
    prefetched: tuple[str, ...] = ()
    """Those of "source" and "sink" that are not in the cache already."""


class Driver(NamedTuple):
    """The function that calls the sweeps of a table of jobs."""


Function = Sweep | Driver


def _record(*names: str, **others: type[np.generic]) -> np.dtype[np.void]:
    return np.dtype([(name, np.int64) for name in names] + list(others.items()))


SEGMENT = _record("buffer", "offset", "step", "stride", "first", "count")
"""The `count` elements from `first` on, of all lines of a task.

They start at ``buffers[buffer] + offset + repeat * step``. The `stride` leads from one line to the
next if the lines are rows, and from one element to the next if they are columns.
"""

TASK = _record(
    "function",
    *("lines", "run", "source_gap", "sink_gap"),
    *("sources", "source_count", "sinks", "sink_count"),
    "streams",
    scale=np.float64,
)
"""A call of a sweep. `sources` and `sinks` are the addresses of its segments, in rising order.

Columns come in runs of `run` neighbours. After each run, an end may skip a gap of so many bytes.
"""

JOB = _record("first", "repeats", "tasks", "task_count")
"""Tasks that run one after another, `repeats` times. The repeats of all jobs are numbered through,
so that threads can share them, and this job's begin at `first`."""
