import threading
import time
import types
import weakref

import numpy as np
import pytest
from support import STOPPED_CLOCK, run

import mpibridge as mb
from mpibridge._runtime import watchdog

SCRIPT = """import numpy as np, mpibridge as mb
u = mb.ones(mb.slab((4, 4))); plan = mb.fft.Plan(u.layout)
if u.layout.comm.rank == 0:
    start_clock()
    {}
time.sleep(600)
"""


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("print(u.sum())", "sum"),
        ("np.mean(u)", "mean"),
        ("plan.forward(u)", "a plan's forward"),
        ("mb.mpi.Recv(np.empty(1), 1)", "Recv"),
        ("mb.mpi.Irecv(np.empty(1), 1).Wait()", "Wait"),
        ("mb.mpi.wrap().Bcast(np.empty(1), 1)", "Bcast"),
        ("np.roll(u, 1, 0)", "numpy.roll"),
    ],
)
def test_a_long_wait_names_the_call_and_the_line(tmp_path, line, name):
    script = tmp_path / "stuck.py"
    script.write_text(STOPPED_CLOCK + SCRIPT.format(line))
    job = run(2, script, env={"MPIBRIDGE_TIMEOUT": "0.5"})
    assert job.returncode != 0
    assert f"in {name}, called from {script}, line 8:\n    {line}" in job.stderr


@pytest.mark.ranks(1)
def test_only_the_time_in_one_call_counts_and_no_array_is_kept(monkeypatch):
    """The test takes the place of the watchdog's thread, with a clock of its own."""
    now, since, reasons, arrays, calls = 0, {}, [], [], threading.Semaphore(0)
    monkeypatch.setattr(watchdog, "time", types.SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(watchdog, "abort", reasons.append)
    waits = [9, 9, 9, 10]

    def receive():
        for _ in waits:
            arrays.append(weakref.ref(array := np.empty(1)))
            calls.release()
            mb.mpi.Recv(array, 0)

    mb.mpi.wrap()  # MPI starts in the main thread.
    (receiver := threading.Thread(target=receive)).start()
    for seconds in waits:
        calls.acquire()
        assert not reasons
        for passed in (100, seconds):  # First the time since the last call, then that in this one.
            now += passed
            while receiver.ident not in (found := watchdog._look(since, 10)):
                time.sleep(0.001)
            since = found
        mb.mpi.Send(np.ones(1), 0)
    receiver.join()
    assert len(reasons) == 1
    assert [array() for array in arrays] == [None] * len(waits)
