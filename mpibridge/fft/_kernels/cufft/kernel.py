"""The kernel that runs stages on a GPU."""

from __future__ import annotations

from .... import _device
from ...._transport import Memory
from ..._kinds import Trig
from ..._planner.schedule import Compute, Limits, Stage
from .. import Prepared
from . import layouts
from .fourier import FourierRound
from .mixed import MixedRound
from .resources import Copies, Resources
from .trig import TrigRound

ROUND_BYTES = 2**25
"""Launching a smaller round from Python would take longer than running it."""


def limits(ranks: int, has_real_columns: bool) -> Limits:
    """On one rank, stages of one kind need no copies, unless the real lines are not rows."""
    return Limits(
        most_axes=3,
        most_points=layouts.MOST_POINTS // 2,
        mixes_kinds=ranks > 1 or has_real_columns,
        scales_in_copies=True,
        collects_for_real=True,
        round_bytes=ROUND_BYTES,
    )


class CuFFT:
    """Once some rounds are prepared, `resources` must provide for them before they run."""

    def __init__(self) -> None:
        self.resources = Resources()

    def describe(self, stage: Stage) -> str:
        return "cuFFT" if stage.transforms else "a copy"

    def prepare(self, compute: Compute) -> Prepared:
        stage = compute.stage
        work: Prepared
        if not stage.transforms:
            work = Copies(compute.source.pieces, compute.sink.pieces, stage.dtype, stage.scale)
        elif all(are_trig := [isinstance(t.kind, Trig) for t in stage.transforms]):
            work = TrigRound(compute, self.resources)
        elif any(are_trig):
            work = MixedRound(compute, self.resources)
        else:
            work = FourierRound(compute, self.resources)
        name = f"mpibridge: {stage}"

        def run(memory: Memory) -> None:
            with _device.profiled(name):
                work(memory)

        return run
