"""Which kernel computes each stage of a transform."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .._planner.schedule import Compute, Limits, Stage
from .._transform import Transform
from . import Kernel, Prepared
from .copying import Copying
from .cufft import kernel as cufft
from .generated import kernel as generated
from .generated.library import Library
from .generated.records import CACHE_LINE
from .reference import Reference
from .workers import Workers

MOST_SMALL_POINTS = 2**15
"""Up to this size of a component, a few transforms do not make up for compiling."""

_SMALL = Limits(most_axes=64)
_LARGE = Limits(most_axes=2, in_planes=True, alignment=CACHE_LINE)


class Kernels:
    """The choice is the same on all ranks, and so are the `limits` that the planner must keep."""

    def __init__(self, transform: Transform) -> None:
        self._group, self._workers = transform.physical._group, Workers(transform.workers)
        self._generated: generated.Generated | None = None
        self.library: Library | None = None
        self.are_compiled = False
        self._plain: Kernel
        self._gpu = cufft.CuFFT() if transform.device == "gpu" else None
        is_small = math.prod(transform.physical.shape[len(transform.stack) :]) <= MOST_SMALL_POINTS
        if self._gpu:
            has_real_columns = transform.halved not in (None, len(transform.physical.shape) - 1)
            self.limits, self._plain = cufft.limits(self._group.size, has_real_columns), self._gpu
        elif is_small and transform.effort == "estimate":
            reason = "the array is small and the effort is 'estimate'"
            self.limits, self._plain = _SMALL, Reference(self._workers, reason)
        else:
            self.limits, self.are_compiled = _LARGE, True
            self._plain = Reference(self._workers, "the lines are few and long")

    def compile(self, stages: Sequence[Stage]) -> None:
        """Get the machine code for `stages`, if any is needed. Collective."""
        suited = [stage for stage in stages if stage.transforms and generated.suits(stage)]
        if not (self.are_compiled and suited):
            return
        self.library = Library(generated.functions_of(suited), self._group)
        self._generated = None
        if failure := self.library.failure:
            self._plain = Reference(self._workers, f"no code can be generated ({failure})")
        else:
            self._generated = generated.Generated(suited, self.library, self._workers)

    def of(self, stage: Stage) -> Kernel:
        if not (stage.transforms or self._gpu):
            return Copying()
        return self._generated if self._generated and generated.suits(stage) else self._plain

    def prepare(self, rounds: Sequence[Compute]) -> dict[Compute, Prepared]:
        prepared = {compute: self.of(compute.stage).prepare(compute) for compute in rounds}
        if self._gpu:
            self._gpu.resources.provide()
        return prepared

    @property
    def scratch_bytes(self) -> int:
        if self._gpu:
            return self._gpu.resources.bytes
        return self._generated.scratch_bytes if self._generated else 0
