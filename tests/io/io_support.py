"""What the tests of files share."""

import contextlib
import resource
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import pytest
from support import everyones, world

from mpibridge._base import settings

FIXTURES = Path(__file__).with_name("fixtures")
both_formats = pytest.mark.parametrize("suffix", [".npy", ".h5"])
few_ranks = pytest.mark.ranks(1, 2, 3)


def library(name):
    return pytest.importorskip(name, reason=f"NOT RUN with {name}: install the extra readers")


def by_rank_0(action):
    everyones(None)
    if world().rank == 0:
        action()
    everyones(None)


def edit(path, change, **options):
    """Let rank 0 call `change` with the HDF5 file, which is made if it is missing."""

    def action():
        with h5py.File(path, "a", **options) as file:
            change(file)

    by_rank_0(action)


@contextlib.contextmanager
def full_disk(size, rank):
    """For one rank, writing past the byte `size` of any file fails."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    if world().rank == rank:
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@contextlib.contextmanager
def other_process(code, path):
    """Rank 0 runs `code` outside the job, up to its first printed line.

    It gets a line of input when the function that this gives is called, or else at the end.
    """
    started = []

    def start():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        command = [sys.executable, "-c", code, path]
        started.append(subprocess.Popen(command, env=settings.without_launch(), **pipes))
        started[0].stdout.readline()

    by_rank_0(start)
    try:
        yield lambda: by_rank_0(lambda: started[0].stdin.write(b"\n"))
    finally:
        by_rank_0(lambda: started[0].communicate(b"\n"))
    assert not any(everyones(any(process.returncode for process in started)))
