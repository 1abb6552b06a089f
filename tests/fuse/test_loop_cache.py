"""Compiled loops on disk."""

import pytest
from support import output_of, run

pytestmark = pytest.mark.sweep

JOB = """
import sys, numpy as np, mpibridge as mb
u = mb.ones(mb.slab(int(sys.argv[1])))
assert mb.fuse(lambda x: 2 * x + 1)(u).min() == 3
loops = [m.loop for name, m in sys.modules.items() if name.startswith("mpibridge_fused")]
mb.print("numba" in sys.modules, len(loops))
"""
LARGE = 2**17


def job(cache, ranks=0, size=LARGE):
    env = {"XDG_CACHE_HOME": str(cache), "NUMBA_DEBUG_CACHE": "1", "PYTHONWARNINGS": "error"}
    return output_of(ranks, "-c", JOB, size, env=env)


def test_a_small_array_needs_no_numba(tmp_path):
    assert job(tmp_path, size=2**15) == "False 0\n"


def test_a_second_job_loads_the_loop_and_a_damaged_one_is_dropped(tmp_path):
    assert "data saved" in job(tmp_path, ranks=2)
    second = job(tmp_path)
    assert "data loaded" in second
    assert "data saved" not in second
    (code,) = tmp_path.rglob("*.nbc")
    code.write_bytes(code.read_bytes()[:100])
    next(tmp_path.rglob("loop.py")).write_text("raise SystemExit(1)")
    assert job(tmp_path).endswith("True 1\n")
    assert not code.exists()


def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "cache").write_text("a file where the folder should be")
    assert job(tmp_path / "cache") == "True 1\n"


def test_without_numba_it_warns_and_is_right():
    result = run(0, "-c", "import sys; sys.modules['numba'] = None" + JOB, LARGE)
    assert result.stdout == "True 0\n"
    assert "numba does not work here" in result.stderr
