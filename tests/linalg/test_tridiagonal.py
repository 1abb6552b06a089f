import numpy as np
import pytest
import scipy.linalg
from support import (
    draw_layout,
    every_backend,
    everyones,
    on_device,
    refused,
    same,
    sample,
    spread,
    world,
)

import mpibridge as mb
from mpibridge import _transport
from mpibridge._base import loops
from mpibridge.linalg import _sweeps, solve_tridiagonal

pytestmark = every_backend


def expected(lower, diagonal, upper, rhs, axis=-1, periodic=False):
    """By a dense matrix for each line."""
    dtype = np.result_type(lower, diagonal, upper, rhs)
    *bands, rhs = (
        np.moveaxis(x, axis, -1) for x in np.broadcast_arrays(lower, diagonal, upper, rhs)
    )
    n = rhs.shape[-1]
    shifts = [np.roll(np.eye(n), k, 1) if periodic else np.eye(n, k=k) for k in (-1, 0, 1)]
    matrices = sum(band[..., None] * shift for band, shift in zip(bands, shifts, strict=True))
    return np.moveaxis(np.linalg.solve(matrices, rhs[..., None])[..., 0], -1, axis).astype(dtype)


def drawn_band(rng, shape, dtype, offset):
    """Its values, and the band itself: plain or distributed, with some axes of length 1 or none."""
    shape = tuple(n if rng.integers(3) else 1 for n in shape)[rng.integers(len(shape)) :]
    values = (
        offset + np.tanh(abs(a := sample(shape, dtype, rng.integers(99)))) * np.sign(a)
    ).astype(dtype)
    if rng.integers(2):
        return values, spread(values, draw_layout(rng, shape))
    return values, values[::-1].copy()[::-1] if rng.integers(2) else on_device(values)


def check_drawn(rng, of_bands, dtype, periodic):
    shape = tuple(int(n) for n in rng.choice([1, 2, 3, 8, 11, 17], rng.integers(1, 4)))
    axis, a = int(rng.integers(-len(shape), len(shape))), sample(shape, dtype)
    values, bands = zip(*(drawn_band(rng, shape, of_bands, x) for x in (0, 3.5, 0)), strict=True)
    layout, right = draw_layout(rng, shape), expected(*values, a, axis, periodic)
    rhs = mb.zeros(layout, dtype, halo=int(rng.integers(2)))
    rhs[...] = a
    result = solve_tridiagonal(*bands, rhs, axis=axis, periodic=periodic)
    assert result.layout == layout
    same(result, right)
    same(rhs, a, 0)
    out = rhs if rng.integers(2) and right.dtype == dtype else mb.empty(layout, right.dtype)
    assert solve_tridiagonal(*bands, rhs, axis=axis, periodic=periodic, out=out) is out
    same(out, right)


@pytest.mark.ranks(1, 2, 3, 4)
@pytest.mark.parametrize("periodic", [False, pytest.param(True, marks=pytest.mark.sweep)])
def test_drawn_systems(backend, periodic):
    rng = np.random.default_rng([world().size, periodic])
    for _ in range(25 if backend == "cpu" else 4):
        check_drawn(rng, "f8", "f8", periodic)


@pytest.mark.sweep
@pytest.mark.ranks(3)
@pytest.mark.backends("cpu", "staged")
@pytest.mark.parametrize(
    ("of_bands", "dtype", "periodic"),
    [("f8", "c16", False), ("c16", "f8", True), ("f4", "c8", True), ("f4", "f4", False)],
)
def test_other_dtypes(backend, of_bands, dtype, periodic):
    rng = np.random.default_rng(1)
    for _ in range(12 if backend == "cpu" else 3):
        check_drawn(rng, of_bands, dtype, periodic)


@pytest.mark.ranks(2)
@pytest.mark.backends("cpu")
def test_without_compiling(monkeypatch):
    monkeypatch.setattr(loops, "can_compile", lambda: False)
    monkeypatch.setattr(_sweeps, "_cpu_loop", _sweeps._cpu_loop.__wrapped__)
    rng = np.random.default_rng(2)
    for number, dtype in enumerate(["f8", "c8", "c16", "f4"] * 2):
        check_drawn(rng, dtype, dtype, number < 4)


@pytest.mark.sweep
@pytest.mark.ranks(1, 3)
@pytest.mark.backends("cpu")
def test_one_long_line_stays_split(monkeypatch):
    a, sent = sample(30_000), []
    start = _transport.Transfer.__init__

    def counted(self, group, sends, *others, **options):
        sent.extend(block.nbytes for _, block in sends)
        start(self, group, sends, *others, **options)

    rhs = spread(a)
    monkeypatch.setattr(_transport.Transfer, "__init__", counted)
    x = solve_tridiagonal(1, 3, -1, rhs)
    assert max(everyones(sum(sent))) < 4000
    same(x, scipy.linalg.solve_banded((1, 1), np.outer([-1, 3, 1], np.ones(a.size)), a))


@pytest.mark.ranks(1, 2, 3)
def test_corners_that_do_not_count_integers_and_overlaps():
    lower, upper, a = np.array([np.nan, 1, 1, 1]), np.array([1, 1, 1, np.inf]), sample((5, 4), int)
    right = expected(1.0, 4, 1, a)
    same(solve_tridiagonal(lower, [4], upper, spread(a)), right)
    same(solve_tridiagonal(1, 4, 1, spread(a[0])), right[0])
    same(solve_tridiagonal(1, 4, 1, spread(a[:0])), right[:0])
    same(solve_tridiagonal(1, 4, 1, spread(a[:, :0])), right[:, :0])
    unsplit = mb.coordinates(mb.slab((5, 4)), 4)[1]
    same(solve_tridiagonal(1, 4, 1, unsplit), expected(1.0, 4, 1, np.arange(4)[None]))
    u, diagonal = spread(a.astype(float)), mb.full(mb.slab(a.shape), 4.0)
    same(solve_tridiagonal(1, diagonal, 1, u, out=diagonal), right)
    solve_tridiagonal(1, 4, 1, u[:-1], out=u[1:])
    same(u, np.concatenate([a[:1], right[:-1]]))
    u[...] = a
    solve_tridiagonal(1, 4, 1, u, out=u[:, ::-1])
    same(u, right[:, ::-1])


def stretched_laplacian(n, periodic):
    """Its bands, with no flux through the walls. It is singular, but only to rounding."""
    widths = np.diff(np.tanh(np.linspace(-4, 4, n + 1)))
    conductances = 2 / (widths + np.roll(widths, 1))
    conductances[0] *= periodic
    lower, upper = conductances / widths, np.roll(conductances, -1) / widths
    return lower, -lower - upper, upper


@pytest.mark.ranks(1, 2, 3)
@pytest.mark.parametrize("periodic", [False, True])
def test_a_singular_line_is_named_and_nothing_is_written(periodic):
    for n in (1, 2, 7, 100):
        lower, diagonal, upper = (band[:, None] for band in stretched_laplacian(n, periodic))
        shifts, a = np.ones((3, 1, 2)), sample((3, n, 2))
        shifts[2, 0, 1] = 0
        for axis in (0, 1):
            u = spread(a, mb.slab(a.shape, axis))
            for out in (None, u):
                with refused(np.linalg.LinAlgError, r"line \[2, :, 1\] has a pivot"):
                    solve_tridiagonal(
                        lower, diagonal - shifts, upper, u, axis=1, periodic=periodic, out=out
                    )
            same(u, a, 0)
        with refused(np.linalg.LinAlgError, r"line \[:\]"):
            solve_tridiagonal(
                *stretched_laplacian(n, periodic), spread(a[0, :, 0]), periodic=periodic
            )
        bands = lower, diagonal - 1e-3, upper  # This is only ill conditioned.
        x = solve_tridiagonal(*bands, u, axis=1, periodic=periodic)
        same(x, expected(*bands, a, 1, periodic), 1e-8)


@pytest.mark.ranks(1, 3)
def test_what_needs_pivoting_is_right_or_refused():
    u = spread(a := sample((3, 4)))
    for first in (0, 1e-20, 1e-9, np.nan):
        with refused(np.linalg.LinAlgError, "too small to trust"):
            solve_tridiagonal(1, [first, 3, 3, 3], 1, u)
    same(solve_tridiagonal(1, [1, 0, 0, 3], 1, u), expected(1.0, np.array([1, 0, 0, 3]), 1, a))
    same(
        solve_tridiagonal(-30, 1, 30, u, periodic=True), expected(-30.0, 1, 30, a, -1, True), 1e-12
    )
    for lower, upper in ((-2, 0), (0, -2)):  # Well conditioned, but the corner's column explodes.
        with refused(np.linalg.LinAlgError, "too small to trust"):
            solve_tridiagonal(lower, 1, upper, mb.ones(mb.slab((3, 60))), periodic=True)


@pytest.mark.ranks(2)
def test_bad_arguments():
    u = mb.ones(mb.slab((4, 3)))
    for kind, match, options in [
        (ValueError, r"lower has shape \(2,\).*every row", {"lower": np.ones(2)}),
        (ValueError, "does not broadcast", {"upper": np.ones((1, 4, 3))}),
        (ValueError, "bands differs", {"diagonal": 3 + world().rank}),
        (TypeError, "rhs must be a DistArray", {"rhs": np.ones((4, 3)), "lower": u}),
        (TypeError, "cannot hold", {"diagonal": 3j, "out": u}),
        (TypeError, "float32, float64", {"diagonal": np.longdouble(3)}),
        (ValueError, "must lie on", {"out": mb.ones(mb.slab((4, 3), 1))}),
        (ValueError, "out of bounds", {"axis": 2}),
    ]:
        with refused(kind, match):
            solve_tridiagonal(**{"lower": 1, "diagonal": 3, "upper": 1, "rhs": u, **options})


@pytest.mark.ranks(4)
@pytest.mark.backends("cpu")
def test_a_split_axis_costs_two_moves_if_the_bands_have_whole_lines(monkeypatch):
    spectral = mb.fft.Plan(mb.pencil((6, 4, 8)), axes=(0, 2)).spectral_layout
    rhs, starts = mb.ones(spectral), []
    diagonal = mb.full(mb.pencil(spectral.shape, (2, 0)), 3.0)
    start = _transport.Mover.start
    monkeypatch.setattr(_transport.Mover, "start", lambda self: starts.append(self) or start(self))
    x = solve_tridiagonal(1, diagonal, 1, rhs, axis=1)
    assert len(starts) == 2
    same(x, expected(1.0, 3, 1, np.ones(spectral.shape), 1))
