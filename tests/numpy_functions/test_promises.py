"""What a comparison of values cannot show: where results lie, and what is sent, held or refused."""

import tracemalloc
import warnings

import numpy as np
import pytest
from support import capped, draw_layout, every_backend, everyones, refused, same, sample, spread

import mpibridge as mb
from mpibridge._numpy import merging, picking
from mpibridge._transport import messages


def value_of(line, **arrays):
    return eval(line, {"np": np, "mb": mb, **arrays})


@every_backend
@pytest.mark.ranks(1, 3)
def test_a_large_result_is_distributed_and_a_summary_is_plain():
    u = spread(sample((6, 5, 4)))
    for line in ["np.roll(u, 1, 0)", "np.sort(u, 0)", "u.argsort(0)", "np.gradient(u, axis=0)"]:
        assert value_of(line, u=u).layout == u.layout, line
    for line in ["np.sort(u, None)", "np.unique(u)", "np.flatnonzero(u)", "u[[5, 0, 0], 0, 1]"]:
        result = value_of(line, u=u)
        assert result.layout == mb.slab(result.shape), line
    for line in ["np.pad(u, 2)", "np.tile(u, (2, 1, 1))", "np.median(u, 1)", "u.repeat(3, 0)"]:
        result = value_of(line, u=u)
        assert result.layout == mb.slab(result.shape), line
    for line in ["np.histogram(u)[0]", "np.median(u, 0)", "np.percentile(u, [1, 2])"]:
        assert type(value_of(line, u=u)) is u.xp.ndarray, line


@pytest.mark.ranks(2, 4)
def test_a_reshape_of_blocks_that_fit_is_a_view_and_sends_nothing(monkeypatch):
    slab, field = mb.zeros(mb.slab((8, 6, 2))), mb.zeros(mb.slab((3, 8, 4), axis=1))
    pencil = mb.zeros(mb.pencil((4, 4, 6)))
    monkeypatch.delattr(messages.Transfer, "start")
    for u, shapes in [
        (slab, [-1, (48, 2), (8, 12), (4, 2, 12), (1, 8, 3, 4)]),
        (field, [(3, 32), (3, 4, 2, 4)]),
        (pencil, [(4, 24), (4, 4, 3, 2)]),
    ]:
        for shape in shapes:
            assert np.shares_memory(u.reshape(shape, copy=False).local, u.local)
    monkeypatch.undo()
    with refused(ValueError, "without a copy"):
        field.reshape(-1, copy=False)


@pytest.mark.ranks(1, 2, 3, 4)
def test_any_reshape():
    rng = np.random.default_rng(0)

    def factored():
        shape = [1] * rng.integers(1, 5)
        for prime in (2, 2, 2, 3, 3, 5):
            shape[rng.integers(len(shape))] *= prime
        return shape

    for _ in range(60):
        a, shape = np.arange(360).reshape(factored()), factored()
        same(spread(a, draw_layout(rng, a.shape)).reshape(shape), a.reshape(shape))


@pytest.mark.backends("cpu", "staged")
@every_backend
@pytest.mark.ranks(2, 3)
@pytest.mark.parametrize(
    "call", ["u.ravel()", "u.reshape(4, 9)", "np.flip(u)", "np.unstack(u, axis=1)[0]"]
)
def test_a_write_into_what_numpy_makes_a_view_reaches_the_array(call):
    a = sample((6, 6))
    u = spread(a, mb.slab(a.shape, axis=1))
    for array in (u, a):
        value_of(call, u=array)[1:] = 1
    same(u, a)


@pytest.mark.ranks(4)
def test_all_ranks_agree_whether_a_reshape_is_a_view():
    """Within a halo, a block of one row has no gaps, and one of two rows has."""
    u = mb.zeros(mb.slab((5, 6)), halo=1)
    u.reshape(-1)[...] = 1
    assert u.all()
    v, w = mb.zeros(mb.slab((3, 4))), mb.zeros(mb.slab((3, 8), 1))  # One block of v is empty.
    for copy_in_numpy in (v.T.ravel(), v[:, :1].ravel(), v[:, ::2].ravel(), w[:, 2:6].reshape(-1)):
        copy_in_numpy += 1
    assert not v.any() and not w.any()


@pytest.mark.ranks(2)
def test_a_warning_that_is_an_error_reaches_every_rank():
    u = spread(np.array([[np.nan, 1], [np.nan, 2]]))
    with warnings.catch_warnings(action="error"), refused(RuntimeWarning, "All-NaN"):
        np.nanmedian(u, 0)


@pytest.mark.ranks(2, 3)
def test_arguments_that_differ_between_ranks_are_refused():
    u = mb.ones(mb.slab((6, 4)))
    for line in [
        "np.tile(u, rank)",
        "np.gradient(u, np.arange(6) + rank, axis=0)",
        "np.histogram(u, np.arange(3) + rank)",
        "np.percentile(u, rank)",
        "np.sort(u, rank % 2)",
        "u[[rank]]",
        "u.reshape(-1, rank + 1)",
        "u.sum(initial=rank)",
        "np.einsum('ij,j', u, np.full(4, rank))",
        "mb.full(u.layout, rank)",
        "mb.map_overlap(abs, u, rank)",
    ]:
        with refused(ValueError, "rank"):
            value_of(line, u=u, rank=u.layout.comm.rank)


@pytest.mark.ranks(2, 3)
@pytest.mark.parametrize("transport", ["mpi", "shared"])
def test_large_blocks_with_many_ties(transport, monkeypatch):
    monkeypatch.setenv("MPIBRIDGE_TRANSPORT", transport)
    monkeypatch.setattr(picking, "SMALLEST_BATCH", 100)
    a = sample((30, 70, 50)).round(2)
    for line in [
        "np.sort(u, 0)",
        "np.sort(u, None)",
        "np.argsort(u, None, stable=True)",
        "np.percentile(u, [0, 0.01, 33, 50, 100])",
        "np.median(u, 0)",
        "np.histogram(u, 40, (-2, 2))[0]",
        "np.histogram2d(u.ravel(), abs(u).ravel(), 20, [(-1, 1), (0, 2)])[0]",
        "u.T.reshape(7, -1)",
        "u.ravel()[(u > 9).astype(int).ravel()]",
        "(v := u.copy(), np.add.at(v, (u.argsort(0, stable=True), 0, 1), v))[0]",
    ]:
        same(value_of(line, u=spread(a)), value_of(line, u=a))


@pytest.mark.ranks(4)
def test_no_rank_gathers_equal_values():
    """One rank would own them all if they were shared out by value."""
    u = mb.ones(mb.slab((64, 64, 64)), device="cpu")
    for line in ["np.sort(u, None)", "np.median(u)", "np.unique(u)"]:
        tracemalloc.start()
        value_of(line, u=u)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert max(everyones(peak)) < u.nbytes, line


@every_backend
@pytest.mark.ranks(1, 3)
def test_what_is_lacking_is_named_and_the_advice_works():
    a, table = np.arange(12).reshape(4, 3) % 5, sample((5, 3))
    u = spread(a)
    for name, line in {
        "numpy.rot90": "np.rot90(u)",
        "numpy.linalg.pinv": "np.linalg.pinv(u)",
        "numpy.ndarray.diagonal": "u.diagonal()",
        "numpy.unique with axis=": "np.unique(u, axis=0)",
        "numpy.histogram with bins='auto'": "np.histogram(u, 'auto')[0]",
        "numpy.quantile with weights=": "np.quantile(u, 1, method='inverted_cdf', weights=u + 1)",
    }.items():
        with refused(TypeError, rf"^{name} is not supported.*\.gather\(root=None\)"):
            value_of(line, u=u)
        same(value_of(line, u=u.gather(root=None)), value_of(line, u=a))
    assert not hasattr(u, "diagonal")
    with refused(TypeError, r"scatter\(table, mpibridge.slab\(table.shape\), device=u.device"):
        table[u]
    same(mb.scatter(table, mb.slab(table.shape), device=u.device)[u], table[a])
    with refused(TypeError, "like=u"):
        np.ascontiguousarray(u.T)
    assert np.ascontiguousarray(u.T, like=u).local.flags.c_contiguous


@every_backend
@pytest.mark.ranks(1, 3)
def test_full():
    layout = mb.slab((2, 3))
    for value, dtype in [(7, None), (True, None), (2.5, int), ([[1j], [2]], None), (1, "f4")]:
        same(mb.full(layout, value, dtype), np.full((2, 3), value, dtype))
    assert mb.full(layout, 1.0, halo=1, periodic=False).periodic == (False, False)
    with refused(ValueError, "shape"):
        mb.full(layout, [1, 2])


@pytest.mark.sweep
@pytest.mark.ranks(1, 2, 3, 4, 6)
@pytest.mark.parametrize("dtype", ["float64", "float32", "int16", "uint64", "float16", "complex64"])
def test_long_runs_are_merged_in_order_with_ties_and_nans(dtype, monkeypatch):
    monkeypatch.setattr(merging, "FEWEST_COMPILED", 0)
    rng = np.random.default_rng(0)
    for size in (0, 1, 5, 203):
        drawn = rng.integers(0, 40, size).astype(dtype)
        if drawn.dtype.kind in "fc":
            drawn[rng.random(size) < 0.4] = np.nan
        for a in (drawn, np.sort(drawn), np.sort(drawn)[::-1]):
            u = mb.scatter(a, mb.slab(a.shape), device="cpu")
            np.testing.assert_array_equal(np.sort(u).gather(root=None), np.sort(a), strict=True)


@pytest.mark.ranks(1, 3)
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "longdouble"])
@pytest.mark.parametrize("limits", [(0, 1), (-0.3, 7.1), (100, 103), (-6e4, 1e3)])
def test_values_on_and_beside_the_edges_fall_into_numpys_bins(dtype, limits):
    even = np.linspace(*limits, 12).astype(dtype)
    shaken = even + np.diff(even)[0] / 4 * np.cos(np.arange(12), dtype=dtype)
    for edges in (even, shaken, even[[0, 1, 2, 11]]):
        near = [np.nextafter(edges, way, dtype=dtype) for way in (-np.inf, np.inf)]
        a = np.concatenate([edges, *near, even, [np.nan, np.inf, -np.inf]], dtype=dtype)
        u = mb.scatter(a, mb.slab(a.shape), device="cpu")
        np.testing.assert_array_equal(np.histogramdd([u], [edges])[0], np.histogram(a, edges)[0])


@every_backend
@pytest.mark.ranks(1, 2, 3)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_product_overflows_only_where_numpys_does():
    for a in (np.arange(900.0), np.arange(900.0)[::-1], np.array([1e300, 1, 1, 1, 1e-200, 1e-200])):
        for function in (np.prod, np.nanprod, np.multiply.reduce, np.cumprod, np.nancumprod):
            got = function(spread(a))
            got = got.gather(root=None) if got.ndim else got
            np.testing.assert_allclose(got, function(a), 1e-12)


@pytest.mark.ranks(1, 2, 3)
def test_one_huge_count_is_shared_out():
    u, each = mb.ones(mb.slab(6), np.uint8, device="cpu"), 2**26
    with capped(mebibytes=96):
        result = np.repeat(u, [0, each * u.layout.comm.size, 0, 0, 0, 0])
    assert result.local.shape == (each,) and result.all()
    with capped(), refused(ValueError, r"2\*\*62 at most"):
        np.repeat(u, 2**61)


@pytest.mark.ranks(2, 3)
def test_a_view_with_another_itemsize_needs_whole_elements_in_each_block():
    with refused(ValueError, "redistribute"):
        mb.zeros(mb.slab(10)).view(complex)
    with refused(ValueError, "contiguous"):
        mb.zeros(mb.slab((4, 6)))[:, ::2].view("f4")
