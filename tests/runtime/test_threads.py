"""Threads, forks, and ranks that fall out of step."""

import contextlib
import threading

import numpy as np
import pytest
from support import everyones, output_of, run, same, sample, spread, world

import mpibridge as mb

TRANSFORMS = """
import sys, threading, numpy as np, mpibridge as mb
sys.setswitchinterval(1e-5)  # Threads then overlap even on a machine that has no core to spare.
comms = [mb.slab(1).comm{dup} for _ in range(4)]
wholes = [np.random.default_rng(i).random((64, 96)) for i in range(4)]
arrays = [mb.scatter(a, mb.slab(a.shape, comm=comm)) for a, comm in zip(wholes, comms)]
plan, outcomes, start = mb.fft.Plan(arrays[0].layout), [], threading.Barrier(4)
def work(a, u):
    start.wait()
    for _ in range(200):
        uh = {call}(u)
        outcomes.append(np.allclose(uh.local, np.fft.rfftn(a)[uh.layout.slices]))
threads = [threading.Thread(target=work, args=pair) for pair in zip(wholes, arrays)]
for thread in threads: thread.start()
for thread in threads: thread.join()
assert outcomes == [True] * 4 * 200
mb.print("right")
"""


@pytest.mark.sweep
@pytest.mark.parametrize("call", ["mb.fft.rfftn", "plan.forward"])
def test_threads_of_one_rank_take_turns(call):
    assert output_of(1, "-c", TRANSFORMS.format(dup="", call=call)).split() == ["right"]


RACE = """
import threading, mpibridge as mb
u = mb.ones(mb.slab((6, 6)))
comm, plan, refused = u.layout.comm.Dup(), mb.fft.Plan(u.layout), threading.Event()
def work():
    try:
        {call}(u)
    except RuntimeError as error:
        print(error, flush=True)
        refused.set()
threads = [threading.Thread(target=work) for _ in range(1 + (comm.rank == 0))]
if comm.rank == 0:  # One thread waits in the call for the other ranks, until the second is refused.
    for thread in threads: thread.start()
    refused.wait()
    comm.Barrier()
else:
    comm.Barrier()
    threads[0].start()
for thread in threads: thread.join()
"""


@pytest.mark.sweep
@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("call", ["mb.fft.rfftn", "plan.forward"])
def test_threads_that_race_on_several_ranks_get_an_error(ranks, call):
    job = run(ranks, "-c", RACE.format(call=call))
    assert job.stdout.count("two threads") >= 2  # Neither gets a result.


def test_threads_with_a_communicator_each_work_side_by_side():
    code = TRANSFORMS.format(dup=".Dup()", call="mb.fft.rfftn").replace("200", "20")
    assert output_of(2, "-c", code).split() == ["right"]


@pytest.mark.ranks(1, 2, 3)
def test_one_thread_after_another_and_operators_at_any_time():
    a, results = sample((6, 4)), []
    u = spread(a)
    for _ in range(2):
        worker = threading.Thread(target=lambda: results.append(mb.fft.rfftn(u)))
        worker.start()
        while worker.is_alive():
            u[:, 0] = (u * 1)[:, 0]
    for result in results:
        same(result, np.fft.rfftn(a))
    assert len(results) == 2


FORK = """
import os, numpy as np, mpibridge as mb
u = mb.random.normal(mb.slab((96, 96, 96)), seed=0)
plan = mb.fft.Plan(u.layout, workers=2, effort="estimate")
uh = plan.forward(u)
if (child := os.fork()) == 0:
    try:
        said = "right" if np.array_equal(plan.forward(u).local, uh.local) else "WRONG"
    except RuntimeError as error:
        said = str(error).split()[3]
    os.write(1, said.encode() + b"\\n")
    os._exit(0)
os.waitpid(child, 0)
plan.forward(u)
"""


@pytest.mark.sweep
@pytest.mark.parametrize(("ranks", "said"), [(1, "right"), (2, "forked"), (3, "forked")])
def test_a_forked_child_runs_a_plan_with_workers(ranks, said):
    assert output_of(ranks, "-c", FORK).split() == [said] * ranks


WINDOW = """
import sys, time, mpibridge as mb
u = mb.ones(mb.slab(6))
comm = u.layout.comm
with u.window():
    if comm.rank == comm.size - 1:
        {leave}
    {others}
"""


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("ranks", "leave", "others"),
    [
        (1, "1 / 0", "u.sum()"),
        (2, "1 / 0", "u.sum()"),
        (3, "1 / 0", "comm.Barrier()"),
        (3, "sys.exit(3)", "u.sum()"),
        (2, "sys.exit(0)", "comm.Barrier()"),
        (2, "raise SystemExit(3)", "pass"),
        (3, "u.sum()", "pass"),
    ],
)
def test_a_rank_that_leaves_a_window_ends_the_job(ranks, leave, others):
    assert run(ranks, "-c", WINDOW.format(leave=leave, others=others)).returncode


@pytest.mark.ranks(2, 3)
@pytest.mark.parametrize("others", ["sum", "barrier", "nothing"])
def test_a_job_that_catches_the_error_goes_on(others):
    u, last = mb.zeros(mb.slab(6)), world().rank == world().size - 1

    def fail_in_a_window():
        with u.window():
            if last:
                raise KeyError("mine")
            {"sum": u.sum, "barrier": world().Barrier, "nothing": int}[others]()

    with pytest.raises(RuntimeError if others == "sum" and not last else KeyError):
        fail_in_a_window()
    if last and others == "barrier":
        world().Barrier()
    with u.window() as w:
        w.add(0, 1)
    assert u.sum() == world().size


@pytest.mark.ranks(1, 2, 3)
@pytest.mark.parametrize("caught", ["between", "outside"])
def test_an_error_in_nested_windows_leaves_the_ranks_in_step(caught):
    u, v = mb.zeros(mb.slab(6)), mb.zeros(mb.slab(6))

    def catching(place):
        return pytest.raises(KeyError) if place == caught else contextlib.nullcontext()

    with catching("outside"), u.window(), catching("between"), v.window():
        if world().rank == world().size - 1:
            raise KeyError("mine")
    with u.window() as w:
        w.add(0, 1)
    assert u.sum() == world().size


def test_a_window_that_ended_in_an_error_is_freed_at_the_end():
    code = """import atexit
atexit.register(lambda: print(bool(memory), end=""))
import contextlib, mpibridge as mb
with contextlib.suppress(KeyError), mb.ones(mb.slab(6)).window() as w:
    memory = w._window
    raise KeyError"""
    assert output_of(2, "-c", code) == "False" * 2


@pytest.mark.ranks(2)
def test_threads_may_assign_in_any_order():
    u = mb.zeros(mb.slab(6))
    for row in range(6)[:: 1 - 2 * world().rank]:
        worker = threading.Thread(target=u.__setitem__, args=(row, row))
        worker.start()
        worker.join()
    assert u.sum() == 15


@pytest.mark.ranks(1, 2, 3)
def test_no_message_hangs_on_one_ranks_cache_of_plans():
    a = sample(101, complex)
    for _ in range(2):
        same(mb.fft.fftn(spread(a)), np.fft.fftn(a))
        for n in range(2, 10) if world().rank == 0 else ():
            mb.fft.fftn(mb.ones(mb.slab((n, 2), comm=mb._runtime.mpi().COMM_SELF)))


@pytest.mark.sweep
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_an_estimated_plan_gives_the_same_bits_after_a_measured_one(ranks):
    code = """
import sys, zlib, mpibridge as mb
u = mb.random.normal(mb.slab((24, 24, 24)), seed=0)
for effort in sys.argv[1:]:
    uh = mb.fft.Plan(u.layout, effort=effort).forward(u)
mb.print(zlib.crc32(uh.gather(None)))
"""
    alone = output_of(ranks, "-c", code, "estimate")
    assert output_of(ranks, "-c", code, "measure", "estimate") == alone


@pytest.mark.ranks(2, 3)
def test_checking_compares_what_ranks_otherwise_trust(monkeypatch):
    monkeypatch.setenv("MPIBRIDGE_CHECK", "1")
    comm, rank = world().Dup(), world().rank
    u = mb.zeros(mb.slab((8, 8), comm=comm))
    single = u.astype("f4")
    plans = [mb.fft.Plan(u.layout, norm=norm) for norm in ("ortho", "forward")]
    for kind, said, call in [
        (ValueError, "the index differs", lambda: u.__setitem__((rank, 0), 1)),
        (ValueError, "the value differs", lambda: u.__setitem__((7, 0), rank)),
        (ValueError, "the value differs", lambda: u.__setitem__(u == 0, rank)),
        (ValueError, "the index differs", lambda: u[:, rank]),
        (ValueError, "operand 2 differs", lambda: u * (0.1 * rank)),
        (ValueError, "operand 3 differs", lambda: np.clip(u, 0, np.array(rank))),
        (ValueError, "the plan differs", lambda: plans[rank % 2].forward(u)),
        (TypeError, "dtype", lambda: plans[0].forward(single if rank else u)),
        (
            RuntimeError,
            "called an assignment while",
            lambda: u.sum() if rank else u.__setitem__((7, 0), 1),
        ),
        (ValueError, "no halo", u.exchange_halo),
    ]:
        with pytest.raises(kind, match=said):
            call()
    u[1:-1] += 1
    assert everyones(plans[0].inverse(plans[0].forward(u)).sum().round()) == [48] * comm.size
    comm.Free()


@pytest.mark.sweep
@pytest.mark.parametrize("ranks", [2, 3])
def test_checking_finds_a_write_on_one_rank_only(ranks):
    code = """import mpibridge as mb
u = mb.zeros(mb.slab((8, 8)))
if u.layout.comm.rank == 0: u[7, 0] = 1"""
    job = run(ranks, "-c", code, env={"MPIBRIDGE_CHECK": "1"})
    assert job.returncode != 0
    assert "without calling an assignment" in job.stderr
