"""Counting what a program asks of the GPU."""

import contextlib
from dataclasses import dataclass, field


@dataclass
class Activity:
    launches: list = field(default_factory=list)
    """The name of each kernel, and of each call of cuFFT, cuBLAS or cuSPARSE."""
    sizes: list = field(default_factory=list)
    """For each launch its threads, or for cuFFT its points once for each transformed axis."""
    blocks: list = field(default_factory=list)
    """For each launch its thread blocks, or 0 for a library's call."""
    copies: list = field(default_factory=list)
    """Each copy's direction ("upload", "download", "device" or "host") and bytes."""
    copy_streams: list = field(default_factory=list)
    """The stream of each copy."""
    allocations: list = field(default_factory=list)
    """The bytes of each request to CuPy's pool of device memory, whether it has them or not."""
    pinned: list = field(default_factory=list)
    """The bytes of each new piece of pinned memory."""
    waits: list = field(default_factory=list)
    """What the host waited for each time: a "device", a "stream" or an "event"."""
    ranges: list = field(default_factory=list)
    """The name of each NVTX range that is begun."""
    run: bool = True


_counting = []


def note(kind, entry):
    for activity in _counting:
        getattr(activity, kind).append(entry)


def is_running():
    return all(activity.run for activity in _counting)


@contextlib.contextmanager
def counting(run=True):
    """Give the `Activity` of the body.

    Without `run`, no kernel is compiled or run, so the arrays can have any size. Their values then
    mean nothing. Only small uploads are made, since a program may keep such tables for later.
    """
    import cupy

    class AllocationHook(cupy.cuda.MemoryHook):
        name = f"counting {len(_counting)}"

        def malloc_preprocess(self, device_id, size, mem_size):
            if size:
                activity.allocations.append(size)

    activity = Activity(run=run)
    _counting.append(activity)
    try:
        with AllocationHook():
            yield activity
    finally:
        _counting.pop()
