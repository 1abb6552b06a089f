"""The shared transport on GPUs: its values, its events, and falling back to messages."""

import emulator
import numpy as np
import pytest
import scipy.fft
from support import (
    draw_layout,
    draw_shape,
    every_backend,
    everyones,
    host,
    refused,
    same,
    sample,
    spread,
    treat_as_large,
    world,
)

import mpibridge as mb
from mpibridge import _device
from mpibridge._transport import ipc

pytestmark = [every_backend, pytest.mark.backends("staged")]
SHAPE = (6, 4, 4)


@pytest.fixture(autouse=True)
def sharing(backend, monkeypatch, new_world):
    monkeypatch.setenv("MPIBRIDGE_TRANSPORT", "shared")
    new_world()


@pytest.mark.ranks(2, 4)
@pytest.mark.parametrize("split", [mb.slab, mb.pencil])
def test_every_transport_gives_the_same_values(monkeypatch, new_world, split):
    treat_as_large(monkeypatch)
    a = sample((9, 8, 10))
    for transport, node_size in (("mpi", 4), ("shared", 4), ("shared", 2)):
        monkeypatch.setenv("MPIBRIDGE_TRANSPORT", transport)
        new_world(node_size)
        plan = mb.fft.Plan(split(a.shape), kinds=["fft", "dct2", "fft"], norm="forward")
        assert f"Transport: {transport}" in plan.explain() and "rounds" in plan.explain()
        uh = plan.forward(spread(a, plan.layout))
        same(uh, scipy.fft.rfftn(scipy.fft.dct(a, axis=1), axes=(0, 2)) / (2 * a.size))
        same(plan.inverse(uh), a)


@pytest.mark.ranks(2, 4)
@pytest.mark.parametrize("node_size", [2, 4])
def test_drawn_halos_equal_those_of_messages_on_the_cpu(new_world, node_size):
    new_world(node_size)
    rng = np.random.default_rng(node_size)
    for seed in range(10):
        shape = draw_shape(rng)
        layout = draw_layout(rng, shape)
        halo = {"halo": rng.integers(4, size=len(shape)), "periodic": rng.random(len(shape)) < 0.7}
        u, expected = (mb.zeros(layout, device=device, **halo) for device in ("gpu", "cpu"))
        for call in ("exchange_halo", "accumulate_halo"):
            expected.padded[...] = sample(u.padded.shape, seed=seed + world().rank)
            u.padded[...] = u.xp.asarray(expected.padded)
            getattr(u, call)()
            getattr(expected, call)()
            assert all(everyones(np.allclose(host(u.padded), expected.padded, 0, 1e-13)))


@pytest.mark.ranks(2)
def test_a_transform_may_run_while_a_halo_is_exchanged():
    a = sample(SHAPE)
    u = mb.zeros(mb.slab(SHAPE), halo=1)
    u[...] = a
    with u.exchanging_halo():
        uh = mb.fft.rfftn(u)
        u += 1
    same(uh, np.fft.rfftn(a))
    below = u.layout.slices[0].start - 1
    same(u.padded[0, 1:-1, 1:-1], a[below])


def work(name):
    """A function that moves an array's values between ranks, and what NumPy makes of them."""
    plan = mb.fft.Plan(mb.pencil(SHAPE, grid=(2, 2)) if name == "pencils" else mb.slab(SHAPE))
    if name == "redistribute":
        return plan.layout, lambda u: u.redistribute(mb.slab(SHAPE, 1)), np.copy
    return plan.layout, plan.forward, np.fft.rfftn


def is_right_in_the_worst_order(name, first, on_two_streams=False):
    """Two calls are queued. The `first` rank's GPU then runs as far ahead as its events allow."""
    cuda, (layout, ours, numpys) = _device.cupy().cuda, work(name)
    arrays = [sample(SHAPE, seed=seed) for seed in (0, 1)]
    inputs, results = [spread(a, layout) for a in arrays], []
    streams = [cuda.Stream(non_blocking=True) for _ in range(1 + on_two_streams)] * 2
    cuda.Device().synchronize()
    for u, stream in zip(inputs, streams, strict=False):
        with stream:
            results.append((work(name)[1] if on_two_streams else ours)(u))
    order = np.roll(range(world().size), -first)
    emulator.finish_in_turn(order, world().rank, lambda: everyones(None))
    return all(
        everyones(
            all(
                np.allclose(host(got.local), numpys(a)[got.layout.slices])
                for got, a in zip(results, arrays, strict=True)
            )
        )
    )


@pytest.mark.ranks(4)
@pytest.mark.parametrize(("name", "meetings"), [("slabs", 2), ("pencils", 4), ("redistribute", 2)])
def test_without_any_one_event_the_result_is_wrong(emulated, monkeypatch, name, meetings):
    assert all(is_right_in_the_worst_order(name, first) for first in (0, 3))
    wait_for, count = ipc._Segments.wait_for, 0

    def all_but_one(segments, peers):
        nonlocal count
        count += 1
        wait_for(segments, () if (count - 1) % meetings == dropped else peers)
        everyones(None)  # A rank that lags would wait for the peers' next events too.

    monkeypatch.setattr(ipc._Segments, "wait_for", all_but_one)
    for dropped in range(meetings):
        assert not all(is_right_in_the_worst_order(name, first) for first in range(4)), dropped
    assert count % meetings == 0


@pytest.mark.ranks(2)
def test_plans_on_two_streams_take_turns_in_the_work_space(emulated, monkeypatch):
    assert is_right_in_the_worst_order("redistribute", 0, on_two_streams=True)
    assert is_right_in_the_worst_order("slabs", 0, on_two_streams=True)
    monkeypatch.setattr(_device.StreamOrder, "__enter__", lambda self: None)
    assert not is_right_in_the_worst_order("redistribute", 0, on_two_streams=True)


@pytest.mark.ranks(3)
@pytest.mark.parametrize(
    ("function", "reason"),
    [
        ("malloc", "cudaErrorNotSupported"),
        ("ipcGetEventHandle", "cudaErrorNotSupported"),
        ("ipcOpenMemHandle", "cudaErrorNotSupported"),
        ("streamWaitEvent", "a test pattern from rank . did not reach rank 1"),
    ],
)
def test_if_one_rank_fails_all_fall_back(emulated, monkeypatch, function, reason):
    def fail(*_):
        if function != "streamWaitEvent":
            raise emulated.cuda.runtime.CUDARuntimeError(801)

    with monkeypatch.context() as patch:
        if world().rank == 1:
            patch.setattr(emulated.cuda.runtime, function, fail)
        if function == "streamWaitEvent" and world().rank != 1:  # Let the others look only later.
            patch.setattr(ipc._Segments, "wait_for", lambda *_: None)
            patch.setattr(ipc, "_copy", lambda *_: None)
            patch.setattr(np, "array_equal", lambda *_: True)
        with refused(RuntimeError, f"MPIBRIDGE_TRANSPORT is 'shared', but .*{reason}"):
            mb.fft.Plan(mb.slab(SHAPE))
    monkeypatch.setenv("MPIBRIDGE_TRANSPORT", "auto")
    a = sample((48, 45, 50))
    plan = mb.fft.Plan(mb.slab(a.shape))
    assert "Transport: mpi (staged through the host), because" in plan.explain()
    assert reason[:14] in plan.explain()
    same(plan.forward(spread(a)), np.fft.rfftn(a))


@pytest.mark.ranks(3)
def test_a_block_on_another_gpu_than_the_work_space_travels_by_messages(emulated, monkeypatch):
    a = sample((48, 45, 50))
    same(spread(a).redistribute(mb.slab(a.shape, 1)), a)
    own = emulated.cuda.Device().id
    with emulated.cuda.Device(1 - own if world().rank == 0 else own):
        u = spread(a)
        same(u.redistribute(mb.slab(a.shape, 1)), a)
        monkeypatch.setenv("MPIBRIDGE_TRANSPORT", "auto")
        plan = mb.fft.Plan(u.layout)
        assert "a rank has changed its GPU" in plan.explain()
        same(plan.forward(u), np.fft.rfftn(a))


@pytest.mark.ranks(2)
def test_the_emulator_refuses_to_free_what_a_peer_has_open(emulated):
    runtime = emulated.cuda.runtime
    mine = runtime.malloc(64)
    theirs = runtime.ipcOpenMemHandle(everyones(runtime.ipcGetMemHandle(mine))[1 - world().rank])
    everyones(None)
    with pytest.raises(AssertionError, match="another process has it open"):
        runtime.free(mine)
    everyones(None)
    runtime.ipcCloseMemHandle(theirs)
