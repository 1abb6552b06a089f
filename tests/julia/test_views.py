"""Views, and arrays with cuts of their own, as the arguments of Julia's functions."""

import numpy as np
import pytest
from support import refused, same, sample, spread

import mpibridge as mb
from mpibridge.julia import call, eval

pytestmark = [pytest.mark.usefixtures("functions"), pytest.mark.ranks(1, 2, 3, timeout=900)]


def field(shape=(12, 4, 6)):
    a = sample(shape, float)
    return spread(a, mb.slab(shape)), a.copy()


def test_a_write_into_a_slice_reaches_its_source():
    u, a = field()
    inner = u[3:-1, 1:]
    returned = eval("v -> (v .= 2 .* v .+ 1)")(inner)
    a[3:-1, 1:] = 2 * a[3:-1, 1:] + 1
    same(u, a)
    returned += 1
    a[3:-1, 1:] += 1
    same(u, a)


def test_shifted_slices_are_read_together():
    u, a = field()
    same(eval("(e, w) -> e .- w")(u[4:], u[:-4]), a[4:] - a[:-4])


def test_a_plan_of_julias_takes_a_slice():
    u, a = field()
    eval("using PencilFFTs")
    forward = eval("u -> (v = MPIBridge.unpermuted(u); PencilFFTPlan(v, Transforms.RFFT()) * v)")
    mb.testing.assert_allclose(forward(u[4:]).T, np.fft.rfftn(a[4:]), atol=1e-12)


@pytest.mark.ranks(2, 3, timeout=900)
@pytest.mark.parametrize("shape", [(12, 4, 6), (12,)])
@pytest.mark.parametrize(
    "use", ["sum(kept)", "kept .= 0", "for i in eachindex(kept) @inbounds kept[i] = 0 end"]
)
def test_a_copy_that_is_kept_is_refused_later(shape, use):
    u, _ = field(shape)
    eval("v -> (global kept = v; nothing)")(u[4:])
    with refused(RuntimeError, "kept from an earlier call"):
        eval(f"(kept -> {use})(kept)")


@pytest.mark.ranks(2, 3, timeout=900)
def test_a_write_into_one_of_two_overlapping_copies_is_refused():
    u, a = field()
    with refused(ValueError, "argument 1, which overlaps argument 2"):
        eval("(v, w) -> (v .= 0; nothing)")(u, u[4:])
    same(u, a)


@pytest.mark.ranks(2, 3, timeout=900)
def test_a_field_of_a_kept_value_takes_no_copy():
    u, _ = field()
    with refused(ValueError, "redistribute"):
        eval("Ref{Any}()").x = u[4:]


def test_planes_and_their_sources_see_julias_writes():
    u, a = field()
    plane = u[2]
    call("total", u)
    np.testing.assert_array_equal(plane, a[2])
    eval("p -> (p .= 7; nothing)")(plane)
    a[2] = 7
    same(u, a)
    eval("v -> (v .= 0; nothing)")(u)
    with refused(RuntimeError, r"\.copy\(\)"):
        plane + 1


def test_a_write_into_a_reversal_reaches_its_source():
    u, a = field()
    eval("v -> (v .*= 3; nothing)")(u[::-1])
    same(u, 3 * a)
