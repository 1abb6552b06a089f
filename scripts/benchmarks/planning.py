"""The time to plan: with an empty cache and with a full one, and at a scale that is not run."""

import os
import tempfile
import time
from types import SimpleNamespace

import numpy as np

import mpibridge as mb
from mpibridge import _boxes, _exchange
from mpibridge.fft import _pipeline, _route
from mpibridge.fft._transform import Transform


def plan_alone(shape, grid, rank):
    """One rank's plans for both directions. It starts no MPI, and touches no block."""
    axes = (0, 1, 2)
    physical = _boxes.Partition.even(shape, grid, axes[: len(grid)])
    spectral = _route.rotated(physical, _route.spectral_shape(shape, 2), axes, 1)
    group = SimpleNamespace(rank=rank)
    layouts = (
        SimpleNamespace(shape=p.shape, _partition=p, _group=group) for p in (physical, spectral)
    )
    options = (np.dtype(float), axes, ("fft",) * 3, "backward", False, "cpu", "estimate")
    engine = _pipeline.Engine(Transform(*layouts, *options))
    engine.prepare(forward=True)
    engine.prepare(forward=False)
    return engine


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def one_job(n):
    layout = mb.slab((n, n, n))
    return seconds(mb.fft.Plan, layout)


def run(args):
    for grid in ((64, 64), (4096,)):
        _exchange.plan.cache_clear()
        taken = seconds(plan_alone, (8192,) * 3, grid, 2000)
        print(f"one rank's part of 8192³ on the grid {grid}: {taken:.2f} s")
    for n in args.sizes or [256]:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["XDG_CACHE_HOME"] = cache
            for job in ("first", "second"):
                print(
                    f"the {job} job on 2 ranks plans {n}³ in {max(mb.launch(one_job, 2, n)):.3f} s"
                )
