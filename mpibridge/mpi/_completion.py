"""Starting and completing several requests at once, whether they are ours or mpi4py's."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from .. import _runtime
from .._runtime import blocking
from ._request import PersistentRequest, Request

if TYPE_CHECKING:
    from mpi4py import MPI

    Requests = Sequence[Request | MPI.Request]


def _plain(requests: Requests) -> list[Any]:
    return [r._request if isinstance(r, Request) else r for r in requests]


def _finish(requests: Requests, indices: Iterable[int], statuses: Sequence[MPI.Status]) -> None:
    for index, status in zip(indices, statuses, strict=False):
        if isinstance(request := requests[index], Request):
            request._finish(status)


@blocking
def _all(name: str, requests: Requests, statuses: list[MPI.Status] | None) -> bool:
    mpi = _runtime.mpi()
    requests, statuses = list(requests), [] if statuses is None else statuses
    try:
        done: bool = getattr(mpi.Request, name)(_plain(requests), statuses)
    except mpi.Exception as error:
        # One failed message must not lose the messages that have arrived beside it.
        if error.error_class == mpi.ERR_IN_STATUS:
            sound = [i for i in range(len(requests)) if statuses[i].error == mpi.SUCCESS]
            _finish(requests, sound, [statuses[i] for i in sound])
        raise
    if done:
        _finish(requests, range(len(requests)), statuses)
    return done


@blocking
def _some(name: str, requests: Requests, statuses: list[MPI.Status] | None) -> list[int] | None:
    requests, statuses = list(requests), [] if statuses is None else statuses
    indices: list[int] | None = getattr(_runtime.mpi().Request, name)(_plain(requests), statuses)
    _finish(requests, indices or (), statuses)
    return indices


def Waitall(requests: Requests, statuses: list[MPI.Status] | None = None) -> bool:
    """Wait for all `requests`, which may be mpi4py's too. Not collective.

    Parameters
    ----------
    requests : sequence of requests
    statuses : list of mpi4py.MPI.Status, optional
        Filled in, and lengthened if it is too short.
    """
    return _all("Waitall", requests, statuses)


def Testall(requests: Requests, statuses: list[MPI.Status] | None = None) -> bool:
    """Whether all `requests` are complete. The arguments are `Waitall`'s. Not collective."""
    return _all("Testall", requests, statuses)


def Waitsome(requests: Requests, statuses: list[MPI.Status] | None = None) -> list[int] | None:
    """Wait for at least one of `requests`, which may be mpi4py's too. Not collective.

    The result lists the indices of the completed requests, or is None if none was active.
    """
    return _some("Waitsome", requests, statuses)


def Testsome(requests: Requests, statuses: list[MPI.Status] | None = None) -> list[int] | None:
    """As `Waitsome`, but it does not wait, so the list may be empty. Not collective."""
    return _some("Testsome", requests, statuses)


@blocking
def Waitany(requests: Requests, status: MPI.Status | None = None) -> int:
    """Wait for one of `requests`, which may be mpi4py's too. Not collective.

    It gives that one's index, or ``MPI.UNDEFINED`` if none was active.
    """
    mpi = _runtime.mpi()
    requests, status = list(requests), mpi.Status() if status is None else status
    index: int = mpi.Request.Waitany(_plain(requests), status)
    if index != mpi.UNDEFINED:
        _finish(requests, [index], [status])
    return index


def Testany(requests: Requests, status: MPI.Status | None = None) -> tuple[int, bool]:
    """As `Waitany`, but it does not wait, and also says whether it is done. Not collective."""
    mpi = _runtime.mpi()
    requests, status = list(requests), mpi.Status() if status is None else status
    index, done = mpi.Request.Testany(_plain(requests), status)
    if index != mpi.UNDEFINED:
        _finish(requests, [index], [status])
    return index, done


def Startall(requests: Requests) -> None:
    """Start persistent `requests`, which may be mpi4py's too. Collective where their calls are."""
    requests = list(requests)
    ours = [request for request in requests if isinstance(request, PersistentRequest)]
    for request in ours:
        request._load()
    _runtime.mpi().Prequest.Startall(_plain(requests))
    for request in ours:
        request._is_active = True
