"""How ``bench`` and the benchmarks take their times."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from .. import _device, _runtime
from .._array import DistArray

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

Step = Callable[[], object]


def medians(
    runs: Mapping[str, tuple[Step, Step]], comm: Intracomm, repeats: int
) -> dict[str, float]:
    """The median, for each of `runs`, of the slowest rank's time in seconds. Collective.

    Each run is a pair of functions: one that is not timed, then one that is, or that gives its own
    time. The runs take turns, so that a change in the machine's speed meets all of them. A first
    round warms up.
    """
    group = _runtime.group_of(comm)
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(repeats + 1):
        for name, (prepare, run) in runs.items():
            prepare()
            _runtime.wait([comm.Ibarrier()])
            start = time.perf_counter()
            own = run()
            seconds = own if isinstance(own, float) else time.perf_counter() - start
            times[name].append(max(group.allgather(seconds)))
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def finished(u: DistArray) -> None:
    """Wait until a GPU has done what is queued."""
    if _device.on_gpu(block := u.local):
        block.device.synchronize()
