"""Shared memory and messages, for transforms and for `redistribute`."""

import collections
import shutil

import numpy as np
import pytest
import scipy.fft
from support import (
    STOPPED_CLOCK,
    draw_layout,
    draw_shape,
    every_backend,
    everyones,
    refused,
    run,
    same,
    sample,
    spread,
    treat_as_large,
    world,
)

import mpibridge as mb
from mpibridge._transport import messages, mover, shared, shared_memory

on_the_cpu = pytest.mark.backends("cpu")
SHAPE = (48, 45, 50)
"""Large enough for generated code and, on up to three ranks, for shared memory."""


@pytest.fixture
def sent(monkeypatch):
    """The bytes that this rank has sent to each peer."""
    counts, start = collections.Counter(), messages.Transfer.start

    def counting(transfer):
        for peer, data, _ in transfer._outgoing:
            counts[peer] += data.nbytes
        return start(transfer)

    monkeypatch.setattr(messages.Transfer, "start", counting)
    return counts


@every_backend
@on_the_cpu
@pytest.mark.ranks(2, 3, 4)
@pytest.mark.parametrize("split", [mb.slab, mb.pencil])
def test_every_transport_gives_the_same_bits(monkeypatch, new_world, sent, split):
    treat_as_large(monkeypatch)
    a, results = sample(SHAPE), []
    for transport, node_size in (("mpi", 1), ("shared", 4), ("shared", 2), ("auto", 1)):
        monkeypatch.setenv("MPIBRIDGE_TRANSPORT", transport)
        new_world(node_size)
        plan = mb.fft.Plan(split(SHAPE))
        sent.clear()
        uh = plan.forward(spread(a, plan.layout))
        results.append((uh.local.tobytes(), plan.inverse(uh).local.tobytes()))
        assert all(peer // node_size != world().rank // node_size for peer in sent)
        assert ("Transport: shared" in plan.explain()) == (transport == "shared")
        assert node_size > 1 or sum(sent.values()) > 0
    same(uh, scipy.fft.rfftn(a))
    assert len(set(results)) == 1


@every_backend
@pytest.mark.backends("cpu", "staged")
@pytest.mark.ranks(2, 3, 4)
@pytest.mark.parametrize("node_size", [2, 4])
def test_drawn_moves_and_transforms_through_shared_memory(
    backend, monkeypatch, new_world, sent, node_size
):
    treat_as_large(monkeypatch)
    monkeypatch.setattr(mover, "MOST_ROOM", {"cpu": 400, "gpu": 400})
    monkeypatch.setenv("MPIBRIDGE_TRANSPORT", "shared")
    new_world(node_size)
    rng = np.random.default_rng(node_size)
    for seed in range(25 if backend == "cpu" else 8):
        a = sample(draw_shape(rng, least_ndim=2), rng.choice(["i1", "f4", "c16"]), seed)
        u = spread(a, draw_layout(rng, a.shape))
        same(u.redistribute(draw_layout(rng, a.shape)), a)
        same(mb.fft.fftn(u), scipy.fft.fftn(a))
    assert all(peer // node_size != world().rank // node_size for peer in sent)


@every_backend
@pytest.mark.backends("cpu", "staged")
@pytest.mark.ranks(2)
def test_a_plan_follows_the_window_when_a_larger_one_moves_it(new_world):
    new_world()
    a = sample(SHAPE)
    plan = mb.fft.Plan(mb.slab(SHAPE))
    assert "Transport: shared" in plan.explain()
    before = plan.forward(spread(a))
    mb.fft.Plan(mb.slab((400, *SHAPE[1:])), axes=[0]).forward(mb.ones(mb.slab((400, *SHAPE[1:]))))
    same(plan.forward(spread(a)), before.gather(None), 0)


@every_backend
@pytest.mark.backends("cpu", "staged")
@pytest.mark.ranks(2)
def test_the_windows_of_freed_communicators_do_not_pile_up():
    counts = []
    for _ in range(4):
        comm = world().Dup()
        mb.fft.Plan(mb.slab(SHAPE, comm=comm))
        comm.Free()
        counts.append(len(shared._work_spaces))
    assert len(set(counts)) == 1


@every_backend
@on_the_cpu
@pytest.mark.ranks(2, 3)
@pytest.mark.parametrize("when", ["before", "meanwhile", "in MPI"])
def test_short_shared_memory_means_messages(monkeypatch, new_world, when):
    from mpi4py import MPI

    def run_out(_):
        raise OSError("shared memory ran out")

    class Refusing(MPI.Win):
        def Allocate_shared(*_):
            raise MPI.Exception(MPI.ERR_NO_MEM)

    new_world()
    if when == "in MPI":
        monkeypatch.setattr(MPI, "Win", Refusing)
    elif world().rank == 1 and when == "before":
        usage = shutil.disk_usage("/")._replace(free=2**24)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
        monkeypatch.setattr(shared_memory, "FOLDER", "/")
    elif world().rank == 1:
        monkeypatch.setattr(shared_memory, "claim", run_out)
    reason = {"before": "has 16 MiB free", "meanwhile": "ran out", "in MPI": "MPI refuses"}[when]
    a, plan = sample(SHAPE), mb.fft.Plan(mb.slab(SHAPE))
    assert "Transport: mpi" in plan.explain() and reason in plan.explain()
    same(plan.forward(spread(a)), scipy.fft.rfftn(a))
    same(spread(a).redistribute(mb.slab(SHAPE, 1)), a)
    monkeypatch.setenv("MPIBRIDGE_TRANSPORT", "shared")
    with refused(RuntimeError, f"MPIBRIDGE_TRANSPORT is 'shared', but .*{reason}"):
        mb.fft.Plan(mb.slab(SHAPE))


def test_pages_that_cannot_be_had_raise_instead_of_killing(tmp_path):
    """A mapping past the end of its file gives SIGBUS, as one in a full tmpfs does."""
    segment = np.memmap(tmp_path / "segment", np.uint8, "w+", shape=2**22)
    (tmp_path / "segment").write_bytes(bytes(2**20))
    with pytest.raises(OSError, match="ran out after 1 MiB"):
        shared_memory.claim(segment)


@every_backend
@on_the_cpu
@pytest.mark.ranks(2)
def test_ranks_must_ask_for_the_same_transport(monkeypatch):
    u = mb.zeros(mb.slab(SHAPE))
    for call in (mb.fft.rfftn, lambda u: u.redistribute(u.layout)):
        with refused(ValueError, "MPIBRIDGE_TRANSPORT"), monkeypatch.context() as patch:
            patch.setenv("MPIBRIDGE_TRANSPORT", ["mpi", "shared"][world().rank])
            call(u)
    assert everyones(1) == [1, 1]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("absence", "message"),
    [("sys.exit()", "has finished"), ("time.sleep(600)", "MPIBRIDGE_TIMEOUT")],
)
def test_a_rank_that_leaves_or_stalls_is_noticed(absence, message):
    code = f"""{STOPPED_CLOCK}
import sys, mpibridge as mb
plan = mb.fft.Plan(mb.slab((8, 8, 8)))
assert "Transport: shared" in plan.explain()
u = mb.ones(plan.layout)
plan.forward(u)
if u.layout.comm.rank: {absence}
if {"sleep" in absence}: start_clock()
plan.forward(u)
"""
    job = run(2, "-c", code, env={"MPIBRIDGE_TRANSPORT": "shared", "MPIBRIDGE_TIMEOUT": "0.5"})
    assert job.returncode != 0 and message in job.stderr
