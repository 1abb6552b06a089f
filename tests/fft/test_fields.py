"""Plans that take vector and tensor fields whole, and that know their grid."""

import numpy as np
import pytest
import scipy.fft
from support import (
    draw_layout,
    draw_shape,
    every_backend,
    every_count,
    julia_too,
    refused,
    same,
    sample,
    spread,
    treat_as_large,
)

import mpibridge as mb
from mpibridge import _transport
from mpibridge.fft._kinds import TRIG

pytestmark = every_backend


@pytest.mark.ranks(1, 3)
@pytest.mark.backends("cpu", "staged")
def test_a_stacked_field_unpacks_into_views():
    layout = mb.pencil((4, 5, 2))
    assert layout.stacked() is layout
    assert layout.stacked(2, 3).local_shape == (2, 3, *layout.local_shape)
    x, y, z = field = mb.zeros(layout.stacked(3))
    y += 1
    z[...] = 2
    assert x.layout == layout
    same(field, np.arange(3.0)[:, None, None, None] * np.ones(layout.shape))
    assert [part.max() for part in reversed(field)] == [2, 1, 0]
    for kind, match, call in [
        (TypeError, "split axis", lambda: iter(x)),
        (ValueError, "negative", lambda: layout.stacked(-1)),
        (TypeError, "integers", lambda: layout.stacked(1.5)),
    ]:
        with refused(kind, match):
            call()


@every_count
@julia_too
def test_drawn_fields_are_transformed_whole(backend, monkeypatch):
    rng = np.random.default_rng(17)
    for seed in range(24 if backend == "cpu" else 6):
        if seed == 3:
            treat_as_large(monkeypatch)
        shape = draw_shape(rng, 1 + (backend == "julia"))[:3]
        dtype, stack = "dD"[seed % 2], [(3,), (2, 2), (1,), (0,), (2,)][seed % 5]
        plan = mb.fft.Plan(
            draw_layout(rng, shape),
            dtype,
            dealias=rng.choice([None, "2/3", "3/2"]),
            effort="estimate",
        )
        a = sample(stack + shape, dtype, seed)
        u = spread(a, plan.layout.stacked(*stack))
        uh = plan.forward(u)
        assert uh.layout == plan.spectral_layout.stacked(*stack)
        assert plan.inverse(uh, out=u) is u
        for index in np.ndindex(stack):
            vh = plan.forward(spread(a[index], plan.layout))
            same(uh[index], vh.gather(None))
            same(u[index], plan.inverse(vh).gather(None))


@pytest.mark.ranks(2)
@pytest.mark.backends("cpu")
def test_the_components_share_each_message(monkeypatch):
    monkeypatch.setenv("MPIBRIDGE_TRANSPORT", "mpi")
    posts, post = [], _transport.Transport.post
    monkeypatch.setattr(_transport.Transport, "post", lambda *x: (posts.append(x), post(*x)))
    plan, a = mb.fft.Plan(mb.slab((12, 10, 8)), effort="patient"), sample((3, 12, 10, 8))
    same(plan.forward(spread(a, plan.layout.stacked(3))), np.fft.rfftn(a, axes=(1, 2, 3)))
    assert len(posts) == 1
    assert "components of shape (3,)" in plan.explain()


@pytest.mark.ranks(4)
@pytest.mark.backends("cpu")
def test_the_axis_of_the_components_is_never_split():
    plan = mb.fft.Plan(mb.slab((8, 8), axis=1))  # The halved axis has to be made whole first.
    for length in range(1, 7):  # More shapes than a plan keeps.
        a = sample((length, 8, 8))
        same(plan.forward(spread(a, plan.layout.stacked(length))), np.fft.rfftn(a, axes=(1, 2)))
    stages = plan._runner._stacked[(6,)][0]._stages[True]
    assert not any(0 in stage.before.split for stage in stages)


@pytest.mark.ranks(2)
@pytest.mark.backends("cpu")
def test_bad_fields():
    plan = mb.fft.Plan(mb.slab((4, 6)))
    u, mine = mb.ones(plan.layout.stacked(3)), plan.layout.comm.rank + 1
    others = [mb.ones(plan.layout.stacked(n)) for n in (1, 2)]
    with refused(ValueError, "components"):
        plan.forward(others[mine - 1])
    for _ in range(2):  # Before and after the plan has met such a field.
        with refused(ValueError, "must lie on"):
            plan.forward(mb.ones(mb.slab((3, 4, 6))))
        with refused(ValueError, "out lies on"):
            plan.forward(u, out=mb.empty(plan.spectral_layout, complex))
        plan.forward(u)


@pytest.mark.ranks(1, 3)
@pytest.mark.backends("cpu", "staged")
def test_a_mode_on_the_plans_points_is_one_entry_of_the_spectrum():
    for kind, trig in TRIG.items():
        plan = mb.fft.Plan(mb.slab((7, 4)), kinds=(kind, "fft"), lengths=(3, 5), effort="estimate")
        (x, y), k = plan.coordinates(), plan.wavenumbers()[0].gather(None)[2, 0]
        uh = plan.forward((np.sin if trig.sine else np.cos)(k * x) * np.cos(2 * np.pi * y / 5))
        assert np.argwhere(abs(uh.gather(None)) > 1e-9).tolist() == [[2, 1]], kind


@pytest.mark.ranks(2)
@pytest.mark.backends("cpu", "staged")
def test_the_dtype_of_coordinates():
    layout = mb.slab((300, 4))
    plan = mb.fft.Plan(layout, "c8", axes=(1, 0), lengths=(2, 3))
    same(plan.coordinates()[0], np.array([[0, 0.5, 1, 1.5]], "f4"))
    same(plan.coordinates(float)[1], mb.coordinates(layout, 3)[0].gather(None))
    same(mb.coordinates(layout, 2, dtype="f4")[1], np.array([[0, 0.5, 1, 1.5]], "f4"))
    same(mb.coordinates(layout, dtype="i2")[0], np.arange(300, dtype="i2")[:, None])
    for kind, match, call in [
        (TypeError, "floating", lambda: mb.coordinates(layout, 1, dtype=int)),
        (TypeError, "floating", lambda: plan.coordinates(int)),
        (ValueError, "index 299", lambda: mb.coordinates(layout, dtype="u1")),
    ]:
        with refused(kind, match):
            call()
    plan.wavenumbers()[0][...] = 7  # They are the caller's own.
    assert plan.wavenumbers()[0].min() < 0


@pytest.mark.ranks(1, 3, 4)
@julia_too
@pytest.mark.parametrize("rule", ["2/3", "3/2"])
def test_dealiasing_between_walls(backend, monkeypatch, rule):
    rng = np.random.default_rng(18)
    for seed, (kind, trig) in enumerate(TRIG.items()):
        if seed == 4:
            treat_as_large(monkeypatch)
        axis, shape = seed % 3, tuple(int(n) for n in rng.integers(4, 12, 3))
        kinds, n = ["fft"] * 3, shape[axis]
        kinds[axis], fourier = kind, [a for a in range(3) if a != axis]
        effort = "patient" if backend == "cpu" and seed % 3 == seed // 3 else "estimate"
        plan = mb.fft.Plan(draw_layout(rng, shape), kinds=kinds, dealias=rule, effort=effort)
        transform = scipy.fft.dst if trig.sine else scipy.fft.dct
        a = sample(shape, seed=seed)
        full = scipy.fft.rfftn(transform(a, trig.type, axis=axis), axes=fourier)
        # With lengths of 2 pi, the wavenumbers are the waves in the box.
        waves = [k.gather(None) for k in plan.wavenumbers()]
        points = [n + trig.extra if a == axis else shape[a] for a in range(3)]
        limits = [m / 3 if rule == "2/3" else (2 * m // 3) / 2 for m in points]
        kept = np.all(np.broadcast_arrays(*map(np.less, map(abs, waves), limits)), axis=0)
        places = [np.rint(k).astype(int) for k in waves]
        places[axis] = np.rint(2 * waves[axis] - trig.b).astype(int)
        uh = plan.forward(spread(a, plan.layout))
        same(uh, full[tuple(places)] * kept)
        truncated = np.zeros_like(full)
        truncated[tuple(places)] = full[tuple(places)] * kept
        back = scipy.fft.irfftn(truncated, [shape[a] for a in fourier], axes=fourier)
        inverse = scipy.fft.idst if trig.sine else scipy.fft.idct
        same(plan.inverse(uh + ~kept), inverse(back, trig.type, axis=axis))
