import pytest
from support import ROOT, on_emulator, output_of, run

pytestmark = pytest.mark.sweep

SCRIPT = ROOT / "scripts" / "benchmark.py"


def test_it_runs_without_peers():
    output = output_of(2, SCRIPT, "--sizes", 16, "--repeats", 1, "--peers")
    assert "mpibridge" in output
    assert "work space" in output
    assert "Vectors: " in output


def test_another_shape_dtype_and_grid():
    flags = ["--shape", 6, 8, 5, "--dtype", "complex64", "--grid", 1, 2, "--workers", 2]
    output = output_of(2, SCRIPT, *flags, "--repeats", 1, "--peers")
    assert "complex64 (6, 8, 5) on the cpu, 2 ranks as (1, 2)" in output
    assert "one thread" in output
    assert "over the floor" in output


def test_a_step_of_the_vortex():
    assert " ms" in output_of(2, SCRIPT, "vortex", "--sizes", 8, "--repeats", 1, "--peers")


def test_planning():
    assert "the second job on 2 ranks plans 8³" in output_of(0, SCRIPT, "planning", "--sizes", 8)


def test_counts_from_the_planner():
    # Both ways, a rank sends its part of the spectrum to each of the 56 ranks on other nodes.
    assert "| 64³ | 64 | 64 | 112 |" in output_of(0, SCRIPT, "scale", "--sizes", 64)


def test_a_wrong_transform_is_not_timed():
    code = f"""
import runpy, sys, mpibridge as mb
right = mb.fft.Plan.forward
mb.fft.Plan.forward = lambda plan, u, out=None: right(plan, u, out).conj()
sys.path.insert(0, {str(SCRIPT.parent)!r})
runpy.run_path({str(SCRIPT)!r}, run_name="__main__")
"""
    job = run(0, "-c", code, "--sizes", 8, "--peers")
    assert "forward transform is wrong" in job.stderr
    assert " ms" not in job.stdout


def test_messages():
    assert "of mpi4py's bandwidth" in output_of(
        2, SCRIPT, "messages", "--sizes", 2**26, "--repeats", 1
    )


def test_on_a_gpu():
    flags = ["--device", "gpu", "--sizes", 8, "--repeats", 1, "--peers", "cupy"]
    assert "cupy.fft on one GPU" in output_of(
        2, SCRIPT, *flags, env=on_emulator(MPIBRIDGE_DEVICE=None)
    )


@pytest.mark.parametrize(
    "subject", ["halos", "dealiasing", "files", "formulas", "products", "analysis", "particles"]
)
def test_other_subjects(subject):
    assert "times ours" in output_of(2, SCRIPT, subject, "--sizes", 16, "--repeats", 1)


def test_stencils():
    output = output_of(2, SCRIPT, "stencils", "--sizes", 8, "--repeats", 1)
    assert output.count("numba and mpi4py") == 5


def test_walls():
    output = output_of(2, SCRIPT, "walls", "--sizes", 8, "--repeats", 1, "--peers")
    assert output.count("times ours") == 6


def test_everyday_programs():
    assert output_of(2, SCRIPT, "everyday", "--repeats", 1).count("times NumPy's") == 6
