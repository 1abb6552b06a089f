import collections
import concurrent.futures
import copy
import functools
import math
import tracemalloc
import types
from unittest import mock

import emulator
import numba
import numpy as np
import pytest
from support import capped, every_backend, host, on_device, same, sample, spread

import mpibridge as mb
from mpibridge._base import loops
from mpibridge._fuse import stepwise

pytestmark = [every_backend, pytest.mark.backends("cpu", "staged")]
SHAPE = (5, 4, 6)
SCALE = 2.0


@pytest.fixture(params=["small", "compiled"])
def either_size(request, backend):
    if request.param == "compiled":
        request.getfixturevalue("compiling")


def cross(a, b):
    (ax, ay, az), (bx, by, bz) = a, b
    return ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx


@pytest.mark.ranks(1, 3)
@pytest.mark.usefixtures("either_size")
def test_vector_fields_in_place():
    layout = mb.slab(SHAPE).stacked(3)
    a, b = sample(layout.shape), sample(layout.shape, seed=1)
    u, v = spread(a, layout), spread(b, layout)
    assert mb.fuse(cross)(u, tuple(v), out=u) is u
    same(u, np.cross(a, b, axis=0))


@pytest.mark.ranks(2)
def test_components_of_what_is_computed():
    layout = mb.slab(SHAPE).stacked(2, 3)
    a, weights = sample(layout.shape), sample((3, 1, 1, 1))

    def function(u, w):
        scaled = u * w
        row = scaled[-1]
        scaled += 1  # A view follows.
        return row[2] - scaled[0, 1, ...] + sum(u[0])

    same(mb.fuse(function)(spread(a, layout), weights), function(a, weights))


@pytest.mark.ranks(2)
@pytest.mark.usefixtures("compiling")
def test_no_value_goes_stale_and_none_compiles_again(monkeypatch):
    a, b = sample(SHAPE), sample(SHAPE, seed=1)
    u, captured = spread(a), spread(b)
    fused = mb.fuse(lambda u, dt, shift: np.where(captured > 0, u * dt, SCALE) + shift)
    fused(u, 0.1, 0.2)
    monkeypatch.delattr(loops, "compiled")
    for dt, scale in [(0.5, 0.5), (1, 7), (np.float64(2), -1.5)]:
        monkeypatch.setitem(fused.__wrapped__.__globals__, "SCALE", scale)
        b = -b
        captured[...] = b
        same(fused(u, dt, shift=0.5), np.where(b > 0, a * dt, scale) + 0.5)


@pytest.mark.ranks(1, 3)
def test_an_array_that_changes_after_its_use():
    layout, times = mb.slab((2, 3)), mb.fuse(lambda x, y: x * y)
    u, w = mb.ones(layout), mb.ones(layout)

    def series(u, multiply):
        term, total = on_device(np.ones(3)), 0
        for _ in range(3):
            total = total + multiply(u, term)
            term *= on_device(np.arange(1.0, 4))
        return total

    for multiply in (np.multiply, times):
        same(mb.fuse(series)(u, multiply), np.array([[3.0, 7, 13]] * 2))
        for write in (lambda: w.__imul__(2), lambda: w[:, :].__setitem__(..., 2)):
            before = mb.fuse(lambda u, f, write: (f(u, w), write())[0])(u, multiply, write)
            same(before, np.ones((2, 3)))
            same(w, np.full((2, 3), 2.0))
            w[...] = 1
    same(mb.fuse(lambda u: u * times(w, 2, out=w))(u), np.full((2, 3), 2.0))


@pytest.mark.ranks(1, 2, 3)
def test_a_plain_argument_counts_as_it_is_at_each_use():
    u, times = mb.ones(mb.slab((2, 3))), mb.fuse(lambda x, y: x * y)
    box = types.SimpleNamespace()

    def change_and_restore(u, a, multiply=np.multiply):
        before = multiply(u, a.real)
        box.view += 1
        between = multiply(u, a.real)
        box.view -= 1
        return before + 10 * between + 100 * a.real

    def by_import(u, a):
        import sys

        product = u * a
        sys.kept_for_a_test[...] = 0
        return product

    for function in (
        change_and_restore,
        lambda u, a: change_and_restore(u, a, times),
        lambda u, a: (u * a, [box.view.fill(0) for _ in "1"])[0],
        lambda u, a, box=box: (u * a.copy(), box.view.fill(0))[0],
        lambda u, a: (times(u, box.whole), box.view.fill(0))[0],
        lambda u, a: (box.view.fill(0.0), u * a, box.view.fill(-0.0), np.copysign(u, a.real))[3],
        by_import,
    ):
        for dtype in (float, complex):
            results = []
            for version in (function, mb.fuse(function)):
                box.whole = on_device(np.arange(1, 4, dtype=dtype))
                box.view = box.whole[1:]
                with mock.patch("sys.kept_for_a_test", box.view, create=True):
                    results.append(version(u, box.whole).gather(None))
            same(*results)


@pytest.mark.ranks(1)
@pytest.mark.backends("cpu")
def test_a_function_that_cannot_change_a_plain_argument_does_not_copy_it():
    a, shift = np.ones(2**21), 1
    fused = mb.fuse(lambda a: sum(cross((a, a, 1), (shift, a, np.sqrt(a)))) * SCALE)
    fused(a, out=a)
    tracemalloc.start()
    fused(a, out=a)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < a.nbytes / 10


@pytest.mark.ranks(1, 2, 3)
def test_a_write_by_any_call_into_an_array_that_was_used():
    u, v = mb.ones(mb.slab((4, 3)), complex), mb.zeros(mb.slab((4, 3), 1), complex)
    plan = mb.fft.Plan(u.layout, complex)
    for write in (
        lambda: plan.inverse(v, out=u),
        lambda: mb.fft.ifftn(v, out=u),
        lambda: v.redistribute(u.layout, u),
        lambda: np.cumsum(u, axis=0, out=u),
        lambda: u.fill(0),
    ):
        u[...] = 1
        same(mb.fuse(lambda x, write: (x + 1, write())[0])(u, write), np.full((4, 3), 2 + 0j))
        assert u[-1, -1] != 1


@pytest.mark.ranks(1, 2, 3)
def test_a_symbol_that_is_kept_is_refused():
    u, kept = mb.ones(mb.slab(SHAPE).stacked(2), complex), {}
    for keep in (lambda x: x, lambda x: x.copy(), lambda x: x[0].real, copy.deepcopy, abs):
        kept.clear()
        mb.fuse(lambda x, keep, state: state.update(old=keep(x)) or x)(u, keep, kept)
        for use in (
            lambda: mb.fuse(lambda x: x - kept["old"])(u, out=u),
            lambda: mb.fuse(lambda x, state: x - state["old"])(u, kept, out=u),
            lambda: mb.fuse(lambda x: kept["old"])(u, out=u),
            lambda: mb.fuse(lambda x: x)(kept["old"]),
            lambda: u + kept["old"],
            lambda: kept["old"].gather(),
        ):
            with pytest.raises(TypeError, match=r"kept from a call.*Return it"):
                use()
    same(u, np.ones(u.shape, complex))


@pytest.mark.ranks(1, 2, 3)
def test_a_change_of_a_list_or_dict_argument_is_kept_or_refused():
    u, counts = mb.ones(mb.slab(SHAPE)), []
    mb.fuse(lambda x, state: state["counts"].append(1) or x)(u, {"counts": counts, "u": u})
    assert counts == [1]
    for state, change in [
        ({"old": u}, lambda x, state: state.update(old=x.copy())),
        ([u], lambda x, state: state.append(x)),
        (([u, 1],), lambda x, state: state[0].reverse()),
    ]:
        with pytest.raises(TypeError, match=r"a change of a (list|dict) of arrays"):
            mb.fuse(lambda x, state, change: change(x, state) or 2 * x)(u, state, change, out=u)
    same(u, np.ones(SHAPE))


@pytest.mark.ranks(1)
def test_symbols_stay_in_their_thread():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        fused = mb.fuse(lambda x: pool.submit(abs, x).result())
        with pytest.raises(TypeError, match="another thread"):
            fused(mb.ones(mb.slab(SHAPE)))


@pytest.mark.sweep
@pytest.mark.ranks(1)
@pytest.mark.backends("cpu")
@pytest.mark.usefixtures("compiling")
@pytest.mark.parametrize(
    ("steps", "step", "is_compiled"),
    [
        (100, lambda x, i: x * 1.001 + i, True),
        (100, lambda x, i: np.maximum(x - 0.5, i / 50), True),
        (200, lambda x, i: x / (1j + i / 1e4), False),
        (2000, lambda x, i: x + np.full(4, i), False),
    ],
)
def test_a_long_formula_is_quick(monkeypatch, tmp_path, steps, step, is_compiled):
    def formula(x):
        return functools.reduce(step, range(steps), x)

    a = sample(4)
    mb.fuse(abs)(a)  # It loads numba.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delattr(*((stepwise, "run") if is_compiled else (loops, "compiled")))
    with capped(seconds=15):
        same(mb.fuse(formula)(a), formula(a))


@pytest.mark.sweep
@pytest.mark.ranks(2)
@pytest.mark.backends("cpu")
def test_a_formula_without_end_is_refused():
    def forever(x):
        while True:
            x += 1

    u = mb.ones(mb.slab(SHAPE))
    with capped(), pytest.raises(ValueError, match="up to 100,000 operations"):
        mb.fuse(lambda x: forever(x.copy()))(u, out=u)
    same(u, np.ones(SHAPE))


@pytest.mark.ranks(1)
@pytest.mark.usefixtures("either_size")
def test_plain_arrays_and_scalars():
    fused = mb.fuse(lambda x, y: x * y + 1)
    a, b = sample((3, 1, 4), "f4"), sample((2, 4), "f4")
    result = fused(on_device(a), b)
    assert type(result) is type(on_device(a))
    same(result, a * b + 1)
    assert fused(2, 3.5) == 8
    assert repr(fused(np.array(2), 3)) == repr(np.int64(7))
    assert fused(on_device(a[:0]), 2).shape == (0, 1, 4)


@pytest.mark.ranks(2)
def test_each_result_has_its_own_shape():
    Pair = collections.namedtuple("Pair", "same squared")
    u = spread(sample(SHAPE))
    x, *_ = mb.coordinates(u.layout, 1)
    pair, number = mb.fuse(lambda fields: (Pair(fields["u"], fields["x"] ** 2), 3))(
        {"u": u, "x": x}
    )
    assert number == 3
    assert pair.squared.layout == x.layout
    assert pair.same is u


@pytest.mark.ranks(1)
def test_methods_nesting_and_operators_in_place():
    class Model:
        gain = 3

        @mb.fuse
        def rate(self, u):
            total = u * self.gain
            alias = total
            total += np.float64(1)
            np.negative(total, out=total)
            return alias

    a = sample(SHAPE, "f4")
    same(mb.fuse(lambda u: Model().rate(u) * u)(spread(a)), -(3 * a + 1) * a)


@pytest.mark.ranks(1)
@pytest.mark.backends("cpu")
@pytest.mark.usefixtures("either_size")
def test_arrays_that_no_loop_can_take():
    double = mb.fuse(lambda x: x + x)
    records = np.ones(50, "i1,c16")
    for a in (
        sample(50, ">f8"),
        sample(50, np.longdouble),
        records["f1"],
        np.arange(50, dtype="m8[s]"),
    ):
        same(double(a), a + a)
    cube = numba.vectorize(lambda x: x**3)
    same(mb.fuse(lambda x: cube(x) + 1)(sample(50)), sample(50) ** 3 + 1)
    chain = mb.fuse(lambda x: sum([x] * 2000))  # Deeper than Python's recursion goes.
    same(chain(np.ones(3, "f2")), np.full(3, 2000, "f2"))


@pytest.mark.sweep
@pytest.mark.ranks(1, 2)
@pytest.mark.usefixtures("either_size")
def test_outputs_that_overlap_inputs():
    a = sample(SHAPE, complex)
    u, total = spread(a), mb.fuse(lambda x, y: x + y)
    total(u[..., :-1], u[..., 1:], out=u[..., 1:])
    a[..., 1:] = a[..., :-1] + a[..., 1:]
    total(u, u[:, :1], out=u)
    a += a[:, :1]
    same(u, a)
    swap = mb.fuse(lambda x, y: (y, x))
    swap(u.real, u.imag, out=(u.real, u.imag))
    same(u, a := a.imag + 1j * a.real)
    mb.fuse(lambda z: (z.imag, z.real))(u, out=(u.real, u.imag))
    same(u, a := a.imag + 1j * a.real)
    mb.fuse(lambda x, y: (2 * y, x + y))(u, u[...], out=(u, other := np.empty_like(u)))
    same(other, a := 2 * a)
    same(u, a)
    row = spread(a[:, :1])  # Results of two shapes take two passes.
    mb.fuse(lambda x, y: (x + 1, x + y))(row, u, out=(row, u))
    same(u, a + a[:, :1])
    swap(row, row + 1, out=(row, row))
    same(row, a[:, :1] + 1)


@pytest.mark.ranks(1, 2)
def test_what_cannot_be_fused_is_named():
    u = spread(sample(SHAPE))
    for match, function in [
        ("branch", lambda x: x if x > 0 else -x),
        ("branch", lambda x: max(x, 0)),
        ("branch", lambda x: x if x.sum() > 0 else -x),
        ("branch", lambda x: x if x.std() > 0 else -x),
        ("math", math.sin),
        ("between fused functions", mb.fft.rfftn),
        ("conversion", np.asarray),
        ("values", lambda x: x.max().item()),
        ("must return", lambda x: "text"),
        ("mask", lambda x: x + np.ma.ones(6)),
    ]:
        for operand in (u, u.local):
            with pytest.raises(TypeError, match=match):
                mb.fuse(function)(operand)


@pytest.mark.ranks(1, 3)
def test_a_bad_out_is_refused_before_anything_is_written():
    u, both = mb.ones(mb.slab(SHAPE)), mb.fuse(lambda x: (x + 1, x * 1.5))
    for kind, match, second in [
        (TypeError, "cannot cast", mb.ones(u.layout, int)),
        (TypeError, "plain array", on_device(np.ones(SHAPE))),
        (ValueError, "split in different ways", mb.ones(mb.slab(SHAPE, 1))),
        (ValueError, "does not fit", mb.ones(mb.slab((5, 1, 6)))),
        (TypeError, "must be an array", 3),
    ]:
        with pytest.raises(kind, match=match):
            both(u, out=(u, second))
    with pytest.raises(ValueError, match="room for 3"):
        both(u, out=mb.ones(u.layout.stacked(3)))
    with pytest.raises(TypeError, match="tuple of arrays"):
        both(u, out=u)
    same(u, np.ones(SHAPE))


@pytest.mark.ranks(2)
def test_views_and_planes_serve_as_operands_and_as_out():
    a = sample(SHAPE)
    u = spread(a)
    mb.fuse(lambda x, y: x + y)(u[1:], u[:-1], out=u[:-1])
    mb.fuse(lambda x: x + 1)(u[0], out=u[-1])
    a[:-1] = a[1:] + a[:-1]
    a[-1] = a[0] + 1
    same(u, a)


@pytest.mark.ranks(1)
@pytest.mark.backends("cpu")
@pytest.mark.parametrize("is_slow", [False, True])
def test_out_allocates_no_block(is_slow):
    layout = mb.slab((256, 128, 128))
    u, x = mb.ones(layout, "f4"), mb.coordinates(layout, 1, dtype="f4")[2]
    fused = mb.fuse(lambda u, x: (np.exp(-u) if is_slow else u) * np.sin(x) + u)
    assert ("Compiled" in fused.explain(u, x, out=u)) != is_slow
    fused(u, x, out=u)
    tracemalloc.start()
    fused(u, x, out=u)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < u.local.nbytes / (10 if is_slow else 100)
    expected = fused.__wrapped__(fused.__wrapped__(np.float32(1), x.local), x.local)
    same(host(u.local[:1, :1]), expected)


@pytest.mark.ranks(2)
@pytest.mark.backends("staged")
@pytest.mark.usefixtures("emulated")
def test_one_launch_on_a_gpu():
    plan = mb.fft.Plan(mb.slab((256, 256, 256)))
    fused = mb.fuse(lambda k, uh, dt: [np.exp(-dt * k[0] ** 2) * 1j * c for c in cross(k, uh)])
    with emulator.counting(run=False):
        k, uh = plan.wavenumbers(), mb.empty(plan.spectral_layout.stacked(3), complex, halo=1)
        with emulator.counting() as activity:
            fused(k, uh, 0.1, out=uh)
            mb.spectral.solve_poisson(uh, plan, out=uh)
    assert activity.launches == ["mpibridge_fused"] * 2
    assert activity.allocations == activity.copies == activity.waits == []


@pytest.mark.ranks(2)
@pytest.mark.backends("cpu")
def test_a_short_axis_of_the_grid_is_not_taken_for_components():
    u = mb.ones(mb.slab((8, 6, 5), 1).stacked(3))
    text = mb.fuse(lambda a: cross(a, a + 1)).explain(u, out=np.empty_like(u))
    assert "at 8 x 6 x 5 points, by 3 loads" in text
