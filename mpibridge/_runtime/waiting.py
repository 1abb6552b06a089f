"""The one place where a rank waits for others."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable
from types import CodeType
from typing import TYPE_CHECKING, TypeVar

from .._base.cores import cores_per_rank

if TYPE_CHECKING:
    from mpi4py.MPI import Request


Function = TypeVar("Function", bound=Callable[..., object])

OnDelay = Callable[[], None]

PATIENCE = 1.0
"""After so many seconds of waiting, ranks find out whether they are in step."""

_MOST_YIELDS, _LONGEST_SLEEP = 500, 1e-3
"""A rank that shares a core yields it at first, and then sleeps. A sleep costs far more than a
yield, but yielding alone is not enough: Linux may schedule each session apart, and MPICH starts a
session for each rank. Yields are counted and not timed, since the time may be other ranks' work."""

blocking_code: set[CodeType] = set()

tests = 0
"""It grows whenever a wait calls MPI."""


def blocking(function: Function) -> Function:
    """Tell the watchdog that a thread which stays in this function is waiting for other ranks."""
    blocking_code.add(function.__code__)
    return function


@blocking
def _poll(test: Callable[[], object], on_delay: OnDelay | None) -> None:
    global tests
    start, is_crowded = time.monotonic(), cores_per_rank() < 1
    due, yields = start + PATIENCE, 0
    while not test():
        tests += 1
        if is_crowded:  # Spinning would keep the very rank that we wait for off the core.
            if (yields := yields + 1) <= _MOST_YIELDS:
                os.sched_yield()
            else:
                time.sleep(min((time.monotonic() - start) / 8, _LONGEST_SLEEP))
        if on_delay and time.monotonic() > due:
            on_delay()
            due = time.monotonic() + PATIENCE / 4


def wait(requests: list[Request], on_delay: OnDelay | None = None) -> None:
    """Wait until all `requests` are complete. If that takes long, call `on_delay` now and then."""
    if requests and not requests[0].Testall(requests):
        _poll(functools.partial(requests[0].Testall, requests), on_delay)


def wait_any(requests: list[Request], on_delay: OnDelay | None = None) -> int:
    """As `wait`, until one of the `requests` is complete. It gives that one's index."""
    if all(requests):  # MPI sets a request to null when it finds it complete.
        _poll(functools.partial(requests[0].Testsome, requests), on_delay)
    return next(index for index, request in enumerate(requests) if not request)
