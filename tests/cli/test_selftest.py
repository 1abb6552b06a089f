import re

import pytest
from support import on_emulator, output_of, run

SELFTEST = ["-m", "mpibridge", "selftest"]


def outcomes(text):
    rows = re.findall(r"(?m)^(cpu|[cg]pu, \w+) +(\w+) +(\w+)", text)
    return {(part, check): outcome for part, check, outcome in rows}


@pytest.mark.sweep
@pytest.mark.parametrize("ranks", [0, 3])
def test_with_gpus_and_a_plain_mpi(ranks):
    found = outcomes(output_of(ranks, *SELFTEST, env=on_emulator(MPIBRIDGE_JULIA_CONFIG="/none")))
    assert found.pop(("gpu, direct", "all")) == "skipped"
    assert list(found.values()) == ["passed"] * 28


@pytest.mark.sweep
def test_a_crash_on_the_direct_path_is_a_result():
    job = run(
        0, *SELFTEST, env=on_emulator(MPIBRIDGE_JULIA_CONFIG="/none", MPIBRIDGE_CUDA_AWARE="1")
    )
    found = outcomes(job.stdout)
    assert job.returncode == 1
    assert (found["gpu, staged", "transforms"], found["gpu, direct", "messages"]) == (
        "passed",
        "CRASHED",
    )
    assert "Segmentation fault" in job.stdout


@pytest.mark.sweep
def test_a_wrong_value_fails():
    code = """
import sys, mpibridge as mb
from mpibridge._cli import main
mb.mpi.Bcast = lambda *args, **options: None
sys.exit(main(["selftest"]))
"""
    job = run(
        2,
        "-c",
        code,
        env=on_emulator(MPIBRIDGE_JULIA_CONFIG="/none", gpus=0, MPIBRIDGE_DEVICE=None),
    )
    found = outcomes(job.stdout)
    assert job.returncode == 1
    assert (found["cpu", "messages"], found["cpu", "transforms"]) == ("FAILED", "passed")


@pytest.mark.sweep
def test_it_passes_on_the_direct_path_and_would_catch_a_nan_from_poisson():
    code = """
import sys, mpibridge as mb
from mpibridge._cli import main
from mpibridge._fuse import gpu
gpu._CODE["divide", "c"] = "x / y"  # CuPy's own division.
sys.exit(main(["selftest"]))
"""
    job = run(2, "-c", code, env=on_emulator("direct", MPIBRIDGE_JULIA_CONFIG="/none"))
    found = outcomes(job.stdout)
    failed = {check for check, outcome in found.items() if outcome != "passed"}
    assert (len(found), failed) == (38, {("gpu, staged", "spectral"), ("gpu, direct", "spectral")})


@pytest.mark.sweep
def test_an_interrupt_keeps_what_has_run_and_that_is_the_gpus_part():
    code = """
import sys
from mpibridge._cli import main, selftest
def wait(job, timeout, wait=selftest.Job.wait):
    selftest.Job.wait = wait
    job.wait(timeout)
    raise KeyboardInterrupt
selftest.Job.wait = wait
sys.exit(main(["selftest", "--ranks", "1"]))
"""
    job = run(0, "-c", code, env=on_emulator(MPIBRIDGE_JULIA_CONFIG="/none"))
    found = outcomes(job.stdout)
    assert (job.returncode, found.pop(("gpu, staged", "shutdown"))) == (1, "INTERRUPTED")
    assert {(part, outcome) for (part, _), outcome in found.items()} == {("gpu, staged", "passed")}
