"""Which GPU each rank takes, and when."""

import json

import pytest
from support import on_emulator, output_of, run

from mpibridge._base import settings
from mpibridge._device import choosing

pytestmark = pytest.mark.sweep

PRELUDE = """
import json, os, sys, threading, warnings
from emulator import streams
warnings.simplefilter("error")
def show(*values):
    os.write(1, json.dumps([int(os.environ.get("PMI_RANK") or os.environ["PMIX_RANK"]), *values]).encode() + b"\\n")
class AtStart:
    contexts = None
    def find_spec(name, *_):
        if name == "mpi4py.MPI" and AtStart.contexts is None:
            AtStart.contexts = list(streams.contexts)
sys.meta_path.insert(0, AtStart)
"""  # noqa: E501


def shown(code, ranks=2, **variables):
    """What each rank shows, on two GPUs and with no device named in the environment."""
    env = on_emulator(**{"MPIBRIDGE_DEVICE": None, **variables})
    lines = output_of(ranks, "-c", PRELUDE + code, env=env).splitlines()
    return [row[1:] for row in sorted(map(json.loads, lines))]


def test_with_cupy_imported_the_first_array_is_on_the_ranks_own_gpu():
    code = """
import cupy as cp, mpibridge as mb
a, total = cp.ones(4), cp.zeros(4)
mb.mpi.Allreduce(a, total)
u = mb.from_local(total)
z = mb.zeros(u.layout, device="gpu")
show(a.device.id, float((u + z).sum()), AtStart.contexts, streams.contexts)
"""
    assert shown(code) == [[0, 16, [0], [0]], [1, 16, [1], [1]]]


def test_the_context_precedes_mpi_though_the_device_is_named_later():
    code = """
import mpibridge as mb
imported = "cupy" in sys.modules
layout = mb.slab(4)
u = mb.ones(layout, device="auto")
show(imported, AtStart.contexts, u.local.device.id, "smcuda" in mb.cuda_aware().reason)
"""
    assert shown(code, 3) == [[False, [gpu], gpu, False] for gpu in (0, 1, 0)]


def test_only_an_explicit_cpu_leaves_the_gpus_alone():
    code = """
import mpibridge as mb
layout = mb.slab(4)
imported = "cupy" in sys.modules
show(imported, mb.ones(layout, device="gpu").local.device.id, "smcuda" in mb.cuda_aware().reason)
"""
    assert shown(code, MPIBRIDGE_DEVICE="cpu") == [[False, 0, True], [False, 1, True]]


def test_starting_mpi_first_has_its_cost_named():
    code = """
from mpi4py import MPI
import mpibridge as mb
show(mb.cuda_aware().supported, "through host memory" in mb.cuda_aware().reason)
"""
    assert shown(code, way="direct") == [[True, True]] * 2


def test_the_users_choice_stands_before_and_after_ours():
    code = """
import cupy as cp
rank = int(os.environ.get("PMI_RANK") or os.environ["PMIX_RANK"])
cp.cuda.Device(3 - rank).use()
import mpibridge as mb
gpu = lambda: mb.zeros(mb.slab(2), device="gpu").local.device.id
seen = [gpu()]
for later in (rank, 0):
    cp.cuda.Device(later).use()
    seen.append(gpu())
show(*seen)
"""
    assert shown(code, gpus=4) == [[3, 0, 0], [2, 1, 0]]


def test_a_new_thread_starts_on_the_ranks_gpu():
    code = """
import mpibridge as mb
layout = mb.slab(2)
thread = threading.Thread(target=lambda: show(mb.zeros(layout, device="gpu").local.device.id))
thread.start()
thread.join()
"""
    assert shown(code) == [[0], [1]]


def test_arrays_made_before_we_could_choose_stay_usable():
    code = """
import mpibridge as mb, cupy as cp
a = cp.ones(2)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    u = mb.from_local(a)
    total = float((u + mb.ones(u.layout, device="gpu")).sum())
assert {(w.category, w.filename) for w in caught} == {(mb.UsageWarning, "<string>")}
show(total, [str(w.message)[:25] for w in caught])
"""
    sharing, staying = "ranks [0, 1] share one GP", "this rank stays on GPU 0 "
    assert shown(code) == [[8, [sharing]], [8, [staying, sharing]]]


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"EMULATOR_GPUS": "0"}, "RuntimeError: device is 'gpu', but CuPy finds no GPU"),
        ({"EMULATOR_BUSY": "1"}, "cudaErrorDevicesUnavailable"),
    ],
)
def test_a_failure_is_silent_until_a_gpu_is_asked_for(variables, said):
    code = """
import cupy, mpibridge as mb
mb.print(mb.ones(mb.slab(2)).sum(), mb.mpi.wrap().allgather([]))
mb.ones(mb.slab(2), device="gpu")
"""
    job = run(2, "-W", "error", "-c", code, env=on_emulator(MPIBRIDGE_DEVICE=None, **variables))
    assert job.stdout.startswith("2.0 [[], []]\n")
    assert said in job.stderr


@pytest.mark.parametrize(("visible", "expected"), [(2, [0, 0, 1, 1]), (1, [0, 0, 0, 0])])
def test_every_gpu_is_used_when_ranks_alternate_between_nodes(monkeypatch, visible, expected):
    monkeypatch.setattr(choosing, "gpus", lambda: choosing.Gpus(visible))
    monkeypatch.setattr("os.environ", settings.without_launch())
    chosen = []
    for rank in range(4):
        for name, value in dict(SIZE=4, RANK=rank, LOCAL_SIZE=2, LOCAL_RANK=rank // 2).items():  # noqa: C408
            monkeypatch.setenv("OMPI_COMM_WORLD_" + name, str(value))
        chosen.append(choosing.own_gpu())
    assert chosen == expected


@pytest.mark.parametrize(
    ("ranks", "complaint"),
    [
        ("a:0:01 a:1:01 a:0:01", ""),
        ("a:0:01 b:0:01", ""),
        ("a:0:0 a:0:0", ""),
        ("a:0:01 b:1:01 b:1:1", "ranks [1, 2] share one GPU, at 1 on b, while the one at 0 is"),
    ],
)
def test_sharing_is_a_fault_only_beside_an_idle_gpu_of_the_same_node(ranks, complaint):
    rows = (rank.split(":") for rank in ranks.split())
    found = choosing.crowding(
        [choosing.RankGpu(node, gpu, frozenset(seen)) for node, gpu, seen in rows]
    )
    assert found.startswith(complaint)
    assert bool(found) == bool(complaint)


def test_a_cupy_that_is_too_old_is_named(emulated, monkeypatch):
    monkeypatch.setattr(emulated, "__version__", "14.0.1")
    assert choosing.gpus.__wrapped__() == (0, "CuPy 14.0.1 is too old: install 14.1 or later")
