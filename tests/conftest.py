import functools
import os
import sys
import tempfile
from pathlib import Path

import pytest

from mpibridge import _runtime
from mpibridge.julia import _environment

pytest_plugins = ["pytester"]
pytest.register_assert_rewrite("support")


def pytest_configure(config):
    # Plans are cached for this run alone. Its ranks inherit the folder.
    if "mpibridge-tests-" not in os.environ.get("XDG_CACHE_HOME", ""):
        folder = tempfile.TemporaryDirectory(prefix="mpibridge-tests-")
        os.environ["XDG_CACHE_HOME"] = folder.name
        config.add_cleanup(folder.cleanup)
    if config.getoption("mpibridge_device") != "gpu":
        sys.path.insert(0, str(Path(__file__).parent / "standin"))


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("backends")
        names = marker.args if marker else ("cpu", "staged", "direct")
        metafunc.parametrize("backend", names, indirect=True)


@functools.cache
def world_for(backend, real):
    """Ranks agree on direct or staged once for each communicator, so each way needs its own."""
    world = _runtime.communicator(None)
    if backend == "direct" and not real:
        from aware_mpi import AwareComm

        world = AwareComm(world)
    return world.Dup()


@pytest.fixture
def backend(request, monkeypatch):
    """Run a test on the CPU, on the GPU staged and direct, or on the Julia engine."""
    name, real = request.param, request.config.getoption("mpibridge_device") == "gpu"
    on_gpu = name in ("staged", "direct")
    monkeypatch.setenv("MPIBRIDGE_DEVICE", "gpu" if on_gpu else "cpu")
    monkeypatch.setenv("MPIBRIDGE_FFT_ENGINE", "julia" if name == "julia" else "native")
    if name == "julia":
        request.getfixturevalue("julia")
    if name == "direct" and real and not _runtime.cuda_aware():
        pytest.skip(f"NOT RUN on the direct path: {_runtime.cuda_aware().reason}")
    if on_gpu:
        monkeypatch.setenv("MPIBRIDGE_CUDA_AWARE", str(int(name == "direct")))
        monkeypatch.setattr(_runtime.mpi(), "COMM_WORLD", world_for(name, real))
    return name


@pytest.fixture
def folder(tmp_path):
    """A folder that all ranks share."""
    return _runtime.group_of(_runtime.communicator(None)).allgather(tmp_path)[0]


@pytest.fixture
def julia():
    """The Julia environment that is set up. Nothing stands in for it."""
    try:
        return _environment.load()
    except RuntimeError as error:
        pytest.skip(f"NOT RUN on Julia: {error}")


@pytest.fixture
def standin(request):
    """The stand-in's module, for tests that look inside it."""
    if request.config.getoption("mpibridge_device") == "gpu":
        pytest.skip("looks inside the stand-in")
    import cupy

    return cupy


def pytest_collection_modifyitems(config, items):
    """The stand-in is slow, so of the five rank counts it gets 1, 3 and 4."""

    def spared(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        on_standin = parameters.get("backend") in ("staged", "direct")
        marker = item.get_closest_marker("ranks")
        return on_standin and len(marker.args) == 5 and parameters["_mpibridge_ranks"] in (2, 6)

    if config.getoption("mpibridge_device") != "gpu":
        items[:] = [item for item in items if not spared(item)]
