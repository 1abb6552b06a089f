import functools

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
    world,
)

import mpibridge as mb
from mpibridge.fft import _kinds
from mpibridge.fft._engines import line

pytestmark = every_backend
NORMS = ["backward", "ortho", "forward"]


def mixed(a, axes, kinds, norm):
    for axis, kind in zip(axes, kinds, strict=True):
        if kind != "fft":
            a = getattr(scipy.fft, kind[:3])(a, int(kind[3]), axis=axis, norm=norm)
    fourier = [axis for axis, kind in zip(axes, kinds, strict=True) if kind == "fft"]
    transform = scipy.fft.fftn if a.dtype.kind == "c" else scipy.fft.rfftn
    return transform(a, axes=fourier, norm=norm) if fourier else a


def check_plan(a, layout, axes, kinds, norm):
    plan = mb.fft.Plan(layout, a.dtype, axes=axes, kinds=kinds, norm=norm, effort="estimate")
    spectrum, u = mixed(a, axes, kinds, norm), spread(a, layout)
    same(plan.forward(u), spectrum)
    same(plan.inverse(spread(spectrum, plan.spectral_layout)), a)
    same(u, a, 0)


@every_count
def test_drawn_cosine_and_sine_transforms_equal_scipys():
    rng = np.random.default_rng(7)
    for seed in range(48):
        name, shape = (
            ["dctn", "idctn", "dstn", "idstn"][seed % 4],
            tuple(n + 1 for n in draw_shape(rng)[:3]),
        )
        a = sample(shape, rng.choice(["f4", "f8", "c16", "i2"]), seed)
        axes = [int(axis) for axis in rng.permutation(a.ndim)[: rng.integers(1, 4)]]
        options = {"type": seed // 4 % 4 + 1, "axes": axes, "norm": NORMS[seed // 16]}
        if rng.integers(3) == 0 and a.dtype.kind != "c":  # There SciPy ignores `orthogonalize`.
            options |= {"s": rng.integers(2, 9, len(axes)), "orthogonalize": bool(rng.integers(2))}
        got = getattr(mb.fft, name)(spread(a, draw_layout(rng, shape)), **options)
        same(got, getattr(scipy.fft, name)(a, **options))


@every_count
def test_drawn_mixes_of_kinds(monkeypatch):
    treat_as_large(monkeypatch)
    rng = np.random.default_rng(8)
    for seed in range(25):
        a = sample([n + 1 for n in draw_shape(rng, least_ndim=2)], rng.choice(list("fdD")), seed)
        axes = [int(axis) for axis in rng.permutation(a.ndim)[: rng.integers(2, 5)]]
        kinds = [str(rng.choice(["fft", rng.choice(_kinds.KINDS)])) for _ in axes]
        check_plan(a, draw_layout(rng, a.shape), axes, kinds, NORMS[seed % 3])


@julia_too
@pytest.mark.ranks(4, timeout=400)
def test_a_channel():
    a = sample((6, 5, 7))
    check_plan(a, mb.slab(a.shape), (0, 1, 2), ("fft", "fft", "dct2"), "ortho")
    check_plan(a[0], mb.slab(a.shape[1:]), (0, 1), ("dst3", "dct1"), "backward")


@every_count
@pytest.mark.parametrize("n", [1, 2, 7, 60, 101, 1024, 2 * 1009])
def test_one_long_signal(n):
    z, layout = sample(n, complex), draw_layout(np.random.default_rng(n), (n,))
    for name, a in [("fftn", z), ("ifftn", z.astype("c8")), ("rfftn", z.real), ("irfftn", z)]:
        size = 2 * n - 1 - (n % 4 == 0) if name == "irfftn" else n
        same(getattr(mb.fft, name)(spread(a, layout), size), getattr(scipy.fft, name)(a, size))
    check_plan(z.real, layout, (0,), ("fft",), "ortho")


@pytest.mark.backends("cpu")
@pytest.mark.ranks(4)
def test_no_rank_holds_a_whole_signal_of_prime_length(monkeypatch):
    n, onto, largest = 100_003, line._onto, []

    def watched(u, layout, copy=True):
        largest.append(np.prod(layout.local_shape))
        return onto(u, layout, copy)

    monkeypatch.setattr(line, "_onto", watched)
    z = sample(n, complex)
    same(mb.fft.fftn(spread(z)), np.fft.fft(z))
    assert max(largest) < 0.6 * n


def modes(n, halved):
    return np.arange(n // 2 + 1) if halved else np.rint(np.fft.fftfreq(n, 1 / n)).astype(int)


def check_dealiased(a, layout, axes, rule):
    real = a.dtype.kind == "f"
    plan = mb.fft.Plan(layout, a.dtype, axes=axes, dealias=rule, effort="estimate")
    full = (np.fft.rfftn if real else np.fft.fftn)(a, axes=axes)
    picks, keeps = [np.arange(n) for n in a.shape], [np.ones(n, bool) for n in a.shape]
    rules = [rule] * len(axes) if isinstance(rule, str) else rule
    for axis, k, own in zip(axes, plan.wavenumbers(), rules, strict=True):
        n = max(1, 2 * a.shape[axis] // 3) if own == "3/2" else a.shape[axis]
        picks[axis] = modes(n, real and axis == axes[-1])
        keeps[axis] = abs(picks[axis]) < {"2/3": n / 3, "3/2": n / 2, None: n}[own]
        assert k.gather(None).ravel().tolist() == picks[axis].tolist()
    spectrum, mask = full[np.ix_(*picks)], functools.reduce(np.logical_and.outer, keeps)
    same(plan.forward(spread(a, layout)), spectrum * mask)
    filtered = np.zeros_like(full)
    filtered[np.ix_(*picks)] = spectrum * mask
    lengths = [a.shape[axis] for axis in axes]
    expected = (np.fft.irfftn if real else np.fft.ifftn)(filtered, lengths, axes)
    uh = spread(spectrum, plan.spectral_layout)
    for _ in range(2):
        same(plan.inverse(uh), expected)
    same(uh, spectrum, 0)


@every_count
@pytest.mark.parametrize("rule", ["2/3", "3/2"])
def test_drawn_dealiased_plans(monkeypatch, rule):
    treat_as_large(monkeypatch)
    rng = np.random.default_rng(9)
    for seed in range(20):
        a = sample(rng.integers(1, 14, rng.integers(1, 4)), rng.choice(list("dfD")), seed)
        axes = [int(axis) for axis in rng.permutation(a.ndim)[: rng.integers(1, 6)]]
        check_dealiased(a, draw_layout(rng, a.shape), axes, rule)


@every_backend
@pytest.mark.ranks(1, 2, 3, 4)
def test_each_axis_has_its_own_rule(backend, monkeypatch):
    treat_as_large(monkeypatch)
    rng = np.random.default_rng(10)
    for seed in range(20 if backend == "cpu" else 5):
        a = sample(rng.integers(1, 14, rng.integers(1, 4)), rng.choice(list("dfD")), seed)
        axes = [int(axis) for axis in rng.permutation(a.ndim)[: rng.integers(1, 6)]]
        rules = list(rng.choice(["2/3", "3/2", None], len(axes)))
        check_dealiased(a, draw_layout(rng, a.shape), axes, rules)


@julia_too
@pytest.mark.ranks(4)
def test_padding_makes_a_product_exact():
    layout = mb.pencil((12, 9, 12))
    check_dealiased(sample(layout.shape), layout, (0, 1, 2), "2/3")
    check_dealiased(sample(layout.shape), layout, (0, 1, 2), ("3/2", "2/3", None))
    plan = mb.fft.Plan(layout, dealias="3/2", norm="forward")
    assert plan.spectral_layout.shape == (8, 6, 5)
    x, y, z = mb.coordinates(layout, 2 * np.pi)
    u = np.cos(3 * x) + 0 * y * z  # On 8 points its square would put cos 6x onto cos 2x.
    square = plan.forward(u * u)
    assert (square[0, 0, 0], abs(square).sum()) == pytest.approx((0.5, 0.5))


@pytest.mark.ranks(2)
def test_bad_arguments():
    layout = mb.slab((4, 1))
    for match, options in [
        ("'dct5' is no kind", {"kinds": ("fft", "dct5")}),
        ("one entry for each", {"kinds": ("fft",)}),
        ("1 points by dct1", {"kinds": ("fft", "dct1")}),
        ("dealias is '1/2'", {"dealias": "1/2"}),
        ("one of these for each of axes", {"dealias": ("2/3",)}),
        ("dealias is True", {"dealias": True}),
        ("leaves no mode", {"dealias": "2/3", "kinds": ("fft", "dst2")}),
    ]:
        with refused(ValueError, match):
            mb.fft.Plan(layout, **(options if world().rank else {}))
    with refused(ValueError, "type is 5"):
        mb.fft.dctn(mb.ones(layout), 5)
    with refused(ValueError, "cannot transform a 1-D"):
        mb.fft.fftn(mb.ones(mb.slab(4)), engine="julia")
