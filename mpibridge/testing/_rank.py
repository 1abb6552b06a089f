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

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = {item.nodeid: item for item in session.items}
        config = session.config
        aborting.last_words = os.fdopen(os.dup(2), "w")  # pytest captures nothing just now.
        with Client(self._address) as connection, contextlib.suppress(EOFError):
            connection.send(self._rank)
            while True:
                name, following = connection.recv()
                if name not in items:
                    _runtime.abort(f"did not collect {name}. A test's id must not vary by run.")
                item = items[name]
                session._setupstate.teardown_exact(item)  # In case another test was announced.
                reports = runtestprotocol(item, log=False, nextitem=items.get(following))
                serialize = config.hook.pytest_report_to_serializable
                connection.send([serialize(config=config, report=report) for report in reports])
        return True
