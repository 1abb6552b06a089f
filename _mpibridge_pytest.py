"""The pytest plugin behind ``@pytest.mark.ranks(1, 2, 4)``.

pytest loads it into every project's run. So it lies outside the package, and imports mpibridge, and
with it NumPy, only once a test needs it.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from mpibridge.testing._workers import Workers

ADDRESS = "_MPIBRIDGE_PYTEST_SOCKET"
"""The variable that makes a pytest one of the ranks, and tells it where to report."""

_WORKERS: pytest.StashKey[dict[int, Workers]] = pytest.StashKey()
_PARAMETER = "_mpibridge_ranks"
_MARKER = "ranks(*counts, timeout=None): run the test under mpiexec on each rank count"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("mpibridge_timeout", "seconds that a test marked `ranks` may take", default="120")
    parser.addoption(
        "--mpibridge-device",
        choices=("cpu", "gpu", "auto"),
        help="the default device of the tests; with gpu and no GPU, those marked `ranks` skip",
    )


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, Any]:
    # Taken out of the environment, so that a pytest which a test starts is not a worker too.
    if address := os.environ.pop(ADDRESS, None):
        from mpibridge.testing._rank import Worker

        config.pluginmanager.register(Worker(config, address), "mpibridge-worker")
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", _MARKER)
    config.stash[_WORKERS] = {}
    if device := config.getoption("mpibridge_device"):
        patch = pytest.MonkeyPatch()
        patch.setenv("MPIBRIDGE_DEVICE", device)
        config.add_cleanup(patch.undo)


def _no_gpu(config: pytest.Config) -> str:
    if config.getoption("mpibridge_device") != "gpu":
        return ""
    from mpibridge._device.choosing import gpus

    return "" if gpus().visible else f"NOT RUN on a GPU: {gpus().reason}"


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if reason := _no_gpu(config):
        terminalreporter.write_line(reason, yellow=True, bold=True)


def _is_sound(marker: pytest.Mark) -> bool:
    counts = marker.args
    positive = all(isinstance(count, int) and count > 0 for count in counts)
    return bool(counts) and positive and marker.kwargs.keys() <= {"timeout"}


def _our_marker(node: pytest.Item) -> pytest.Mark | None:
    """A project that has not imported mpibridge may mean something else by ``ranks``."""
    marker = node.get_closest_marker("ranks")
    if marker is None or "mpibridge" in sys.modules:
        return marker
    declared = [line for line in node.config.getini("markers") if re.match(r"ranks\b", line)]
    is_theirs = any(line != _MARKER and "mpi" not in line.lower() for line in declared)
    # A list of counts is a slip that we point out.
    items = [x for arg in marker.args for x in (arg if isinstance(arg, list | tuple) else [arg])]
    are_counts = items and all(isinstance(item, int) for item in items)
    return marker if are_counts and not is_theirs else None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if marker := _our_marker(metafunc.definition):
        counts = marker.args
        if not _is_sound(marker):
            pytest.fail(
                f"{metafunc.definition.nodeid}: write positive rank counts and at most a timeout, "
                "as in @pytest.mark.ranks(1, 2, 4, timeout=60).",
                pytrace=False,
            )
        metafunc.fixturenames.append(_PARAMETER)
        metafunc.parametrize(_PARAMETER, counts, ids=[f"{count}ranks" for count in counts])


def _ranks(item: pytest.Item) -> int | None:
    return item.callspec.params.get(_PARAMETER) if hasattr(item, "callspec") else None


def _inside_job(config: pytest.Config) -> bool:
    from mpibridge._base import settings

    launch = settings.launch()
    return config.pluginmanager.has_plugin("mpibridge-worker") or bool(launch and launch.size > 1)


def pytest_runtest_setup(item: pytest.Item) -> None:
    count = _ranks(item)
    if count is None:
        if (marker := _our_marker(item)) and _is_sound(marker):
            pytest.fail("the marker `ranks` works on pytest's test functions only.", pytrace=False)
        return
    from mpibridge import _runtime

    if reason := _no_gpu(item.config):
        pytest.skip(reason)
    if (size := _runtime.communicator(None).size) != count:
        pytest.skip(f"needs {count} ranks, and pytest was started on {size}")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    count, config = _ranks(item), item.config
    if count is None or _inside_job(config) or _no_gpu(config):
        return None
    from mpibridge.testing import _workers

    marker, items = item.get_closest_marker("ranks"), item.session.items
    assert marker is not None
    timeout = float(marker.kwargs.get("timeout") or config.getini("mpibridge_timeout"))
    following = next(
        (other for other in items[items.index(item) + 1 :] if _ranks(other) == count), None
    )
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    workers = config.stash[_WORKERS].setdefault(count, _workers.Workers(config, count, ADDRESS))
    for report in workers.run(item, following, timeout):
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    # An earlier test of this process kept its module's fixtures for this one.
    item.session._setupstate.teardown_exact(nextitem)
    return True


def pytest_unconfigure(config: pytest.Config) -> None:
    for workers in config.stash.get(_WORKERS, {}).values():
        workers.dismiss()
