"""Jobs on test nodes, with real MPI over TCP: this environment's, and Debian's Open MPI."""

import functools
import os
import re
import shutil
import sys
import textwrap
from pathlib import Path

import nodes
import pytest
from support import ROOT, STOPPED_CLOCK, on_emulator, run

from mpibridge._launcher import mpiexec

pytestmark = pytest.mark.sweep

OPEN_MPI = {"MPI4PY_LIBMPI": "libmpi.so.40"}
WINDOWS = {"MPI4PY_RC_THREAD_LEVEL": "serialized", "OMPI_MCA_osc": "sm,pt2pt"}
both_mpis = pytest.mark.parametrize("mpi", ["own", "debian"])
obstacle = functools.cache(nodes.obstacle)


@pytest.fixture(autouse=True)
def in_a_shared_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def on_nodes(slots, *arguments, mpi="own", env=None):
    """Run Python with `arguments`. The `slots` may follow options of the tool."""
    if reason := obstacle("--slurm" in slots):
        pytest.skip(f"NOT RUN on several nodes: {reason}")
    launcher = shutil.which("mpiexec.openmpi") if mpi == "debian" else mpiexec.find()
    if not launcher:
        pytest.skip("NOT RUN on several nodes with Debian's Open MPI: install openmpi-bin")
    tool = [sys.executable, nodes.__file__, "--mpiexec", launcher, *slots.split()]
    env = (OPEN_MPI if mpi == "debian" else {}) | (env or {})
    return run(None, *arguments, launcher=tool, env=env)


def printed(job):
    assert job.returncode == 0, job.stdout + job.stderr
    return job.stdout


@pytest.mark.parametrize(
    ("slots", "mpi", "way", "placed"),
    [
        ("2,2", "own", "cpu", "0 0 1 1 (2, 2)"),
        ("3,1", "debian", "cpu", "0 0 0 1 (2, 2)"),
        ("--round-robin 2,2", "own", "cpu", "0 1 0 1 (2, 2)"),
        ("3,1", "own", "staged", "0 0 0 1 (2, 2)"),
        ("--round-robin 2,2", "debian", "direct", "0 1 0 1 (2, 2)"),
    ],
)
def test_all_that_moves_data_gives_numpys_values(slots, mpi, way, placed):
    env = WINDOWS if mpi == "debian" else {}
    env = env if way == "cpu" else on_emulator(way, **env)
    job = on_nodes(slots, Path(__file__).with_name("workload.py"), mpi=mpi, env=env)
    assert printed(job) == placed + "\n"


def test_the_default_grid_sends_the_least_between_nodes():
    code = """import mpibridge as mb
def sent(comm):
    comm.Barrier()
    return comm.allreduce(int(open("/sys/class/net/eth0/statistics/tx_bytes").read()))
for grid in (None, (1, 6), (2, 3), (3, 2), (6, 1)):
    plan = mb.fft.Plan(mb.pencil((30, 30, 30), grid=grid), complex)
    u, before = mb.ones(plan.layout, complex), sent(plan.layout.comm)
    for _ in range(4): plan.inverse(plan.forward(u))
    mb.print(sent(plan.layout.comm) - before)
"""
    default, *others = map(int, printed(on_nodes("3,3", "-c", code)).split())
    assert default <= 1.1 * min(others) < max(others)


@both_mpis
def test_messages_travel_while_a_rank_makes_no_call(mpi):
    code = """import time, mpibridge as mb
received = lambda: int(open("/sys/class/net/eth0/statistics/rx_bytes").read())
u = mb.zeros(mb.slab((4, 2**20)), halo=(1, 0))
u[...] = 1
before = received()
with u.exchanging_halo():
    while received() - before < 2 * 2**23: time.sleep(0.01)
mb.print(u.padded.min())
"""
    assert printed(on_nodes("1,1", "-c", code, mpi=mpi)) == "1.0\n"


@both_mpis
@pytest.mark.parametrize("death", ["os.kill(os.getpid(), 9)", "os.system('crash n2')"])
def test_the_job_ends_when_a_rank_or_a_node_dies(mpi, death):
    code = f"""{STOPPED_CLOCK}import os, mpibridge as mb
u = mb.ones(mb.slab((8, 8)))
if u.layout.comm.rank == 1: {death}
start_clock()
mb.fft.rfftn(u)
"""
    needs_timeout = mpi == "own" and "crash" in death  # Hydra does not miss a silent node.
    job = on_nodes("1,1", "-c", code, mpi=mpi, env={"MPIBRIDGE_TIMEOUT": str(int(needs_timeout))})
    assert job.returncode != 0 and "Traceback" not in job.stderr, job.stderr


@both_mpis
@pytest.mark.parametrize("start", ["", "from mpi4py import MPI"])
def test_the_job_ends_when_a_rank_finishes_before_the_first_layout(mpi, start):
    code = f"""{start}
import mpibridge as mb
if mb._base.settings.launch().rank == 0: mb.slab(4)
"""
    job = on_nodes("1,1", "-c", code, mpi=mpi)
    assert job.returncode != 0 and re.search("rank 1 (of 2 )?has finished", job.stderr), job.stderr


def test_folders_that_the_nodes_do_not_share():
    code = """import os, numpy as np, pytest, mpibridge as mb
from mpibridge._io import versions
u = mb.ones(mb.slab(6)); rank = u.layout.comm.rank
mb.save("shared.npy", u)
mb.load("shared.npy")
assert not versions._checksums

os.chdir(os.environ["TMPDIR"])
for name, values in (("equal.npy", np.arange(6)), ("other.npy", np.arange(6) + rank)):
    np.save(name, values)
    os.utime(name, ns=(0, 0))
assert mb.load("equal.npy").sum() == mb.shard("equal.npy").load().sum() == 15
for read in (mb.load, lambda path: mb.shard(path).load()):
    with pytest.raises(ValueError, match="another file for rank 1 than for rank 0"):
        read("other.npy")
for write in (lambda: mb.save("u.npy", u), lambda: mb.Series("run").append(0, {"u": u})):
    with pytest.raises(OSError, match="the nodes do not share the folder .* missing on n2"):
        write()
if rank == 0: np.save("one.npy", np.ones(6))
with pytest.raises(FileNotFoundError) as caught: mb.load("one.npy")
assert rank or "a folder that all nodes share" in str(caught.value)
if rank == 0: print(sorted(os.listdir("run")), [name for name in os.listdir() if "u.npy" in name])
"""
    assert printed(on_nodes("1,1", "-c", code)) == "[] []\n"


def test_launch_says_that_it_needs_a_shared_folder():
    env = {"HYDRA_LAUNCHER": "rsh", "HYDRA_LAUNCHER_EXEC": str(nodes.FOLDER / "rsh")}
    Path("hosts").write_text("n1:1\nn2:1\n")
    code = "import mpibridge as mb; mb.launch(lambda: mb.slab(4).shape, 2)"
    job = on_nodes("--mpiexec none 1,1", "-c", code, env=env | {"HYDRA_HOST_FILE": "hosts"})
    assert "Set TMPDIR to a folder that all nodes share" in job.stderr.partition("RuntimeError")[2]


def test_doctor_names_what_windows_need_on_debians_open_mpi():
    text = printed(on_nodes("1,1", "-m", "mpibridge", "doctor", mpi="debian"))
    assert "u.window() does not work" in text
    assert all(f"{name}={value}" in text for name, value in WINDOWS.items())


def submitted(script, mpi):
    """What a batch script prints under Slurm."""
    Path("job.sh").write_text(script)
    code = """import subprocess, time
subprocess.run(["sbatch", "--output=job.out", "job.sh"], check=True)
while subprocess.check_output(["squeue", "--noheader"]): time.sleep(0.1)
"""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    printed(on_nodes("--slurm 2,2", "-c", code, mpi=mpi, env={"PATH": path}))
    return Path("job.out").read_text()


def test_the_batch_script_of_the_docs_runs_and_ends_when_a_rank_is_killed():
    page = (ROOT / "docs" / "clusters.md").read_text()
    Path("script.py").write_text("""import os, mpibridge as mb
u = mb.ones(mb.slab((8, 8)))
mb.print("The sum is", abs(mb.fft.rfftn(u)).sum())
u.sum()
if u.layout.comm.rank == 3: os.kill(os.getpid(), 9)
mb.fft.rfftn(u)
""")
    output = submitted(
        textwrap.dedent(re.search(r"    #!/bin/bash\n(    .*\n)+", page)[0]), "debian"
    )
    assert re.search(r"3 +n2", output) and "The sum is 64.0" in output, output


def test_doctor_warns_of_the_mpich_wheel_under_srun():
    output = submitted("#!/bin/sh\n#SBATCH -N2\nsrun --mpi=pmi2 mpibridge doctor\n", "own")
    assert "pip uninstall mpich" in output
