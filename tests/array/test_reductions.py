import math

import numpy as np
import pytest
from support import (
    draw_layout,
    draw_shape,
    every_backend,
    every_count,
    everyones,
    refused,
    same,
    sample,
    spread,
    world,
)

import mpibridge as mb
from mpibridge._array import combine

OVER_AXES = ["sum", "mean", "var", "std", "min", "max", "any", "all"]
OVER_ONE_AXIS = ["argmin", "argmax", "cumsum", "cumprod"]


@every_backend
@every_count
@pytest.mark.parametrize("small", [2**16, 0], ids=["gathered", "shared-out"])
def test_reductions_equal_numpys(monkeypatch, small):
    monkeypatch.setattr(combine, "SMALL_BYTES", small)
    rng = np.random.default_rng(small)
    for seed, dtype in enumerate(["f8", "f4", "c16", "i1", "u2", "?", "f2", "i8", "c8", "f8"]):
        a = sample(draw_shape(rng), dtype, seed)
        u = spread(a, draw_layout(rng, a.shape))
        for name in OVER_AXES + OVER_ONE_AXIS:
            axis = int(rng.integers(-a.ndim, a.ndim)) if rng.integers(3) else None
            if name in OVER_AXES and rng.integers(3) == 0:
                axis = tuple(int(i) for i in rng.permutation(a.ndim)[: rng.integers(a.ndim + 1)])
            options = {} if name.startswith("cum") else {"keepdims": bool(rng.integers(2))}
            function = getattr(np, name)
            got, expected = function(u, axis, **options), function(a, axis, **options)
            same(got, expected)
            assert np.isscalar(got) == np.isscalar(expected)
        same(u, a, 0)


@every_backend
@every_count
def test_a_result_is_distributed_if_it_keeps_a_split_axis():
    a = sample((5, 4, 3))
    for layout, kept in [(mb.slab(a.shape), [1, 2]), (mb.pencil(a.shape), [0, 1, 2])]:
        u = spread(a, layout)
        for axis in range(3):
            assert isinstance(u.sum(axis), mb.DistArray if axis in kept else u.xp.ndarray)
            same(u - u.mean(axis=axis, keepdims=True), a - a.mean(axis=axis, keepdims=True))
    # Ranks now hold copies, which must count once.
    rows = u.sum(axis=1)
    same(rows.sum(), a.sum())
    same(rows.cumsum(), a.sum(axis=1).cumsum())
    same(np.vdot(rows, rows), (a.sum(axis=1) ** 2).sum())
    assert len(set(everyones(u.var()))) == 1


@every_backend
@every_count
def test_empty_blocks():
    a = np.array([[-1.0, -2.0, -4.0, -8.0]])
    for name in OVER_AXES + OVER_ONE_AXIS:
        for axis in (None, 0, 1):
            same(getattr(spread(a), name)(axis), getattr(a, name)(axis))
    nothing = mb.zeros(mb.slab((0, 3)))
    same(nothing.sum(axis=0), np.zeros(3))
    same(nothing.max(axis=1), np.zeros(0))
    with refused(ValueError, "no elements"):
        nothing.max()


@every_backend
@every_count
def test_a_nan_reaches_every_result():
    for place in range(4):
        a = np.array([1.0, 2, 3, 4])
        a[place] = np.nan
        for name in OVER_AXES + OVER_ONE_AXIS:
            same(getattr(spread(a), name)(), getattr(a, name)())


@every_backend
@every_count
def test_hard_values():
    a = 1e9 + sample((50, 7))
    assert spread(a).var() == pytest.approx(np.var(a - 1e9), rel=1e-9)
    same(spread(a).std(axis=0, ddof=1), a.std(axis=0, ddof=1), 1e-9)
    ties = np.array([[0, 0, 0, 5], [5, 0, 0, 0]])
    assert spread(ties, mb.slab(ties.shape, 1)).argmax() == 3
    huge = np.array([0, 1] + [1e200] * 10)
    same(spread(huge).cumprod(), np.zeros(12))
    small = np.full(300, 100, np.int8)
    same(spread(small).sum(), small.sum())
    same(spread(small).sum(dtype=np.int8), small.sum(dtype=np.int8))
    same(np.maximum.reduce(spread(a)), a.max(axis=0))


@every_backend
@every_count
def test_vdot_and_norm():
    a, b = sample((5, 4, 3), complex), sample((5, 4, 3), complex, 1)
    u = spread(a, mb.pencil(a.shape))
    same(np.vdot(u, spread(b, u.layout)), np.vdot(a, b))
    same(np.vdot(b, u), np.vdot(b, a))
    same(np.linalg.norm(u), np.linalg.norm(a))
    same(np.linalg.norm(u.real.astype(int)), np.linalg.norm(a.real.astype(int)))
    for axis, orders in [(0, [None, 0, 1, 3, np.inf, -np.inf]), ((2, 0), ["fro", 1, -1, np.inf])]:
        for order in orders:
            same(np.linalg.norm(u, order, axis), np.linalg.norm(a, order, axis))
    assert np.allclose(u, a)
    assert not np.allclose(u, b)


@every_backend
@pytest.mark.ranks(2)
def test_bad_arguments():
    u, rank = mb.ones(mb.slab((4, 3))), world().rank
    with refused(ValueError, "axis 2 is out of bounds"):
        u.sum(axis=2 * rank)
    with refused(ValueError, "exact differs"):
        u.sum(exact=bool(rank))
    with refused(ValueError, "axis differs"):
        u.mean(axis=rank)
    with refused(RuntimeError, "called max while rank 1 called min"):
        u.min() if rank else u.max()
    with refused(ValueError, "the array differs"):
        (u * (1j if rank else 1)).sum()
    with refused(ValueError, "out has shape"):
        np.sum(u, out=np.empty(2))
    with refused(ValueError, "Invalid norm order"):
        np.linalg.norm(u, 5)


@every_backend
@every_count
def test_an_exact_sum_is_the_correctly_rounded_one():
    rng = np.random.default_rng(15)
    a = sample((9, 8)) * 10.0 ** rng.integers(-320, 300, (9, 8))
    a[0, :3], a[5, :3] = [1e308, 1, 1e16], [-1e308, 1e-20, -1e16]
    for b in (a, sample((9, 8))):
        u = spread(b, draw_layout(rng, b.shape))
        assert u.sum(exact=True) == math.fsum(b.ravel())
        same(u.sum(axis=0, exact=True), np.array([math.fsum(column) for column in b.T]), 0)
    assert (u * (1 + 2j)).sum(exact=True) == math.fsum(b.ravel()) * (1 + 2j)
    special = np.array([[1, np.inf, np.nan, np.inf], [1, 1, 1, -np.inf]], "f4")
    with np.errstate(invalid="ignore"):
        same(spread(special).sum(axis=0, exact=True), special.sum(axis=0), 0)


@every_backend
@every_count
def test_weighted_averages():
    a, w = sample((5, 4), int), abs(sample((5, 4)))
    u = spread(a, mb.pencil(a.shape))
    same(np.average(u, weights=spread(w, u.layout)), np.average(a, weights=w))
    for options in ({"axis": 0, "weights": w[:, 0]}, {"axis": 1, "weights": w}, {"axis": 1}):
        pairs = zip(*(np.average(x, returned=True, **options) for x in (u, a)), strict=True)
        for got, expected in pairs:
            same(got, expected)
    with refused(ZeroDivisionError, "sum to zero"):
        np.average(u, axis=0, weights=np.zeros(5))
