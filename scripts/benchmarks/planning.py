"""The time to plan: with an empty cache and with a full one, and at a scale that is not run."""

import os
import tempfile
import time

import numpy as np

import mpibridge as mb
from mpibridge._geometry.boxes import Partition
from mpibridge.fft._kernels import choice
from mpibridge.fft._kernels.generated import tables
from mpibridge.fft._kinds import AxisTransform, Fourier, spectral_shape
from mpibridge.fft._planner import route, steps
from mpibridge.fft._planner.schedule import Compute, Problem


def schedules_of(shape, grid, rank, node=(), limits=choice._LARGE):
    """One rank's schedules for both directions. It starts no MPI."""
    axes, kinds = (0, 1, 2), (Fourier.FORWARD, Fourier.FORWARD, Fourier.REAL_TO_COMPLEX)
    physical = Partition.even(shape, grid, axes[: len(grid)])
    spectral = route.rotated(physical, spectral_shape(shape, 2), axes, 1)
    transforms = tuple(map(AxisTransform, axes, shape, kinds))
    problem, schedules = Problem(physical, spectral, np.dtype(float), transforms), []
    for forward in (True, False):
        stages = route.route(problem, limits, forward)
        schedules.append(steps.schedule(problem, stages, forward, limits, rank, node))
    return schedules


def plan_alone(shape, grid, rank):
    """The schedules, with the kernel's tables."""
    schedules = schedules_of(shape, grid, rank)
    for schedule in schedules:
        for step in schedule.steps:
            if isinstance(step, Compute):
                tables.jobs(step, lanes=8, workers=1)
    return schedules


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def one_job(n):
    layout = mb.slab((n, n, n))
    return seconds(mb.fft.Plan, layout)


def run(args):
    for grid in ((64, 64), (4096,)):
        taken = seconds(plan_alone, (8192,) * 3, grid, 2000)
        print(f"one rank's part of 8192³ on the grid {grid}: {taken:.2f} s")
    for n in args.sizes or [256]:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["XDG_CACHE_HOME"] = cache
            for job in ("first", "second"):
                print(
                    f"the {job} job on 2 ranks plans {n}³ in {max(mb.launch(one_job, 2, n)):.3f} s"
                )
