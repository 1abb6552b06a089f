import json
import shutil
import subprocess
import sys

import pytest
from support import on_emulator, output_of, run

DOCTOR = ["-m", "mpibridge", "doctor"]


def test_on_a_laptop():
    text = output_of(0, *DOCTOR, env=on_emulator(gpus=0, MPIBRIDGE_DEVICE=None))
    for said in ("libmpi", "mpiexec", "CUDA-aware:", "CuPy:", '"auto" means "cpu"'):
        assert said in text


@pytest.mark.sweep
def test_three_ranks_on_two_gpus():
    env = on_emulator()
    report = json.loads(output_of(3, *DOCTOR, "--json", env=env))
    assert [(row["rank"], row["gpu"]) for row in report["ranks"]] == [(0, 0), (1, 1), (2, 0)]
    assert report["cuda_aware"]["supported"] is False
    shared, staged = report["problems"]
    assert "2 ranks share one GPU" in shared["problem"]
    assert "CUDA-aware MPI" in staged["remedy"]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("env", "said"),
    [
        (on_emulator(EMULATOR_GPUS="0"), "nvidia-smi"),
        ({"MPIBRIDGE_TIMEOUT": "soon"}, "number of seconds"),
        ({"MPI4PY_LIBMPI": "/no/libmpi.so", "MPI4PY_MPIABI": "none"}, "pip install mpich"),
    ],
)
def test_an_error_comes_with_its_remedy(env, said):
    job = run(0, *DOCTOR, "--json", env=env)
    assert job.returncode == 1
    (problem,) = json.loads(job.stdout)["problems"]
    assert said in problem["remedy"]


def test_healthy_with_cufft_where_only_cupy_finds_it():
    assert "No problems found." in output_of(2, *DOCTOR, env=on_emulator("direct"))


@pytest.mark.sweep
def test_it_says_what_starting_mpi_first_costs():
    code = "from mpi4py import MPI; from mpibridge._cli import main; main(['doctor', '--json'])"
    report = json.loads(output_of(2, "-c", code, env=on_emulator("direct")))
    (problem,) = report["problems"]
    assert "smcuda" in problem["problem"]
    assert "before mpi4py.MPI" in problem["remedy"]


@pytest.mark.sweep
@pytest.mark.parametrize("works", ["0", "1"])
def test_it_tries_cuda_ipc(works):
    text = output_of(2, *DOCTOR, env=on_emulator("direct", EMULATOR_IPC=works))
    assert "Transport:   on the CPU, shared\n" in text
    if works == "1":
        assert "Transport:   on the GPU, shared\n" in text
    else:
        assert "on the GPU, mpi, because CUDA IPC failed with cudaErrorNotSupported" in text
        assert "warning: The GPUs of a node exchange messages" in text


@pytest.mark.sweep
def test_it_names_a_library_that_mpi4py_overlooks(tmp_path):
    if not shutil.which("gcc"):
        pytest.skip("NOT RUN: needs gcc")
    compiling = ["gcc", "-shared", "-x", "c", "-", "-o", tmp_path / "libmpich.so.12"]
    subprocess.run(compiling, input=b"void MPI_Init(void) {}", check=True)
    job = run(0, *DOCTOR, env={"LD_LIBRARY_PATH": str(tmp_path), "MPI4PY_MPIABI": "none"})
    assert job.returncode == 1
    assert f"ln -s {tmp_path}/libmpich.so.12 {sys.prefix}/lib/libmpi.so.12" in job.stdout
