"""Messages in flight."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .. import _runtime
from ._buffers import Buffer

if TYPE_CHECKING:
    from mpi4py import MPI

_dropped: list[Request] = []
"""Requests that their owner let go of too early. MPI is still using their buffers."""


class Request:
    """What `Isend` and `Irecv` give. It keeps its buffer alive until the message is complete.

    It is no `mpi4py.MPI.Request`, because mpi4py's ``Waitall`` would accept that and leave a
    staged receive unfinished. None of its methods is collective.
    """

    __slots__ = ("_buffer", "_request")

    def __init__(self, request: MPI.Request, buffer: Buffer | None) -> None:
        self._request, self._buffer = request, buffer
        if _dropped:
            _dropped[:] = [other for other in _dropped if not other.Test()]

    def _finish(self, status: MPI.Status) -> None:
        buffer, self._buffer = self._buffer, None
        if buffer:
            buffer.deliver(status)

    def Wait(self, status: MPI.Status | None = None) -> bool:
        """Wait until the message is complete. Not collective."""
        if self._buffer is None:
            return self._request.Wait(status)
        status = _runtime.mpi().Status() if status is None else status
        self._request.Wait(status)
        self._finish(status)
        return True

    def Test(self, status: MPI.Status | None = None) -> bool:
        """Whether the message is complete. Not collective."""
        status = _runtime.mpi().Status() if status is None else status
        done = self._request.Test(status)
        if done:
            self._finish(status)
        return done

    def Cancel(self) -> None:
        """Ask MPI to cancel the message, which must still be waited for. Not collective."""
        self._request.Cancel()

    def __bool__(self) -> bool:
        return bool(self._request)

    def __del__(self) -> None:
        if self._request and _dropped is not None:
            _dropped.append(self)


def Waitall(
    requests: Sequence[Request | MPI.Request], statuses: list[MPI.Status] | None = None
) -> bool:
    """Wait for all `requests`, which may be mpi4py's too. Not collective.

    Parameters
    ----------
    requests : sequence of requests
    statuses : list of mpi4py.MPI.Status, optional
        Filled in, and lengthened if it is too short.
    """
    requests, statuses = list(requests), [] if statuses is None else statuses
    plain = [r._request if isinstance(r, Request) else r for r in requests]
    _runtime.mpi().Request.Waitall(plain, statuses)
    for request, status in zip(requests, statuses, strict=False):
        if isinstance(request, Request):
            request._finish(status)
    return True
