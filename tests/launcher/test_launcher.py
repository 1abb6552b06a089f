import os
import sys
import time

import numpy as np
import pytest
from support import output_of, run

import mpibridge as mb


def test_a_closure_runs_on_every_rank(capsys):
    factor = 3

    def work(a):
        mb.print("hello")
        return (factor * mb.scatter(a, mb.slab(a.shape), device="cpu")).local

    blocks = mb.launch(work, 3, np.arange(4))
    assert [block.tolist() for block in blocks] == [[0], [3], [6, 9]]
    assert capsys.readouterr().out == "hello\n"


@pytest.mark.sweep
def test_after_plain_python_has_started_mpi():
    code = "import mpibridge as mb; mb.slab(2); print(mb.launch(lambda: mb.slab(2).comm.rank, 3))"
    assert output_of(0, "-c", code) == "[0, 1, 2]\n"


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("fault", "kind", "said"),
    [
        ("{}['key']", KeyError, "key"),
        ("sys.exit(3)", RuntimeError, "rank 1 raised SystemExit: 3"),
        ("raise Odd('cannot', 'travel')", RuntimeError, "rank 1 raised .*cannot travel"),
    ],
)
def test_the_failing_ranks_error_is_raised(fault, kind, said):
    class Odd(Exception):
        def __init__(self, two, arguments):
            super().__init__(f"{two} {arguments}")

    def faulty():
        u = mb.ones(mb.slab(3), device="cpu")
        if u.layout.comm.rank == 1:
            exec(fault, {"sys": sys, "Odd": Odd})
        return u.sum()

    with pytest.raises(kind, match=said) as caught:
        mb.launch(faulty, 3)
    assert "on rank 1" in str(caught.value.__cause__)
    assert "in faulty" in str(caught.value.__cause__)


def test_a_crash_is_reported():
    with pytest.raises(RuntimeError, match="the job ended with status"):
        mb.launch(lambda: os._exit(7), 2)


@pytest.mark.sweep
def test_a_timeout_ends_the_ranks(tmp_path):
    def dawdle():
        (tmp_path / str(os.getpid())).touch()
        time.sleep(600)

    for seconds in (3, 10, 30):  # On a busy machine, the ranks may not have started in time.
        with pytest.raises(TimeoutError, match=f"after {seconds} s"):
            mb.launch(dawdle, 2, timeout=seconds)
        if len(pids := [path.name for path in tmp_path.iterdir()]) >= 2:
            break
    assert len(pids) >= 2
    states = os.popen(f"ps -o stat= -p {','.join(pids)}").read().split()
    assert all(state.startswith("Z") for state in states)


def test_bad_arguments(monkeypatch):
    with pytest.raises(ValueError, match="positive"):
        mb.launch(print, 0)
    with pytest.raises(TypeError, match="callable"):
        mb.launch(2, print)
    assert "already one of 2" in run(2, "-c", "import mpibridge as mb; mb.launch(print, 2)").stderr
    monkeypatch.setenv("MPIBRIDGE_MPIEXEC", "no-such-launcher")
    with pytest.raises(RuntimeError, match="no-such-launcher"):
        mb.launch(print, 2)


@pytest.mark.sweep
def test_the_ranks_have_one_hash_seed(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    assert len(set(mb.launch(hash, 2, "velocity"))) == 1
