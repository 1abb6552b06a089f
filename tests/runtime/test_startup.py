import json
import os

import pytest
from support import output_of, run

from mpibridge._launcher import mpiexec


@pytest.mark.sweep
def test_importing_is_free():
    code = "import sys, mpibridge; print(*sys.modules)"
    for ranks in (0, 2):
        modules = set(output_of(ranks, "-c", code).split())
        assert "mpibridge.fft" in modules
        assert not modules & {"mpi4py.MPI", "cupy", "juliacall", "llvmlite", "scipy", "pytest"}


def test_print_prints_once():
    assert output_of(3, "-c", "import mpibridge as mb; mb.print(1, 2, sep='-')") == "1-2\n"


def test_the_user_may_start_and_end_mpi():
    code = """
import mpi4py
mpi4py.rc.initialize = False
import mpibridge as mb
from mpi4py import MPI
try: mb.slab(3)
except RuntimeError as error: assert "MPI.Init()" in str(error)
MPI.Init()
u = mb.ones(mb.slab(3))
mb.print(u.sum())
MPI.Finalize()
for call in (u.sum, mb.print):
    try: call()
    except RuntimeError as error: assert "finalized" in str(error)
    else: raise AssertionError
"""
    assert output_of(2, "-c", code) == "3.0\n"


def test_a_misspelt_setting_stops_the_first_call():
    job = run(0, "-c", "import mpibridge as mb; mb.slab(3)", env={"MPIBRIDGE_DEVICE": "GPU0"})
    assert "ValueError: MPIBRIDGE_DEVICE is 'GPU0'" in job.stderr


def test_the_launcher_of_another_mpi_is_caught():
    other = os.environ.get("OTHER_MPIEXEC")
    if not other:
        pytest.skip("OTHER_MPIEXEC does not name the mpiexec of another MPI than mpi4py's")
    options = ["--oversubscribe", "--allow-run-as-root"] if mpiexec._is_open_mpi(other) else []
    code = "import mpibridge as mb; mb.slab(4); print('worked')"
    job = run(2, "-c", code, launcher=[other, *options, "-n", "2"])
    assert job.returncode != 0
    assert "worked" not in job.stdout
    assert all(name in job.stderr for name in ("RuntimeError", "Open MPI", "MPICH"))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("first", "variable"),
    [
        ("", None),
        ("import numpy", None),
        ("import numpy", "OMP_NUM_THREADS"),
        ("import numpy", "OPENBLAS_NUM_THREADS"),
    ],
)
def test_threads_are_held_to_a_share_of_the_cores_unless_set(first, variable):
    code = f"""{first}
import mpibridge as mb, scipy.linalg, threadpoolctl
mb.print([p["num_threads"] for p in threadpoolctl.threadpool_info() if p["user_api"] == "blas"])
"""
    cores = len(os.sched_getaffinity(0))
    env = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"])
    threads = json.loads(output_of(4, "-c", code, env=env | ({variable: "2"} if variable else {})))
    assert threads
    if variable:
        assert set(threads) == {min(2, cores)}
    else:
        assert max(threads) <= max(1, cores // 4)


SHARE = "import os, mpibridge as mb; os.write(1, b'%g\\n' % mb._base.cores.cores_per_rank())"


@pytest.mark.sweep
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_ranks_of_gforker_share_the_cores(ranks):
    gforker = mpiexec.find() + ".gforker"
    if not os.path.exists(gforker):
        pytest.skip("NOT RUN: this MPI has no mpiexec.gforker")
    shares = output_of(ranks, "-c", SHARE, launcher=[gforker, "-n", str(ranks)])
    assert shares == output_of(ranks, "-c", SHARE)


@pytest.mark.sweep
def test_a_bound_rank_behind_a_shell_keeps_its_cores():
    if len(cores := os.sched_getaffinity(0)) < 2:
        pytest.skip("NOT RUN: needs two cores")
    shells = ["taskset", "-c", str(min(cores)), "sh", "-c", 'sh -c \'"$@"; :\' - "$@"; :', "-"]
    assert output_of(2, "-c", SHARE, launcher=[*mpiexec.command(2), *shells]) == "1\n1\n"
