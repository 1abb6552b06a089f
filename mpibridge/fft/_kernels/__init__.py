"""Kernels do the local work of a transform, one round of a stage at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from ..._transport import Memory
from .._planner.schedule import Compute, Stage

Prepared = Callable[[Memory], None]
"""One round, which can be run again and again on buffers that are given at the call."""


class Kernel(Protocol):
    def prepare(self, compute: Compute) -> Prepared:
        """Do all that can be done before the buffers are known."""

    def describe(self, stage: Stage) -> str:
        """How the kernel computes a stage, for `Plan.explain`."""
