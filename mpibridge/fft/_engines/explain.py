"""The text of `Plan.explain`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ..._geometry.boxes import Partition
from ..._geometry.picture import in_bytes
from ..._geometry.pieces import Post
from ..._transport import Transport
from .._kernels.choice import Kernels
from .._planner.schedule import Compute, Meet, Schedule, Stage
from .._transform import Transform


def native(
    transform: Transform,
    stages: Mapping[bool, Sequence[Stage]],
    schedules: Mapping[bool, Schedule],
    kernels: Kernels,
    transport: Transport,
) -> list[str]:
    lines = []
    for forward, schedule in schedules.items():
        lines.append("Forward:" if forward else "Inverse:")
        lines += ["  " + line for line in _direction(stages[forward], schedule, kernels)]
    work = max(schedule.work_bytes for schedule in schedules.values())
    messages = max(schedule.message_bytes for schedule in schedules.values())
    lines += [
        f"Transport: {transport.describe()}.",
        f"Work space: {in_bytes(work)} {transport.work_space.place}, {in_bytes(messages)} for "
        f"messages and {in_bytes(kernels.scratch_bytes)} of scratch.",
    ]
    if kernels.library and not kernels.library.failure:
        count = kernels.library.compiled
        origin = f"{count} functions were compiled by this rank" if count else "all was cached"
        lines.append(f"Code: {origin}.")
    if transform.device == "cpu":
        lines.append(f"Threads: {transform.workers} on each rank.")
    lines.append(
        f"Effort: {transform.effort!r} searched for nothing. Fixed rules make every choice, so "
        "every run gives the same bits."
    )
    return lines


def _direction(stages: Sequence[Stage], schedule: Schedule, kernels: Kernels) -> Iterator[str]:
    here = stages[0].before
    for number, stage in enumerate(stages, start=1):
        if not here.same_boxes(stage.before):
            yield f"Transpose from {_split(here)} to {_split(stage.before)}."
        here = stage.after
        rounds = sum(isinstance(step, Compute) and step.stage is stage for step in schedule.steps)
        in_rounds = f", in {rounds} rounds" * (rounds > 1)
        kernel = kernels.of(stage).describe(stage)
        yield f"Stage {number}: {stage}{in_rounds}. Kernel: {kernel}."
    sends = [m for step in schedule.steps if isinstance(step, Post) for m in step.sends]
    near = {peer for step in schedule.steps if isinstance(step, Meet) for peer in step.peers}
    if sends or near:
        yield f"Messages sent by this rank: {len(sends)}. Peers in shared memory: {len(near)}."


def _split(partition: Partition) -> str:
    axes = [axis for axis in partition.axes if axis is not None]
    return f"slabs on axis {axes[0]}" if len(axes) == 1 else f"pencils on axes {tuple(axes)}"
