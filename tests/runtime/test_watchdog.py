import pytest
from support import output_of, run

SCRIPT = """import time, numpy as np, mpibridge as mb
u = mb.ones(mb.slab((4, 4))); plan = mb.fft.Plan(u.layout)
if u.layout.comm.rank == 0:
    {}
time.sleep(600)
"""


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("print(u.sum())", "sum"),
        ("np.mean(u)", "mean"),
        ("plan.forward(u)", "forward"),
        ("mb.mpi.Recv(np.empty(1), 1)", "Recv"),
        ("mb.mpi.Irecv(np.empty(1), 1).Wait()", "Wait"),
        ("mb.mpi.wrap().Bcast(np.empty(1), 1)", "Bcast"),
    ],
)
def test_a_long_wait_names_the_call_and_the_line(tmp_path, line, name):
    script = tmp_path / "stuck.py"
    script.write_text(SCRIPT.format(line))
    job = run(2, script, env={"MPIBRIDGE_TIMEOUT": "1.5"})
    assert job.returncode != 0
    assert f"in {name}, called from {script}, line 4:\n    {line}" in job.stderr


@pytest.mark.sweep
def test_time_spent_elsewhere_or_in_many_calls_does_not_count():
    code = """import time, mpibridge as mb
u = mb.ones(mb.slab(4))
time.sleep(1.5)
for _ in range(20):
    time.sleep(0.1 * u.layout.comm.rank)
    u.sum()
mb.print("done")"""
    assert output_of(2, "-c", code, env={"MPIBRIDGE_TIMEOUT": "1"}) == "done\n"


@pytest.mark.sweep
def test_it_keeps_no_array_alive():
    code = """import time, weakref, numpy as np, mpibridge as mb
a = np.zeros(1)
alive = weakref.ref(a)
if mb.slab(1).comm.rank:
    time.sleep(1.5)
mb.mpi.Bcast(a, 1)
del a
mb.print(alive())"""
    assert output_of(2, "-c", code, env={"MPIBRIDGE_TIMEOUT": "4"}) == "None\n"
