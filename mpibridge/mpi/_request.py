"""Messages in flight."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from .. import _runtime
from .._runtime import blocking
from ._buffers import Buffer
from ._table import Access

if TYPE_CHECKING:
    from mpi4py import MPI

_dropped: list[Request] = []
"""Requests that their owner let go of too early. MPI is still using their buffers."""


class Request:
    """A message in flight, which keeps its buffers alive until it is complete.

    `Isend` and `Irecv` give one, and so does a wrapped communicator for GPU buffers. It is no
    `mpi4py.MPI.Request`, because mpi4py's ``Waitall`` would accept that and leave a staged receive
    unfinished. None of its methods is collective.
    """

    # ``MPI.Request.Wait(request)`` does not check the class, and takes the first word of any object
    # for MPI's handle. Slots are laid out by name, so "_blank", which is never set, makes that word
    # an invalid handle rather than an arbitrary one.
    __slots__ = ("_blank", "_buffers", "_has_status", "_is_active", "_request")

    def __init__(
        self, request: MPI.Request, buffers: Sequence[Buffer] = (), has_status: bool = False
    ) -> None:
        self._request, self._buffers, self._has_status = request, buffers, has_status
        self._is_active = True
        if _dropped:
            _finish_dropped()

    def _status(self, status: MPI.Status | None) -> MPI.Status | None:
        return _runtime.mpi().Status() if status is None and self._has_status else status

    def _finish(self, status: MPI.Status | None) -> None:
        if self._is_active:
            self._is_active = False
            self._deliver(status if self._has_status else None)

    def _deliver(self, status: MPI.Status | None) -> None:
        for buffer in self._buffers:
            buffer.deliver(status)
        self._buffers = ()

    @blocking
    def Wait(self, status: MPI.Status | None = None) -> bool:
        """Wait until the message is complete. Not collective."""
        status = self._status(status)
        self._request.Wait(status)
        self._finish(status)
        return True

    def Test(self, status: MPI.Status | None = None) -> bool:
        """Whether the message is complete. Not collective."""
        status = self._status(status)
        if done := self._request.Test(status):
            self._finish(status)
        return done

    def Get_status(self, status: MPI.Status | None = None) -> bool:
        """As `Test`, but the request must still be waited for. Not collective."""
        status = self._status(status)
        if done := self._request.Get_status(status):
            self._finish(status)
        return done

    def Cancel(self) -> None:
        """Ask MPI to cancel the message, which must still be waited for. Not collective."""
        self._request.Cancel()

    def Free(self) -> None:
        """Give the request up. A message in flight still goes out. Not collective."""
        if not (self._is_active and self._request):
            self._request.Free()
            return
        # After MPI's Free we could not tell when the buffers are done with. So a new request takes
        # over, and deleting that puts it into `_dropped`, where it is tested later.
        heir = Request(self._request, self._buffers, self._has_status)
        self._request, self._buffers, self._is_active = _runtime.mpi().Request(), (), False
        del heir

    def free(self) -> None:
        """`Free`, unless the request is null. Not collective."""
        if self:
            self.Free()

    def wait(self, status: MPI.Status | None = None) -> None:
        """`Wait`, under mpi4py's other name for it. Not collective."""
        self.Wait(status)

    def test(self, status: MPI.Status | None = None) -> tuple[bool, None]:
        """`Test`, and None for the object, as mpi4py gives it. Not collective."""
        return self.Test(status), None

    cancel, get_status = Cancel, Get_status

    def __bool__(self) -> bool:
        return bool(self._request)

    def __eq__(self, other: object) -> bool:
        """Programs compare with ``MPI.REQUEST_NULL``."""
        return self is other or (not isinstance(other, Request) and self._request == other)

    __hash__ = object.__hash__

    def __del__(self) -> None:
        if self._is_active and self._request and _dropped is not None:
            _dropped.append(self)


def _finish_dropped() -> None:
    for request in _dropped[:]:
        if request.Test():
            request.free()
            with contextlib.suppress(ValueError):  # Another thread may have come first.
                _dropped.remove(request)


class PersistentRequest(Request):
    """What a call such as ``Send_init`` gives for GPU buffers."""

    __slots__ = ()

    def __init__(self, request: MPI.Prequest, buffers: Sequence[Buffer], has_status: bool) -> None:
        super().__init__(request, buffers, has_status)
        self._is_active = False

    def _load(self) -> None:
        for buffer in self._buffers:
            buffer.load()

    def _deliver(self, status: MPI.Status | None) -> None:
        for buffer in self._buffers:
            buffer.deliver(status)

    def Start(self) -> None:
        """Start the call with what its buffers hold now. Collective if that call is."""
        self._load()
        self._request.Start()  # type: ignore[attr-defined]
        self._is_active = True


class PartitionedRequest(PersistentRequest):
    """What ``Psend_init`` and ``Precv_init`` give for a GPU buffer."""

    __slots__ = ("_missing", "_parts")

    def __init__(self, request: MPI.Prequest, buffers: Sequence[Buffer], partitions: int) -> None:
        super().__init__(request, buffers, has_status=False)
        self._parts = [buffer.partitions(partitions) for buffer in buffers]
        self._missing = set(range(partitions))

    def _load(self) -> None:
        for buffer in self._buffers:
            if Access.WRITTEN in buffer.access:  # What is sent is loaded part by part.
                buffer.load()
        self._missing = {index for parts in self._parts for index in range(len(parts))}

    def _deliver_parts(self, indices: set[int]) -> None:
        """Deliver each part only once, since the program may change it as soon as it arrives."""
        for buffer, parts in zip(self._buffers, self._parts, strict=True):
            for index in indices & self._missing:
                buffer.deliver(part=parts[index])
        self._missing -= indices

    def _deliver(self, status: MPI.Status | None) -> None:
        self._deliver_parts(set(self._missing))

    def Pready(self, partition: int) -> None:
        """Hand a part over with what it holds now. Not collective."""
        for buffer, parts in zip(self._buffers, self._parts, strict=True):
            if 0 <= partition < len(parts):  # Otherwise MPI raises.
                buffer.load(parts[partition])
        self._request.Pready(partition)  # type: ignore[attr-defined]

    def Pready_range(self, partition_low: int, partition_high: int) -> None:
        """`Pready` for these two parts and those between. Not collective."""
        self.Pready_list(range(partition_low, partition_high + 1))

    def Pready_list(self, partitions: Iterable[int]) -> None:
        """`Pready` for each of these parts. Not collective."""
        for partition in partitions:
            self.Pready(partition)

    def Parrived(self, partition: int) -> bool:
        """Whether a part is in the buffer. Not collective."""
        arrived: bool = self._request.Parrived(partition)  # type: ignore[attr-defined]
        if arrived and self._is_active:
            self._deliver_parts({partition})
        return arrived
