"""The names that `mb.fft` shares with `scipy.fft`, and its place behind SciPy's and NumPy's."""

import contextlib
import inspect

import numpy as np
import pytest
import scipy.fft
from support import draw_layout, every_backend, julia_too, refused, same, sample, spread, world

import mpibridge as mb
from mpibridge.fft._functions import common

FOURIER = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
ONE_AXIS = [*FOURIER, "dct", "idct", "dst", "idst"]
SEVERAL_AXES = [*(f"{name}2" for name in FOURIER), "hfftn", "ihfftn"]


def draw_options(rng, name):
    options = {"norm": [None, "ortho", "forward"][rng.integers(3)]}
    if name in SEVERAL_AXES:
        return options | {"s": rng.integers(2, 8, 2), "axes": rng.permutation(3)[:2]}
    if name not in FOURIER:
        options |= {"type": int(rng.integers(1, 5)), "orthogonalize": bool(rng.integers(2))}
    return options | {"n": rng.integers(2, 8), "axis": rng.integers(-3, 3)}


@every_backend
@pytest.mark.ranks(1, 4)
def test_each_name_equals_scipys():
    rng = np.random.default_rng(world().size)
    for name in ONE_AXIS + SEVERAL_AXES:
        # For a complex array SciPy's cosine and sine transforms ignore `orthogonalize`.
        is_real = name.startswith(("rfft", "ihfft")) or "fft" not in name
        for dtype, options in [("f8", {}), ("f4", draw_options(rng, name))]:
            a = sample((5, 4, 3), dtype if is_real else np.result_type(dtype, "c8"))
            u = spread(a, draw_layout(rng, a.shape))
            same(getattr(mb.fft, name)(u, **options), getattr(scipy.fft, name)(a, **options))
            same(u, a, 0)


def test_the_arguments_are_scipys():
    def arguments(function):
        given = inspect.signature(function).parameters.values()
        return [(p.name, p.default) for p in given if p.name not in ("plan", "out", "engine")]

    for name in set(mb.fft.__all__) - {"Plan"}:
        assert arguments(getattr(mb.fft, name)) == arguments(getattr(scipy.fft, name)), name


@julia_too
@every_backend
@pytest.mark.ranks(2)
def test_hfftn_moves_the_splits_on_and_its_inverse_back():
    z = sample((4, 6, 5), complex)
    real, half = mb.empty(mb.slab((4, 6, 8), 1)), spread(z)
    assert mb.fft.hfftn(half, out=real) is real
    same(real, scipy.fft.hfftn(z))
    assert mb.fft.ihfftn(real, out=half) is half
    same(half, scipy.fft.ihfftn(scipy.fft.hfftn(z)))


@pytest.mark.ranks(3)
def test_frequencies_and_shifts():
    a = sample((5, 4))
    same(mb.fft.fftshift(spread(a)), np.fft.fftshift(a))
    same(mb.fft.ifftshift(spread(a), 0), np.fft.ifftshift(a, 0))
    same(mb.fft.fftshift(mb.fft.fftfreq(5, 0.1)), np.array([-4.0, -2, 0, 2, 4]))
    same(mb.fft.rfftfreq(5, 0.1), np.array([0.0, 2, 4]))
    assert (mb.fft.next_fast_len(13), mb.fft.next_fast_len(13, real=True)) == (14, 15)


@pytest.mark.ranks(1, 3)
def test_an_argument_that_is_bad_on_one_rank():
    u, odd = mb.ones(mb.slab((4, 6))), world().rank == world().size - 1
    for module in (mb.fft, np.fft):
        for kind, match, options in [
            (ValueError, "point", {"n": -1}),
            (TypeError, "integer", {"n": (4,)}),
            (TypeError, "integer", {"axis": None}),
            (IndexError if module is mb.fft else ValueError, "out of bounds", {"axis": 2}),
            (ValueError, "norm is 'unit'", {"norm": "unit"}),
            (TypeError, "out must be a DistArray", {"out": np.ones((4, 10))}),
        ]:
            with refused(kind, match):
                module.hfft(u, **options)
            with refused((kind, ValueError), f"{match}|differs between ranks"):
                module.hfft(u, **(options if odd else {}))
        if world().size > 1:
            with refused(ValueError, "differs between ranks"):
                module.fft(u, 6 + odd)


@pytest.mark.ranks(2)
def test_numpys_out_is_written_in_place_where_it_fits(monkeypatch):
    a, out = sample((4, 6)), mb.empty(mb.slab((4, 4), 1), complex)
    monkeypatch.setattr(mb.DistArray, "__setitem__", None)
    same(np.fft.rfft2(spread(a), out=out), np.fft.rfft2(a))


@pytest.mark.ranks(1)
def test_what_numpy_has_deprecated_warns_at_the_users_line():
    for options in [{"s": (4, 4)}, {"s": (None,), "axes": (0,)}]:
        with pytest.warns(DeprecationWarning, match="s without axes") as caught:
            np.fft.fftn(mb.ones(mb.slab((4, 6))), **options)
        assert [warning.filename for warning in caught] == [__file__]


@pytest.fixture(params=["set_backend", "set_global_backend", "register_backend"])
def behind_scipy(request):
    from scipy._lib import uarray  # SciPy has no public way to undo register_backend.

    with getattr(scipy.fft, request.param)(mb.fft) or contextlib.nullcontext():
        yield
    uarray.clear_backends("numpy.scipy.fft")
    scipy.fft.set_global_backend("scipy", try_last=True)


@pytest.mark.ranks(2)
def test_as_scipys_back_end(behind_scipy):
    a = sample((4, 6))
    u = spread(a)
    same(scipy.fft.rfft2(a), np.fft.rfft2(a))
    same(scipy.fft.rfft2(x=u, plan=None), np.fft.rfft2(a))
    arguments = (3, None, 0, "ortho", False, None, False)
    same(scipy.fft.idct(u, *arguments), scipy.fft.idct(a, *arguments))
    assert scipy.fft.fht(a, 0.1, 0).shape == a.shape
    with refused(TypeError, "scipy.fft.fht is not supported"):
        scipy.fft.fht(u, 0.1, 0)
    with refused(TypeError, "scipy.fft.fft with plan= is not supported"):
        scipy.fft.fft(u, plan="mine" if world().rank else None)


@pytest.mark.ranks(1)
def test_the_back_end_heeds_scipys_other_settings(monkeypatch):
    class Other:
        __ua_domain__ = "numpy.scipy.fft"
        __ua_function__ = staticmethod(lambda method, args, options: "the other's result")

    asked = []
    monkeypatch.setattr(common, "check_workers", lambda count, _: asked.append(count) or 1)
    with scipy.fft.set_backend(Other), scipy.fft.set_backend(mb.fft), scipy.fft.set_workers(2):
        assert scipy.fft.fft(np.ones(4)) == "the other's result"
        scipy.fft.fft(mb.ones(mb.slab((2, 4))))
    assert asked == [2]
