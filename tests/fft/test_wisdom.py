import concurrent.futures

import numpy as np
import pytest
import scipy.fft
from support import output_of, same, sample, spread

import mpibridge as mb
from mpibridge.fft import _pyfftw, _tuning, _wisdom

SHAPE = (6, 12, 10)

JOB = """
import sys, numpy as np, mpibridge as mb
from mpibridge.fft import _tuning
search, searches, _tuning.TIMED_FROM = _tuning._search, [], 0
_tuning._search = lambda *arguments: searches.append(1) or search(*arguments)
plan = mb.fft.Plan(mb.slab((16, 8, 8)))
u = mb.random.normal(plan.layout, seed=0)
mb.testing.assert_allclose(plan.forward(u), np.fft.rfftn(u.gather(None)), atol=1e-10)
mb.print(len(searches), "scipy" in sys.modules)
import pyfftw
assert pyfftw.pyfftw.FFTW is pyfftw.FFTW
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(_wisdom, "_unsaved", {})
    return tmp_path / "cache"


@pytest.fixture
def searches(cache, monkeypatch):
    """A function that plans, checks the plan, and says how many stages needed a search."""
    search, found = _tuning._search, []
    monkeypatch.setattr(_tuning, "TIMED_FROM", 0)
    monkeypatch.setattr(_tuning, "_search", lambda *a: found.append(1) or search(*a))

    def count(**options):
        found.clear()
        plan, a = (
            mb.fft.Plan(mb.slab(SHAPE), device="cpu", engine="native", **options),
            sample(SHAPE),
        )
        same(plan.forward(spread(a).to("cpu")), scipy.fft.rfftn(a))
        return len(found)

    return count


def files(cache):
    return [path for path in cache.rglob("*") if path.is_file()]


def test_jobs_fill_the_cache_together_and_the_next_does_not_search(cache):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        first = list(pool.map(lambda _: output_of(2, "-c", JOB), range(2)))
    assert any(int(output.split()[0]) for output in first)
    assert len(files(cache)) == 4  # Two stages in each direction, and nothing half written.
    assert output_of(2, "-c", JOB).split() == ["0", "False"]


@pytest.mark.ranks(1)
def test_a_damaged_file_is_replaced(cache, searches):
    assert (searches(), searches()) == (4, 0)
    path = files(cache)[0]
    good, other = path.read_bytes(), files(cache)[1].read_bytes()
    for bad in (b"", good[:-40], good.replace(b"#x", b"#x1"), b"\xff\n\0" * 99, other):
        path.write_bytes(bad)
        assert (searches(), searches()) == (1, 0)
    path.unlink()
    path.mkdir()
    assert (searches(), searches(), len(files(cache))) == (1, 0, 3)


@pytest.mark.ranks(1)
def test_a_cache_that_cannot_be_written(cache, searches):
    cache.write_text("a file where the folder should be")
    assert (searches(), searches()) == (4, 0)


@pytest.mark.ranks(1)
def test_efforts_and_machines_do_not_share_plans(cache, searches, monkeypatch):
    assert (searches(effort="estimate"), files(cache)) == (0, [])
    assert (searches(), searches(effort="patient")) == (4, 4)
    monkeypatch.setattr(_wisdom, "_machine", lambda: "another")
    assert searches() == 4


@pytest.mark.ranks(1)
def test_the_users_own_wisdom_is_kept(searches):
    pyfftw = _pyfftw.core()
    pyfftw.FFTW(np.zeros(24, complex), np.zeros(24, complex))
    before = [set(text.splitlines()) for text in _wisdom.export()]
    searches()
    assert [set(text.splitlines()) for text in _wisdom.export()] == before
    assert len(before[0]) > 2
