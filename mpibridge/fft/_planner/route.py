"""The route of a transform: which axes to transform under which partition."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..._geometry.boxes import Partition, Shape
from .._kinds import Trig
from . import bands, placement
from .schedule import Limits, Problem, Stage

SMALL_PLANE_BYTES, LARGEST_PLANE_BYTES = 2**19, 2**22
"""A plane is scratch that should stay in the cache. Between these sizes, `PLANE_SHARE` decides."""

PLANE_SHARE = 1 / 24
"""A plane's largest share of the block. It bounds the scratch, and leaves planes for rounds."""


def rotated(partition: Partition, shape: Shape, axes: Shape, step: int) -> Partition:
    """Move each split among `axes` on to the next of them, or with a `step` of -1 back."""
    order = sorted(axes)
    following = {axis: order[(i + step) % len(order)] for i, axis in enumerate(order)}
    split = [None if axis is None else following.get(axis, axis) for axis in partition.axes]
    return partition.resplit(shape, split)


def route(problem: Problem, limits: Limits, forward: bool, scale: float = 1) -> list[Stage]:
    """The stages of one direction, which are the same on all ranks."""
    stages = [part for stage in _joined(_stages(problem)) for part in _split(stage, limits)]
    if not forward:
        stages = [stage.inverse for stage in reversed(stages)]
    scaling = _copying(stages, limits) if limits.scales_in_copies else _along_rows(stages)
    return [stage._replace(scale=scale) if stage is scaling else stage for stage in stages]


def _along_rows(stages: list[Stage]) -> Stage:
    last_axis = len(stages[0].before.shape) - 1
    return max(stages, key=lambda stage: (last_axis in stage.axes, len(stage.axes)))


def _copying(stages: list[Stage], limits: Limits) -> Stage:
    """A stage that pushes or pulls, or else the first with cosines or sines, or else the first."""
    for i, link in enumerate(placement.links(stages, limits)):
        if link is not placement.Link.STAY:
            return stages[i + (link is placement.Link.PULL)]
    return max(stages, key=lambda stage: any(isinstance(t.kind, Trig) for t in stage.transforms))


def _stages(problem: Problem) -> Iterator[Stage]:
    """Transform every axis that is whole, transpose to make another one whole, and so on."""
    goal = bands.compact(problem.spectral, problem.bands)
    # Real data has to be halved before anything else makes it complex.
    pending = sorted(problem.transforms, key=lambda t: (t.is_real, t.axis), reverse=True)
    here, dtype = problem.physical, problem.dtype
    while True:
        blocked = bool(pending) and pending[0].is_real and pending[0].axis in here.split
        ready = () if blocked else tuple(t for t in pending if t.axis not in here.split)
        after = _transformed(here, [t.axis for t in ready], goal)
        yield (stage := Stage(here, after, ready, dtype))
        pending, dtype = [t for t in pending if t not in ready], stage.output_dtype
        remaining = [t.axis for t in pending]
        if not pending and after == goal:
            return
        if goal.split.isdisjoint(remaining):
            here = goal.resplit(after.shape, goal.axes)
        else:
            here = _unsplit(after, remaining[0], remaining, goal, problem.stacked)


def _transformed(partition: Partition, axes: list[int], goal: Partition) -> Partition:
    """`partition` once `axes` have the lengths that they have in `goal`."""
    shape = tuple(goal.shape[a] if a in axes else n for a, n in enumerate(partition.shape))
    return partition.resplit(shape, partition.axes)


def _unsplit(
    here: Partition, axis: int, pending: list[int], goal: Partition, stacked: int
) -> Partition:
    """A partition near `here`, and on the way to `goal`, under which `axis` is whole."""
    dim = here.axes.index(axis)
    wanted = goal.axes[dim] if here.grid == goal.grid else None

    def merit(other: int) -> tuple[bool, bool, int]:
        if other in pending:  # This split must move again, at best by the move to the goal.
            return False, other not in goal.split, here.shape[other]
        return True, other == wanted, here.shape[other]

    others = [other for other in range(stacked, len(here.shape)) if other != axis]
    if free := [other for other in others if other not in here.split]:
        split = list(here.axes)
        split[dim] = max(free, key=merit)
        moved = here.resplit(here.shape, split)
        if split[dim] != wanted or moved.edges[dim][-1] != goal.edges[dim][-1]:
            return moved
        edges = (*moved.edges[:dim], goal.edges[dim], *moved.edges[dim + 1 :])
        return Partition(moved.shape, moved.grid, moved.axes, edges)
    return Partition.even(here.shape, (here.ranks,), [max(others, key=merit)])


def _joined(stages: Iterator[Stage]) -> list[Stage]:
    """Join stages between which no data moves, as on one rank."""
    joined = [next(stages)]
    for stage in stages:
        if (last := joined[-1]).after.same_boxes(stage.before):
            both = last.transforms + stage.transforms
            joined[-1] = last._replace(after=stage.after, transforms=both)
        else:
            joined.append(stage)
    return joined


def _split(stage: Stage, limits: Limits) -> Iterator[Stage]:
    """The same work as stages that each take as many axes as the kernel can, and at least one."""
    count = len(stage.transforms)
    while count > 1 and not _fits(stage, stage.axes[:count], limits):
        count -= 1
    if count == len(stage.transforms):
        yield stage
        return
    between = _transformed(stage.before, list(stage.axes[:count]), stage.after)
    yield (first := stage._replace(after=between, transforms=stage.transforms[:count]))
    rest = Stage(between, stage.after, stage.transforms[count:], first.output_dtype)
    yield from _split(rest, limits)


def _fits(stage: Stage, axes: Shape, limits: Limits) -> bool:
    shape = stage.before.shape
    points = math.prod(shape[axis] for axis in axes)
    if len(axes) > limits.most_axes or points > limits.most_points:
        return False
    kinds = {isinstance(t.kind, Trig) for t in stage.transforms if t.axis in axes}
    if len(kinds) > 1 and not limits.mixes_kinds:
        return False
    if not limits.in_planes:
        return True
    room = min(LARGEST_PLANE_BYTES, max(SMALL_PLANE_BYTES, PLANE_SHARE * stage.bytes))
    return len(shape) - 1 in axes and points * stage.dtype.itemsize <= room
