"""What we ask of a GPU, counted on the real CuPy at full size. Nothing is computed."""

import math

import emulator
import numpy as np
import pytest
from support import every_backend, everyones, same, sample, spread, world

import mpibridge as mb
from mpibridge import _device
from mpibridge._transport import ipc, messages, shared, staging

pytestmark = [every_backend, pytest.mark.backends("staged"), pytest.mark.usefixtures("emulated")]
CUBE = (512, 512, 512)


def counted_pair(layout, **options):
    plan = mb.fft.Plan(layout, **options)
    with emulator.counting(run=False):
        u, uh = mb.empty(layout), mb.empty(plan.spectral_layout, complex)
        with emulator.counting() as activity:
            plan.inverse(plan.forward(u, out=uh), out=u)
    return plan, activity, sum(activity.sizes) / uh.local.size


@pytest.mark.ranks(1)
def test_a_pair_on_one_gpu():
    _, activity, passes = counted_pair(mb.slab(CUBE))
    three_axes = "cuFFT of 3 axes"
    assert activity.launches == [three_axes, "mpibridge_copy", "mpibridge_hermitian", three_axes]
    assert 6 < passes < 7.01  # The Hermitian fix touches 2 of the 257 planes.
    assert activity.allocations == activity.copies == activity.waits == []


@pytest.mark.sweep
@pytest.mark.ranks(4)
@pytest.mark.parametrize(("split", "most"), [(mb.slab, 8), (mb.pencil, 10)])
@pytest.mark.parametrize("norm", ["backward", "ortho"])
def test_a_pair_on_four_gpus(new_world, split, most, norm):
    new_world()
    plan, activity, passes = counted_pair(split(CUBE), norm=norm)
    assert "Transport: shared" in plan.explain()
    assert 6 < max(everyones(passes)) < most + 0.05  # The pencils' blocks differ by one plane.
    assert activity.allocations == activity.copies == activity.waits == []
    assert activity.ranges[0] == "mpibridge: forward"
    assert "mpibridge: ifft of 512 points on axis 0" in activity.ranges


@pytest.mark.sweep
@pytest.mark.ranks(1, 4)
@pytest.mark.parametrize("transport", ["auto", "mpi"])
def test_cosine_transforms_stay_within_six_blocks(emulated, monkeypatch, new_world, transport):
    monkeypatch.setenv("MPIBRIDGE_TRANSPORT", transport)
    monkeypatch.setattr(messages.Transfer, "finish", lambda self: None)
    new_world()
    pool, layout = emulated.cuda.MemoryPool(), mb.slab(CUBE)
    block = math.prod(layout.local_shape) * 8
    shared = "Transport: shared" in mb.fft.Plan(layout, kinds=["dct2"] * 3).explain()
    with emulator.counting(run=False), emulated.cuda.using_allocator(pool.malloc):
        u = mb.empty(layout)
        uh = mb.fft.dctn(u)
        back = mb.fft.idctn(uh)
        assert back.shape == CUBE
        assert 3 < pool.total_bytes() / block + shared <= 6  # It has kept all that it gave out.
        mb.fft._functions.common._engine.cache_clear()


@pytest.mark.ranks(2)
@pytest.mark.backends("staged", "direct")
def test_a_round_is_sent_while_the_next_is_computed(monkeypatch):
    monkeypatch.setenv("MPIBRIDGE_TRANSPORT", "mpi")
    plan, queued = mb.fft.Plan(mb.slab(CUBE)), []
    with emulator.counting(run=False) as activity:
        note = lambda self: queued.append(activity.launches.count("mpibridge_copy"))  # noqa: E731
        monkeypatch.setattr(messages.Transfer, "finish", note)
        plan.forward(mb.empty(plan.layout))
    assert queued == [2, 3, 4, 5, 6, 7, 8, 8]
    assert activity.waits == []  # The host waits only in `finish`.


@pytest.mark.ranks(1)
@pytest.mark.parametrize("draw", [mb.random.uniform, mb.random.normal])
def test_a_random_field_is_one_launch(draw):
    with emulator.counting(run=False) as activity:
        draw(mb.slab(CUBE), seed=1)
    assert (len(activity.launches), len(activity.allocations), activity.copies) == (1, 1, [])


@pytest.mark.ranks(1)
@pytest.mark.parametrize("name", ["sum", "max", "any"])
def test_a_reduction_of_a_block_in_a_halo_is_spread_over_the_gpu(name):
    with emulator.counting(run=False):
        u = mb.empty(mb.slab((256,) * 3), halo=1)
        with emulator.counting() as activity:
            getattr(u, name)(keepdims=True)
    assert activity.sizes[0] > 132 * 1024  # The threads that an H100's multiprocessors can hold.
    assert max(activity.allocations) < u.local.nbytes / 100


@pytest.mark.ranks(1, 3)
@pytest.mark.parametrize("name", ["sum", "min", "all", "mean", "argmax"])
def test_a_scalar_waits_once(name):
    a = sample((7, 5))
    u = spread(a)
    with emulator.counting() as activity:
        got = getattr(u, name)()
    same(got, getattr(a, name)())
    assert len(activity.waits) == 1
    assert [way for way, _ in activity.copies if way != "device"] == ["download"]


@pytest.mark.ranks(2, 3)
def test_staging_pins_a_few_parts_and_copies_both_ways_at_once(emulated, monkeypatch):
    monkeypatch.setenv("MPIBRIDGE_TRANSPORT", "mpi")
    monkeypatch.setattr(messages, "STAGED_BYTES", 2**12)
    a = sample((96, 96, 8))
    u = spread(a)
    emulated.get_default_pinned_memory_pool().free_all_blocks()
    with emulator.counting() as activity:
        v = u.redistribute(mb.slab(a.shape, 1))
    same(v, a)
    parts = [size for way, size in activity.copies if way == "download"]
    assert len(parts) >= 8 * staging.BUFFERS
    assert np.count_nonzero(activity.pinned) <= 2 * (staging.BUFFERS + staging.COPIES) + 2
    # Each direction has its own stream, and the host never waits for all of one.
    pairs = {(way, s) for (way, _), s in zip(activity.copies, activity.copy_streams, strict=True)}
    assert len({stream for way, stream in pairs if way != "device"}) == 2
    assert set(activity.waits) == {"event"}


@pytest.mark.ranks(1, 4)
def test_a_vector_field_takes_no_more_passes_than_its_components(new_world):
    new_world()
    plan, _, single = counted_pair(mb.slab((256, 256, 256)))
    plan._runner._add((3,))  # Planning tries IPC, for which kernels must run.
    with emulator.counting(run=False):
        u = mb.empty(plan.layout.stacked(3))
        uh = plan.forward(u)
        with emulator.counting() as activity:
            plan.inverse(plan.forward(u, out=uh), out=u)
    assert sum(activity.sizes) / uh.local.size == pytest.approx(single, abs=0.01)
    assert activity.allocations == activity.copies == activity.waits == []


@pytest.mark.ranks(1, 2, 4)
@pytest.mark.parametrize("split", [mb.slab, mb.pencil])
@pytest.mark.parametrize("transport", ["auto", "mpi"])
def test_a_halo_exchange_takes_three_launches_at_most(monkeypatch, new_world, split, transport):
    monkeypatch.setenv("MPIBRIDGE_TRANSPORT", transport)
    new_world()
    u = mb.ones(split((64, 64, 32)), halo=1)
    u.exchange_halo()
    with emulator.counting() as activity:
        u.exchange_halo()
    assert 1 <= len(activity.launches) <= 3 and activity.allocations == []
    assert u.padded.min() == 1


@pytest.mark.ranks(2)
def test_every_move_of_a_large_array_stays_on_the_gpus(new_world):
    new_world()
    a = sample((48, 48, 48))
    u, v = spread(a), mb.empty(mb.slab(a.shape, 1))
    v[...] = u
    with emulator.counting() as activity:
        v[...] = u
        rolled, joined = np.roll(u, 1, 0), np.concatenate([u, v])
    assert activity.waits == [] and all(way == "device" for way, _ in activity.copies)
    same(rolled, np.roll(a, 1, 0))
    same(joined, np.concatenate([a, a]))


@pytest.mark.ranks(1)
@pytest.mark.parametrize(("ufunc", "most"), [(np.maximum, 25), (np.hypot, 40)])
def test_many_values_for_one_place_take_a_few_launches(ufunc, most):
    u, values = mb.zeros(mb.slab(3)), sample(400)
    with emulator.counting() as activity:
        ufunc.at(u, np.ones(400, int), values)
    assert len(activity.launches) <= most  # Most of them check the index.
    same(u, np.array([0, ufunc.reduce(values), 0]))


@pytest.mark.sweep
@pytest.mark.ranks(1, 4)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_pair_with_a_cosine_axis(new_world, axis):
    new_world()
    _, activity, passes = counted_pair(
        mb.slab(CUBE), kinds=np.roll(["dct2", "fft", "fft"], axis).tolist()
    )
    assert 9 < max(everyones(passes)) < 12.1  # The blocks differ by one plane.
    assert activity.allocations == activity.copies == activity.waits == []


@pytest.mark.ranks(3, 4)
def test_each_rank_begins_with_another_peer(monkeypatch, new_world):
    new_world()
    u, (rank, size) = mb.ones(mb.slab((48, 48, 64))), (world().rank, world().size)
    plan, launch, visits = mb.fft.Plan(u.layout), _device.Copier.__call__, []
    uh = plan.forward(u)
    segments = shared.work_space_of(u.layout._group, ipc.GpuWorkSpace).buffers

    def note(copier, sources, targets):
        peers = [
            buffer.peer
            for address in (*sources, *targets)
            for buffer, memory in segments.items()
            if buffer.peer is not None and 0 <= address - memory.data.ptr < memory.size
        ]
        visits.extend([peers] * bool(peers))
        launch(copier, sources, targets)

    monkeypatch.setattr(_device.Copier, "__call__", note)
    plan.inverse(plan.forward(u, out=uh))
    u.redistribute(mb.slab(u.shape, 1))
    assert visits == [[(rank + step) % size for step in range(1, size)]] * 3


@pytest.mark.ranks(1)
@pytest.mark.parametrize("name", ["sum", "max", "argmax"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [(CUBE, (0, 1)), (CUBE, (0, 2)), ((3, *CUBE), (1, 2, 3)), ((10**7 + 1, 3), 0), ((3, 10**7), 1)],
    ids=str,
)
def test_a_reduction_with_few_results_fills_the_gpu(name, shape, axes):
    with emulator.counting(run=False):
        u = mb.empty(mb.slab(shape))
        name = "min" if name == "argmax" and np.ndim(axes) else name
        with emulator.counting() as activity:
            getattr(u, name)(axes)
    pairs = zip(activity.launches, activity.blocks, strict=True)
    assert next(n for kernel, n in pairs if kernel.endswith(("sum", "max", "min"))) >= 512
    assert name == "argmax" or max(activity.allocations) < u.local.nbytes / 100


@pytest.mark.ranks(1)
def test_histograms_and_shells_add_in_shared_memory():
    plan = mb.fft.Plan(mb.slab((64, 64, 64)))
    with emulator.counting(run=False) as activity:
        u, uh = mb.empty(plan.layout), mb.empty(plan.spectral_layout, complex)
        np.histogram(u, 100, (0, 1))
        mb.spectral.shell_spectrum(uh, plan, np.arange(50))
    assert activity.launches.count("mpibridge_bins") == 2
    assert not [name for name in activity.launches if "scatter" in name or "bincount" in name]
