"""Ranks that disagree on a hot path get an error, or the job ends. It never hangs."""

import time

import numpy as np
import pytest
from support import everyones, refused, run, world

import mpibridge as mb
from mpibridge._runtime import waiting

SCRIPT = """import numpy as np, mpibridge as mb
mb._runtime.waiting.PATIENCE = 0.1
u = mb.zeros(mb.slab((12, 4)), halo=1); rank = u.layout.comm.rank; plan = mb.fft.Plan(u.layout)
{}
{}
"""
THICK_HALO = "v = mb.zeros(mb.slab((4, 2**16)), halo=1)\n"


@pytest.mark.ranks(2, 3)
@pytest.mark.parametrize(
    "line",
    [
        "if rank == 0: u[7, 0] = 1",
        "if rank == 1: u[:, 0] = 1",
        "if rank == 0: u[7:8].fill(0)",
        "if rank == 0: np.negative(u[1:], out=u[1:])",
        "row = u[7]\nif rank == 0: row += 1",
        "u[rank] = 1",
    ],
)
def test_a_write_on_some_ranks_is_an_error_by_the_next_collective_call(line):
    u = mb.zeros(mb.slab((8, 8)))
    exec(line, {"np": np, "u": u, "rank": world().rank})
    with refused(RuntimeError, "out of step before sum"):
        u.sum()


@pytest.mark.ranks(2, 3)
def test_slices_that_differ_are_refused_by_a_reduction():
    u, rank = mb.zeros(mb.slab((8, 8))), world().rank
    for view in (u[rank : rank + 2], u[u.layout.slices], mb.ones(mb.slab(99))[rank : rank + 2]):
        with refused(ValueError, "differs between ranks"):
            view.sum()


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("ranks", "first", "second", "said"),
    [
        (2, "if rank == 0: u[1:] - u[:-1]", "u[2:] - u[:-2]", "shifted slices at <string>, line 4"),
        (3, "if rank == 0: u[1:] - u[:-1]", "u.sum()", "in sum at <string>, line 5"),
        (3, "np.roll(u, rank + 1, 0)", "", "in numpy.roll at <string>, line 4"),
        (3, "u[4 * rank]", "u.sum()", "out of step"),
        (2, "if rank == 0: u.exchange_halo()", "u.sum()", "in exchange_halo at <string>, line 4"),
        (2, "if rank == 1: plan.forward(u)", "u.sum()", "in a plan's forward at <string>, line 4"),
        (2, THICK_HALO + "if rank == 0: v.exchange_halo()", "u.sum()", "rank 1 called sum"),
        (2, "if rank == 0: u[7, 0] = 1", "", "has finished out of step"),
    ],
)
def test_ranks_that_wait_for_each_other_end_the_job(ranks, first, second, said):
    job = run(ranks, "-c", SCRIPT.format(first, second))
    assert job.returncode != 0 and said in job.stderr, job.stderr


@pytest.mark.ranks(3)
def test_a_rank_that_is_only_slow_is_no_fault(monkeypatch):
    monkeypatch.setattr(waiting, "PATIENCE", 0)
    u = mb.ones(mb.slab(9))
    for step in range(6):
        time.sleep(0.02 * (world().rank == step % 3))
        u[1:] += u[:-1]
        u[0] = 1
        if step % 2:
            u.max()
    assert everyones(u[8]) == [64] * 3


@pytest.mark.ranks(2, 3)
@pytest.mark.parametrize(
    "line",
    ["u.exchange_halo()", "plan.forward(u)", "u.sum()", "u[1:] - u[:-1]", "np.roll(u, 1, 0)"],
)
def test_checking_finds_fields_that_the_ranks_take_in_different_orders(
    line, monkeypatch, new_world
):
    monkeypatch.setenv("MPIBRIDGE_CHECK", "1")
    new_world()
    plan = mb.fft.Plan(mb.slab((6, 4)))
    fields = [mb.zeros(plan.layout, halo=1) for _ in range(2)]
    for u in fields:
        eval(line, {"np": np, "plan": plan, "u": u})
    with refused(ValueError, r"parts of different arrays.*sorted\(names\)"):
        eval(line, {"np": np, "plan": plan, "u": fields[world().rank == 1]})
