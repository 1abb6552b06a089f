"""The calls as functions. The package's docstring describes the arguments that they share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from .. import _runtime
from .._runtime import blocking, communicator
from ._c_order import call, is_ready
from ._matching import check_dtypes, dtypes_differ
from ._request import Request

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm, Op, Status


def _wildcards(source: int | None, tag: int | None) -> tuple[int, int]:
    """Replace None by ``ANY_SOURCE`` and ``ANY_TAG``, which are unknown until MPI is loaded."""
    mpi = _runtime.mpi()
    return mpi.ANY_SOURCE if source is None else source, mpi.ANY_TAG if tag is None else tag


@blocking
def Send(
    buf: Any, dest: int, tag: int = 0, *, comm: Intracomm | None = None, stream: Any = None
) -> None:
    """Send `buf` to the rank `dest`. Not collective."""
    if is_ready(buf):
        communicator(comm).Send(buf, dest, tag)
    else:
        call("Send", communicator(comm), stream, buf=buf, dest=dest, tag=tag)


@blocking
def Recv(
    buf: Any,
    source: int | None = None,
    tag: int | None = None,
    status: Status | None = None,
    *,
    comm: Intracomm | None = None,
    stream: Any = None,
) -> None:
    """Receive into `buf`; by default from any source and with any tag. Not collective."""
    comm = communicator(comm)
    source, tag = _wildcards(source, tag)
    if is_ready(buf):
        comm.Recv(buf, source, tag, status)
    else:
        call("Recv", comm, stream, buf=buf, source=source, tag=tag, status=status)


def Isend(
    buf: Any, dest: int, tag: int = 0, *, comm: Intracomm | None = None, stream: Any = None
) -> Request:
    """Start a `Send`. The request has ``Wait``, ``Test`` and ``Cancel``. Not collective."""
    comm = communicator(comm)
    if is_ready(buf):
        return Request(comm.Isend(buf, dest, tag))
    return cast(Request, call("Isend", comm, stream, buf=buf, dest=dest, tag=tag))


def Irecv(
    buf: Any,
    source: int | None = None,
    tag: int | None = None,
    *,
    comm: Intracomm | None = None,
    stream: Any = None,
) -> Request:
    """Start a `Recv`. The request has ``Wait``, ``Test`` and ``Cancel``. Not collective."""
    comm = communicator(comm)
    source, tag = _wildcards(source, tag)
    if is_ready(buf):
        return Request(comm.Irecv(buf, source, tag))
    return cast(Request, call("Irecv", comm, stream, buf=buf, source=source, tag=tag))


@blocking
def Sendrecv(
    sendbuf: Any,
    dest: int,
    sendtag: int = 0,
    recvbuf: Any = None,
    source: int | None = None,
    recvtag: int | None = None,
    status: Status | None = None,
    *,
    comm: Intracomm | None = None,
    stream: Any = None,
) -> None:
    """`Send` and `Recv` at once, so that a ring of them cannot deadlock. Not collective."""
    comm = communicator(comm)
    source, recvtag = _wildcards(source, recvtag)
    sending = {"sendbuf": sendbuf, "dest": dest, "sendtag": sendtag}
    receiving = {"recvbuf": recvbuf, "source": source, "recvtag": recvtag, "status": status}
    if dtypes_differ(sendbuf, recvbuf):
        check_dtypes("Sendrecv", comm, sending | receiving)
    if is_ready(sendbuf) and is_ready(recvbuf):
        comm.Sendrecv(sendbuf, dest, sendtag, recvbuf, source, recvtag, status)
    else:
        call("Sendrecv", comm, stream, **sending, **receiving)


@blocking
def _collective(
    name: str, comm: Intracomm | None, stream: Any, sendbuf: Any, recvbuf: Any, **others: object
) -> None:
    comm = communicator(comm)
    if dtypes_differ(sendbuf, recvbuf):
        check_dtypes(name, comm, {"sendbuf": sendbuf, "recvbuf": recvbuf, **others})
    if is_ready(sendbuf) and is_ready(recvbuf):
        getattr(comm, name)(sendbuf, recvbuf, *others.values())
    else:
        call(name, comm, stream, sendbuf=sendbuf, recvbuf=recvbuf, **others)


@blocking
def Bcast(buf: Any, root: int = 0, *, comm: Intracomm | None = None, stream: Any = None) -> None:
    """Copy `buf` from `root` into every other rank's. Collective."""
    if is_ready(buf):
        communicator(comm).Bcast(buf, root)
    else:
        call("Bcast", communicator(comm), stream, buf=buf, root=root)


def _operation(op: Op | None, *buffers: Any) -> Op:
    op = _runtime.mpi().SUM if op is None else op
    for buffer in buffers:
        if hasattr(buffer, "dtype") and buffer.dtype.kind not in "biufc" and op.is_predefined:
            raise TypeError("MPI reduces only numbers. Pass a numeric .view of the array.")
    return op


def Reduce(
    sendbuf: Any,
    recvbuf: Any,
    op: Op | None = None,
    root: int = 0,
    *,
    comm: Intracomm | None = None,
    stream: Any = None,
) -> None:
    """Combine all `sendbuf` by `op`, the sum by default, into `recvbuf` on `root`. Collective."""
    comm = communicator(comm)
    op = _operation(op, sendbuf, recvbuf if comm.rank == root else None)
    _collective("Reduce", comm, stream, sendbuf, recvbuf, op=op, root=root)


def Allreduce(
    sendbuf: Any,
    recvbuf: Any,
    op: Op | None = None,
    *,
    comm: Intracomm | None = None,
    stream: Any = None,
) -> None:
    """`Reduce`, with the result on every rank. Collective."""
    _collective("Allreduce", comm, stream, sendbuf, recvbuf, op=_operation(op, sendbuf, recvbuf))


def Gather(
    sendbuf: Any, recvbuf: Any, root: int = 0, *, comm: Intracomm | None = None, stream: Any = None
) -> None:
    """Put every rank's `sendbuf`, in rank order, into `recvbuf` on `root`. Collective."""
    _collective("Gather", comm, stream, sendbuf, recvbuf, root=root)


def Scatter(
    sendbuf: Any, recvbuf: Any, root: int = 0, *, comm: Intracomm | None = None, stream: Any = None
) -> None:
    """Deal equal parts of `sendbuf` on `root` into every rank's `recvbuf`. Collective."""
    _collective("Scatter", comm, stream, sendbuf, recvbuf, root=root)


def Allgather(
    sendbuf: Any, recvbuf: Any, *, comm: Intracomm | None = None, stream: Any = None
) -> None:
    """`Gather`, with the result on every rank. Collective."""
    _collective("Allgather", comm, stream, sendbuf, recvbuf)


def Alltoall(
    sendbuf: Any, recvbuf: Any, *, comm: Intracomm | None = None, stream: Any = None
) -> None:
    """Send part ``j`` of `sendbuf` to rank ``j``, and receive in rank order. Collective."""
    _collective("Alltoall", comm, stream, sendbuf, recvbuf)


def Alltoallv(
    sendbuf: Any, recvbuf: Any, *, comm: Intracomm | None = None, stream: Any = None
) -> None:
    """`Alltoall` of buffers ``[array, counts]`` or ``[array, (counts, offsets)]``. Collective."""
    _collective("Alltoallv", comm, stream, sendbuf, recvbuf)
