"""Every operation that has code of ours, against NumPy on awkward values."""

import contextlib
import itertools

import numpy as np
import pytest
import scipy.special
from support import every_backend, host, on_device

import mpibridge as mb
from mpibridge._fuse import gpu, source, stepwise

pytestmark = [
    every_backend,
    pytest.mark.backends("cpu", "staged"),
    pytest.mark.ranks(1),
    pytest.mark.usefixtures("compiling"),
]
REALS = [0.0, -0.0, 0.1, 0.5, 1, -1, 2.5, -3.5, 7, np.inf, -np.inf, np.nan]
CUPYS_OWN_LIMITS = ("log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "reciprocal")
"""At a complex zero or infinity these may have NaN in another part, whether fused or not."""


def awkward(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        parts = [0.0, -0.0, 0.5, -2.5, np.inf, -np.inf, np.nan]
        return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = [0, 1, 2, 3, 7, 64, -1, -2, -7, limits.min, limits.max, limits.max - 1]
        return np.array([value for value in values if value >= limits.min], dtype)
    return np.array(REALS if dtype.kind == "f" else [0, 1], dtype)


def every_pair(dtype):
    return [grid.ravel() for grid in np.meshgrid(*[awkward(dtype)] * 2)]


def check(formulas, *arrays):
    """`formulas` gives a dict. All are computed by one fused function."""
    with np.errstate(all="ignore"):
        expected = formulas(*arrays)
    results = mb.fuse(lambda *x: list(formulas(*x).values()))(*map(on_device, arrays))
    wrong = []
    for (name, wanted), got in zip(expected.items(), map(host, results), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), name
        is_right = got == wanted
        if got.dtype.kind in "fc":
            tolerance = 8 * np.finfo(got.dtype).eps
            parts = [(got.real, wanted.real), (got.imag, wanted.imag)]
            is_right = np.all([np.isclose(*p, tolerance, tolerance, True) for p in parts], axis=0)
        wrong += [(name, [x[i] for x in arrays], got[i]) for i in np.flatnonzero(~is_right)[:1]]
    assert wrong == []


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", ["?", "i1", "i8", "u1", "u8", "f2", "f4", "f8", "c8", "c16"])
def test_each_ufunc_in_the_table(backend, monkeypatch, dtype):
    table, dtype = (source if backend == "cpu" else gpu)._CODE, np.dtype(dtype)
    names = [name for name, kind in table if kind == dtype.kind]
    ufuncs = [x for name in names if isinstance(x := getattr(np, name, None), np.ufunc)]
    if backend != "cpu" or dtype != "f2":
        monkeypatch.delattr(stepwise, "run")

    def formulas(x, y, some):
        results = {}
        for ufunc in some:
            operands = (x, 5) if ufunc is np.power and dtype.kind == "i" else (x, y)
            if backend != "cpu" and dtype.kind == "c" and ufunc.__name__ in CUPYS_OWN_LIMITS:
                operands = [np.where(np.isfinite(x) & (x != 0), x, 1)]
            with contextlib.suppress(TypeError):  # NumPy has no such loop.
                results[ufunc.__name__] = ufunc(*operands[: ufunc.nin])
        return results

    assert len(ufuncs) >= 19
    check(lambda x, y: formulas(x, y, ufuncs), *every_pair(dtype))


@pytest.mark.sweep
@pytest.mark.backends("cpu")
@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
def test_overflow_underflow_and_the_sign_of_zero(dtype):
    limits, kind = np.finfo(dtype), np.dtype(dtype).kind
    parts = [0.0, -0.0, 1, -1, 800, -800, limits.max, -limits.max, limits.smallest_subnormal]
    values = [complex(*z) for z in itertools.product(parts, parts)] if kind == "c" else parts
    x, y = (grid.ravel() for grid in np.meshgrid(*[np.array(values, dtype)] * 2))
    # NumPy's own results for these depend on the CPU: on which zero is larger, or on FMA.
    vary = ("maximum", "minimum", "fmax", "fmin") if kind == "f" else ("multiply", "square")
    names = [name for name, its in source._CODE if its == kind and name not in vary]
    ufuncs = [f for name in names if isinstance(f := getattr(np, name, None), np.ufunc)]

    def formulas(x, y):
        results = {f.__name__: f(*(x, y)[: f.nin]) for f in ufuncs}
        signs = {f"sign of {name}": (r == 0) & np.signbit(r.real) for name, r in results.items()}
        return results | signs

    check(formulas, x, y)
    check(lambda x: {"logistic": 1 / (1 + np.exp(x))}, x)


@pytest.mark.parametrize("dtype", ["i1", "i8"])
def test_the_remainder_of_the_least_integer(dtype):
    check(lambda x: {"remainder": x % -1}, awkward(dtype))


@pytest.mark.sweep
def test_each_cast(monkeypatch):
    monkeypatch.delattr(stepwise, "run")
    dtypes = ["?", "i1", "u2", "i8", "f4", "c16"]
    arrays = [np.array([0, 1, 2.75, 100]).astype(dtype) for dtype in dtypes]
    arrays[-1][0] = 1j

    def casts(*arrays):
        pairs = itertools.product(arrays, dtypes)
        return {(x.dtype, to): (x if to in "?c16" else x.real).astype(to) for x, to in pairs}

    check(casts, *arrays)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", ["i2", "f4", "c16"])
def test_functions_that_are_no_ufuncs(dtype):
    def formulas(x, y):
        real = x.real
        return {
            "where": np.where(x, y, 2) + np.where(x == y, 0.5, real),
            "select": np.select([real > 1, real > 0], [x, y], -1),
            "clip": np.clip(real, y.real, 2) + real.clip(max=1),
            "angle": np.angle(x, deg=True),
            "round": np.round(x, 1) + x.round() + np.around(x, -1),
            "nan_to_num": np.nan_to_num(x, True, nan=3, neginf=-5),
            "isclose": np.isclose(real, y.real, atol=0.45, equal_nan=True),
            "infinities": np.isposinf(real) | np.isneginf(y.real) & np.isreal(x),
            "like": np.zeros_like(x) + np.ones_like(y, "f4") * np.full_like(x, 3),
            "parts": x.conj().imag - np.real(y),
            "listed": np.isclose(real, [1]) | np.empty_like(x, bool) & False,
            "sinc": np.sinc(real),
            "polyval": np.polyval([2, 0, -1], real),
            "powers": real**2 + real**3 + real**0.5 + (real + 0.5) ** -1,
            "dtype": np.add(real, y.real, dtype="f8"),
            "beyond": (real < 10**6) & (real != -(10**6)),
        }

    check(formulas, *every_pair(dtype))


def test_what_has_no_code_of_ours():
    def formulas(x, y):
        quotient, rest = np.divmod(x, y)
        return {"erf": scipy.special.erf(x) + y, "divmod": quotient - rest, "//": x // y}

    check(formulas, *every_pair("f8"))


def test_errors_are_numpys():
    integers = on_device(np.arange(-1, 4, dtype="i1"))
    for kind, match, function in [
        (ValueError, "negative integer powers", lambda x: x**-1),
        (ValueError, "negative integer powers", lambda x: 2**x),
        (OverflowError, "300", lambda x: x + 300),
        (TypeError, "boolean subtract", lambda x: (x > 0) - (x > 1)),
    ]:
        with pytest.raises(kind, match=match):
            mb.fuse(function)(integers)
