import sys

import pytest
from support import output_of, run

from mpibridge._launcher import mpiexec

SCRIPT = """
import sys, time
import mpibridge as mb
from mpi4py import MPI
rank = MPI.COMM_WORLD.rank
plan = mb.fft.Plan(mb.slab({shape}))
u = mb.ones(plan.layout)
if rank == {rank}:
    {leave}
{others}
"""


def script(leave, others="plan.forward(u)", shape=(6, 6), rank=1):
    return SCRIPT.format(leave=leave, others=others, shape=shape, rank=rank)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("leave", "others", "said"),
    [
        ("1 / 0", "plan.forward(u)", "[rank 1] ZeroDivisionError"),
        ("sys.exit(3)", "plan.forward(u)", "rank 1 of 3 exited with status 3"),
        ("sys.exit('no input')", "MPI.COMM_WORLD.Barrier()", "rank 1 of 3 exited with status 1"),
        ("exit(3)", "time.sleep(600)", "rank 1 of 3 exited with status 3"),
        ("raise SystemExit(3)", "plan.forward(u)", "ending the job, because rank 1 of 3 "),
        ("sys.exit(0)", "u.sum()", "rank 1 has finished without calling sum"),
        ("u.sum()", "", "has finished without calling sum"),
        ("MPI.Finalize()", "plan.forward(u)", "rank 1 of 3 has finished"),
        ("sys.excepthook = print; 1 / 0", "time.sleep(600)", "rank 1 of 3 raised ZeroDivision"),
    ],
)
def test_one_rank_leaves(leave, others, said):
    job = run(3, "-c", script(leave, others))
    assert job.returncode != 0
    assert said in job.stderr


@pytest.mark.sweep
def test_a_rank_that_would_only_send_leaves():
    job = run(3, "-c", script("raise SystemExit", shape=(6, 1), rank=0))
    assert job.returncode != 0
    assert "rank 0 of 3 has finished" in job.stderr


@pytest.mark.sweep
@pytest.mark.parametrize("start", ["", "from mpi4py import MPI"])
@pytest.mark.parametrize(
    "fault", ["raise KeyError('stop')", "sys.exit('stop')", "raise SystemExit('stop')"]
)
def test_a_rank_fails_before_its_first_call(start, fault):
    code = f"""{start}
import sys, mpibridge as mb
if mb._base.settings.launch().rank == 1: {fault}
mb.slab(4)
"""
    job = run(3, "-c", code)
    assert job.returncode != 0
    assert "stop" in job.stderr


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("leave", "others"),
    [
        ("sys.exit()", "time.sleep(2)"),
        ("try: sys.exit(3)\n    except SystemExit as stop: assert stop.code == 3", "u.sum()"),
        ("MPI.Finalize()", ""),
    ],
)
def test_a_sound_job_is_left_alone(leave, others):
    assert output_of(3, "-c", script(leave, others + "\nif rank == 0: print('done')")) == "done\n"


def test_ranks_that_never_start_mpi_may_finish_one_after_another(tmp_path):
    code = f"""import os, pathlib, time, mpibridge as mb
note = pathlib.Path({str(tmp_path / "pid")!r})
if mb._base.settings.launch().rank == 0:
    note.symlink_to(f"/proc/{{os.getpid()}}/fd/0")
elif not mb._runtime.absence.must_start_to_leave(mb._base.settings.launch()):
    while not note.is_symlink() or note.exists(): time.sleep(0.01)
    time.sleep(0.5)  # For a launcher to kill this rank, if it is going to.
os.write(1, b"done ")
"""
    assert output_of(3, "-c", code) == "done " * 3


@pytest.mark.skipif(sys.version_info < (3, 12), reason="NOT RUN: needs sys.monitoring")
def test_the_status_of_a_plain_system_exit_is_seen():
    job = run(3, "-c", script("raise SystemExit(3)", "MPI.COMM_WORLD.Barrier()"))
    assert job.returncode == 3 and "rank 1 of 3 exited with status 3" in job.stderr


@pytest.mark.sweep
def test_no_wildcard_receive_hears_of_a_rank_that_has_finished():
    code = """import time, mpibridge as mb
from mpi4py import MPI
world = MPI.COMM_WORLD
if world.rank == 0:
    while True:
        try: MPI.Lookup_name(mb._runtime.absence._name_of(1)); break
        except MPI.Exception: time.sleep(0.01)
    print(world.Iprobe(), mb.ones(mb.slab(3, comm=MPI.COMM_SELF)).sum())
"""
    assert output_of(2, "-c", code) == "False 3.0\n"


@pytest.mark.sweep
def test_a_program_that_finishes_without_mpi_may_precede_another_in_one_rank():
    both = ["sh", "-c", '"$1" -c "import mpibridge" && "$@"', "-"]
    code = "import mpibridge as mb; mb.print(mb.slab(4).comm.size)"
    assert output_of(2, "-c", code, launcher=[*mpiexec.command(2), *both]) == "2\n"


def test_a_status_that_all_ranks_share_is_passed_on():
    # However far apart the ranks finish.
    job = run(3, "-c", script("pass", "mb._runtime.ending.GRACE = 600; sys.exit(4)"))
    assert job.returncode == 4
    assert "mpibridge" not in job.stderr
