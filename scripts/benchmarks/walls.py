"""Tridiagonal solves beside a numba loop, and a Poisson solve beside mpi4py-fft with that loop."""

import functools

import numba
import numpy as np

import mpibridge as mb
from mpibridge.linalg import solve_tridiagonal

from .peers import HELP
from .timing import medians, show


@numba.njit(error_model="numpy")
def thomas(lower, diagonal, upper, rhs, x):
    ratios = np.empty(x.shape[2])
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            ratio, value = 0.0, 0 * rhs[i, j, 0]
            for k in range(x.shape[2]):
                inverse = 1 / (diagonal[i, j, k] - lower[i, j, k] * ratio)
                ratios[k] = ratio = upper[i, j, k] * inverse
                x[i, j, k] = value = (rhs[i, j, k] - lower[i, j, k] * value) * inverse
            for k in range(x.shape[2] - 2, -1, -1):
                x[i, j, k] = value = x[i, j, k] - ratios[k] * value


def loop_over(bands, rhs, x, axis):
    arrays = [np.broadcast_to(band, x.shape) for band in bands] + [rhs, x]
    return functools.partial(thomas, *(np.moveaxis(a, axis, -1) for a in arrays))


def show_times(title, ways, comm, repeats):
    mb.print(title)
    show(medians({name: (lambda: None, way) for name, way in ways.items()}, comm, repeats))


def compare_solves(n, axis, are_full, has_out, repeats):
    layout = mb.slab((n,) * 3)
    rhs, lower, diagonal, upper = (
        mb.random.uniform(layout, seed=s, device="cpu") for s in range(4)
    )
    diagonal += 2
    if not are_full:
        lower = upper = np.linspace(0, 1, n).reshape(-1, *[1] * (2 - axis))
    bands, x, y = (lower, diagonal, upper), np.empty_like(rhs), np.empty_like(rhs)
    ways = {
        "mpibridge": lambda: solve_tridiagonal(*bands, rhs, axis=axis, out=x if has_out else None),
        "a numba loop": loop_over(
            [getattr(b, "local", b) for b in bands], rhs.local, y.local, axis
        ),
    }
    ours, _ = (way() for way in ways.values())
    mb.testing.assert_allclose(ours, y, atol=1e-12)
    varying = "three bands" if are_full else "the diagonal"
    title = f"{n}³ along axis {axis}, {varying} varying, {'with' if has_out else 'no'} out="
    show_times(title, ways, layout.comm, repeats)


def poisson_bands(n, axis):
    """For cells of size 1, with zero beyond the walls. The diagonal is that of all modes."""
    modes = [np.arange(n), np.arange(n // 2 + 1)]
    modes.insert(axis, np.zeros(n))
    ones = np.ones(n).reshape(-1, *[1] * (2 - axis))
    return ones, -2 - sum(4 * np.sin(np.pi * m / n) ** 2 for m in np.ix_(*modes)), ones


def our_poisson(f, axis):
    plan = mb.fft.Plan(f.layout, axes=(0, 3 - axis), device="cpu")
    lower, diagonal, upper = poisson_bands(len(f), axis)
    diagonal = mb.DistArray(diagonal[plan.spectral_layout.slices].copy(), plan.spectral_layout)
    modes, p = plan.forward(f), np.empty_like(f)

    def solve():
        solve_tridiagonal(lower, diagonal, upper, plan.forward(f, modes), axis=axis, out=modes)
        return plan.inverse(modes, p).local

    return solve


def mpi4py_poisson(f, axis):
    try:
        from mpi4py_fft import PFFT
    except ImportError:
        raise SystemExit(f"mpi4py-fft is not installed. {HELP}") from None
    fft = PFFT(f.layout.comm, f.shape, (0, 3 - axis), grid=(-1,), planner_effort="FFTW_MEASURE")
    lower, diagonal, upper = poisson_bands(len(f), axis)
    modes = np.asarray(fft.forward.output_array)
    loop = loop_over((lower, diagonal[fft.local_slice(True)].copy(), upper), modes, modes, axis)
    fft.forward.input_array[...] = f.local

    def solve():  # In its own buffers, and so on its last result.
        fft.forward()
        loop()
        return fft.backward()

    return solve


def compare_poisson(n, with_peer, repeats):
    f = mb.random.normal(mb.slab((n,) * 3), seed=0, device="cpu")
    for axis in (1, 2):
        ways = {"mpibridge": our_poisson(f, axis)}
        if with_peer:
            ways["mpi4py-fft with the loop"] = mpi4py_poisson(f, axis)
            np.testing.assert_allclose(*(solve() for solve in ways.values()), atol=1e-9)
        show_times(
            f"a Poisson solve at {n}³, with walls on axis {axis}", ways, f.layout.comm, repeats
        )


def run(args):
    for n in args.sizes or [256]:
        for axis in (1, 2):
            for are_full, has_out in [(False, True), (True, False), (True, True)]:
                compare_solves(n, axis, are_full, has_out, args.repeats)
        compare_poisson(n, "mpi4py-fft" in args.peers, args.repeats)
