"""What the tests share. Arrays go to the default device, so one suite serves every device."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import emulator
import numpy as np
import pytest

import mpibridge as mb
from mpibridge import _device, _runtime
from mpibridge._base import settings
from mpibridge._launcher import mpiexec
from mpibridge.fft._functions import common
from mpibridge.fft._kernels import choice, reference
from mpibridge.fft._kernels.cufft import kernel as cufft
from mpibridge.fft._kernels.cufft import trig
from mpibridge.fft._planner import placement, rounds, route

ROOT = Path(__file__).parent.parent
every_backend = pytest.mark.usefixtures("backend")
julia_too = pytest.mark.backends("cpu", "staged", "direct", "julia")
on_gpus = pytest.mark.backends("staged", "direct")
every_count = pytest.mark.ranks(1, 2, 3, 4, 6)


def world():
    return _runtime.communicator(None)


def everyones(value):
    """Each rank's `value`. Unlike mpi4py's allgather it does not spin on a crowded machine."""
    return _runtime.group_of(world()).allgather(value)


def sample(shape, dtype=float, seed=0):
    rng = np.random.default_rng(seed)
    kind = np.dtype(dtype).kind
    if kind in "biu":
        return rng.integers(-9 if kind == "i" else 0, 2 if kind == "b" else 10, shape).astype(dtype)
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if kind == "c" else values).astype(dtype)


def on_device(a):
    return _device.put(a, _device.resolve(None))


def host(a):
    return _device.put(a, "cpu")


def spread(a, layout=None):
    """`a` as a DistArray, without the mover that many tests are about."""
    layout = layout or mb.slab(a.shape)
    return mb.DistArray(on_device(a[layout.slices].copy()), layout)


def draw_layout(rng, shape):
    """A slab or a pencil over any axes and any grid, with even or with its own sizes."""
    ranks, kind = world().size, rng.integers(4)
    axes = [int(axis) for axis in rng.permutation(len(shape))]
    if kind == 0:
        return mb.slab(shape, axes[0])
    if kind == 1 or len(shape) == 1:
        return mb.slab(shape, axes[0], sizes=draw_sizes(rng, shape[axes[0]], ranks))
    grid = [1] * rng.integers(2, min(len(shape), 3) + 1)
    for prime in (2, 3, 5):
        while ranks % prime == 0:
            grid[rng.integers(len(grid))] *= prime
            ranks //= prime
    if kind == 2:
        return mb.pencil(shape, axes[: len(grid)], grid=grid)
    sizes = [draw_sizes(rng, shape[axis], parts) for axis, parts in zip(axes, grid, strict=False)]
    return mb.pencil(shape, axes[: len(grid)], sizes=sizes)


def draw_sizes(rng, length, parts):
    return np.diff([0, *np.sort(rng.integers(0, length + 1, parts - 1)), length])


def draw_shape(rng, least_ndim=1):
    return tuple(int(n) for n in rng.integers(1, 9, rng.integers(least_ndim, 5)))


def treat_as_large(monkeypatch):
    """Give small blocks the rounds, split stages, padding and tiles of large ones."""
    monkeypatch.setattr(choice, "_SMALL", choice._LARGE._replace(alignment=16))
    monkeypatch.setattr(reference, "TILE_BYTES", 400)
    monkeypatch.setattr(route, "SMALL_PLANE_BYTES", 400)
    monkeypatch.setattr(placement, "MOST_PADDING", 0.5)
    monkeypatch.setattr(rounds, "ONE_ROUND_BYTES", 100)
    monkeypatch.setattr(rounds, "SMALL_BLOCK_BYTES", 0)
    monkeypatch.setattr(rounds, "BUFFER_SHARE", 0.3)
    monkeypatch.setattr(cufft, "ROUND_BYTES", 200)
    monkeypatch.setattr(trig, "SMALLEST_TILE", 150)
    common._engine.cache_clear()


def same(got, expected, tolerance=None):
    """Values, shape and dtype. A DistArray's block is compared in place, on each rank."""
    __tracebackhide__ = True
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    if tolerance is None:
        tolerance = 200 * np.finfo(got.dtype).eps if got.dtype.kind in "fc" else 0
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1) if tolerance else 0
    if isinstance(got, mb.DistArray):
        got, expected = got.local, expected[got.layout.slices]
    if tolerance:
        np.testing.assert_allclose(host(got), expected, 0, tolerance * scale, strict=True)
    else:
        np.testing.assert_array_equal(host(got), expected, strict=True)


@contextlib.contextmanager
def refused(kind, match):
    """Every rank gets the error, and the job can go on."""
    with pytest.raises(kind, match=match):
        yield
    assert mb.ones(mb.slab(5), device="cpu").sum() == 5


def needs_emulator():
    if lack := emulator.missing():
        pytest.skip(f"NOT RUN on the GPU emulator: {lack}")


def run(ranks, *arguments, env=None, launcher=None, timeout=120):
    """Run Python as a job of its own; with no `ranks`, without a launcher."""
    command = launcher or (mpiexec.command(ranks) if ranks else [])
    env = {**settings.without_launch(), "MPIBRIDGE_DEVICE": "cpu", **(env or {})}
    folders = [f for f in env.get("PYTHONPATH", "").split(os.pathsep) if f and f != emulator.SITE]
    if "EMULATOR_GPUS" in env:
        needs_emulator()
        folders.insert(0, emulator.SITE)
    env["PYTHONPATH"] = os.pathsep.join([str(ROOT / "tests"), *folders])
    with subprocess.Popen(
        [*command, sys.executable, *map(str, arguments)],
        env={name: value for name, value in env.items() if value is not None},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            output = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            process.terminate()
            pytest.fail(f"the job hung: {process.communicate()}")
    return subprocess.CompletedProcess(arguments, process.returncode, *output)


def on_emulator(way="staged", gpus=2, **variables):
    """The environment of a job on so many emulated GPUs, whose MPI is CUDA-aware if "direct"."""
    if not gpus:  # That needs no emulator.
        return {"CUDA_VISIBLE_DEVICES": "", "MPIBRIDGE_DEVICE": "gpu", **variables}
    aware = str(int(way == "direct"))
    return {
        "EMULATOR_GPUS": str(gpus),
        "EMULATOR_AWARE_MPI": aware,
        "MPIBRIDGE_CUDA_AWARE": aware,
        "MPIBRIDGE_DEVICE": "gpu",
        **variables,
    }


def output_of(*arguments, **options):
    job = run(*arguments, **options)
    assert job.returncode == 0, job.stdout + job.stderr
    assert "UsageWarning" not in job.stderr
    return job.stdout


@contextlib.contextmanager
def capped(mebibytes=512, seconds=20):
    """The body may take so much more memory, and so much of this process's CPU time.

    CPU time does not depend on what else the machine does, unlike the time on the clock.
    """

    def overrun(*_):
        pytest.fail(f"it took more than {seconds} s of CPU time")

    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    handler = signal.signal(signal.SIGVTALRM, overrun)
    resource.setrlimit(resource.RLIMIT_AS, (in_use + mebibytes * 2**20, limits[1]))
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        resource.setrlimit(resource.RLIMIT_AS, limits)
        signal.signal(signal.SIGVTALRM, handler)


STOPPED_CLOCK = """import time, types; from mpibridge._runtime import watchdog
watchdog.time = types.SimpleNamespace(sleep=time.sleep, monotonic=lambda: 0)
def start_clock(): watchdog.time = time
"""
"""Lines for a job in which MPIBRIDGE_TIMEOUT cannot run out until it calls ``start_clock()``."""
