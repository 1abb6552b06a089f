"""When code is compiled, by which rank, and what happens if it cannot be kept or run."""

import concurrent.futures

import pytest
import scipy.fft
from support import every_backend, everyones, output_of, same, sample, spread, world

import mpibridge as mb
from mpibridge.fft._kernels.generated import compiler, library

on_the_cpu = pytest.mark.backends("cpu")

JOB = """
import sys, numpy as np, mpibridge as mb
plan = mb.fft.Plan(mb.slab(({n}, {n}, {n})), effort="estimate")
u = mb.random.normal(plan.layout, seed=0)
mb.testing.assert_allclose(plan.forward(u), np.fft.rfftn(u.gather(None)), atol=1e-9)
mb.print(plan.explain(), {{"scipy", "llvmlite"}} & set(sys.modules))
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(cache, monkeypatch):
    """A function that plans as a new job would, checks the plan, and counts what it compiled."""
    compile_function, found = compiler.compile_function, []
    monkeypatch.setattr(
        compiler, "compile_function", lambda *a: found.append(1) or compile_function(*a)
    )

    def count():
        found.clear()
        monkeypatch.setattr(library, "_loaded", {})
        plan, a = mb.fft.Plan(mb.slab((4, 6))), sample((4, 6))
        same(plan.forward(spread(a)), scipy.fft.rfftn(a))
        return len(found)

    return count


def files(cache):
    return [path for path in cache.rglob("*") if path.is_file()]


@pytest.mark.sweep
def test_jobs_fill_the_cache_together_and_the_next_compiles_nothing(cache):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: output_of(2, "-c", JOB.format(n=36)), range(2)))
    second = output_of(2, "-c", JOB.format(n=36))
    assert "all was cached" in second and second.endswith("{'llvmlite'}\n")


def test_a_small_plan_that_estimates_loads_neither_llvm_nor_scipy(cache):
    output = output_of(2, "-c", JOB.format(n=32))
    assert "because the array is small" in output and output.endswith("set()\n")
    assert not cache.exists()


@every_backend
@on_the_cpu
@pytest.mark.ranks(2, 3)
def test_the_ranks_compile_each_kernel_once(compilations, folder, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    assert sum(everyones(compilations())) == 5  # Two axes both ways, and the driver.
    assert compilations() == 0


@every_backend
@on_the_cpu
@pytest.mark.ranks(2, 3)
def test_ranks_whose_caches_differ(cache, compilations):
    assert compilations() == 5  # Each rank has a folder of its own.
    if world().rank == 1:
        files(cache)[0].unlink()
    assert compilations() == (world().rank == 1)


@every_backend
@on_the_cpu
@pytest.mark.ranks(1)
def test_a_damaged_file_is_replaced(cache, compilations):
    assert (compilations(), compilations()) == (5, 0)
    path, other = files(cache)[:2]
    good = path.read_bytes()
    flipped = good[:99] + bytes([good[99] ^ 1]) + good[100:]
    for bad in (b"", good[:-40], flipped, b"\xff\n\0" * 99, other.read_bytes()):
        path.write_bytes(bad)
        assert (compilations(), compilations()) == (1, 0)
    path.unlink()
    path.mkdir()
    assert (compilations(), len(files(cache))) == (1, 4)


@every_backend
@on_the_cpu
@pytest.mark.ranks(1)
def test_a_cache_that_cannot_be_written(cache, compilations):
    cache.write_text("a file where the folder should be")
    assert (compilations(), compilations()) == (5, 5)


@every_backend
@on_the_cpu
@pytest.mark.ranks(1)
def test_another_cpu_gets_code_of_its_own(compilations, monkeypatch):
    assert compilations() == 5
    other = compiler.host()._replace(cpu="generic")
    monkeypatch.setattr(compiler, "host", lambda: other)
    assert (compilations(), compilations()) == (5, 0)


@every_backend
@on_the_cpu
@pytest.mark.ranks(1, 3)
@pytest.mark.parametrize("function", ["host", "load"])
def test_numpy_serves_on_all_ranks_if_one_cannot_run_code(compilations, monkeypatch, function):
    def refuse(*_):
        raise PermissionError("no executable memory")

    if world().rank == world().size - 1:
        monkeypatch.setattr(compiler, function, refuse)
    compilations()
    text = mb.fft.Plan(mb.slab((4, 6))).explain()
    assert "on numpy.fft, because no code can be generated" in text
    assert "no executable memory" in text
