"""Files in this folder: .npy beside gathering for NumPy's own functions, and a growing series."""

import functools
import os
import tempfile
import tracemalloc

import numpy as np

import mpibridge as mb

from .timing import medians, show


def gather_and_save(path, u):
    if (whole := u.gather()) is not None:
        with open(path, "wb") as file:
            np.save(file, whole)
            file.flush()
            os.fsync(file.fileno())


def load_and_scatter(path, u):
    return mb.scatter(np.load(path) if u.layout.comm.rank == 0 else None, u.layout, device="cpu")


def compare(u, folder, repeats):
    comm, ours, theirs = u.layout.comm, f"{folder}/ours.npy", f"{folder}/theirs.npy"
    jobs = {
        "saving": {
            "mpibridge": lambda: mb.save(ours, u),
            "gather, numpy.save": lambda: gather_and_save(theirs, u),
        },
        "loading": {
            "mpibridge": lambda: mb.load(ours, device="cpu"),
            "numpy.load, scatter": lambda: load_and_scatter(theirs, u),
        },
    }
    mb.save(ours, u)
    mb.testing.assert_allclose(load_and_scatter(ours, u), u, rtol=0)
    for title, ways in jobs.items():
        mb.print(f"{title} {u.size * 8 / 2**30:.3g} GiB on {comm.size} ranks")
        show(medians({name: (lambda: None, way) for name, way in ways.items()}, comm, repeats))
        tracemalloc.start()
        result = ways["mpibridge"]()
        extra = tracemalloc.get_traced_memory()[1] - (0 if result is None else result.local.nbytes)
        tracemalloc.stop()
        mb.print(f"  extra memory: {max(comm.allgather(extra / u.local.nbytes)):.2%} of the block")


def compare_splits(folder, comm, repeats):
    """Split on axis 1, these ranks' elements alternate in the file."""
    for suffix in (".npy", ".h5"):
        ways = {}
        for axis in (0, 1):
            u = mb.random.uniform(mb.slab((500_000, 2), axis), seed=0, device="cpu")
            save = functools.partial(mb.save, f"{folder}/narrow{suffix}", u)
            ways[axis] = (lambda: None, save)
        mb.print(f"saving {u.shape} as {suffix} on {comm.size} ranks")
        on_0, on_1 = medians(ways, comm, repeats).values()
        mb.print(f"  split on axis 0: {on_0 * 1e3:.2f} ms; on axis 1: {on_1 / on_0:.2f} times that")


def compare_appends(folder, comm, repeats, n):
    """The two appends take turns. Before each, its series is cut back, which is not timed."""
    u = mb.random.uniform(mb.slab((n, n, n)), seed=0, device="cpu")

    def way(number):
        series = mb.Series(f"{folder}/series{n}-{number}", lengths=(1, 1, 1))
        for time in range(1, number):
            series.append(time, {"u": u})
        return lambda: series.truncate(number - 1), lambda: series.append(number, {"u": u})

    first, hundredth = medians({1: way(1), 100: way(100)}, comm, repeats).values()
    mb.print(f"appending {u.shape} to a series on {comm.size} ranks")
    mb.print(
        f"  the first: {first * 1e3:.2f} ms; the hundredth: {hundredth / first:.2f} times that"
    )


def run(args):
    for n in args.sizes or [2**14]:
        u = mb.random.uniform(getattr(mb, args.layout)((n, n)), seed=0, device="cpu")
        with tempfile.TemporaryDirectory(dir=".") as own:
            compare(u, u.layout.comm.bcast(own), args.repeats)
    with tempfile.TemporaryDirectory(dir=".") as own:
        folder = u.layout.comm.bcast(own)
        compare_splits(folder, u.layout.comm, args.repeats)
        compare_appends(folder, u.layout.comm, args.repeats, min(n, 32))
