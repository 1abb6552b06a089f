"""Distributed arrays in a user's Julia code: their pencils, their memory and their axes."""

import gc
import weakref

import numpy as np
import pytest
from support import every_backend, refused, same, sample, spread, world

import mpibridge as mb
from mpibridge.julia import _memory, call, eval

pytestmark = [pytest.mark.usefixtures("functions"), pytest.mark.ranks(1, 2, 3, 4, timeout=900)]


def numbers(shape):
    return np.tensordot(10.0 ** np.arange(len(shape))[::-1], np.indices(shape), 1)


def layouts(shape):
    return mb.slab(shape), mb.pencil(shape)


def test_julias_array_keeps_its_pencil():
    state = call("State", world())
    s, a = state.u, numbers((4, 4, 4))
    plain = spread(a, mb.slab(a.shape, 2))
    x, _, _ = mb.coordinates(s.layout)
    filled = np.empty_like(s)
    filled[...] = a
    for v, expected in [
        (s.copy(), a),
        (s.astype("f4").astype("f8").conj(), a),
        (filled, a),
        (np.where(s > 100, s, 0), np.where(a > 100, a, 0)),
        (plain + s, 2 * a),
        (x * -s, -np.arange(4.0)[:, None, None] * a),
    ]:
        assert call("address", v) == v.local.ctypes.data
        assert call("assign!", s, v)
        same(s, expected)
        same(call("*", state.plan, v), np.fft.rfftn(expected.T).T)
        s[...] = a


def test_an_array_that_we_put_on_julias_layout_suits_its_plan():
    state, a = call("State", world()), sample((4, 4, 4))
    v = spread(a).redistribute(state.u.layout)
    same(call("*", state.plan, v), np.fft.rfftn(a.T).T)
    call("scale!", v, 2)
    same(v, 2 * a)
    same(mb.fft.rfftn(v.copy()), np.fft.rfftn(2 * a))


def test_a_broadcast_that_would_transpose_is_refused():
    s, a = call("State", world()).u, sample((4, 4, 4))
    ours = spread(a, mb.slab(s.shape, 2))
    for pair in ((s, ours), (ours, s)):
        for function in ("assign!", "add"):
            with refused(RuntimeError, "different orders.*redistribute"):
                call(function, *pair)
    same(ours, a)
    assert call("assign!", s, ours.redistribute(s.layout))
    same(s, a)


def test_unpermuted_is_what_pencilffts_takes():
    a = sample((7, 5, 8))
    for layout in layouts(a.shape):
        u = spread(a, layout)
        v = call("MPIBridge.unpermuted", u)
        assert (v.local.ctypes.data, v.shape) == (u.local.ctypes.data, a.shape[::-1])
        assert v.T.layout._is(layout)
        plan = call("plan_for", u)
        uh = call("forward", plan, u + 1)
        same(uh.T, np.fft.rfftn(a + 1))
        same(call("\\", plan, 2 * uh).T - u, a + 2)
        same(call("\\", plan, (2 * uh.T).T.redistribute(uh.layout)).T, 2 * a + 2)
        with refused(RuntimeError, r"(?s)must be unpermuted.*MPIBridge\.unpermuted\(u\)"):
            call("plan_as_it_is", u)


def test_a_split_that_pencilffts_lacks_is_explained():
    with refused(RuntimeError, "takes a slab on axis 0.*redistribute"):
        call("plan_for", mb.ones(mb.slab((4, 4, 4), 2)))


def test_unpermuted_takes_a_halo():
    a = sample((7, 5, 8))
    u = mb.zeros(mb.slab(a.shape), halo=2)
    u[...] = a
    same(call("spectrum", u).T, np.fft.rfftn(a))
    dense = call("plan_for", spread(a))
    with refused(RuntimeError, r"(?s)wrong-strides.*copy\(v\)"):
        call("forward", dense, u)
    same(eval("(plan, u) -> plan * copy(unpermuted(u))")(dense, u).T, np.fft.rfftn(a))


@pytest.mark.parametrize("view", ["halo", "stepped", "reversed", "imag", "transposed"])
def test_julia_keeps_the_memory_of_a_view(view):
    def of(array):
        parts = {"stepped": array[..., 1::2], "reversed": array[..., ::-1], "imag": array.imag}
        return parts.get(view, array.T if view == "transposed" else array)

    shape = (3, 4, 5)
    a = sample(shape, complex if view == "imag" else float)
    u = mb.zeros(mb.pencil(shape), a.dtype, halo=int(view == "halo"))
    u[...] = a
    call("keep_whole", of(u))
    call("add_one_to_kept")
    of(a)[...] += 1
    same(u, a)
    back = call("number!", eval("KEPT[]"))
    of(a)[...] = numbers(of(a).shape)
    same(u, a)
    same(back, of(a))
    assert back.local.size == 0 or np.shares_memory(back.local, u.local)


def test_writes_through_arguments_that_overlap_are_all_kept():
    u = mb.zeros(mb.slab((4, 3, 4)))
    call("add_to_both!", u[..., ::2], u)
    same(u, np.broadcast_to([11.0, 10, 11, 10], u.shape))


def test_writes_through_copies_that_overlap_are_all_kept():
    u = mb.zeros(mb.slab((4, 3, 4)), ">f8")  # Julia has no other byte order, so it gets copies.
    call("add_to_both!", u[..., ::2], u)
    same(u, np.broadcast_to(np.array([11, 10, 11, 10], u.dtype), u.shape))


def test_one_array_in_two_forms_is_one_memory():
    a = np.zeros((2, 3))
    call("add_to_typed!", a, a)
    same(a, np.full((2, 3), 11.0))


def test_a_write_into_separate_copies_that_overlap_is_refused():
    a = np.zeros((3, 3))
    with refused(ValueError, r"argument 2, which overlaps argument 1.*\.copy\(\)"):
        call("add_to_typed!", a[1:], a[:-1])
    assert not a.any()
    eval("(a::Matrix, b::Matrix) -> add_to_both!(a, b)")(
        a[:, :1], a[:, 1:]
    )  # They only interleave.
    same(a, np.broadcast_to([1.0, 10, 10], (3, 3)))
    assert eval("(a, b::Matrix) -> sum(a) + sum(b)")(a[1:], a[:-1]) == 84


def test_a_write_into_a_read_only_array_is_refused():
    u = mb.ones(mb.slab((4, 3)))
    u.local.flags.writeable = False
    assert call("total", u) == 12
    with refused(ValueError, "argument 1, which is read-only"):
        call("scale!", u, 2)


def test_an_assignment_between_arguments_that_overlap_reads_before_it_writes():
    a = sample((4, 4, 4))
    u = spread(a, mb.slab(a.shape, 1))
    call("assign_unchecked!", u[1:], u[:-1])
    call("assign_unchecked!", u, u.T)
    a[1:] = a[:-1]
    a[...] = a.T
    same(u, a)
    line = np.arange(9.0)
    call("assign_unchecked!", line[1:], line[:-1])
    call("assign_unchecked!", line, line[::-1])
    same(line, np.array([7.0, 6, 5, 4, 3, 2, 1, 0, 0]))


@pytest.mark.parametrize("stencil", ["stencil!", "typed_stencil!"])
def test_the_padded_block_reaches_a_stencil(stencil):
    a = sample((6, 4, 3))
    u = mb.zeros(mb.pencil(a.shape), halo=1)
    u[...] = a
    u.exchange_halo()
    out = mb.zeros(u.layout)
    call(stencil, out, u.padded)
    same(out, np.roll(a, 1, 0) + np.roll(a, -1, 0))


@pytest.mark.parametrize("shape", [(4, 4, 4), (3, 2, 5), (1, 3, 4)])
def test_coordinates_broadcast_with_a_field(shape):
    a, (i, j, k) = sample(shape), np.indices(shape, float)
    for layout in layouts(shape):
        u, lines = spread(a, layout), mb.coordinates(layout, shape)
        same(call("wave", u, *lines), i * j * np.sin(k) * a)
        same(call("in_two_steps", u, *lines), 2 * i * a + i + j + k)
        assert call("sums", u, *lines) == tuple(sum(range(n)) for n in shape)
        for line in lines:
            assert eval("(u, x) -> address(x)")(u, line) == line.local.ctypes.data
            assert call("tuple", u, line)[1].layout._is(line.layout)
        call("fill_wave!", u, *lines)
        same(u, i * j + k)


def test_wavenumbers_broadcast_with_a_spectrum():
    plan, a = mb.fft.Plan(mb.pencil((4, 6, 5))), sample((4, 6, 5))
    uh, (kx, ky, kz) = plan.forward(spread(a, plan.layout)), plan.wavenumbers()
    same(call("wave", uh, kx, ky, kz), (kx * ky * np.sin(kz) * uh).gather(None))


def test_the_coordinates_of_julias_layout_are_in_its_order():
    s, (i, j, k) = call("State", world()).u, np.indices((4, 4, 4), float)
    call("fill_wave!", s, *mb.coordinates(s.layout, s.shape))
    same(s, i * j + k)


def test_a_loop_over_new_arrays_does_not_pile_them_up(monkeypatch):
    monkeypatch.setattr(_memory._KeepAlive, "LEAST_BYTES", 2**22)
    _memory._keep_alive._collect()
    layout, blocks = mb.slab((2**17 * world().size,)), []
    for _ in range(30):
        u = mb.ones(layout)
        call("scale!", u, 2)
        blocks.append(weakref.ref(u.local))
    gc.collect()
    assert sum(block() is not None for block in blocks) < 15


@every_backend
@pytest.mark.backends("staged")
def test_host_copies_of_gpu_arrays_overlap_and_reach_a_stencil():
    a = sample((4, 3, 4))
    u = mb.zeros(mb.slab(a.shape), device="gpu", halo=1)
    u[...] = a
    u.exchange_halo()
    out = np.zeros_like(u)
    with pytest.warns(mb.UsageWarning, match="host copy"):
        call("stencil!", out, u.padded)
        call("add_to_both!", u[..., ::2], u)
    same(out, np.roll(a, 1, 0) + np.roll(a, -1, 0))
    a += 11, 10, 11, 10
    same(u, a)
