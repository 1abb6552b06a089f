import numpy as np
import pytest
from support import (
    draw_layout,
    draw_shape,
    every_backend,
    every_count,
    everyones,
    host,
    on_device,
    refused,
    same,
    sample,
    world,
)

import mpibridge as mb

pytestmark = every_backend


def with_halo(a, layout, halo, periodic=True):
    u = mb.zeros(layout, a.dtype, halo=halo, periodic=periodic)
    u[...] = a
    return u


def pad(a, widths, periodic, outside):
    for axis, (width, wraps) in enumerate(zip(widths, periodic, strict=True)):
        pads = [(width, width) if other == axis else (0, 0) for other in range(a.ndim)]
        a = np.pad(a, pads, "wrap") if wraps else np.pad(a, pads, constant_values=outside)
    return a


def mine(padded, layout, widths):
    return padded[
        tuple(slice(s.start, s.stop + 2 * w) for s, w in zip(layout.slices, widths, strict=True))
    ]


@pytest.mark.ranks(1, 4)
def test_corners_wrap():
    a = sample((6, 8), np.int64)
    u = with_halo(a, mb.pencil(a.shape), 1)
    u.exchange_halo()
    same(u.padded, mine(np.pad(a, 1, "wrap"), u.layout, (1, 1)))


@every_count
def test_drawn_halos_equal_numpys_padding_and_accumulating_is_the_adjoint():
    rng = np.random.default_rng(6)
    for seed in range(30):
        a = sample(draw_shape(rng)[:3], np.int64, seed)
        widths, periodic = rng.choice([0, 1, 1, 2, 9], a.ndim), rng.integers(3, size=a.ndim) > 0
        layout = draw_layout(rng, a.shape)
        u = mb.zeros(layout, a.dtype, halo=widths, periodic=periodic)
        u.padded[...] = 77
        u[...] = a
        if seed % 2:
            u.exchange_halo()
        else:
            with u.exchanging_halo():
                u += 1000
            u -= 1000
        same(u.padded, mine(pad(a, widths, periodic, 77), layout, widths))

        # Every padded element is added to the one that it is a copy of.
        numbers = mine(
            pad(np.arange(a.size).reshape(a.shape), widths, periodic, -1), layout, widths
        )
        deposit = sample(numbers.shape, np.int64, world().rank)
        sums = np.bincount(numbers[numbers >= 0], deposit[numbers >= 0], a.size)
        u.padded[...] = on_device(deposit)
        u.accumulate_halo()
        same(u, sum(everyones(sums)).astype(np.int64).reshape(a.shape))
        u[...] = 0
        same(u.padded, np.where(numbers >= 0, 0, deposit))


@pytest.mark.ranks(1, 3)
def test_all_else_sees_only_the_interior():
    a = sample((5, 6, 4))
    u = with_halo(a, mb.slab(a.shape), 2)
    u.exchange_halo()
    same(u.sum(), a.sum())
    same(u.gather(None), a)
    same(u * 2, a * 2)
    same(u.cumsum(), a.cumsum())
    plan = mb.fft.Plan(u.layout)
    uh = plan.forward(u, out=mb.empty(plan.spectral_layout, complex, halo=1))
    same(uh, np.fft.rfftn(a))
    same(plan.inverse(uh, out=np.zeros_like(u)), a)
    for twin in (u.copy(), u.to("cpu"), u.astype(float)):
        same(twin.padded, host(u.padded))
    ones = mb.ones(u.layout, halo=1, periodic=False)
    assert (ones.sum(), float(ones.padded.sum())) == (a.size, ones.local.size)
    assert np.ones_like(u).padded.shape == u.padded.shape
    plain = mb.ones(u.layout)
    with refused(ValueError, "no halo"):
        plain.exchange_halo()
    assert plain.padded is plain.local


@pytest.mark.ranks(2)
def test_bad_arguments():
    layout, rank = mb.slab((4, 4)), world().rank
    for kind, match, options in [
        (ValueError, "none negative", {"halo": -rank}),
        (ValueError, "one width or 2", {"halo": (1, 1, 1)}),
        (ValueError, "one value or 2", {"periodic": [True]}),
        (ValueError, "halo differs", {"halo": rank}),
        (TypeError, "integers", {"halo": 1.5}),
        (TypeError, "True and False", {"periodic": "no"}),
    ]:
        with refused(kind, match):
            mb.zeros(layout, **options)
