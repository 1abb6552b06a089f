"""Where CuPy's own values, dtypes or errors are not NumPy's, a DistArray's are."""

import emulator
import numpy as np
import pytest
import scipy.fft
import scipy.special
from support import every_backend, on_gpus, refused, same, sample, spread

import mpibridge as mb
from mpibridge._device import functions
from mpibridge.fft._kernels.cufft import layouts

pytestmark = [every_backend, pytest.mark.ranks(1, 2, 3)]
staged_is_enough = pytest.mark.backends("cpu", "staged")

FLOATS = np.array([0, -0.0, 1, -1, 0.1, -2.5, 7, 1e30, np.inf, -np.inf, np.nan])
INTEGERS = np.array([0, 1, -1, 2, -7, 64, 65, 2**63 - 1, 1 - 2**63])


def pairs(values):
    return [grid.ravel() for grid in np.meshgrid(values, values)]


def like_numpy(function, *operands):
    with np.errstate(all="ignore"):
        got = function(*(spread(x) if isinstance(x, np.ndarray) else x for x in operands))
        expected = function(*operands)
    for ours, theirs in zip(
        *([x] if not isinstance(x, tuple) else x for x in (got, expected)), strict=True
    ):
        assert ours.dtype == theirs.dtype
        mb.testing.assert_allclose(ours, theirs, 0 if theirs.dtype.kind in "biu" else 1e-6)


@staged_is_enough
def test_division_and_shifts():
    for dtype in ("f8", "f4"):
        for function in (np.floor_divide, np.remainder, np.divmod):
            like_numpy(function, *pairs(FLOATS.astype(dtype)))
    like_numpy(lambda x: 1 // x, np.array([0.1, 0.2], "f2"))
    like_numpy(lambda x: x % 0.1, np.arange(5))
    numerators, denominators = pairs(FLOATS[:-1])
    like_numpy(np.divide, np.where(np.isfinite(numerators), numerators, 2) * (1 - 2j), denominators)
    like_numpy(np.reciprocal, np.array([1e200 + 1e200j, np.inf, 2j]))
    for dtype in ("i8", "u8", "i1"):
        for function in (np.fmod, np.left_shift, np.right_shift):
            like_numpy(function, *pairs(INTEGERS.astype(dtype)))


@staged_is_enough
def test_dtypes_and_scalars_are_numpys():
    a, small = FLOATS[2:8], np.arange(-2, 3, dtype="i1")
    like_numpy(lambda x: np.less(x, 0, dtype=bool), a)
    like_numpy(lambda x: np.add(x, x, signature=("d", "d", None)), a.astype("f4"))
    like_numpy(lambda x: x * 2**70, a)
    like_numpy(lambda x: (x < 2**70, x == -300, x > -(2**70)), small)
    like_numpy(lambda x: (np.logical_not(x), np.logical_and(x, 1j)), small * 1j)
    like_numpy(lambda x: np.divmod(x, 2.0, out=(None, np.zeros_like(x, "f4"))), a[:-1])
    like_numpy(lambda x: np.remainder(x, 2, out=x + 0, where=x > 0), a)
    like_numpy(lambda x: np.where(x > 0, x, 2), a.astype("f4"))
    like_numpy(lambda x: np.where(x > 0, 1, 0.5), a)
    same(scipy.special.erf(spread(small)), scipy.special.erf(small))
    for kind, call in [
        (TypeError, lambda: np.add(spread(a), 1, dtype=int)),
        (TypeError, lambda: np.hypot(spread(1j * a), 1)),
        (OverflowError, lambda: spread(small) + 300),
        (ValueError, lambda: spread(small) ** -1),
        (ValueError, lambda: 2 ** spread(small - 5)),
    ]:
        with refused(kind, None):
            call()


@staged_is_enough
def test_nans_are_kept_and_the_first_is_found():
    for low, high in [(np.nan, 1), (0, np.nan), (2, 1), (None, 0.5), (None, None)]:
        like_numpy(lambda x, low=low, high=high: np.clip(x, low, high), FLOATS)
    like_numpy(lambda x: np.clip(x, -300, 1), np.arange(-2, 3, dtype="i1"))
    like_numpy(np.angle, FLOATS)
    a = sample((70, 40))
    a[a > 1.5] = np.nan
    for values in (a, a * 1j):
        for axis in (None, 0, 1):
            same(spread(values).argmax(axis), values.argmax(axis))
            same(spread(values).argmin(axis), values.argmin(axis))


@staged_is_enough
def test_a_running_product_does_not_overflow_behind_a_zero():
    a = np.array([0, 1, 1e200, 1e200] * 3).reshape(3, 4)
    same(spread(a).cumprod(), np.zeros(12))
    same(spread(a).cumprod(1), np.zeros((3, 4)))
    same(spread(a.T * 1j, mb.slab((4, 3), 1)).cumprod(0), np.zeros((4, 3), complex))


def test_assigning_an_overlapping_view():
    for shape, ours, theirs in [
        ((6, 1), np.s_[1:], np.s_[:-1]),
        ((6, 3), np.s_[:-2], np.s_[2:]),
        ((6, 3), np.s_[::-1], np.s_[:]),
    ]:
        a = sample(shape)
        u = spread(a, mb.slab(shape, 1))
        u[ours], a[ours] = u[theirs], a[theirs].copy()
        same(u, a, 0)


def test_records_whose_fields_are_not_aligned(backend):
    a = np.arange(20).reshape(5, 4).astype("i4,f8")
    u = spread(a).redistribute(mb.slab(a.shape, 1))
    for got, expected in [(u, a), (u.T.copy(), a.T), (u[::2, ::-1], a[::2, ::-1])]:
        same(got, expected)
    padded = mb.zeros(u.layout, a.dtype, halo=1)
    padded[...] = u
    padded.exchange_halo()
    np.testing.assert_array_equal(padded.gather(None), a)
    if backend != "cpu":
        with refused(ValueError, "align"):
            u[np.eye(5, 4, dtype=bool)]


@on_gpus
@pytest.mark.parametrize("most", [64, 700])
def test_a_block_beyond_cuffts_counts_takes_several_calls(monkeypatch, most):
    monkeypatch.setattr(layouts, "MOST_POINTS", most)
    a = sample((11, 9, 15))
    for layout in (mb.slab(a.shape), mb.pencil(a.shape)):
        plan = mb.fft.Plan(layout)
        same(uh := plan.forward(spread(a, layout)), np.fft.rfftn(a))
        same(plan.inverse(uh), a)
    plan = mb.fft.Plan(layout, kinds=["dct2", "dst2", "dct2"])
    expected = scipy.fft.dctn(scipy.fft.dst(a, axis=1), axes=(0, 2))
    same(plan.forward(spread(a, layout)), expected)
    with refused(ValueError, "cuFFT takes at most"):
        mb.fft.Plan(mb.slab((3, 701)))


@pytest.mark.backends("direct")
@pytest.mark.parametrize("shape", [(2048, 1024, 1025), (3, 2**16, 2**15), (2**30, 5)], ids=str)
def test_blocks_of_2_to_the_31_points_are_planned_and_launched(emulated, shape):
    layout = mb.slab(shape, comm=mb.mpi.wrap().Split(mb.mpi.wrap().rank))
    with emulator.counting(run=False) as activity:
        plan = mb.fft.Plan(layout, "f4")
        plan.inverse(plan.forward(mb.empty(layout, "f4")))
    assert sum(name.startswith("cuFFT") for name in activity.launches) > 4
    layout.comm.Free()


@staged_is_enough
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_nans_are_sorted_last_whatever_their_bits(dtype):
    a = np.array([3, -np.nan, 1, np.nan, -np.inf, -np.nan, 2, 0, np.nan, -1, 5], dtype)
    a.view(f"u{a.itemsize}")[3] += 1
    same(np.sort(spread(a)), np.sort(a))
    same(np.argsort(spread(a), stable=True), np.argsort(a, stable=True))
    same(np.unique(spread(a)), np.unique(a))
    same(np.nanmedian(spread(a)), np.nanmedian(a))
    same(np.median(spread(a)), np.median(a))


@staged_is_enough
def test_repeated_places_take_their_values_in_order():
    rows, columns = sample(40, "u1") % 5, sample(40, "u1", seed=1) % 2
    for ufunc, dtypes in {
        np.maximum: ["f8", "i1"],
        np.minimum: ["f4"],
        np.fmin: ["f8"],
        np.subtract: ["f4 f8", "c16"],
        np.add: ["?"],
        np.logical_xor: ["i8"],
        np.hypot: ["f8"],
    }.items():
        for dtype in dtypes:
            a, values = sample((5, 2, 3), dtype.split()[0]), sample((40, 3), dtype.split()[-1], 2)
            if dtype == "f8":
                values[7, 1] = np.nan
            u = spread(a)
            with np.errstate(invalid="ignore"):
                ufunc.at(u[:, ::-1], (rows, columns), values)
                ufunc.at(a[:, ::-1], (rows, columns), values)
            same(u, a)
    np.negative.at(u, rows)
    np.negative.at(a, rows)
    same(u, a)


@staged_is_enough
def test_what_numpy_makes_read_only_is():
    a = sample((4, 1, 3))
    u = spread(a)
    wide, other = np.broadcast_to(u, (4, 2, 3)), np.broadcast_arrays(u, np.ones((2, 1)))[0]
    for view in (wide, other, wide.T[1:], wide[::-1], wide[1], u.imag):
        with refused(ValueError, "read-only"):
            view[...] = 0
        with refused(ValueError, "read-only"):
            view += 1
    same(u, a)
    u += 1
    same(wide, np.broadcast_to(a + 1, (4, 2, 3)))


@pytest.mark.backends("staged")
def test_reductions_in_parts(monkeypatch):
    monkeypatch.setattr(functions, "_LEAST_PART", 4)
    monkeypatch.setattr(functions, "_ENOUGH_BLOCKS", 20)
    a = sample((3, 37, 6)).round(1)
    a[1, 30:33, 2] = np.nan
    u = spread(a, mb.slab(a.shape, 1))
    for ours, theirs in [(u, a), (u.T[1:], a.T[1:])]:
        for axes in [(0, 1), (1, 2), (0, 2), 1, None]:
            same(ours.sum(axes), theirs.sum(axes))
            same(ours.max(axes, keepdims=True), theirs.max(axes, keepdims=True))
        same(ours.argmin(1), theirs.argmin(1))
        same((ours > 0).sum((1, 2)), (theirs > 0).sum((1, 2)))


@pytest.mark.backends("staged")
def test_many_values_in_few_bins():
    a, numbers = sample(9000), sample(9000, "i8")
    for weights in (None, a, numbers, a * (1 + 2j)):
        got = np.histogram(spread(a), 7, weights=None if weights is None else spread(weights))
        same(got[0], np.histogram(a, 7, weights=weights)[0])


@pytest.mark.backends("staged")
def test_a_nan_stays_in_its_line_of_a_cosine_transform():
    a = sample((4, 6), complex)
    a.real[1, 2], a[2] = np.nan, a[2] * 1e30
    for values in (a, a.real):
        got, expected = mb.fft.dct(spread(values)).gather(None), scipy.fft.dct(values)
        for part in (np.real, np.imag):
            np.testing.assert_allclose(part(got), part(expected), 1e-11)
