"""A running ``mpiexec``, and its output."""

from __future__ import annotations

import codecs
import collections
import os
import secrets
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import IO, TextIO

from .._base import settings
from . import mpiexec


class Job:
    """This Python, started with `arguments` on so many `ranks`. With `echo` its output shows."""

    def __init__(
        self,
        ranks: int,
        arguments: Sequence[str],
        *,
        echo: bool = False,
        cwd: os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        variables = {**settings.without_launch(), **(env or {})}
        # With one seed, all ranks go through a set of strings in the same order.
        if not variables.get("PYTHONHASHSEED", "").isdigit():
            variables["PYTHONHASHSEED"] = str(secrets.randbits(32))
        self._process = subprocess.Popen(
            [*mpiexec.command(ranks, "PYTHONHASHSEED"), sys.executable, "-u", *arguments],
            cwd=cwd,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self._tail: collections.deque[str] = collections.deque(maxlen=2**14)
        # Through sys.stdout, because a notebook does not show what is written to the descriptor.
        pairs = ((self._process.stdout, sys.stdout), (self._process.stderr, sys.stderr))
        self._readers = [
            threading.Thread(target=self._read, args=(pipe, shown if echo else None), daemon=True)
            for pipe, shown in pairs
        ]
        for reader in self._readers:
            reader.start()

    def _read(self, pipe: IO[bytes], shown: TextIO | None) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with pipe:
            while data := os.read(pipe.fileno(), 2**16):
                text = decoder.decode(data)
                self._tail.extend(text)
                if shown is not None:
                    try:
                        shown.write(text)
                        shown.flush()
                    except (OSError, ValueError):  # Read on, or the job would block.
                        shown = None

    @property
    def output(self) -> str:
        """The end of what the job has printed."""
        return "".join(self._tail.copy())

    def wait(self, timeout: float | None) -> int | None:
        """The exit status, or None if the job still runs after `timeout` seconds."""
        try:
            status = self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        for reader in self._readers:
            reader.join(2)  # A process that a rank left behind may hold the pipe open.
        return status

    def stop(self) -> None:
        """End the job, if it still runs."""
        self._process.terminate()  # Unlike a kill, this lets the launcher take its ranks along.
        if self.wait(5) is None:
            self._process.kill()
            self.wait(None)
