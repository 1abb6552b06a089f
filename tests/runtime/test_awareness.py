import ctypes
import json
import shutil
import subprocess
import types

import pytest
from support import on_emulator, output_of

from mpibridge._device import choosing
from mpibridge._runtime import awareness
from mpibridge._runtime.awareness import judge

# How each library describes itself, cut down to what matters here.
OPEN_4 = "Open MPI v4.1.6, package: Open MPI Distribution, ident: 4.1.6, repo rev: v4.1.6"
OPEN_5 = "Open MPI v5.0.7, package: Open MPI Distribution, ident: 5.0.7"
MPICH_3, MPICH_4 = (f"MPICH Version:\t{v}\nMPICH Device:\tch4:ofi" for v in ("3.4.3", "4.2.3"))
CRAY = "MPI VERSION    : CRAY MPICH version 8.1.28.29 (ANL base 3.4a2)"
INTEL = "Intel(R) MPI Library 2021.14 for Linux* OS"
MVAPICH_2 = "MVAPICH2 Version      :\t2.3.7\nMVAPICH2 configure    :\t--enable-cuda"
MVAPICH_4 = "MVAPICH Version:      4.1"
PARASTATION = MPICH_4 + "\n=== ParaStation MPI 5.10.0-1 ==="
SAYS = "int MPIX_Query_cuda_support(void) { return %d; }"
SETTING = "_Bool opal_cuda_support = %d;"
QUERY = "int MPIX_GPU_query_support(int kind, int *answer) { *answer = kind == 0 && %d; return 0; }"
ABORTS = "void abort(void); int MPIX_GPU_query_support(int kind, int *answer) { abort(); }"


def build(source, folder):
    if not source:
        return types.SimpleNamespace()
    if not shutil.which("cc"):
        pytest.skip("NOT RUN: needs a C compiler")
    path = folder / "library.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=source.encode(), check=True
    )
    return ctypes.CDLL(path)


@pytest.mark.parametrize(
    ("banner", "source", "variables", "supported"),
    [
        (OPEN_5, SAYS % 1, "", True),
        (OPEN_5, SAYS % 0, "", False),
        (OPEN_4, SAYS % 1 + SETTING % 1, "", True),
        (OPEN_4, SAYS % 1 + SETTING % 0, "", False),
        (OPEN_4, SAYS % 1, "", None),
        (OPEN_4, SAYS % 0 + SETTING % 0, "", False),
        (OPEN_4, "", "", None),
        (MPICH_4, QUERY % 1, "", True),
        (MPICH_4, QUERY % 0, "MPICH_GPU_SUPPORT_ENABLED=1 PSP_CUDA=1 MV2_USE_CUDA=1", False),
        (MPICH_4, "", "", None),
        (MPICH_3, ABORTS, "", None),
        (CRAY, ABORTS, "MPICH_GPU_SUPPORT_ENABLED=1", True),
        (CRAY, "", "MPICH_GPU_SUPPORT_ENABLED=0", False),
        (INTEL, "", "", False),
        (INTEL, "", "I_MPI_OFFLOAD=1", None),
        (INTEL, "", "I_MPI_OFFLOAD=1 I_MPI_OFFLOAD_MODE=cuda", True),
        (INTEL.replace("14", "9"), "", "I_MPI_OFFLOAD=1 I_MPI_OFFLOAD_MODE=cuda", None),
        (MVAPICH_2, SAYS % 1, "", False),
        (MVAPICH_2, "", "MV2_USE_CUDA=1", True),
        (MVAPICH_2.replace("enable", "disable"), "", "MV2_USE_CUDA=1", None),
        (MVAPICH_4, QUERY % 1, "", True),
        (MVAPICH_4, QUERY % 1, "MVP_ENABLE_GPU=0", False),
        (PARASTATION, SAYS % 1, "PSP_CUDA=1", True),
        (PARASTATION, SAYS % 0, "PSP_CUDA=1", False),
        (PARASTATION, SAYS % 1, "", False),
        ("Some MPI 1.0", SAYS % 1, "", None),
    ],
    ids=lambda value: "_".join(str(value).split()[:3])[:24],
)
def test_each_vendor(tmp_path, banner, source, variables, supported):
    env = dict(pair.split("=") for pair in variables.split())
    verdict = judge(banner, build(source, tmp_path), env)
    assert (verdict.supported, bool(verdict)) == (supported, supported is True)
    assert verdict.reason.endswith(".")


def ask(**env):
    code = "import json, mpibridge as mb; print(json.dumps(vars(mb.cuda_aware())))"
    return json.loads(output_of(0, "-c", code, env={"MPIBRIDGE_CUDA_AWARE": None, **env}))


def test_the_real_library_with_cuda_switched_off():
    off = {"OMPI_MCA_opal_cuda_support": "0", "OMPI_MCA_accelerator": "null"}
    verdict = ask(MPIR_CVAR_ENABLE_GPU="0", **off)
    assert verdict["supported"] is (None if "before version 4" in verdict["reason"] else False)


@pytest.mark.sweep
def test_the_override():
    assert ask(MPIBRIDGE_CUDA_AWARE="1") == {
        "supported": True,
        "reason": "MPIBRIDGE_CUDA_AWARE is 1.",
    }
    assert ask(MPIBRIDGE_CUDA_AWARE="0")["supported"] is False


def test_the_switch_of_conda_forges_open_mpi_is_named(tmp_path):
    verdict = judge(OPEN_5, build(SAYS % 0, tmp_path), {})
    assert "OMPI_MCA_opal_cuda_support=true" in verdict.reason


CARRIER = """struct { char versions[40], framework[32]; int version[3]; char name[64]; }
mca_pml_base_selected_component = {"", "pml", {2, 1, 0}, "%s"};"""


@pytest.mark.parametrize(
    ("carrier", "kinds", "supported"),
    [("ucx", 0b111, True), ("ucx", 0b1, False), ("ucx", None, None), ("ob1", 0b1, True)],
)
def test_the_ucx_under_open_mpi_must_have_cuda(tmp_path, monkeypatch, carrier, kinds, supported):
    monkeypatch.setattr(awareness, "ucx_memory_kinds", lambda: kinds)
    verdict = judge(OPEN_5, build(SAYS % 1 + CARRIER % carrier, tmp_path), {})
    assert verdict.supported is supported
    assert ("UCX carries" in verdict.reason) == (not supported)


@pytest.mark.parametrize(("visible", "supported"), [(1, None), (4, True)])
def test_a_gpu_for_each_task_of_slurm_is_in_doubt(monkeypatch, visible, supported):
    launch = types.SimpleNamespace(local_size=4)
    monkeypatch.setattr(awareness.settings, "launch", lambda: launch)
    monkeypatch.setattr(choosing, "gpus", lambda: choosing.Gpus(visible))
    verdict = judge(
        CRAY,
        types.SimpleNamespace(),
        {"MPICH_GPU_SUPPORT_ENABLED": "1", "SLURM_GPUS_PER_TASK": "1"},
    )
    assert verdict.supported is supported
    assert ("--gpus-per-task" in verdict.reason) == (not supported)


WITHOUT_IPC = """
import numpy as np, mpibridge as mb
a = np.arange(24.0).reshape(4, 6)
u = mb.scatter(a, mb.slab(a.shape))
mb.testing.assert_allclose(u.redistribute(mb.slab(a.shape, 1)), a)
mb.mpi.Bcast(block := u.xp.full(3, u.layout.comm.rank + 1.0))
assert block.tolist() == [1, 1, 1]
mb.print(mb.fft.Plan(u.layout).explain())
"""


@pytest.mark.sweep
def test_a_cuda_aware_mpi_gets_no_gpu_memory_where_ipc_fails():
    said = output_of(3, "-c", WITHOUT_IPC, env=on_emulator("direct", EMULATOR_IPC="0"))
    assert "staged through the host" in said
