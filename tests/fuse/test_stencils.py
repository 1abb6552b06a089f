"""Fused time steps: their values beside NumPy's, and their loops, messages and memory."""

import collections
import gc
import re
import tracemalloc
import types
import weakref

import emulator
import numpy as np
import pytest
from support import capped, every_backend, refused, same, sample, spread, world

import mpibridge as mb
from mpibridge import _runtime, _transport
from mpibridge._fuse import drafting, scheduling

pytestmark = [every_backend, pytest.mark.backends("cpu", "staged")]

SHAPE = (7, 6, 5)
INNER = (slice(1, -1),) * 3
VELOCITIES = [(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)]


def laplacian(u):
    return sum(np.roll(u, step, axis) for axis in range(u.ndim) for step in (1, -1)) - 6 * u


def heat(u, v):
    around = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
    u[INNER] += 0.1 * (around + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2] - 6 * u[INNER])


def wave(u, old):
    old[...] = 2 * u - old + 0.1 * laplacian(u)


def staggered(p, v):
    v[1:-1] -= 0.1 * (p[1:] - p[:-1])
    p[:-1] -= 0.1 * np.diff(v[:-1], axis=0)
    return abs(v).max()


def reaction_diffusion(u, v):
    du, dv = laplacian(u) - u * v, laplacian(v) + u * v
    u += 0.1 * du
    v += 0.1 * dv


def corners(u, v):
    wide = np.pad(u, 1, "wrap") * np.pad(v, 1, "edge")
    v[...] = wide[2:, 2:, 1:-1] + wide[:-2, :-2, 1:-1] + wide[2:, :-2, 1:-1] + wide[1:-1, 1:-1, 2:]


def biharmonic(u, v):
    v[...] = laplacian(laplacian(u))


def swap_around_walls(u, v):
    new = u + np.roll(v, 1, 0)
    u[0], u[-1] = u[1], 0
    v[...] = new


def jacobi(u, f):
    new = (u[2:] + u[:-2] - f[1:-1]) / 2
    change = abs(new - u[1:-1]).max()
    u[1:-1] = new
    return change


def red_black(u, f):
    u[1:-1:2] = (u[:-2:2] + u[2::2] - f[1:-1:2]) / 2


def with_zeros(u, v):
    rate = np.zeros_like(u)
    rate[1:-1] = v[2:] - v[:-2]
    u += rate


def masks(u, v):
    low = u < 0
    u[low] = 2 * v[low]
    v[:, u[0] > 0] *= -1
    return u[low].sum(), u[low].any()


def reductions(u, v):
    u -= u.mean()
    counts = (v > 0).sum(), (v > 0).mean(), (v > 0).all(), v.astype("i1").sum(), np.amin(v)
    return *counts, v.astype("f4").mean(), (u * 1j).sum(), v[3].max(), v[3, 2, 1]


def parts(u, v):
    z = u + 1j * v
    real = z.real
    z[1:].imag = u[:-1]
    real += np.roll(z.imag, 1, 1)
    return z


def not_compiled(u, v):
    inner, total = u[1:], v + 1
    last, chosen = total[-1], v[v > 0]
    inner += np.cumsum(v, axis=0)[:-1]
    total[...] = u.T.copy().T / u.std()
    np.add(u, 1, out=u, where=v > 0)
    v[[0, 2]] = last
    v += np.concatenate(collections.namedtuple("Pair", "a b")(u[:2], u[2:]))
    return (
        np.gradient(total, axis=0) + inner.sum(axis=1, keepdims=True).max(),
        2 * chosen,
        u[u > 0].min(),
    )


STEPS = {
    heat: (1, 0),
    wave: (1, 0),
    staggered: (2, 0),
    reaction_diffusion: (1, 0),
    corners: (1, 0),
    biharmonic: (2, 1),
    swap_around_walls: (1, 0),
    jacobi: (1, 0),
    red_black: (1, 0),
    with_zeros: (1, 0),
}
"""Each with its numbers of loops and of stored intermediates."""


def arguments(step, layout):
    layouts = layout, layout.staggered(0) if step is staggered else layout
    theirs = [sample(x.shape, seed=seed) for seed, x in enumerate(layouts)]
    return list(map(spread, theirs, layouts)), theirs


def compare(step, ours, theirs):
    got, expected = mb.fuse(step)(*ours), step(*theirs)
    got, expected = (x if isinstance(x, tuple) else (x,) for x in (got, expected))
    for result, wanted in zip([*got, *ours], [*expected, *theirs], strict=True):
        if np.isscalar(wanted) or wanted is None:
            assert type(result) is type(wanted)
            assert result == pytest.approx(wanted, abs=1e-6)
        else:
            same(result, wanted)


@pytest.mark.ranks(1, 3, 4)
@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("step", [*STEPS, masks, reductions, parts, not_compiled])
def test_numpys_result(step):
    for layout in (mb.slab(SHAPE), mb.pencil(SHAPE)):
        compare(step, *arguments(step, layout))


@pytest.mark.sweep
@pytest.mark.ranks(2)
@pytest.mark.backends("cpu")
@pytest.mark.usefixtures("compiling")
@pytest.mark.parametrize("step", [heat, wave, corners, red_black, jacobi])
def test_compiled(step):
    ours, theirs = arguments(step, mb.slab(SHAPE))
    assert "Step by step" not in mb.fuse(step).explain(*ours)
    compare(step, ours, theirs)


@pytest.mark.ranks(2)
@pytest.mark.backends("cpu")
@pytest.mark.parametrize("step", STEPS)
def test_loops_and_stored_intermediates(step):
    ours, theirs = arguments(step, mb.slab(SHAPE))
    text = mb.fuse(step).explain(*ours)
    assert (text.count("Loop "), text.count("Stored intermediate")) == STEPS[step], text
    for u, a in zip(ours, theirs, strict=True):
        same(u, a)


@pytest.mark.ranks(1, 3)
@pytest.mark.parametrize("streams_first", [True, False])
def test_lattice_boltzmann(streams_first):
    def stream(f):
        return np.stack([np.roll(part, c, (0, 1)) for part, c in zip(f, VELOCITIES, strict=True)])

    def collide(f, solid):
        density, new = f.sum(axis=0), np.empty_like(f)
        u = sum(x * part for (x, _), part in zip(VELOCITIES, f, strict=True)) / density
        for i, (x, _) in enumerate(VELOCITIES):
            new[i] = f[i] - 0.8 * (f[i] - density * (1 + 3 * x * u) / 9)
        for i in range(9):
            new[i, solid] = f[8 - i, solid]
        return new

    def step(f, solid):
        f[...] = collide(stream(f), solid) if streams_first else stream(collide(f, solid))

    theirs = [5 + sample((9, 8, 6)), sample((8, 6), bool)]
    ours = [spread(theirs[0], mb.slab((9, 8, 6), 1)), spread(theirs[1])]
    if streams_first:
        text = mb.fuse(step).explain(*ours)
        assert (text.count("Loop "), text.count("Stored intermediate")) == (1, 0)
    compare(step, ours, theirs)


@pytest.mark.ranks(3, 4)
def test_one_message_to_each_neighbour_and_no_reduction(monkeypatch):
    layout, sent = mb.slab((16, 96, 96)), []
    u, v, start = mb.ones(layout), mb.ones(layout), _transport.Transfer.start

    def noted(transfer):
        sent.extend(part.peer for part in transfer._outgoing)
        return start(transfer)

    with monkeypatch.context() as patch:
        patch.setattr(u.layout._group, "transport", "mpi")
        patch.setattr(_transport.Transfer, "start", noted)
        patch.delattr(_runtime.Group, "agree")
        mb.fuse(reaction_diffusion)(u, v)
    rank, size = world().rank, world().size
    assert sorted(sent) == sorted([(rank - 1) % size, (rank + 1) % size])


@pytest.mark.ranks(3)
def test_explain():
    u, v = mb.ones(mb.slab((9, 4, 4))), mb.ones(mb.slab((9, 4, 4)))
    text = mb.fuse(lambda a, b: corners(a, b) or np.sort(b)).explain(u, v)
    assert "Computes b from a, b, at 9 x 4 x 4 points" in text
    assert "1 x 4 x 4 of a" in re.search(f"from rank {(world().rank + 1) % 3}: .*", text)[0]
    assert "numpy.sort is not compiled" in text
    same(v, np.ones(v.shape))
    for write in (lambda: v.fill(0), lambda: mb.fuse(heat)(v, None)):
        assert "captured" in mb.fuse(lambda u, write: write()).explain(u, write)
    same(v, np.ones(v.shape))
    assert "read at 7 offsets" in mb.fuse(biharmonic).explain(u, v)


@pytest.mark.ranks(1, 2)
@pytest.mark.backends("cpu")
@pytest.mark.usefixtures("compiling")
def test_a_call_that_repeats_is_not_planned_again(monkeypatch):
    fused = mb.fuse(lambda u, v, dt, n: u.__iadd__(dt * np.roll(v, 1, 0) + n))
    (u, v), (a, b) = arguments(wave, mb.slab(SHAPE))
    assert fused(u, v, 0.5, 1) is u
    monkeypatch.delattr(scheduling, "loops_of")
    monkeypatch.delattr(drafting.Draft, "read")
    fused(v, u, 0.25, 100)
    a += 0.5 * np.roll(b, 1, 0) + 1
    same(v, b + 0.25 * np.roll(a, 1, 0) + 100)


@pytest.mark.ranks(1, 2, 3)
def test_an_argument_under_another_name():
    def step(u, box):
        u[1:] += u[:-1]
        total = box.u.sum() + box.inner.max()
        if isinstance(box.v, mb.DistArray):
            box.v[1:] = 2 * u[:-1]
        else:  # NumPy gives us no say in an assignment to a plain array.
            np.multiply(2, u[:-1], out=box.v[1:])
        u[...] = box.inner.min()
        box.v += u
        total = total + u * box.v
        getattr(box.v, "local", box.v)[...] += 1
        return u + total + box.v

    results = []
    for u, v in arguments(wave, mb.slab(SHAPE)):
        box = types.SimpleNamespace(u=u, v=v, inner=u[2:])
        results.append((mb.fuse(step) if isinstance(u, mb.DistArray) else step)(u, box))
    same(*results)
    plain = [sample(SHAPE, seed=seed) for seed in (0, 1)]
    box = types.SimpleNamespace(u=plain[0], v=plain[1], inner=plain[0][2:])
    same(mb.fuse(step)(plain[0], box), results[1])


@pytest.mark.ranks(1, 2)
def test_results_are_views_of_what_they_are_views_of_in_numpy():
    def step(inner, v):
        inner += v[1:]
        return (new := 2 * inner), inner, inner[1:], v, new[:, 2:]

    (u, v), (a, b) = arguments(wave, mb.slab(SHAPE))
    given = u[1:]
    got, expected = mb.fuse(step)(given, v), step(a[1:], b)
    assert got[1] is given
    for number in (2, 3, 4):
        got[number][...] = expected[number][...] = number
    for result, wanted in zip([*got, u, v], [*expected, a, b], strict=True):
        same(result, wanted)


@pytest.mark.ranks(1, 3)
def test_indices_that_depend_on_values():
    chosen = sample(SHAPE, bool)
    each, captured = sample(chosen.sum()), {}

    def step(u, v):
        u[chosen] += each
        first = np.argmax(v[:, 0, 0])
        v[first : first + 1] = 9
        captured[type(v) is np.ndarray][u > 1] = 0
        return u[chosen] * each

    (u, v), (a, b) = arguments(wave, mb.slab(SHAPE))
    captured |= {False: v, True: b}
    compare(step, [u, v], [a, b])


@pytest.mark.ranks(1)
@pytest.mark.backends("cpu")
def test_an_operand_that_a_call_gives_back_may_still_change():
    def step(w):
        ramp = np.arange(10.0)
        product = np.broadcast_arrays(ramp, w)[0] * w
        ramp[:] = 0
        return product

    compare(step, [sample(10)], [sample(10)])


@pytest.mark.ranks(2)
@pytest.mark.backends("cpu")
def test_nothing_depends_on_the_garbage_collector():
    def step(u, v):
        cycle = [np.roll(u, 1, 0) - u]
        cycle.append(cycle)
        del cycle
        if world().rank == 0:
            [[] for _ in range(sum(gc.get_threshold()) * 2)]
        return np.cumsum(v, axis=0)

    compare(step, *arguments(step, mb.slab(SHAPE)))
    fused, scale = mb.fuse(lambda fields: np.cumsum(fields[0] * scale, axis=1) * 2), np.ones(5)
    gc.disable()
    try:
        u = mb.ones(mb.slab(SHAPE))
        reference, _ = weakref.ref(u), fused([u])
        del u
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.ranks(1, 3)
def test_arguments_that_overlap_in_other_ways():
    def step(z, real, flat):
        real[1:] += z.imag[:-1]
        z *= 2
        flat[...] = np.roll(flat, 1, 0)
        return z + real

    a = sample((6, 4, 2), complex)
    z = spread(a)
    compare(step, [z, z.real, z.reshape(6, 8)], [a, a.real, a.reshape(6, 8)])


@pytest.mark.ranks(1, 3)
def test_planes_and_reversals_that_were_made_outside():
    (u, _), (a, _) = arguments(wave, mb.slab(SHAPE))

    def step(u, plane):
        plane += 1
        u[1:] += u[0]

    mb.fuse(step)(u, u[0])
    step(a, a[0])
    mb.fuse(heat)(u[::-1], None)
    heat(a[::-1], None)
    same(u, a)
    with refused(RuntimeError, r"\.copy\(\)"):
        mb.fuse(lambda u, plane: (u.fill(0), u + plane)[1])(u, u[0])
    same(u, a)


@pytest.mark.ranks(1, 3)
def test_errors_are_numpys_and_write_nothing():
    u = mb.ones(mb.slab(SHAPE))
    for kind, bad in [
        (IndexError, lambda u: u[7]),
        (IndexError, lambda u: u[0, 0, 0, 0]),
        (ValueError, lambda u: u[1:] + u),
        (ValueError, lambda u: u.__setitem__(0, u[1:])),
        (ValueError, lambda u: np.roll(u, 1, 3)),
        (TypeError, lambda u: u.__iadd__(1j)),
        (TypeError, sum),
        (OverflowError, lambda u: u.astype("i1").fill(300)),
    ]:
        with refused(kind, None):
            mb.fuse(lambda u, bad: (u.fill(0), bad(u))[1])(u, bad)
    with refused(ValueError, "read-only"), u.window():
        mb.fuse(heat)(u, None)
    same(u, np.ones(SHAPE))


@pytest.mark.ranks(2, 3)
def test_ranks_that_disagree_get_an_error():
    u, rank = mb.ones(mb.slab(SHAPE)), world().rank
    with refused(RuntimeError, "out of step"):
        mb.fuse(lambda u: u[rank].fill(0))(u)
        u.sum()
    with refused(RuntimeError, "out of step"):
        mb.fuse(lambda u: u[:, rank:].sum())(u)


@pytest.mark.ranks(2)
@pytest.mark.backends("cpu")
def test_many_steps_in_one_function_take_linear_time():
    def steps(u, v):
        for _ in range(25):
            u = u + 0.05 * laplacian(u)
            heat(v, None)
        return u

    with capped(seconds=10):
        compare(steps, *arguments(steps, mb.slab(SHAPE)))


@pytest.mark.sweep
@pytest.mark.ranks(2)
@pytest.mark.backends("cpu")
@pytest.mark.parametrize("step", [heat, wave, staggered])
def test_a_step_allocates_no_block(step):
    layout = mb.slab((96, 64, 64))
    u, v = mb.ones(layout), mb.ones(layout.staggered(0) if step is staggered else layout)
    mb.fuse(step)(u, v)
    tracemalloc.start()
    mb.fuse(step)(u, v)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < u.local.nbytes / 50


@pytest.mark.ranks(4)
@pytest.mark.backends("cpu")
@pytest.mark.parametrize("make", [mb.slab, mb.pencil])
def test_an_update_in_place_keeps_a_few_planes(make):
    u = mb.empty(make((512, 256, 256)))
    size = re.search(
        r"buffers, of ([\d,]+) bytes", mb.fuse(lambda u: u.__iadd__(laplacian(u))).explain(u)
    )
    assert int(size[1].replace(",", "")) <= 6 * u.local[0].nbytes + 2**19


@pytest.mark.ranks(1)
@pytest.mark.backends("staged")
@pytest.mark.usefixtures("emulated")
def test_launches_on_a_gpu():
    with emulator.counting(run=False):
        u, old = (mb.empty(mb.slab((256,) * 3)) for _ in range(2))
        with emulator.counting() as activity:
            mb.fuse(wave)(u, old)
    assert activity.launches == ["mpibridge_fused"] * 3  # The inner box, and 26 where it wraps.
    assert activity.allocations == activity.copies == activity.waits == []
