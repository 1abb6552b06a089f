"""A rank's side of the plugin: a pytest that runs the tests it is told to, and reports back."""

from __future__ import annotations

import contextlib
import os
from multiprocessing.connection import Client

import pytest
from _pytest.runner import runtestprotocol

from .. import _runtime
from .._runtime import aborting

# The workers get the user's command line, but writing files and steering the run is not theirs.
_OPTIONS = {
    "xmlpath": None,
    "usepdb": False,
    "trace": False,
    "stepwise": False,
    "numprocesses": 0,
    "dist": "no",
}


class Worker:
    def __init__(self, config: pytest.Config, address: str) -> None:
        self._rank = _runtime.communicator(None).rank
        self._address = address
        basetemp = os.path.join(os.path.dirname(address), f"rank{self._rank}")
        vars(config.option).update(_OPTIONS, basetemp=basetemp)
        self._unread: dict[str, list[pytest.Module]] = {}
        self._items: dict[str, pytest.Item] = {}
        self._is_serving = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        """Put a module off until one of its tests is asked for, unless the command names it."""
        if self._is_serving or not isinstance(collector, pytest.Module):
            return None
        if collector.session.isinitpath(collector.path):
            return None
        self._unread.setdefault(collector.nodeid, []).append(collector)
        return pytest.CollectReport(collector.nodeid, "passed", None, [])

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items[item.nodeid] = item

    def _find(self, session: pytest.Session, name: str) -> pytest.Item:
        """The test with this id. Its module is collected if it was put off."""
        module = name.partition("::")[0]
        if name not in self._items:
            self._collect(session, [module])
        if name not in self._items:  # A plugin may have given the tests other ids.
            self._collect(session, list(self._unread))
        if name not in self._items:
            _runtime.abort(f"did not collect {name}. A test's id must not vary by run.")
        return self._items[name]

    def _collect(self, session: pytest.Session, names: list[str]) -> None:
        modules = [module for name in names for module in self._unread.pop(name, [])]
        items = [item for module in modules for item in session.genitems(module)]
        config = session.config
        config.hook.pytest_collection_modifyitems(session=session, config=config, items=items)
        session.items += items
        self._items |= {item.nodeid: item for item in items}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._is_serving = True
        self._items |= {item.nodeid: item for item in session.items}
        config = session.config
        aborting.last_words = os.fdopen(os.dup(2), "w")  # pytest captures nothing just now.
        with Client(self._address) as connection, contextlib.suppress(EOFError):
            connection.send(self._rank)
            while True:
                name, following = connection.recv()
                item = self._find(session, name)
                nextitem = self._find(session, following) if following else None
                connection.send("collected")
                session._setupstate.teardown_exact(item)  # In case another test was announced.
                reports = runtestprotocol(item, log=False, nextitem=nextitem)
                serialize = config.hook.pytest_report_to_serializable
                connection.send([serialize(config=config, report=report) for report in reports])
        return True
