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
    world,
)

import mpibridge as mb


@every_backend
@every_count
def test_drawn_plans_equal_scipy_in_each_direction():
    rng = np.random.default_rng(4)
    for seed in range(60):
        a = sample(draw_shape(rng, least_ndim=2), rng.choice(list("fdFD")), seed)
        axes = [int(axis) for axis in rng.permutation(a.ndim)[: rng.integers(1, 5)]]
        norm = rng.choice(["backward", "ortho", "forward"])
        layout = draw_layout(rng, a.shape)
        plan = mb.fft.Plan(layout, a.dtype, axes=axes, norm=str(norm), effort="estimate")
        transform = scipy.fft.fftn if a.dtype.kind == "c" else scipy.fft.rfftn
        spectrum = transform(a, axes=axes, norm=norm)
        same(plan.forward(spread(a, layout)), spectrum)
        back = plan.inverse(spread(spectrum, plan.spectral_layout))
        same(back, a)
        assert (back.layout, plan.spectral_dtype) == (layout, spectrum.dtype)


@every_backend
@every_count
@pytest.mark.parametrize("shape", [(4, 6, 9), (4, 6, 8), (6, 8, 10), (70, 66, 50)])
@julia_too
def test_inputs_and_kept_results_stay_as_they_are(shape):
    a = sample(shape)
    for layout in (mb.slab(shape), mb.pencil(shape)):
        plan, u = mb.fft.Plan(layout), spread(a, layout)
        kept = plan.forward(u)
        bits = kept.gather(None)
        same(bits, np.fft.rfftn(a))
        first, second = plan.inverse(kept), plan.inverse(kept)
        plan.inverse(plan.forward(u * u))
        same(kept, bits, 0)
        same(u, a, 0)
        same(first, a)
        same(second, a)


@every_backend
@every_count
@pytest.mark.parametrize(("norm", "mode"), [("backward", 240), ("ortho", 240**0.5), ("forward", 1)])
@julia_too
def test_scaling(norm, mode):
    plan = mb.fft.Plan(mb.slab((4, 6, 10)), norm=norm)
    assert plan.forward(mb.ones(plan.layout))[0, 0, 0] == pytest.approx(mode)


@every_backend
@pytest.mark.ranks(1, 4)
@julia_too
def test_views_go_in_and_out():
    a = sample((2, 5, 5, 5))
    for axis in (0, 3):
        b = np.ascontiguousarray(np.moveaxis(a, 0, axis))
        both = spread(b, mb.slab(b.shape, 0 if axis else 1))
        first, second = ((slice(None),) * axis + (i,) for i in range(2))
        plan = mb.fft.Plan(mb.slab(a.shape[1:]))
        spectra = mb.zeros(mb.slab((5, 5, 3, 2), 1), complex)
        plan.forward(both[second], out=spectra[..., 0])
        same(spectra[..., 0], np.fft.rfftn(a[1]))
        plan.inverse(spectra[..., 0], out=both[first])
        same(both, np.stack([a[1], a[1]], axis))


@every_backend
@every_count
def test_wavenumbers_follow_the_axes():
    plan = mb.fft.Plan(mb.pencil((6, 3, 5)), np.float32, axes=(2, 0), lengths=(1, 4))
    kz, kx = plan.wavenumbers()
    same(kz, (2 * np.pi * np.fft.fftfreq(5, 1 / 5)).astype("f4").reshape(1, 1, 5))
    same(kx, (2 * np.pi * np.fft.rfftfreq(6, 4 / 6)).astype("f4").reshape(4, 1, 1))
    x, y, z = mb.coordinates(plan.layout, (4, 1, 1))
    u = (np.sin(2 * np.pi * z) + x + y).astype(np.float32)
    slope = plan.inverse(1j * kz * plan.forward(u))
    mb.testing.assert_allclose(slope, 2 * np.pi * np.cos(2 * np.pi * z) + 0 * u, atol=1e-4)


@every_backend
@pytest.mark.ranks(1, 3)
@julia_too
def test_bad_arguments():
    layout, odd = mb.slab((4, 4)), world().rank == world().size - 1
    for kind, match, options in [
        (TypeError, "dtype is int64", {"dtype": int}),
        (ValueError, "axes is empty", {"axes": ()}),
        (ValueError, "2 positive numbers", {"lengths": (1, 2, 3)}),
        (ValueError, "effort is 'hard'", {"effort": "hard"}),
    ]:
        with refused(kind, match):
            mb.fft.Plan(layout, **(options if odd else {}))
    plan = mb.fft.Plan(layout, complex)
    u = mb.ones(layout, complex)
    with refused(TypeError, "has dtype float64, but must have complex128"):
        plan.forward(u.real)
    with refused(ValueError, "redistribute"):
        plan.inverse(u)
    with refused(ValueError, "out lies on"):
        plan.forward(u, out=u)
    with refused(TypeError, "must be a DistArray"):
        plan.forward(u.local)
