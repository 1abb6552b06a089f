"""The user's side of the plugin: one job per rank count, kept for test after test."""

from __future__ import annotations

import contextlib
import os
import socket
import tempfile
import time
from multiprocessing.connection import Connection, wait
from typing import Literal

import pytest

from .._launcher import Job

START_SECONDS = 300
GRACE_SECONDS = 3
"""How long the other ranks get once one has failed: they may be waiting for it."""


class Workers:
    """A job of workers. It starts when first needed, and afresh after a failure.

    The environment `variable` tells them where to report.
    """

    def __init__(self, config: pytest.Config, ranks: int, variable: str) -> None:
        self._config, self._ranks, self._variable = config, ranks, variable
        self._job: Job | None = None
        self._connections: dict[Connection, int] = {}
        self._resources = contextlib.ExitStack()
        self._cannot_start = ""

    def _start(self) -> Job:
        folder = self._resources.enter_context(tempfile.TemporaryDirectory(prefix="mpibridge-"))
        address = os.path.join(folder, "socket")
        invocation = self._config.invocation_params
        arguments = ["-m", "pytest", "-o", f"cache_dir={folder}/cache", *invocation.args]
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(address)
            server.listen(self._ranks)
            job = Job(self._ranks, arguments, cwd=invocation.dir, env={self._variable: address})
            self._resources.callback(job.stop)
            deadline = time.monotonic() + START_SECONDS
            while len(self._connections) < self._ranks:
                if wait([server], 0.1):
                    connection = Connection(server.accept()[0].detach())
                    self._connections[connection] = connection.recv()
                elif job.wait(0) is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"the ranks did not start. They printed:\n{job.output}")
        return job

    def dismiss(self, patience: float = 30) -> None:
        """End the job, after giving it some seconds to tear its fixtures down."""
        for connection in self._connections:
            connection.close()
        self._connections.clear()
        if self._job:
            self._job.wait(patience)
        self._job = None
        self._resources.close()

    def run(
        self, item: pytest.Item, following: pytest.Item | None, timeout: float
    ) -> list[pytest.TestReport]:
        """Run a test on all ranks, and give the reports of the rank that tells most."""
        if self._job is None and not self._cannot_start:
            try:
                self._job = self._start()
            except (RuntimeError, OSError, EOFError) as error:
                self._cannot_start = str(error)
                self.dismiss()
        job = self._job
        if job is None:
            return _failure(item, self._cannot_start)
        try:
            answers, crashed = self._ask(
                (item.nodeid, following.nodeid if following else None), timeout
            )
        except BaseException:
            self.dismiss(patience=0)
            raise
        missing = sorted(set(range(self._ranks)) - answers.keys())
        failed = [rank for rank, reports in answers.items() if any(r.failed for r in reports)]
        if missing or failed:  # Messages may be left over, and would reach the next test.
            self.dismiss(patience=0 if missing and not crashed else GRACE_SECONDS)
        if failed:
            reports = answers[failed[0]]
            summary = (
                f"Failed on ranks {sorted(failed)} of {self._ranks}; shown is rank {failed[0]}."
            )
            if missing:
                summary += f" Ranks {missing} did not finish."
            for report in reports:
                report.sections.append(("mpibridge", summary))
            return reports
        if missing:
            what = "ended" if crashed else f"ran out of time (the limit is {timeout:g} s)"
            text = f"The job {what} before ranks {missing} finished. It printed:\n{job.output}"
            return _failure(item, text)
        return next((r for r in answers.values() if any(p.skipped for p in r)), answers[0])

    def _ask(
        self, order: tuple[str, str | None], timeout: float
    ) -> tuple[dict[int, list[pytest.TestReport]], bool]:
        """The ranks' reports in the order of their arrival, and whether a rank is gone."""
        answers: dict[int, list[pytest.TestReport]] = {}
        waiting = dict(self._connections)
        load = self._config.hook.pytest_report_from_serializable
        try:
            for connection in waiting:
                connection.send(order)
            # Collecting the test's module does not count toward the test's time.
            for connection in waiting:
                if not connection.poll(START_SECONDS):
                    return {}, False
                connection.recv()
            deadline = time.monotonic() + timeout
            while waiting and (ready := wait(waiting, max(0, deadline - time.monotonic()))):
                for connection in [c for c in waiting if c in ready]:
                    reports = [load(config=self._config, data=data) for data in connection.recv()]
                    answers[waiting.pop(connection)] = reports
                    if any(report.failed for report in reports):
                        deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
        except (EOFError, OSError):
            return answers, True
        return answers, False


def _failure(item: pytest.Item, text: str) -> list[pytest.TestReport]:
    name, place = item.nodeid, item.location
    keywords: dict[str, Literal[1]] = dict.fromkeys(item.keywords, 1)
    return [
        pytest.TestReport(name, place, keywords, "passed", None, "setup"),
        pytest.TestReport(name, place, keywords, "failed", text, "call"),
        pytest.TestReport(name, place, keywords, "passed", None, "teardown"),
    ]
