"""The cache of compiled code, and the numba loops that it holds."""

import concurrent.futures
import errno
import fcntl
import os
import signal
import subprocess
import sys
import threading

import pytest
from support import output_of, run

from mpibridge._base import cache

ENTRY = "kind/entry"

HOLDER = f"""
import sys
from mpibridge._base import cache
cache.code({ENTRY!r}, lambda: print("compiling", flush=True) or sys.stdin.buffer.read())
"""

COUNTING = """
import numpy as np, mpibridge as mb
from mpi4py import MPI
from mpibridge._numpy import merging
from numba.core import event
merging.FEWEST_COMPILED = 0
with event.install_recorder("numba:compile") as recorder:
{}
names = [e.data["dispatcher"].py_func.__name__ for _, e in recorder.buffer if e.is_start]
mb.print(MPI.COMM_WORLD.allreduce(names.count("loop")))
"""
FUSE = """
    assert mb.fuse(lambda x: 2 * x + 1)(mb.ones(mb.slab(2**17))).min() == 3
"""
DEPOSIT = """
    positions = mb.scatter(np.array([[0.25, 2.5, 5.5]]), mb.slab((1, 3), 1))
    mesh = mb.particles.deposit(mb.slab(6), positions, lengths=6)
    assert mesh.gather(None).tolist() == [1.25, 0.25, 0.5, 0.5, 0, 0.5]
"""
INTERPOLATE = """
    values = mb.particles.interpolate(mesh, positions, lengths=6)
    assert values.gather(None).tolist() == [1, 0.5, 0.875]
"""
SORT = """
    line = np.sort(mb.scatter(np.arange(60.0) * 7 % 60, mb.slab(60)))
    assert line.gather(None).tolist() == list(range(60))
"""


@pytest.fixture
def entry(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "mpibridge" / ENTRY


@pytest.fixture
def holder(entry):
    """Another process, which is compiling the entry."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as process:
        assert process.stdout.readline() == b"compiling\n"
        yield process
        process.kill()


def fetched(code):
    return cache.code(ENTRY, lambda: code)


def loops_compiled(ranks, body, **env):
    return int(output_of(ranks, "-c", COUNTING.format(body), env=env))


def test_a_damaged_entry_is_compiled_again(entry):
    assert (fetched(b"old"), fetched(b"new")) == (b"old", b"old")
    good = entry.read_bytes()
    for bad in (b"", good[:-1], good + b"more", good[:-1] + b"?", bytes(4096)):
        entry.write_bytes(bad)
        assert (fetched(b"new"), fetched(b"newer")) == (b"new", b"new")


def test_a_process_waits_for_the_one_that_compiles(holder, monkeypatch):
    monkeypatch.setattr(cache.time, "sleep", lambda _: holder.communicate(b"theirs"))
    assert fetched(b"ours") == b"theirs"


def test_a_holder_that_dies(holder, monkeypatch):
    waits = []
    monkeypatch.setattr(cache.time, "sleep", lambda _: waits.append(holder.kill() or holder.wait()))
    assert (fetched(b"ours"), fetched(b"later")) == (b"ours", b"ours")
    assert waits == [-signal.SIGKILL]


def test_a_holder_that_never_finishes(holder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_WAIT_SECONDS", 0.1)
    assert (fetched(b"ours"), fetched(b"later")) == (b"ours", b"ours")


def test_those_who_waited_in_vain_compile_side_by_side(holder, monkeypatch):
    both = threading.Barrier(2, timeout=60)
    monkeypatch.setattr(cache.time, "sleep", lambda _: (both.wait(), holder.kill(), holder.wait()))
    with concurrent.futures.ThreadPoolExecutor() as pool:
        codes = pool.map(lambda _: cache.code(ENTRY, lambda: b"%d" % both.wait()), range(2))
    assert sorted(codes) == [b"0", b"1"]


@pytest.mark.parametrize(
    ("module", "call", "error", "is_kept"),
    [
        (os, "open", errno.EROFS, False),
        (os, "pwrite", errno.ENOSPC, False),
        (fcntl, "flock", errno.ENOSYS, True),
    ],
)
def test_a_folder_that_is_read_only_or_full_or_has_no_locks(
    entry, monkeypatch, module, call, error, is_kept
):
    def fail(*_):
        raise OSError(error, os.strerror(error))

    with monkeypatch.context() as patch:
        patch.setattr(module, call, fail)
        assert fetched(b"first") == b"first"
    assert fetched(b"second") == (b"first" if is_kept else b"second")
    monkeypatch.setattr(module, call, fail)
    assert fetched(b"third") != b"third"


def test_a_compiler_that_fails_frees_the_lock(entry, monkeypatch):
    with pytest.raises(FileNotFoundError):
        cache.code(ENTRY, (entry.parent / "missing").read_bytes)
    monkeypatch.setattr(cache.time, "sleep", pytest.fail)
    assert fetched(b"code") == b"code"


@pytest.mark.sweep
def test_zeros_in_a_loop_of_particles(entry):
    assert loops_compiled(1, DEPOSIT) == 1
    (code,) = entry.parents[1].glob("particles/*")
    with code.open("r+b") as file:
        file.seek(4096)
        file.write(bytes(4096))
    assert loops_compiled(2, DEPOSIT) == 1
    assert loops_compiled(3, DEPOSIT) == 0


@pytest.mark.sweep
def test_the_ranks_compile_each_loop_once(entry):
    assert loops_compiled(3, FUSE + DEPOSIT + SORT) == 3
    assert loops_compiled(2, FUSE + DEPOSIT + SORT) == 0


@pytest.mark.sweep
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_with_the_compiler_turned_off(entry, ranks):
    job = FUSE + DEPOSIT + INTERPOLATE + SORT
    assert loops_compiled(ranks, job, NUMBA_DISABLE_JIT="1", PYTHONWARNINGS="error") == 0


def test_a_small_array_needs_no_numba():
    job = "import sys, mpibridge as mb; mb.fuse(abs)(mb.ones(mb.slab(2**13))); print(*sys.modules)"
    assert "numba" not in output_of(0, "-c", job).split()


def test_without_numba_it_warns_and_is_right():
    job = "import sys, mpibridge as mb\nsys.modules['numba'] = None\n" + FUSE.strip()
    result = run(0, "-c", job)
    assert result.returncode == 0
    assert "numba does not work here" in result.stderr
