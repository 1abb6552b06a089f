import numpy as np
import pytest
from support import on_emulator, output_of, refused, run, sample, spread

import mpibridge as mb

SUITE = """
import os, time
import pytest
import mpibridge as mb

@pytest.fixture(scope="module")
def log():
    return open(f"pids-{os.getpid()}", "a", buffering=1)

def test_plain_before(log):
    pass

@pytest.mark.ranks(1, 2)
@pytest.mark.parametrize("n", [3, 4])
def test_passes(log, n):
    log.write("x\\n")
    assert mb.ones(mb.slab(n)).sum() == n

@pytest.mark.ranks(2)
def test_fails_on_one_rank():
    u = mb.ones(mb.slab(2))
    assert u.layout.comm.rank != 1, "only here"
    u.sum()

@pytest.mark.ranks(2)
def test_crashes():
    os._exit(9)

@pytest.mark.ranks(2, timeout=1)
def test_hangs():
    time.sleep(600)

@pytest.mark.ranks(2)
def test_skips():
    pytest.skip("not today")

@pytest.mark.ranks(2)
def test_goes_on():
    assert mb.slab(2).comm.size == 2
"""


@pytest.mark.sweep
def test_the_marker(pytester):
    pytester.makepyfile(test_a=SUITE, test_b="def test_plain_after(): pass")
    result = pytester.runpytest_subprocess("-ra", "--junitxml=report.xml", timeout=120)
    result.assert_outcomes(passed=7, failed=3, skipped=1)
    result.stdout.fnmatch_lines(
        [
            "*test_fails_on_one_rank?2ranks?*",
            "E *AssertionError: only here",
            "Failed on ranks ?1? of 2*Ranks ?0? did not finish.",
            "The job ended before*",
            "The job ran out of time*",
        ]
    )
    # One job per rank count: three processes that each ran two tests, besides pytest's own.
    assert sorted(path.read_text() for path in pytester.path.glob("pids-*")) == [
        "",
        *["x\nx\n"] * 3,
    ]
    assert 'tests="11"' in (pytester.path / "report.xml").read_text()


@pytest.mark.sweep
def test_the_ranks_collect_only_the_modules_whose_tests_they_run(pytester):
    pytester.makeconftest("""
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker("xfail")
""")
    note = "import pytest; print(__name__, file=open('imports', 'a'))\n"
    marked = note + "@pytest.mark.ranks(1)\ndef test(): assert False"
    pytester.makepyfile(test_a=marked, test_b=note + "def test(): assert False", test_c=marked)
    pytester.runpytest_subprocess("-p", "no:zarr", timeout=120).assert_outcomes(xfailed=3)
    imports = (pytester.path / "imports").read_text().split()
    assert imports == ["test_a", "test_b", "test_c", "test_a", "test_c"]


@pytest.mark.sweep
def test_pytest_under_the_users_own_launcher(pytester):
    path = pytester.makepyfile(SUITE)
    job = run(2, "-m", "pytest", "-p", "no:cacheprovider", "-k", "test_passes", path)
    assert job.stdout.count("2 passed, 2 skipped") == 2


@pytest.mark.sweep
def test_a_bad_marker(pytester):
    pytester.makepyfile("import pytest\n@pytest.mark.ranks([1, 2])\ndef test(): pass")
    pytester.runpytest_subprocess().stdout.fnmatch_lines(["*write positive rank counts*"])


@pytest.mark.ranks(1, 3)
def test_assert_allclose():
    a = sample((6, 4))
    u = spread(a)
    mb.testing.assert_allclose(u, a + 1e-9, atol=1e-8)
    mb.testing.assert_allclose(u, spread(a, mb.slab(a.shape, 1)))
    mb.testing.assert_allclose(u - a, 0)
    mb.testing.assert_allclose(u.sum(axis=0), a.sum(axis=0))
    wrong = a.copy()
    wrong[5, 0] += 1
    with refused(AssertionError, r"block \[\d:6, 0:4\] of rank"):
        mb.testing.assert_allclose(u, wrong)
    with refused(AssertionError, "shapes differ"):
        mb.testing.assert_allclose(u, a[0])
    with refused(AssertionError, "dtypes"):
        mb.testing.assert_allclose(u, a.astype(np.float32), rtol=1e-3, strict=True)


@pytest.mark.sweep
def test_asking_for_a_gpu_without_one_skips_loudly(pytester):
    path = pytester.makepyfile(SUITE)
    flags = ["-p", "no:cacheprovider", "--mpibridge-device", "gpu", "-k", "test_passes"]
    output = output_of(0, "-m", "pytest", *flags, path, env=on_emulator(gpus=0))
    assert "NOT RUN on a GPU: CuPy" in output
    assert "4 skipped" in output


@pytest.mark.parametrize("arguments", ['"admin"', "1, 2"])
def test_another_projects_marker_of_the_same_name_is_left_alone(pytester, arguments):
    pytester.makeini("[pytest]\nmarkers = ranks(*names): who may call the endpoint")
    pytester.makepyfile(f"""
import sys, pytest
@pytest.mark.ranks({arguments})
def test_it():
    assert not {{"numpy", "mpibridge"}} & set(sys.modules)
""")
    assert "1 passed" in output_of(0, "-m", "pytest", "-p", "no:cacheprovider", "-p", "no:zarr")
