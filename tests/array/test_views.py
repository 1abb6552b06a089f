"""Slices are views, and what cannot be one is a copy that behaves as a view or raises."""

import gc
import operator
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest
from support import (
    draw_layout,
    every_backend,
    every_count,
    everyones,
    host,
    refused,
    same,
    sample,
    spread,
    world,
)

import mpibridge as mb
from mpibridge import _runtime, _transport

pytestmark = every_backend
on_ranks = pytest.mark.ranks(1, 2, 3)


def on_both(program, a, layout=None):
    """Run a program on NumPy's array `u` and on ours, and compare all arrays that it leaves."""
    theirs, ours = ({"np": np, "u": u} for u in (a.copy(), spread(a, layout)))
    for names in (theirs, ours):
        exec(program, names)
    for name, expected in theirs.items():
        if isinstance(expected, np.ndarray) and not name.startswith("_"):
            same(ours[name], expected)


@on_ranks
def test_slices_follow_their_array():
    program = "left, right = u[:-2], u[2:]\nfor _ in 'ab': u[1:-1] = (left + right) / 2"
    on_both(program, np.array([0.0, 0, 8, 0, 0]))


@on_ranks
def test_writes_reach_the_array():
    for program in [
        "inner = u[1:-1]; inner += 4",
        "u[1:-1][u[1:-1] < 0] = 0",
        "np.add(u[2:], u[:-2], out=u[1:-1])",
        "u[1:] += u[:-1]",
        "u[:-1] *= u[1:]",
        "u[1:-1:2, 1:] -= u[2::2, :-1]",
        "np.divmod(u[1:], u[:-1], out=(u[:-1], np.zeros_like(u)[1:]))",
        "np.copyto(u[1:], u[:-1], where=u[1:] > u[:-1])",
        "np.negative(u[1:], out=u[:-1], where=u[1:] > 0)",
        "np.clip(u[2:], u[1:-1], 1, out=u[:-2])",
        "np.cumsum(u[:-1], 0, out=u[1:])",
        "np.fill_diagonal(u[2:], 1)",
        "np.add.at(u[1:], [0, 0, 4], 1)",
        "u[3:].sort(axis=0)",
        "u[0][:] = 0",
        "u[0][1:].fill(3)",
        "row = u[5]; row += 1; row[::2] *= row[1::2]; u[5] = row; row += 1",
        "np.copyto(u[1:][2], 7); np.multiply(u[0], 2, out=u[1]); u[4].T.real = 1; u[6].sort()",
        "np.sum(u[1:], axis=0, out=u[0]); np.take(u[1], [5, 4, 3, 2, 1, 0], 0, u[2])",
        "u[::-1] += u",
        "v = u[::-1]; v[2:].T[0] = 1; v *= 2",
        "u[::-1][1:][0][2:] = 5",
        "u.T.reshape(6, 7, 1)[:, 2][1] = 5",
        "u.reshape(3, 14)[1, 5] = 7",
        "u[1:].ravel()[5::7] = 7",
        "v = (2 * u).ravel(); v += 1; w = (2 * u)[::-1]; w += 1; row = (2 * u)[0]; row += 1",
        "v = u[:, 1:].ravel(); v += 1; w = u[::2].ravel(); w += 1; x = u.T.ravel(); x += 1",
        "v = u[0, ::2].ravel(); v += 1; w = u[:, 0].reshape(-1, 1).ravel(); w += 1",
        "v = u[::-1].ravel(); v += 1; u[::-1, ::-1].reshape(-1)[0] = 5; u[0].reshape(2, 3)[1] = 6",
        "_top, _left = u[0], u[:, 0]\nfor i in range(3): u += 1; _top[1:-1] = i; _left.fill(-i)",
        "_v = u[::-1].T[1:]; u += 1; _v[0, 2:] = np.arange(5); one = u[2, 3, ...]; one += 1",
        "top = u[0]; u[1:] = 0; u[2::2, 0] += 1",
        "v = u - u[0:1] + u[:, 2:3]; w = u[3:4] * np.ones((5, 1))",
        "v = np.where(u[1:] > u[:-1], u[1:], u[:-1]); w = np.stack([u[1:], u[:-1]])",
    ]:
        for split in (mb.slab, mb.pencil, lambda shape: mb.slab(shape, 1)):
            on_both(program, sample((7, 6)), split((7, 6)))


@pytest.mark.ranks(1, 2, 3, 4)
def test_other_cuts_are_aligned_and_other_axes_are_refused():
    a = sample((14, 14))
    same(spread(a).ravel() + mb.zeros(mb.slab(196)), a.ravel())
    u, (x, y) = spread(a, mb.pencil(a.shape)), mb.coordinates(mb.pencil(a.shape))
    same(x[1:] * u[:-1], np.arange(1, 14)[:, None] * a[:-1])
    same(x[1:] + y[:, :3], np.arange(1, 14)[:, None] + np.arange(3))
    column = spread(a, mb.pencil(a.shape, grid=(world().size, 1)))
    same(spread(a)[1:] - column[:-1], np.diff(a, axis=0))
    assert (u[1:] + u[:-1]).layout == u[1:].layout
    with refused(ValueError, "redistribute"):
        spread(a)[1:] + spread(a, mb.slab(a.shape, 1))[:-1]


@on_ranks
def test_a_copy_whose_source_has_changed_is_refused():
    uses = [
        lambda v: v + 1,
        lambda v: v.sum(),
        lambda v: v[1],
        lambda v: v.copy(),
        lambda v: np.roll(v, 1),
        lambda v: v.__iadd__(1),
        lambda v: mb.zeros(mb.slab(v.shape)).__setitem__(..., v),
    ]
    writes = [
        lambda u: u.__setitem__((3, 1), 1),
        lambda u: u[2:].T.__iadd__(1),
        lambda u: u[3].fill(1),
        lambda u: u.reshape(2, 12).fill(1),
        lambda u: mb.ones(u.layout).redistribute(u.layout, out=u),
        lambda u: mb.fuse(lambda x: x + 1)(u, out=u),
        lambda u: u.__setitem__(u == 0, 1),
    ]
    for write in writes:
        u = mb.zeros(mb.slab((6, 4)))
        copies = [u[3], u[3][1:], u[::-1], u[::-1][1:], u[::-1][2], u.reshape(8, 3)[:]]
        write(u)
        for use, copy in zip(uses * 6, copies * 7, strict=True):
            try:
                use(copy)
            except RuntimeError as error:
                assert ".copy()" in str(error)
            else:  # The blocks of a reshape may fit, and then it is a view.
                assert copy.shape == (8, 3)
    assert "stale" in repr(copies[2])


@on_ranks
def test_a_plane_serves_as_a_plain_array_and_keeps_no_source_alive():
    a = sample((5, 4))
    u = spread(a)
    plane, source = u[2], weakref.ref(u.local)
    assert isinstance(plane, u.xp.ndarray) and type(plane + 1) is type(plane.copy()) is u.xp.ndarray
    same(u - plane, a - a[2])
    same(np.concatenate([plane, plane[1:]]), np.concatenate([a[2], a[2, 1:]]))
    same(pickle.loads(pickle.dumps(plane)), a[2])
    assert repr(plane) == repr(plane.copy()) and plane.tolist() == a[2].tolist()
    gc.disable()
    del u
    gc.enable()
    assert source() is None
    plane += 1
    same(plane, a[2] + 1)


@pytest.mark.backends("cpu")
@on_ranks
def test_a_plane_is_refused_where_its_memory_would_mislead():
    u, history = mb.zeros(mb.slab((4, 3))), np.zeros((2, 3))
    plane = u[0]
    for comm in (mb.mpi, mb.mpi.wrap()):
        with refused(ValueError, "would not reach its source"):
            comm.Allreduce(history[0], plane)
    with refused(ValueError, "window"), u.window():
        plane += 1
    assert not plane.any()
    u += 1
    with refused(RuntimeError, r"\.copy\(\)"):
        history[0] = plane
    for use in (np.ones(3).dot, lambda p: np.array(p, int), lambda p: mb.mpi.Bcast(p, 0)):
        with refused(RuntimeError, r"\.copy\(\)"):
            use(plane)


@pytest.mark.backends("cpu")
@on_ranks
def test_records_are_assigned_as_in_numpy_or_refused():
    u = mb.zeros(mb.slab(4), "i4,f8")
    u[2] = (1, 2.5)
    assert u[2].tolist() == (1, 2.5)
    with refused(ValueError, "read-only"):
        u[2]["f0"] = 7


@pytest.mark.backends("cpu")
@on_ranks
@pytest.mark.parametrize("line", ["v[::-1][::-1]", "v.reshape(3, 14).reshape(7, 6)"])
def test_copies_of_copies_form_no_chain(line):
    u = v = mb.zeros(mb.slab((7, 6), 1) if "reshape" in line else mb.slab((7, 6)))
    blocks = []
    for _ in range(20):
        v = eval(line)
        v += 1
        blocks.append(weakref.ref(v.local))
    assert sum(block() is not None for block in blocks) <= 2
    same(u, np.full((7, 6), 20.0))


@on_ranks
def test_a_window_on_a_view_leaves_the_rest_open_to_writes():
    u = mb.zeros(mb.slab(8))
    with u[:3].window():
        with pytest.raises(ValueError, match="window"):
            u[2:] = 1
        u[6:] = 1
    assert u.sum() == 2


def draw_index(rng, shape):
    """Mostly slices with positive steps."""

    def entry(n):
        start, stop = sorted(rng.integers(0, n + 1, 2).tolist())
        choices = [slice(None), slice(start, None), slice(stop), slice(start, None, 2)] * 2
        return [*choices, slice(None, None, -1), start % max(n, 1)][rng.integers(9 + bool(n))]

    return tuple(entry(n) for n in shape[: rng.integers(1, len(shape) + 1)])


def draw_window(rng, shape, lengths):
    starts = [rng.integers(n - length + 1) for n, length in zip(shape, lengths, strict=True)]
    return tuple(slice(at, at + length) for at, length in zip(starts, lengths, strict=True))


def draw_statement(rng, shape):
    """A function that takes an array of this shape, and may give a view or a new array."""
    index, number = draw_index(rng, shape), int(rng.integers(1, 9))
    lengths = [max(0, n - rng.integers(3)) for n in shape]
    i, j, k = (draw_window(rng, shape, lengths) for _ in range(3))
    axis = int(rng.integers(len(shape)))
    statements = [
        *[lambda u: u[index]] * 4,
        lambda u: u.T,
        lambda u: operator.setitem(u, index, number),
        lambda u: operator.setitem(u, index, operator.iadd(u[index], number)),
        lambda u: operator.setitem(u, i, u[j]),
        lambda u: operator.setitem(u, i, u[j] - u[k]),
        lambda u: operator.iadd(u[i], u[j]),
        lambda u: np.subtract(u[i], u[j], out=u[k]),
        lambda u: np.where(u[i] > u[j], u[k], number),
        lambda u: operator.setitem(u[i], u[j] > u[k], number),
        lambda u: u[i].sum(axis, keepdims=True) + u[j],
        lambda u: np.roll(u, number, axis),
    ]
    return statements[rng.integers(len(statements))]


@every_count
def test_drawn_programs_leave_every_live_array_as_numpy_does(backend):
    rng, compared, stale = np.random.default_rng(25), 0, 0
    for _ in range(40 if backend == "cpu" else 8):
        a = sample(rng.integers(1, 8, rng.integers(1, 4)), int, rng.integers(99))
        u = mb.zeros(draw_layout(rng, a.shape), int, halo=rng.integers(2, size=a.ndim))
        u[...] = a
        live = [(a, u)]
        for _ in range(10):
            theirs, ours = live[rng.integers(len(live))]
            statement = draw_statement(rng, theirs.shape)
            if np.ndim(result := statement(theirs)):
                live.append((result, statement(ours)))
            else:
                statement(ours)
            fresh = [pair for pair in live if is_fresh(pair[1])]
            compared, stale, live = compared + len(fresh), stale + len(live) - len(fresh), fresh
            for theirs, ours in live:
                same(ours, theirs)
        assert live[0][1] is u
    assert compared > 20 * stale
    assert len(set(everyones(stale))) == 1


def is_fresh(array):
    try:
        array.copy()
    except RuntimeError:
        return False
    return True


@pytest.fixture
def traffic(monkeypatch):
    """The names of this rank's agreements, and the peer and the bytes of each of its messages."""
    agreements, messages = [], []
    agree, start = _runtime.Group.agree, _transport.Transfer.start

    def agreeing(group, call, *others):
        agreements.append(call)
        return agree(group, call, *others)

    def starting(transfer):
        messages.extend((peer, data.nbytes) for peer, data, _ in transfer._outgoing)
        return start(transfer)

    monkeypatch.setattr(_runtime.Group, "agree", agreeing)
    monkeypatch.setattr(_transport.Transfer, "start", starting)
    return agreements, messages


def heat_by_slices(u):
    u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])


def heat_by_rolling(u):
    u += 0.1 * (np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, (1, -1), (0, 1)))


def heat_by_differences(u):
    u += 0.1 * np.diff(np.pad(u, [(1, 1), (0, 0)]), 2, axis=0) + np.gradient(u, 0.5, axis=0)


@pytest.mark.ranks(4, 6)
@pytest.mark.parametrize("step", [heat_by_slices, heat_by_rolling, heat_by_differences])
def test_a_stencil_makes_no_reduction_and_sends_only_to_neighbours(traffic, step):
    a, (agreements, messages) = sample((24, 5)), traffic
    u = spread(a)
    agreements.clear()
    step(u)
    step(a)
    same(u, a)
    assert not agreements and messages
    for peer, size in messages:
        assert (peer - world().rank) % world().size in (1, world().size - 1) and size <= 3 * 5 * 8


@pytest.mark.backends("cpu")
@pytest.mark.ranks(1, 2)
@pytest.mark.parametrize("step", [heat_by_slices, heat_by_rolling])
def test_a_stencil_takes_no_more_memory_than_in_numpy(step):
    def peak(u):
        step(u)
        tracemalloc.start()
        step(u)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    u = mb.zeros(mb.slab((1024, 512)))
    assert peak(u) < 1.15 * peak(np.zeros(u.local.shape))


@pytest.mark.ranks(2, 3)
def test_elements_that_a_mask_chooses_stay_on_their_ranks(traffic):
    a, (agreements, messages) = sample((9, 6, 5)), traffic
    fin, fout = (spread(x, mb.slab(a.shape, 1)) for x in (a, 0 * a))
    mask, expected = fin[0] > 0, 0 * a
    agreements.clear()
    fout[1, mask] = fin[7, mask]
    assert len(agreements) == 2 and not messages
    expected[1, a[0] > 0] = a[7, a[0] > 0]
    same(fout, expected)


@on_ranks
def test_whatever_takes_an_array_takes_a_view(folder):
    a = sample((12, 6))
    u, inner = spread(a), a[3:-1]
    plan, spectrum = mb.fft.Plan(mb.slab(inner.shape)), np.fft.rfftn(inner)
    same(plan.forward(u[3:-1]), spectrum)
    wide = mb.zeros(mb.slab((8, 7), 1), complex)
    for transform in (plan.forward, mb.fft.rfftn, np.fft.rfftn):
        wide[...] = 0
        transform(u[3:-1], out=wide[:, 3:])
        same(wide[:, 3:], spectrum)
    slope = mb.spectral.derivative(wide[:, 3:], plan, 0)
    same(slope, host(mb.spectral.derivative(plan.forward(u[3:-1]), plan, 0).gather(None)))
    shells = [mb.spectral.shell_spectrum(x, plan)[1] for x in (wide[:, 3:], plan.forward(u[3:-1]))]
    same(*shells)
    same(mb.fuse(lambda x, y: x * y)(u[1:], u[:-1]), a[1:] * a[:-1])
    mb.save(folder / "view.npy", u[3:-1])
    same(mb.load(folder / "view.npy"), inner)
    positions = spread(np.array([[0.0, 7, 5, 2], [1, 2, 3, 4]]), mb.slab((2, 4), 1))
    same(mb.particles.interpolate(u[3:-1], positions[:, 1:]), inner[[7, 5, 2], [2, 3, 4]])
    plan.inverse(wide[:, 3:], out=u[:8])
    same(u[:8], inner)


@pytest.mark.ranks(3)
def test_a_larger_result_of_a_lopsided_view_is_spread_evenly():
    a = sample((30, 2))
    x = spread(a)
    for line in ["x[:9] @ x[:9].T", "np.outer(2 * x[:9, 0], np.ones(4))", "np.tile(x[:9], 3)"]:
        result = eval(line, {"np": np, "x": x})
        same(result, eval(line, {"np": np, "x": a}))
        assert result.local.shape[0] == 3, line
    assert mb.linalg.pairwise_distances(x[:9]).local.shape == (3, 9)
