import sys

import gpu_check
import pytest
from support import ROOT, on_emulator, run

pytestmark = pytest.mark.sweep

SCRIPT = ROOT / "scripts" / "tools" / "gpu_check.py"

SUITE = """
import pytest
@pytest.mark.ranks(1)
@pytest.mark.parametrize("way", ["staged", "direct", "cpu"])
def test_it(way):
    assert way == "staged", "the wrong way"
"""


def test_one_report_tells_what_passed_and_what_did_not(tmp_path):
    (failing := tmp_path / "test_failing.py").write_text(SUITE)
    (lacking := tmp_path / "test_lacking.py").write_text("import no_such_module")
    flags = ["--sizes", 8, "--report", tmp_path / "report", "--tests", failing, lacking]
    job = run(0, SCRIPT, *flags, env=on_emulator(gpus=1, MPIBRIDGE_JULIA_CONFIG="/none"))
    report = (tmp_path / "report").read_text()
    assert (job.returncode, job.stdout.endswith(report)) == (1, True)
    for said in [
        "selftest: passed",
        "timing transforms on 1 of the GPUs: passed",
        "timing a stencil on 1 of the GPUs: passed",
        "of the copy's bandwidth",
        "cupy.fft",
        "1 passed, 1 failed",
        "the wrong way",
        "for lack of no_such_module",
        "GPU tests: FAILED",
    ]:
        assert said in report


def test_it_keeps_to_its_time_and_needs_a_gpu():
    job = run(0, SCRIPT, "--minutes", 0.18, env=on_emulator())
    assert (job.returncode, "GPU tests: OUT OF TIME" in job.stdout) == (1, True)
    assert "There is no GPU to check" in run(0, SCRIPT, env=on_emulator(gpus=0)).stderr


def test_a_launchers_ruled_lines_do_not_cut_the_selftests_report(monkeypatch):
    report = "cpu CRASHED\n--------\nthe cause\n--------\nThe selftest FAILED.\n"
    output = "Checking ...\n---- mpibridge selftest: paste this into a bug report ----\n" + report
    monkeypatch.setattr(gpu_check, "run", lambda *_: (1, output))
    assert gpu_check.selftest(0) == ("selftest", "FAILED", report)


@pytest.mark.parametrize("name", ["threadpoolctl", "numba", "llvmlite"])
def test_a_package_that_every_part_needs_is_asked_for_at_once(monkeypatch, name):
    monkeypatch.setattr(sys, "argv", ["gpu_check.py"])
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(SystemExit, match=f"needs {name}"):
        gpu_check.main()
