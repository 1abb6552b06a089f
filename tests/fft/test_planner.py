"""Routes and schedules, which need no MPI, so that they can be checked for many ranks."""

import dataclasses
import itertools
import math

import numpy as np
import pytest
from support import ROOT, output_of, treat_as_large

from mpibridge import _geometry
from mpibridge._geometry.boxes import Partition
from mpibridge._geometry.pieces import RESULT, WORK, Post
from mpibridge.fft._kernels import choice
from mpibridge.fft._kernels.cufft import kernel as cufft
from mpibridge.fft._kinds import TRIG, AxisTransform, Fourier, spectral_shape
from mpibridge.fft._planner import bands, route, steps
from mpibridge.fft._planner.schedule import Compute, Limits, Meet, Problem, Wait
from mpibridge.fft._planner.verifier import Fault, verify

ANY = Limits(most_axes=64)


def problem_of(physical, axes=None, dtype="f8", cosines=(), dealiased=False):
    shape, dtype = physical.shape, np.dtype(dtype)
    axes = tuple(range(len(shape))) if axes is None else axes
    fourier = [axis for axis in axes if axis not in cosines]
    halved = fourier[-1] if fourier and dtype.kind == "f" else None
    kinds = {halved: Fourier.REAL_TO_COMPLEX} | dict.fromkeys(cosines, TRIG["dct2"])
    transforms = tuple(AxisTransform(a, shape[a], kinds.get(a, Fourier.FORWARD)) for a in axes)
    spectral = route.rotated(physical, spectral_shape(shape, halved), axes, 1)
    kept = {a: bands.up_to((shape[a] - 1) // 3, a == halved) for a in axes if dealiased}
    return Problem(physical, spectral, dtype, transforms, kept)


def planned(problem, limits, forward=True, node_size=1):
    """The stages, and every rank's schedule."""
    stages, ranks = route.route(problem, limits, forward), range(problem.physical.ranks)
    nodes = [ranks[rank // node_size * node_size :][:node_size] for rank in ranks]
    return stages, [steps.schedule(problem, stages, forward, limits, r, nodes[r]) for r in ranks]


def test_every_index_is_owned_once_at_every_stage():
    stages = route.route(problem_of(Partition.even((10, 7, 6), (3, 2), (0, 1))), ANY, True)
    assert [(s.before.axes, s.axes) for s in stages] == [
        ((0, 1), (2,)),
        ((0, 2), (1,)),
        ((1, 2), (0,)),
    ]
    for partition in [p for stage in stages for p in (stage.before, stage.after)]:
        seen = np.zeros(partition.shape, int)
        for rank in range(6):
            seen[_geometry.slices(partition.box(rank))] += 1
        assert (seen == 1).all()


@pytest.mark.parametrize("ndim", [2, 3, 4])
def test_every_route_transforms_each_axis_once_while_it_is_whole(ndim):
    orders = [p for n in range(1, ndim + 1) for p in itertools.permutations(range(ndim), n)]
    for split, axes in itertools.product(orders, orders):
        physical = Partition.even((6,) * ndim, (2,) * len(split), split)
        stages = route.route(problem_of(physical, axes), ANY, True)
        transforms = [transform for stage in stages for transform in stage.transforms]
        assert sorted(transform.axis for transform in transforms) == sorted(axes)
        assert all(stage.before.split.isdisjoint(stage.axes) for stage in stages)
        assert (transforms[0].is_real, transforms[0].axis) == (True, axes[-1])


@pytest.mark.parametrize(
    ("axis", "dtype", "moves"), [(0, "f8", 1), (1, "f8", 1), (2, "c16", 1), (2, "f8", 2)]
)
def test_a_slab_moves_no_more_than_it_must(axis, dtype, moves):
    problem = problem_of(Partition.even((8, 8, 8), (4,), (axis,)), dtype=dtype)
    assert len(route.route(problem, ANY, True)) == moves + 1


def draw_problem(rng, grid, longest):
    ndim = rng.integers(max(2, len(grid)), 5)
    shape = tuple(int(n) for n in rng.integers(1, longest[ndim - 2] + 1, ndim))
    split, axes = (tuple(int(axis) for axis in rng.permutation(ndim)) for _ in range(2))
    physical = Partition.even(shape, grid, split[: len(grid)])
    if len(grid) == 1 and rng.random() < 0.3:
        cuts = np.sort(rng.integers(0, shape[split[0]] + 1, grid[0] - 1))
        physical = Partition.slabs(shape, split[0], np.diff([0, *cuts, shape[split[0]]]).tolist())
    axes = axes[: rng.integers(1, ndim + 1)] if rng.random() < 0.4 else axes
    cosines = [axis for axis in axes if rng.random() < 0.1]
    dtype, dealiased = rng.choice(list("fdFD")), not cosines and rng.random() < 0.3
    return problem_of(physical, axes, dtype, cosines, dealiased)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(4))
def test_drawn_schedules_pass_the_verifier(monkeypatch, seed):
    treat_as_large(monkeypatch)
    rng = np.random.default_rng(seed)
    for _ in range(40):
        grid = tuple(int(n) for n in rng.integers(1, 5, rng.choice([1, 1, 2, 2, 3])))
        problem = draw_problem(rng, grid, longest=(30, 14, 7))
        limits = [ANY, choice._SMALL, cufft.limits(1, False)._replace(round_bytes=64)][
            rng.integers(3)
        ]
        limits = limits._replace(hides_messages=math.prod(grid) % 2 == 0)
        node_size = int(rng.choice([1, 2, 3, math.prod(grid)]))
        for forward in (True, False):
            stages, schedules = planned(problem, limits, forward, node_size)
            verify(problem, stages, forward, schedules)


@pytest.mark.sweep
@pytest.mark.parametrize("grid", [(512,), (32, 16), (8, 8, 8), (13, 11)], ids=str)
def test_drawn_schedules_of_many_ranks_pass_the_verifier(grid):
    rng = np.random.default_rng(len(grid) + grid[0])
    problem = draw_problem(rng, grid, longest=(60, 30, 12))
    forward = len(grid) % 2 == 1
    stages, schedules = planned(problem, choice._LARGE, forward, node_size=8)
    verify(problem, stages, forward, schedules)


def _shifted(compute):
    pieces = [p._replace(offset=p.offset + 16 * (p.buffer == WORK)) for p in compute.sink.pieces]
    return [dataclasses.replace(compute, sink=compute.sink._replace(pieces=pieces))]


FAULTS = {
    "a step left out": lambda step: [],
    "a step taken twice": lambda step: [step, step],
    "a piece out of place": _shifted,
}


@pytest.mark.parametrize(
    ("kind", "fault"),
    [(kind, "a step left out") for kind in (Compute, Wait)]
    + [(Compute, "a step taken twice"), (Compute, "a piece out of place")],
)
def test_the_verifier_finds_a_fault_in_any_one_step(monkeypatch, kind, fault):
    treat_as_large(monkeypatch)
    problem = problem_of(Partition.even((12, 9, 8), (3,), (0,)))
    stages, schedules = planned(problem, choice._SMALL)
    right = schedules[1].steps
    places = [i for i, step in enumerate(right) if isinstance(step, kind)]
    if fault == "a piece out of place":
        places = [i for i in places if any(p.buffer == WORK for p in right[i].sink.pieces)]
    assert len(places) >= 2
    for i in places:
        wrong = [*right[:i], *FAULTS[fault](right[i]), *right[i + 1 :]]
        with pytest.raises(Fault):
            verify(
                problem,
                stages,
                True,
                [schedules[0], schedules[1]._replace(steps=wrong), schedules[2]],
            )


def test_the_verifier_finds_races_and_hangs(monkeypatch):
    treat_as_large(monkeypatch)
    problem = problem_of(Partition.even((12, 9, 8), (3,), (0,)))

    def check(node_size, change, match):
        stages, schedules = planned(problem, choice._SMALL, node_size=node_size)
        wrong = [s._replace(steps=change(rank, s.steps)) for rank, s in enumerate(schedules)]
        with pytest.raises(Fault, match=match):
            verify(problem, stages, True, wrong)

    check(3, lambda _, steps: [s for s in steps if not isinstance(s, Meet)], "reads wrong data")
    check(3, lambda rank, steps: steps if rank else steps[1:], "wait for ever|reads wrong data")
    check(1, lambda rank, steps: steps if rank else [], "wait for ever")

    def waiting_late(_, steps):  # So a buffer is filled again before it has been sent.
        waits = [step for step in steps if isinstance(step, Wait)]
        return [step for step in steps[:-1] if step not in waits] + waits + steps[-1:]

    check(1, waiting_late, "reads wrong data")


def traffic(schedule):
    """The bytes that a rank's kernels write, and the messages that it sends."""
    sinks = [step.sink for step in schedule.steps if isinstance(step, Compute)]
    written = sum(piece.size * sink.dtype.itemsize for sink in sinks for piece in sink.pieces)
    return written, [m for step in schedule.steps if isinstance(step, Post) for m in step.sends]


@pytest.mark.parametrize(("grid", "passes"), [((1,), 2), ((4,), 2), ((4, 4), 3)])
@pytest.mark.parametrize("forward", [True, False])
def test_a_transpose_costs_no_pass_over_memory(grid, passes, forward):
    problem = problem_of(Partition.even((256,) * 3, grid, range(len(grid))), dtype="c16")
    ranks = math.prod(grid)
    block = 16 * 256**3 // ranks
    shared = planned(problem, choice._LARGE, forward, node_size=ranks)[1][-1]
    assert traffic(shared) == (passes * block, [])
    assert shared.message_bytes == 0 and shared.work_bytes < 1.12 * block

    apart = planned(problem, choice._LARGE, forward)[1][-1]
    written, messages = traffic(apart)
    assert written == passes * block
    assert 16 * sum(m.piece.size for m in messages) == sum(block - block // n for n in grid)
    assert all(m.with_padding for m in messages), "nothing is packed"
    assert len(messages) <= 16 * sum(n - 1 for n in grid)
    assert apart.work_bytes + apart.message_bytes < 1.25 * block


@pytest.mark.parametrize("forward", [True, False])
def test_between_nodes_the_longer_stage_takes_a_few_rounds(forward):
    problem = problem_of(Partition.even((128,) * 3, (4,), (0,)))
    limits = choice._LARGE._replace(hides_messages=True)
    stages, schedules = planned(problem, limits, forward, node_size=2)
    verify(problem, stages, forward, schedules)
    steps = schedules[0].steps
    assert sum(len(step.sends) for step in steps if isinstance(step, Post)) == 8
    assert sum(len(step.stage.axes) == 2 for step in steps if isinstance(step, Compute)) == 4


def test_dropped_modes_are_neither_sent_nor_transformed():
    physical = Partition.even((96,) * 3, (2,), (0,))
    full, dealiased = (
        planned(problem_of(physical, dealiased=d), choice._LARGE)[1][0] for d in (False, True)
    )
    sent = [sum(m.piece.size for m in traffic(schedule)[1]) for schedule in (full, dealiased)]
    assert sent == [48 * 48 * 49, 48 * 31 * 32]
    last = [step for step in dealiased.steps if isinstance(step, Compute)][-1]
    assert sum(p.size for p in last.sink.pieces if p.buffer == RESULT) == 63 * 32 * 32


@pytest.mark.sweep
def test_one_of_4096_ranks_plans_without_mpi():
    code = f"""
import sys
sys.path.insert(0, {str(ROOT / "scripts")!r})
from benchmarks.planning import plan_alone
for grid in (64, 64), (4096,):
    steps = plan_alone((8192,) * 3, grid, 2000)[0].steps
    print(len({{message.peer for step in steps for message in getattr(step, "sends", [])}}))
print("mpi4py.MPI" in sys.modules)
"""
    assert output_of(0, "-c", code).split() == ["126", "4095", "False"]
