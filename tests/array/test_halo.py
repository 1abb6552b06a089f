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


def owned_by_us(layout, widths, periodic):
    """This rank's block with the walls beside it, as an index into its padded block."""
    ends = zip(layout.slices, layout.shape, widths, periodic, strict=True)
    return tuple(
        slice(w - w * (s.start == 0), w + s.stop - s.start + w * (s.stop == n))
        if s.start < s.stop and not wraps
        else slice(w, w + s.stop - s.start)
        for s, n, w, wraps in ends
    )


@every_count
def test_drawn_halos_equal_numpys_padding_and_accumulating_is_the_adjoint():
    rng = np.random.default_rng(6)
    for seed in range(30):
        shape = draw_shape(rng)[:3]
        widths = rng.choice([0, 1, 1, 2, 9], len(shape))
        periodic, layout = rng.integers(3, size=len(shape)) > 0, draw_layout(rng, shape)
        # Each point of the array and of its walls has a number, and so has each copy of it.
        with_walls = tuple(shape + 2 * widths * ~periodic)
        numbers = np.arange(np.prod(with_walls)).reshape(with_walls)
        numbers = mine(np.pad(numbers, (widths * periodic)[:, None], "wrap"), layout, widths)
        u = mb.zeros(layout, int, halo=widths, periodic=periodic)
        ours = owned_by_us(layout, widths, periodic)
        u.padded[...] = -1
        u.padded[ours] = on_device(numbers[ours])
        if seed % 2:
            u.exchange_halo()
        else:
            with u.exchanging_halo():
                u += 1000
            u -= 1000
        same(u.padded, numbers)

        deposit = sample(numbers.shape, int, world().rank)
        sums = sum(everyones(np.bincount(numbers.ravel(), deposit.ravel(), np.prod(with_walls))))
        u.padded[...] = on_device(deposit)
        u.accumulate_halo()
        expected = np.zeros_like(numbers)
        expected[ours] = sums[numbers[ours]]
        same(u.padded, expected)


@pytest.mark.ranks(1, 2, 3)
def test_the_wall_beside_a_neighbours_rows_comes_from_that_neighbour():
    u = mb.ones(mb.slab((6, 1)), halo=1, periodic=(True, False))
    u.padded[1:-1, 0] = u.padded[1:-1, -1] = 1
    u.exchange_halo()
    same(u.padded, np.ones(u.padded.shape))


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


@pytest.mark.ranks(1, 2, 3)
def test_an_array_that_has_lost_its_halo_says_so():
    u = mb.ones(mb.slab((6, 4)), halo=(1, 2), periodic=(False, True))
    assert (u.copy().halo, u.periodic) == ((1, 2), (False, True))
    assert mb.ones(u.layout, periodic=False).astype(int).periodic == (False, False)
    u = u + 0.1
    assert u.halo == (0, 0)
    for call in (u.exchange_halo, u.accumulate_halo, lambda: u.exchanging_halo().__enter__()):
        with pytest.raises(ValueError, match=r"has no halo.*u \+= x"):
            call()


@pytest.mark.ranks(1, 2, 3)
def test_a_view_keeps_the_halo_of_the_axes_that_it_keeps_whole():
    a = sample((2, 5, 4))
    field = with_halo(a, mb.slab((5, 4)).stacked(2), (0, 1, 2))
    u, v = field
    v.exchange_halo()
    padded = np.pad(a[1], [(1, 1), (2, 2)], "wrap")
    same(field.padded[1], mine(padded, v.layout, (1, 2)))
    same(v.T.padded, mine(padded, v.layout, (1, 2)).T)
    same(v[:, 1:3].padded, mine(padded[:, 3:5], v[:, 1:3].layout, (1, 0)))
    assert (u[1:, None].halo, u[1:, 2].halo) == ((0, 0, 2), (0,))
    with refused(ValueError, "no halo"):
        u[1:, 2].exchange_halo()
