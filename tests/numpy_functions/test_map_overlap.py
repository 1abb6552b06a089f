import functools

import numpy as np
import pytest
from scipy import ndimage
from support import draw_layout, every_backend, host, on_device, refused, same, sample, spread

import mpibridge as mb

pytestmark = every_backend

MODES = ["reflect", "mirror", "nearest", "wrap", "constant", ("wrap", "constant", "grid-mirror")]
FILTERS = [
    (functools.partial(ndimage.gaussian_filter, sigma=1.5, radius=(6, 1, 4)), (6, 1, 4)),
    (functools.partial(ndimage.maximum_filter, size=(1, 4, 3)), {1: 2, -1: 1}),
    (ndimage.laplace, 1),
    (functools.partial(ndimage.median_filter, size=3), 1),
    (functools.partial(ndimage.convolve, weights=sample((3, 2, 5))), 2),
]
"""Each with its depth. The last two take no mode for each axis."""


@pytest.mark.ranks(1, 2, 3, 4)
def test_it_gives_what_the_filter_gives_for_the_whole_array():
    rng, a = np.random.default_rng(0), sample((5, 3, 6))
    for number, (function, depth) in enumerate(FILTERS):
        for mode in MODES if number < 3 else MODES[:-1]:
            u, cval = spread(a, draw_layout(rng, a.shape)), 0.5 * (number > 0)

            def on_block(block, function=function):
                return on_device(function(host(block)))

            result = mb.map_overlap(on_block, u, depth, mode=mode, cval=cval)
            assert result.layout == u.layout
            same(result, function(a, mode=mode, cval=cval))


@pytest.mark.ranks(1, 2, 3, 4)
def test_several_arrays_on_any_layouts():
    def flux(a, b, mode="wrap"):
        return on_device(ndimage.laplace(host(a), mode=mode) * ndimage.sobel(host(b), mode=mode))

    rng, a, b = np.random.default_rng(1), sample((5, 2, 4)), sample((5, 2, 4), int)
    for mode in ("wrap", "constant", "mirror"):
        u, v = (spread(x, draw_layout(rng, x.shape)) for x in (a, b))
        result = mb.map_overlap(flux, (u, v), 1, mode=mode)
        assert result.layout == u.layout
        same(result, host(flux(a, b, mode)))
    with refused(ValueError, "one shape"):
        mb.map_overlap(flux, [u, v[1:]], 1)
    with refused(TypeError, "each of u must be a DistArray"):
        mb.map_overlap(flux, [a, v], 1)


@pytest.mark.ranks(1, 4)
def test_the_function_may_change_its_block_and_the_dtype():
    def is_positive(block):
        signs = block > 0
        block[...] = 0
        return signs

    a = sample((3, 2))
    u = spread(a)
    for depth in (0, 1):
        same(mb.map_overlap(is_positive, u, depth), a > 0)
        same(u, a)


@pytest.mark.ranks(1, 3)
def test_bad_input_is_refused_on_every_rank():
    u = spread(np.arange(2.0))

    def fails_on_one_rank(block):
        if block[0] == 0:
            raise ZeroDivisionError("a fault in the filter")
        return block

    for kind, text, call in [
        (ValueError, "depth", lambda: mb.map_overlap(abs, u, -1)),
        (ValueError, "depth", lambda: mb.map_overlap(abs, u, (1, 1))),
        (ValueError, "at most", lambda: mb.map_overlap(abs, u, 10**9)),
        (TypeError, "integer", lambda: mb.map_overlap(abs, u, 1.5)),
        (ValueError, "mode", lambda: mb.map_overlap(abs, u, 1, mode="edge")),
        (ValueError, "keep the shape", lambda: mb.map_overlap(lambda block: block[1:], u, 1)),
        (TypeError, "return an array", lambda: mb.map_overlap(lambda block: None, u, 1)),
        (ZeroDivisionError, "a fault", lambda: mb.map_overlap(fails_on_one_rank, u, 0)),
    ]:
        with refused(kind, text):
            call()


@pytest.mark.ranks(1, 2, 3)
def test_a_cval_that_the_dtype_cannot_hold_is_refused():
    def mean(block):
        return on_device(ndimage.uniform_filter(host(block), 3, float))

    cases = [
        ("u1", -3),
        ("u1", 256),
        (int, np.nan),
        (int, 0.5),
        (bool, 2),
        ("f4", 1e99),
        ("f4", 1j),
    ]
    for dtype, cval in cases:
        with refused(ValueError, "cannot hold.*astype"):
            mb.map_overlap(mean, spread(np.ones(3, dtype)), 1, mode="constant", cval=cval)
    for dtype, mode, cval in [("u1", "constant", 6.0), ("u1", "wrap", -3), (float, "constant", -3)]:
        a = np.full(3, 3, dtype)
        expected = ndimage.uniform_filter(a, 3, float, mode, cval)
        same(mb.map_overlap(mean, spread(a), 1, mode=mode, cval=cval), expected)
