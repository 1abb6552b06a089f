"""Fused formulas beside loops written for numba, and unfused ones beside NumPy."""

import tracemalloc

import numpy as np
import taylor_green

import mpibridge as mb

from . import solvers
from .timing import medians, show


def chain(u, v, w):
    return ((u * v + w) * 2 - u) * v + 1


@solvers.loop
def chain_loop(u, v, w, out):
    u, v, w, out = u.ravel(), v.ravel(), w.ravel(), out.ravel()
    for i in range(len(out)):
        out[i] = ((u[i] * v[i] + w[i]) * 2 - u[i]) * v[i] + 1


def peak_bytes(run):
    tracemalloc.start()
    run()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def compare(title, runs, out, args):
    """Each of `runs` writes the same values to `out`, or returns them."""
    values = []
    for run in runs.values():
        out[...] = 0
        result = run()
        result = result if isinstance(result, mb.DistArray | np.ndarray) else out
        values.append(np.copy(getattr(result, "local", result)))
    np.testing.assert_allclose(*values, atol=1e-12 * abs(values[1]).max())
    mb.print(title)
    pairs = {name: (lambda: None, run) for name, run in runs.items()}
    show(medians(pairs, out.layout.comm, args.repeats))
    peaks = (f"{peak_bytes(run) / out.local.nbytes:.3f}" for run in runs.values())
    mb.print(f"  allocated at most, in blocks: {' and '.join(peaks)}")


def compare_small(args, calls=100):
    """What a call costs in Python shows on a small array."""
    u, v, w = (mb.random.normal(mb.slab((200, 200)), seed=i, device="cpu") for i in range(3))

    def five(u, v, w):
        return ((u * v + w) * 2 - u) * v

    def repeatedly(function, *arrays):
        for _ in range(calls):
            function(*arrays)

    fused, blocks = mb.fuse(five), (u.local, v.local, w.local)
    np.testing.assert_array_equal(fused(u, v, w).local, five(*blocks))
    runs = {
        "fused": (lambda: None, lambda: repeatedly(fused, u, v, w)),
        "NumPy": (lambda: None, lambda: repeatedly(five, *blocks)),
    }
    mb.print(f"{calls} calls of a formula of five operations at 200²")
    show(medians(runs, u.layout.comm, args.repeats))


def run(args):
    compare_small(args)
    for n in args.sizes or [128]:
        compare_all(getattr(mb, args.layout)((n, n, n)), args)


def compare_all(layout, args):
    plan = mb.fft.Plan(layout, device="cpu")
    a, b, c = (mb.random.normal(layout.stacked(3), seed=i, device="cpu") for i in range(3))
    force, guess, total, uh, new_total, new_guess = (plan.forward(f) for f in (a, b, c) * 2)
    k, (u, v, w), (out, *_), fused_chain = plan.wavenumbers(), a, c, mb.fuse(chain)
    ks, blocks = [part.local.ravel() for part in k], [u.local, v.local, w.local]
    spectra = [field.local for field in (guess, force, total, uh)]
    for title, target, ours, theirs in [
        (
            "((u * v + w) * 2 - u) * v + 1",
            out,
            lambda: fused_chain(u, v, w, out=out),
            lambda: chain_loop(*blocks, out.local),
        ),
        (
            "a cross product",
            c,
            lambda: taylor_green.cross(a, b, out=c),
            lambda: solvers.cross_loop(a.local, b.local, c.local),
        ),
        (
            "a curl",
            new_guess,
            lambda: taylor_green.curl(k, uh, out=new_guess),
            lambda: solvers.curl_loop(*ks, uh.local, new_guess.local),
        ),
        (
            "a stage of RK4",
            new_total,
            lambda: taylor_green.advance(
                k, guess, force, (total, 0.1), (uh, 0.2), out=(new_total, new_guess)
            ),
            lambda: solvers.advance_loop(*ks, *spectra, 0.1, 0.2, new_total.local, new_guess.local),
        ),
    ]:
        compare(f"{title} at {layout.shape}", {"fused": ours, "numba": theirs}, target, args)
    unfused = {"DistArray": lambda: chain(u, v, w), "NumPy": lambda: chain(*blocks)}
    compare("the first formula, not fused", unfused, out, args)
