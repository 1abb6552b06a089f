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
from mpibridge.fft._functions import common

NAMES = ["fftn", "ifftn", "rfftn", "irfftn"]


def check(name, a, layout, **options):
    u = spread(a, layout)
    got = getattr(mb.fft, name)(u, **options)
    same(got, getattr(scipy.fft, name)(a, **options))
    assert got.local.flags.c_contiguous
    same(u, a, 0)
    return got


@every_backend
@every_count
@pytest.mark.parametrize("scaled_down", [False, True], ids=["one-tile", "many-tiles"])
def test_drawn_transforms_equal_scipys(monkeypatch, scaled_down):
    rng = np.random.default_rng(200 if scaled_down else 2**17)
    if scaled_down:
        treat_as_large(monkeypatch)
    for seed in range(120):
        name, shape = NAMES[seed % 4], draw_shape(rng, least_ndim=2)
        dtypes = ["f4", "f8", "i2"] + (["c8", "c16"] * 2 if name != "rfftn" else [])
        options = {"norm": [None, "backward", "ortho", "forward"][rng.integers(4)]}
        axes = [int(axis) for axis in rng.permutation(len(shape))[: rng.integers(1, 5)]]
        if rng.integers(3):
            options["axes"] = [axis - len(shape) * int(rng.integers(2)) for axis in axes]
        if rng.integers(3) == 0 or (name == "irfftn" and 1 in shape):
            options["s"] = [int(n) or -1 for n in rng.integers(0, 10, len(axes))]
        check(name, sample(shape, rng.choice(dtypes), seed), draw_layout(rng, shape), **options)


@every_backend
@every_count
@pytest.mark.parametrize("shape", [(10, 7, 6), (3, 2, 5), (1, 6, 10), (10, 6, 1), (4, 6, 10)])
@julia_too
def test_awkward_shapes_on_every_grid(shape):
    ranks = world().size
    grids = [(p, ranks // p) for p in range(1, ranks + 1) if ranks % p == 0]
    for layout in [mb.slab(shape), *(mb.pencil(shape, grid=grid) for grid in grids)]:
        a, z = sample(shape), sample(shape, complex)
        same(check("rfftn", a, layout), np.fft.rfftn(a))
        same(check("fftn", z, layout), np.fft.fftn(z))


@every_backend
@every_count
@pytest.mark.parametrize("n", [8, 9])
@julia_too
def test_irfftn_takes_the_length(n):
    a = sample((4, 6, n))
    uh = mb.fft.rfftn(spread(a))
    same(mb.fft.irfftn(uh, s=a.shape), a)
    same(mb.fft.irfftn(uh), np.fft.irfftn(np.fft.rfftn(a)))


@every_backend
@every_count
@julia_too
def test_irfftn_ignores_what_a_real_array_cannot_have():
    for shape in [(4, 6, 5), (5, 2)]:
        z = sample(shape, complex)
        same(mb.fft.irfftn(spread(z, mb.slab(shape, 1))), np.fft.irfftn(z))


@every_backend
@every_count
def test_where_a_spectrum_lies():
    shape = (6, 8, 10)
    for layout, axes, expected in [
        (mb.slab(shape), None, mb.slab(shape, 1)),
        (mb.slab(shape, 2), None, mb.slab(shape, 0)),
        (mb.slab(shape), (0, 2), mb.slab(shape, 2)),
        (mb.slab(shape), (0,), mb.slab(shape)),
        (mb.slab(shape), (1, 2), mb.slab(shape)),
        (mb.pencil(shape), None, mb.pencil(shape, (1, 2))),
    ]:
        uh = mb.fft.fftn(mb.ones(layout), axes=axes)
        assert uh.layout._is(expected)
        assert mb.fft.ifftn(uh, axes=axes).layout._is(layout)


@every_backend
@pytest.mark.ranks(4)
@julia_too
def test_an_array_of_which_ranks_hold_copies():
    a = sample((5, 6, 4))
    u = spread(a, mb.pencil(a.shape))
    same(mb.fft.rfftn(u.sum(axis=1)), np.fft.rfftn(a.sum(axis=1)))
    same(mb.fft.fftn(u[2], axes=[0]), np.fft.fftn(a[2], axes=[0]))
    same(mb.fft.rfftn(mb.coordinates(u.layout)[2]), np.fft.rfftn(np.arange(4).reshape(1, 1, 4)))


@every_backend
@pytest.mark.ranks(2)
@julia_too
def test_out_and_overwrite():
    z = sample((6, 4, 5), complex)
    u = spread(z)
    assert mb.fft.fftn(u, axes=(1, 2), out=u) is u
    same(u, np.fft.fftn(z, axes=(1, 2)))
    same(mb.fft.ifftn(u, axes=(1, 2), overwrite_x=True), z)
    same(mb.fft.fftn(spread(z), axes=()), z)


@every_backend
@pytest.mark.ranks(2)
def test_plans_are_reused_and_their_cache_is_bounded():
    cache = common._engine
    cache.cache_clear()
    mb.fft.irfftn(mb.fft.rfftn(mb.ones(mb.slab((4, 4)))))
    assert cache.cache_info().misses == 1
    for n in range(1, 20):
        mb.fft.fftn(mb.ones(mb.slab((n, 2))))
    assert cache.cache_info().currsize == common.CACHED_PLANS


@every_backend
@pytest.mark.ranks(1, 3)
@julia_too
def test_bad_arguments():
    u, odd = mb.ones(mb.slab((4, 6))), world().rank == world().size - 1
    for kind, match, options in [
        (ValueError, "out of bounds", {"axes": (0, 2)}),
        (ValueError, "repeated", {"axes": (0, 0)}),
        (ValueError, "norm is 'unit'", {"norm": "unit"}),
        (ValueError, "same length", {"s": (4,), "axes": (0, 1)}),
        (ValueError, "only 2 axes", {"s": (4, 4, 4)}),
        (ValueError, "0 points", {"s": (4, 0)}),
        (TypeError, "integers", {"s": (4.5, 4)}),
        (ValueError, "out lies on", {"out": u}),
        (ValueError, "engine is 'fftw'", {"engine": "fftw"}),
    ]:
        with refused(kind, match):
            mb.fft.rfftn(u, **(options if odd else {}))
    with refused(TypeError, "real array"):
        mb.fft.rfftn(u * 1j)
    with refused(TypeError, "must be a DistArray"):
        mb.fft.fftn(np.ones((4, 4)))
