"""`launch`: call a function on the ranks of a new job. Both ends of it, which talk by files."""

from __future__ import annotations

import contextlib
import os
import pickle
import platform
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from .. import _runtime
from .._base import settings
from .job import Job

Result = TypeVar("Result")


class RankTraceback(Exception):
    """Where an error arose on its rank."""


def launch(
    function: Callable[..., Result], ranks: int, *args: Any, timeout: float | None = None
) -> list[Result]:
    """Call ``function(*args)`` on every rank of a new MPI job, and wait for it. Not collective.

    It is for notebooks and scripts that do not run under ``mpiexec`` themselves. What the ranks
    print is shown as it comes.

    Parameters
    ----------
    function : callable
        It is sent by cloudpickle, so a closure or a notebook's function will do.
    ranks : int
        There may be more than there are cores.
    *args
        Every rank gets a copy.
    timeout : float, optional
        Seconds after which the job is ended, with a `TimeoutError`.

    Returns
    -------
    list
        Each rank's return value. Return ``u.gather()`` or ``u.local``, not a `DistArray`.

    Raises
    ------
    Exception
        The error of the rank that failed first, with its traceback as the cause; a
        `RuntimeError` if a rank exited or crashed.

    Examples
    --------
    >>> mb.launch(lambda n: mb.slab(n).local_shape, 2, 5)
    [(2,), (3,)]
    """
    import cloudpickle

    if not callable(function):
        raise TypeError(f"function must be callable, not {type(function).__name__}.")
    if not hasattr(ranks, "__index__"):
        raise TypeError(f"ranks must be an integer, not {ranks!r}.")
    if ranks < 1 or not (timeout is None or timeout > 0):
        raise ValueError(f"ranks and timeout must be positive, but are {ranks} and {timeout}.")
    if (outer := settings.launch()) and outer.size > 1:
        raise RuntimeError(
            f"mpibridge.launch starts its own ranks, but this is already one of {outer.size} that "
            f"{outer.launcher} started. Call the function directly, or run without the launcher."
        )
    with tempfile.TemporaryDirectory(prefix="mpibridge-") as name:
        folder = Path(name)
        with (folder / "call").open("wb") as file:
            pickle.dump(sys.path, file)
            cloudpickle.dump((function, args), file)
        job = Job(ranks, ["-c", f"from {__name__} import serve; serve({name!r})"], echo=True)
        try:
            status = job.wait(timeout)
        finally:
            job.stop()
        if errors := [pickle.loads(path.read_bytes()) for path in folder.glob("*.error")]:
            _, rank, text, pickled = min(errors)
            error: BaseException = RuntimeError(f"rank {rank} raised {text.splitlines()[-1]}")
            with contextlib.suppress(Exception):  # Not every error survives pickling.
                error = pickle.loads(pickled)
            error.add_note(f"Raised on rank {rank} of {ranks}.")
            raise error from RankTraceback(f"on rank {rank}:\n{text}")
        if status is None:
            raise TimeoutError(f"the job of {ranks} ranks was ended after {timeout} s.")
        results = [folder / f"{rank}.result" for rank in range(ranks)]
        if status or not all(path.exists() for path in results):
            raise RuntimeError(f"the job ended with status {status}. It printed:\n{job.output}")
        return [pickle.loads(path.read_bytes()) for path in results]


def serve(name: str) -> None:
    """Be one rank of the job."""
    import cloudpickle

    folder = Path(name)
    launched = settings.launch()
    rank = launched.rank if launched else 0

    if not folder.is_dir():
        _runtime.mpi()  # Only a rank of a running job can end it.
        _runtime.abort(
            f"on {platform.node()} cannot see {folder}, through which mpibridge.launch passes its "
            "data. Set TMPDIR to a folder that all nodes share."
        )

    def write(kind: str, data: bytes) -> None:
        partial = folder / f"{rank}.{os.getpid()}.partial"  # The job may be ended at any moment.
        partial.write_bytes(data)
        partial.rename(folder / f"{rank}.{kind}")

    try:
        rank = _runtime.communicator(None).rank
        with (folder / "call").open("rb") as file:
            sys.path[:] = pickle.load(file)
            function, args = pickle.load(file)
        write("result", cloudpickle.dumps(function(*args)))
    except BaseException as error:
        when, text, pickled = time.time(), traceback.format_exc(), b""
        if isinstance(error, Exception):  # A rank's SystemExit must not end the caller.
            with contextlib.suppress(Exception):
                pickled = cloudpickle.dumps(error)
        write("error", pickle.dumps((when, rank, text, pickled)))
        _runtime.abort(f"raised {type(error).__name__}.")
