import contextlib
import functools
import gc
import os
import sys
from pathlib import Path

import emulator
import pytest
import selection

from mpibridge import _runtime
from mpibridge._runtime import waiting
from mpibridge._transport import shared
from mpibridge.julia import _environment

pytest_plugins = ["pytester"]
pytest.register_assert_rewrite("support")


def on_real_gpus(config):
    return config.getoption("mpibridge_device") == "gpu"


def pytest_addoption(parser):
    parser.addoption("--sweep", action="store_true", help="run the long sweeps too, as CI does")
    parser.addoption(
        "--every-count",
        action="store_true",
        help="as --sweep, with the emulator on all rank counts",
    )


def pytest_configure(config):
    # The tests start Python many hundred times, and each would compile our source anew.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    # By default the garbage collector takes an eighth of the time, looking at imported modules.
    gc.freeze()
    gc.set_threshold(20_000)
    # Other jobs run beside ours, so a rank that waits gives way even where each could have a core.
    waiting.cores_per_rank = lambda: 0
    os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")  # The same within MPICH's calls.
    os.environ["EMULATOR_CACHE"] = str(emulator.cache_root())
    # Compiled code is kept between runs. It cannot go stale, since its key is a hash of its source.
    os.environ["XDG_CACHE_HOME"] = str(Path(__file__).resolve().parents[1] / ".compiled_cache")
    if not on_real_gpus(config) and not emulator.missing():
        emulator.install()
        folders = filter(None, [emulator.SITE, os.environ.get("PYTHONPATH")])
        os.environ["PYTHONPATH"] = os.pathsep.join(folders)


def pytest_terminal_summary(terminalreporter, config):
    if not (on_real_gpus(config) or config.getoption("sweep") or config.getoption("every_count")):
        terminalreporter.write_line("This was the quick selection. --sweep runs what CI runs.")
    if not on_real_gpus(config) and (lack := emulator.missing()):
        terminalreporter.write_line(f"NOT RUN on the GPU emulator: {lack}", yellow=True, bold=True)


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("backends")
        names = marker.args if marker else ("cpu", "staged", "direct")
        metafunc.parametrize("backend", names, indirect=True)


@functools.cache
def world_for(backend):
    """Ranks agree on direct or staged once for each communicator, so each way needs its own."""
    return _runtime.communicator(None).Dup()


@pytest.fixture
def backend(request, monkeypatch):
    """Run a test on the CPU, on the GPU staged and direct, or on the Julia engine."""
    name, real = request.param, on_real_gpus(request.config)
    on_gpu = name in ("staged", "direct")
    monkeypatch.setenv("MPIBRIDGE_DEVICE", "gpu" if on_gpu else "cpu")
    monkeypatch.setenv("MPIBRIDGE_FFT_ENGINE", "julia" if name == "julia" else "native")
    if name == "julia":
        request.getfixturevalue("julia")
    if on_gpu and not real:
        request.getfixturevalue("emulated")
    if name == "direct" and real and not _runtime.cuda_aware():
        pytest.skip(f"NOT RUN on the direct path: {_runtime.cuda_aware().reason}")
    if on_gpu:
        monkeypatch.setenv("MPIBRIDGE_CUDA_AWARE", str(int(name == "direct")))
        monkeypatch.setattr(_runtime.mpi(), "COMM_WORLD", world_for(name))
    with emulator.cuda_aware_mpi() if name == "direct" else contextlib.nullcontext():
        yield name


@pytest.fixture
def new_world(monkeypatch):
    """A function that gives later arrays a new communicator, on nodes of so many ranks."""
    original, made = _runtime.communicator(None), []

    def pretend(node_size=None):
        made.append(original.Dup())
        monkeypatch.setattr(_runtime.mpi(), "COMM_WORLD", made[-1])
        if node_size:
            monkeypatch.setattr(shared, "_node_of", lambda c: c.Split(c.rank // node_size))

    yield pretend
    for comm in made:
        comm.Free()


@pytest.fixture
def folder(tmp_path):
    """A folder that all ranks share."""
    return _runtime.group_of(_runtime.communicator(None)).allgather(tmp_path)[0]


@pytest.fixture
def julia(monkeypatch):
    """The Julia environment that is set up. Nothing stands in for it."""
    # Most of the tests' time is Julia's compiler, which takes seconds to vectorize one broadcast.
    monkeypatch.setenv("PYTHON_JULIACALL_OPTIMIZE", "1")
    try:
        return _environment.load()
    except RuntimeError as error:
        pytest.skip(f"NOT RUN on Julia: {error}")


@pytest.fixture
def emulated(request):
    """CuPy on the emulator, for tests that count its work or need its two GPUs."""
    if on_real_gpus(request.config):
        pytest.skip("needs the emulator, and this run is on real GPUs")
    from support import needs_emulator  # Only now does pytest rewrite its assertions.

    needs_emulator()
    import cupy

    yield cupy
    # Opening and closing device memory takes time in proportion to its size.
    if cupy.get_default_memory_pool().total_bytes() > 2**22:
        cupy.get_default_memory_pool().free_all_blocks()


def pytest_collection_modifyitems(config, items):
    if on_real_gpus(config) or config.getoption("every_count"):
        return
    is_wanted = selection.is_in_sweep if config.getoption("sweep") else selection.is_quick
    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)
