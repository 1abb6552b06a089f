import pytest
import taylor_green
from support import ROOT, every_backend, every_count, julia_too, on_emulator, output_of, run

import mpibridge as mb

SCRIPT = ROOT / "scripts" / "taylor_green.py"
DIGITS = "energy    0.124953117517\nenstrophy 0.375249931114\n"


@every_backend
@every_count
@pytest.mark.parametrize(("split", "n"), [(mb.slab, 32), (mb.pencil, 16)])
@julia_too
def test_published_values(split, n):
    u, vorticity = taylor_green.solve(split((n, n, n)), 0.1, 0.01)
    assert 3 * (u * u).mean() / 2 == pytest.approx(0.124953117517, abs=1e-12)
    assert 3 * (vorticity * vorticity).mean() / 2 == pytest.approx(0.375249931114, abs=1e-11)
    if n == 32:  # The two means cannot see a wrong sign in the nonlinear term.
        assert u[2, 0, 0, 4] == pytest.approx(0.0249998345, abs=1e-10)


@pytest.mark.parametrize("ranks", [0, 4])
def test_the_readme_command(ranks):
    assert output_of(ranks, SCRIPT, env={"MPIBRIDGE_DEVICE": None}) == DIGITS


@pytest.mark.sweep
@pytest.mark.parametrize("way", ["staged", "direct"])
def test_the_gpu_prints_the_cpus_digits(way):
    env = on_emulator(way, gpus=4, MPIBRIDGE_DEVICE=None, PYTHONWARNINGS="error")
    assert output_of(4, SCRIPT, "--device", "gpu", env=env) == DIGITS


@pytest.mark.sweep
def test_flags():
    start = output_of(2, SCRIPT, "--size", 8, "--end", 0, "--layout", "pencil")
    assert start.split()[1::2] == ["0.125000000000", "0.375000000000"]
    # The last step is cut short, to land on the end time.
    assert "0.1249531175" in output_of(0, SCRIPT, "--size", 16, "--dt", 0.03)
    assert "step positive" in run(2, SCRIPT, "--dt", 0).stderr


@pytest.mark.sweep
def test_the_picture(tmp_path):
    output_of(2, SCRIPT, "--size", 16, "--layout", "pencil", "--plot", tmp_path / "flow.png")
    assert (tmp_path / "flow.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.sweep
def test_a_run_stopped_on_4_ranks_goes_on_on_3(tmp_path):
    output_of(4, SCRIPT, "--end", 0.04, "--checkpoint", tmp_path / "run.h5")
    restarted = output_of(3, SCRIPT, "--restart", tmp_path / "run.h5", "--layout", "pencil")
    assert restarted.split()[1::2] == ["0.124953117517", "0.375249931114"]


def test_a_checkpoint_of_release_011cce5():
    checkpoint = ROOT / "tests" / "scripts" / "fixtures" / "taylor_green-011cce5.h5"
    restarted = output_of(2, SCRIPT, "--size", 16, "--restart", checkpoint)
    assert restarted.split()[1::2] == ["0.124953117517", "0.375249931114"]


@pytest.mark.sweep
def test_compiled_formulas_print_the_same_digits():
    assert output_of(2, SCRIPT, "--size", 56) == DIGITS


def test_it_needs_no_optional_package():
    code = f"""
import runpy, sys
sys.modules.update(dict.fromkeys(["h5py", "matplotlib", "pytest", "tqdm"]))
sys.path.insert(0, {str(SCRIPT.parent)!r})
from examples import display
display.on_terminal = lambda: True
runpy.run_path({str(SCRIPT)!r}, run_name="__main__")
"""
    job = run(0, "-c", code)
    assert job.stdout == DIGITS
    assert "step 10 of 10" in job.stderr
