"""A Julia program under mpiexec, which calls Python."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from mpibridge._base import settings
from mpibridge._launcher import mpiexec


def run_guest(julia, ranks, folder, *arguments):
    program = [*julia.command(), "-O1", Path(__file__).with_name("guest.jl"), *arguments]
    env = settings.without_launch() | julia.variables() | {"MPIBRIDGE_DEVICE": "cpu"}
    command = [*mpiexec.command(ranks), *program]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize("ranks", [1, 2, 3, 4], ids="{}ranks".format)
def test_python_works_on_julias_arrays(julia, ranks, tmp_path):
    job = run_guest(julia, ranks, tmp_path)
    assert job.returncode == 0, job.stdout + job.stderr
    assert f"passed on {ranks}" in job.stdout
    numbers = np.tensordot([100, 10, 1], np.indices((5, 6, 7)) + 1, 1)
    np.testing.assert_array_equal(np.load(tmp_path / "u.npy"), numbers)


def test_a_rank_that_fails_in_julia_ends_the_job(julia, tmp_path):
    job = run_guest(julia, 2, tmp_path, "fail")
    assert job.returncode != 0
    assert "rank 1 gives up" in job.stderr
