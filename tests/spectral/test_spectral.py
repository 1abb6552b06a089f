import numpy as np
import pytest
import scipy.signal
from support import (
    draw_layout,
    draw_shape,
    every_backend,
    every_count,
    refused,
    same,
    sample,
    spread,
)

import mpibridge as mb
from mpibridge.fft._kinds import TRIG
from mpibridge.spectral import derivative, resample, shell_spectrum, solve_poisson

pytestmark = every_backend
every_norm = pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])


@every_count
@every_norm
def test_derivatives_of_a_manufactured_field(norm):
    shape, lengths = (8, 9, 12), (1, 2, 4)
    x, y, z = (2 * np.pi * i / n for i, n in zip(np.indices(shape), shape, strict=True))
    a = np.sin(x + 2 * y) * np.cos(3 * z) + np.cos(4 * x) * np.sin(y)  # The second is at Nyquist.
    plan = mb.fft.Plan(mb.pencil(shape), axes=(2, 0, 1), lengths=(4, 1, 2), norm=norm)
    uh = plan.forward(spread(a, plan.layout))
    first = np.sin(x + 2 * y) * np.cos(3 * z)
    for axis, order, expected in [
        (0, 1, np.cos(x + 2 * y) * np.cos(3 * z)),
        (0, 2, -first - 16 * (a - first)),
        (-1, 3, 27 * np.sin(x + 2 * y) * np.sin(3 * z)),
        (1, 0, a),
    ]:
        expected = expected * (2 * np.pi / lengths[axis]) ** order
        same(plan.inverse(derivative(uh, plan, axis, order)), expected, 1e-12)
    same(derivative(np.stack([uh, uh]), plan, 1)[1], derivative(uh, plan, 0).gather(None))


@pytest.mark.ranks(1, 3)
@every_norm
def test_poisson_on_every_kind_of_axis(norm):
    n, length = 9, 3.0
    for kind, (grid, mode) in {
        "dct1": (np.arange(n) / (n - 1), 2),
        "dct2": ((np.arange(n) + 0.5) / n, 2),
        "dct3": (np.arange(n) / n, 2.5),
        "dct4": ((np.arange(n) + 0.5) / n, 2.5),
        "dst1": (np.arange(1, n + 1) / (n + 1), 2),
        "dst2": ((np.arange(n) + 0.5) / n, 2),
        "dst3": (np.arange(1, n + 1) / n, 2.5),
        "dst4": ((np.arange(n) + 0.5) / n, 2.5),
    }.items():
        wall = (np.cos if kind[1] == "c" else np.sin)(np.pi * mode * grid)
        a = wall[:, None] * np.cos(2 * np.arange(6) * 2 * np.pi / 6)
        f = -((np.pi * mode / length) ** 2 + 4) * a + (kind in ("dct1", "dct2")) * 5
        plan = mb.fft.Plan(
            mb.slab(a.shape), kinds=(kind, "fft"), lengths=(length, 2 * np.pi), norm=norm
        )
        same(plan.inverse(solve_poisson(plan.forward(spread(f)), plan)), a)
        curvature = plan.inverse(derivative(plan.forward(spread(a)), plan, 0, 2))
        same(curvature, -((np.pi * mode / length) ** 2) * a, 1e-12)


@pytest.mark.ranks(1, 3)
@pytest.mark.backends("cpu", "staged")
@every_norm
def test_odd_derivatives_between_walls(norm):
    for number, (kind, trig) in enumerate(TRIG.items()):
        plan = mb.fft.Plan(
            mb.slab((6, 11), axis=number % 2),
            kinds=("fft", kind),
            lengths=(2 * np.pi, 3),
            norm=norm,
            dealias=[None, "2/3", "3/2"][number % 3] if norm != "ortho" else None,
        )
        k, phase = (3 + trig.b) * np.pi / 3, 0 if trig.sine else np.pi / 2

        def wave(plan, order, k=k, phase=phase):
            x, y = plan.coordinates()
            field = k**order * np.sin(k * y + phase + order * np.pi / 2) * np.cos(x)
            return np.stack([field, 2 * field])

        uh, other = plan.forward(wave(plan, 0)), plan.differentiated(1)
        assert other.differentiated(-1) is plan is plan.differentiated(0)
        for order in (1, 3):
            same(
                other.inverse(derivative(uh, plan, 2, order)),
                wave(other, order).gather(None),
                1e-12,
            )
        vh = mb.ones(other.spectral_layout.stacked(2), complex)
        assert derivative(uh, plan, -1, out=vh) is vh
        assert derivative(vh, other, -1, out=uh) is uh
        same(plan.inverse(uh), wave(plan, 2).gather(None), 1e-12)


@pytest.mark.ranks(2)
@pytest.mark.backends("cpu")
@pytest.mark.parametrize("kind", ["dst1", "dct1", "dct3", "dst3"])
def test_weighted_walls_do_not_go_with_dealiasing(kind):
    plan = mb.fft.Plan(
        mb.slab((6, 11)), kinds=("fft", kind), norm="ortho", dealias="2/3", effort="estimate"
    )
    with pytest.raises(ValueError, match="another norm"):
        derivative(plan.forward(mb.ones(plan.layout)), plan, 1)


@pytest.mark.ranks(2)
def test_weighted_walls_go_with_dealiasing_of_other_axes():
    plan = mb.fft.Plan(mb.slab((6, 11)), kinds=("fft", "dct1"), norm="ortho", dealias=("2/3", None))
    x, y = (c.gather(None) for c in plan.coordinates())
    uh = plan.forward(spread((np.sin(x) + np.cos(2 * x)) * np.cos(4.5 * y)))
    same(plan.inverse(derivative(uh, plan, 1, 2)), -(4.5**2) * np.sin(x) * np.cos(4.5 * y))


@pytest.mark.ranks(1, 3)
def test_out_may_be_the_input():
    plan = mb.fft.Plan(mb.slab((6, 8)), "f4", kinds=("dst2", "fft"))
    uh = plan.forward(spread(sample((2, 6, 8), "f4"), plan.layout.stacked(2)))
    for call in (
        lambda **out: derivative(uh, plan, 1, **out),
        lambda **out: derivative(uh, plan, 2, **out),
        lambda **out: solve_poisson(uh, plan, **out),
    ):
        expected = call().gather(None)
        assert call(out=uh) is uh
        same(uh, expected)
    u, fine = plan.inverse(uh), mb.empty(mb.slab((2, 9, 8), 2), "f4")
    assert resample(u, (9, 8), out=fine) is fine
    same(fine, scipy.signal.resample(u.gather(None), 9, axis=1))


@pytest.mark.ranks(1, 4)
@pytest.mark.parametrize("dealias", [(None,) * 3, ("2/3",) * 3, ("2/3", None, "2/3")])
def test_cross_spectra_and_counts(dealias):
    shape, edges = (6, 7, 8), [0, 1.2, 2.2, 3.2, 9]
    plan = mb.fft.Plan(mb.pencil(shape), dealias=dealias)
    a, b = sample((2, *shape)), sample((2, *shape), seed=1)
    uh, vh = (plan.forward(spread(x, plan.layout.stacked(2))) for x in (a, b))
    _, energy, counts = shell_spectrum(uh, plan, edges, other=list(vh), return_counts=True)
    k = np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in shape), indexing="ij")
    axes = zip(k, shape, dealias, strict=True)
    kept = np.all([(abs(m) < n / 3) | (rule is None) for m, n, rule in axes], 0)
    ah, bh = (np.fft.fftn(x, axes=(1, 2, 3), norm="forward") for x in (a, b))
    size, product = np.linalg.norm(k, axis=0)[kept], (ah * bh.conj()).real.sum(0)[kept] / 2
    same(energy, np.histogram(size, edges, weights=product)[0])
    same(counts, np.histogram(size, edges)[0])


@every_count
@every_norm
def test_shells_add_up_to_half_the_mean_square(norm):
    rng = np.random.default_rng(10)
    for seed, kind in enumerate(["fft"] * 4 + list(TRIG)):
        a = sample((2, *(n + 1 for n in draw_shape(rng)[:3])), "dD"[seed % 2], seed)
        layout = draw_layout(rng, a.shape[1:])
        kinds = [kind] + ["fft"] * (a.ndim - 2)
        plan = mb.fft.Plan(
            layout,
            a.dtype,
            kinds=kinds,
            lengths=rng.uniform(1, 3, a.ndim - 1),
            norm=norm,
            effort="estimate",
        )
        weights = np.ones(a.shape[1])
        if norm != "ortho":
            weights[{"dct1": [0, -1], "dct3": [0], "dst3": [-1]}.get(kind, [])] = 0.5
        weights /= weights.sum() if kind == "dct1" else len(weights)
        expected = weights @ (abs(a) ** 2).sum(0).reshape(len(weights), -1).mean(1) / 2
        _, energy = shell_spectrum([plan.forward(spread(part, layout)) for part in a], plan)
        assert energy.sum() == pytest.approx(expected, rel=1e-12)


@pytest.mark.ranks(1, 4)
def test_a_mode_falls_into_its_shell():
    plan = mb.fft.Plan(mb.pencil((2, 12, 10)), axes=(1, 2), lengths=(4 * np.pi, 2 * np.pi))
    component, x, y = mb.coordinates(plan.layout, (2, 4 * np.pi, 2 * np.pi))
    uh = plan.forward(np.cos(1.5 * x + 2 * y) + component * 3)
    k, energy = shell_spectrum(uh, plan)
    same(k[:7], np.arange(7) / 2)
    same(energy[:7], np.array([4.5, 0, 0, 0, 0, 0.5, 0]))
    k, energy = shell_spectrum(uh, plan, bins=[1, 2, 2.5])
    same(np.array([k, energy]), np.array([[1.5, 2.25], [0, 0.5]]))


@every_count
def test_drawn_resampling_equals_scipys():
    rng = np.random.default_rng(11)
    for seed in range(15):
        expected = a = sample(draw_shape(rng)[:3], "dDf"[seed % 3], seed)
        shape = [n if rng.integers(4) == 0 else int(rng.integers(1, 12)) for n in a.shape]
        for axis, n in enumerate(shape):
            expected = scipy.signal.resample(expected, n, axis=axis)
        same(resample(spread(a, draw_layout(rng, a.shape)), shape), expected)


@pytest.mark.ranks(2)
def test_bad_arguments():
    plan = mb.fft.Plan(mb.slab((4, 4, 4)), axes=(0, 1), kinds=("fft", "dct2"))
    u = mb.ones(plan.layout)
    uh = plan.forward(u)
    for kind, match, call in [
        (ValueError, "does not transform", lambda: plan.differentiated(2)),
        (ValueError, "out lies on", lambda: derivative(uh, plan, 0, out=u)),
        (ValueError, "out lies on", lambda: solve_poisson(uh, plan, out=u)),
        (ValueError, "other lies on", lambda: shell_spectrum(uh, plan, other=[uh, uh])),
        (ValueError, "out has shape", lambda: resample(u, (4, 2, 4), out=u)),
        (ValueError, "does not transform", lambda: derivative(uh, plan, 2)),
        (ValueError, "negative", lambda: derivative(uh, plan, 0, -1)),
        (ValueError, "must lie on", lambda: solve_poisson(u, plan)),
        (TypeError, "must be a mpibridge.fft.Plan", lambda: solve_poisson(uh, None)),
        (ValueError, "edges that rise", lambda: shell_spectrum(uh, plan, [2, 1])),
        (ValueError, "3 positive lengths", lambda: resample(u, (4, 0, 4))),
    ]:
        with refused(kind, match):
            call()
