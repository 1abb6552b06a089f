"""What only a GPU can get wrong: streams, pools, and copies."""

import functools

import emulator
import numpy as np
import pytest
from support import every_backend, on_device, on_gpus, same, sample, spread, world

import mpibridge as mb
from mpibridge import _device
from mpibridge._transport import messages


@pytest.mark.sweep
@every_backend
@on_gpus
@pytest.mark.ranks(2)
@pytest.mark.parametrize("named", [False, True])
def test_send_waits_for_a_stream_that_is_no_longer_current(named):
    data = on_device(np.zeros(2**20))
    if world().rank == 0:
        with _device.cupy().cuda.Stream(non_blocking=True) as stream:
            for _ in range(20):
                data += 1
        mb.mpi.Send(data, 1, stream=stream if named else None)
    else:
        mb.mpi.Recv(data, 0)
        with _device.cupy().cuda.Stream(non_blocking=True):
            same(data, np.full(2**20, 20.0))


@every_backend
@on_gpus
@pytest.mark.ranks(4)
def test_round_trips_with_no_read_on_the_host_between(monkeypatch):
    monkeypatch.setattr(messages, "STAGED_BYTES", 256)
    a = sample((8, 6, 10))
    u = spread(a, mb.pencil(a.shape))
    plan = mb.fft.Plan(u.layout)
    with _device.cupy().cuda.Stream(non_blocking=True):
        for _ in range(10):
            u = plan.inverse(plan.forward(u)) + 1
        same(u, a + 10)


@every_backend
@on_gpus
@pytest.mark.ranks(2)
def test_one_plan_on_two_streams():
    arrays = [sample((6, 4, 4), seed=seed) for seed in (0, 1)]
    spectra = [spread(np.fft.rfftn(a), mb.slab((6, 4, 3), 1)) for a in arrays]
    plan, results = mb.fft.Plan(mb.slab((6, 4, 4))), []
    for uh in spectra:
        with _device.cupy().cuda.Stream(non_blocking=True):
            results.append(plan.inverse(uh))
    results[0].local.device.synchronize()
    for got, expected in zip(results, arrays, strict=True):
        same(got, expected)


@every_backend
@on_gpus
@pytest.mark.ranks(2)
def test_memory_from_the_asynchronous_pool(request):
    cuda, a, other = _device.cupy().cuda, sample((4, 6)), 1 - world().rank
    if world().rank == 0:
        request.addfinalizer(functools.partial(cuda.set_allocator, cuda.get_allocator()))
        cuda.set_allocator(cuda.malloc_async)
    mb.mpi.Sendrecv(on_device(a), other, recvbuf=(got := on_device(0 * a)))
    same(got, a)
    same(spread(a).redistribute(mb.slab(a.shape, 1)), a)


@every_backend
@on_gpus
@pytest.mark.ranks(1, 2)
def test_moving_between_devices():
    a = sample((4, 3))
    u = spread(a)
    v = u.to("cpu")
    assert (u.device, u.xp.__name__, v.device, v.to("auto").device) == ("gpu", "cupy", "cpu", "gpu")
    same(v, a)
    same(v.to("gpu") + on_device(a), 2 * a)
    same(on_device(a) * u, a * a)
    same(v + on_device(a), 2 * a)
    with pytest.raises(ValueError, match=r"\.to"):
        u + v
    with pytest.raises(ValueError, match=r"\.to"):
        mb.fft.Plan(u.layout).forward(v)


@every_backend
@pytest.mark.backends("direct")
@pytest.mark.ranks(2)
def test_the_direct_path_stages_nothing_and_waits_no_more_than_it_must(emulated):
    u = spread(sample((6, 4, 4)))
    plan, other = mb.fft.Plan(u.layout), 1 - world().rank
    with emulator.counting() as activity:
        plan.inverse(plan.forward(u))
    assert activity.waits == ["event"] * 2
    assert {direction for direction, _ in activity.copies} <= {"device"}
    got = emulated.empty(u.local.shape)
    with emulator.counting() as activity:
        mb.mpi.Sendrecv(u.local, other, recvbuf=got, stream=emulated.cuda.get_current_stream())
    assert (set(activity.waits), activity.copies, activity.launches) == ({"stream"}, [], [])


@every_backend
@on_gpus
@pytest.mark.ranks(1)
def test_a_wrapped_block_stays_on_its_own_gpu(emulated):
    a = sample((4, 6))
    own = mb.ones(mb.slab(a.shape))
    with emulated.cuda.Device(1):
        block = emulated.asarray(a)
    u = mb.DistArray(block, own.layout)
    results = [u * 2 + a, u.copy(), u.cumsum(0), mb.fft.rfftn(u), np.where(u > 0, u, 0), u[1]]
    assert {getattr(result, "local", result).device.id for result in results} == {1}
    same(results[3], np.fft.rfftn(a))
    same(u.var(), a.var())
    with pytest.raises(ValueError, match="different GPUs"):
        u + own


@pytest.mark.ranks(2)
def test_ranks_that_disagree_all_stage(monkeypatch, emulated):
    monkeypatch.setenv("MPIBRIDGE_CUDA_AWARE", str(world().rank))
    comm, a = world().Dup(), sample((4, 4))
    u = mb.scatter(a, mb.slab(a.shape, comm=comm), device="gpu")
    same(mb.fft.rfftn(u), np.fft.rfftn(a))
    monkeypatch.setenv("MPIBRIDGE_CUDA_AWARE", str(1 - world().rank))
    with pytest.raises(RuntimeError, match="too late"):
        mb.fft.rfftn(u)
    comm.Free()


@every_backend
@pytest.mark.ranks(2)
def test_a_halo_arrives_while_its_sender_is_still_in_the_body():
    u = mb.ones(mb.slab((4, 3)), halo=1)
    with u.exchanging_halo():
        if world().rank == 1:
            world().recv(source=0)
    if world().rank == 0:
        world().send(None, 1)
    same(u.padded, np.ones((4, 5)))
