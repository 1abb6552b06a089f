"""The one place where a rank waits for others."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import CodeType
from typing import TYPE_CHECKING, TypeVar

from ._cores import cores_per_rank

if TYPE_CHECKING:
    from mpi4py.MPI import Request


Function = TypeVar("Function", bound=Callable[..., object])

blocking_code: set[CodeType] = set()


def blocking(function: Function) -> Function:
    """Tell the watchdog that a thread which stays in this function is waiting for other ranks."""
    blocking_code.add(function.__code__)
    return function


@blocking
def wait(requests: list[Request]) -> None:
    """Wait until all `requests` are complete."""
    if not requests:
        return
    if cores_per_rank() >= 1:
        requests[0].Waitall(requests)
        return
    # MPI waits by spinning, which would keep the very rank that it waits for off the core.
    while not requests[0].Testall(requests):
        os.sched_yield()


@blocking
def wait_any(requests: list[Request]) -> int:
    """Wait until one of `requests` is complete, and give its index."""
    if cores_per_rank() >= 1:
        return requests[0].Waitany(requests)
    while not (found := requests[0].Testany(requests))[1]:
        os.sched_yield()
    return found[0]
