"""Making one call of the table: prepare its buffers, call mpi4py, and deliver what arrives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .. import _runtime
from .._runtime import blocking
from .._runtime.awareness import ipc_has_failed
from ._buffers import Buffer
from ._request import PartitionedRequest, PersistentRequest, Request
from ._table import CALLS, Access, Blocks, Call, Mode, Role, count_blocks

if TYPE_CHECKING:
    from mpi4py.MPI import Comm


def buffer_roles(name: str, comm: Comm, arguments: Mapping[str, Any]) -> Iterator[tuple[Role, int]]:
    """The buffers that MPI uses on this rank, each with its number of blocks."""
    nothing = (None, _runtime.mpi().IN_PLACE)  # mpi4py takes None for IN_PLACE too.

    def is_given(argument: str) -> bool:
        return all(arguments.get(argument) is not constant for constant in nothing)

    for role in CALLS[name].roles:
        if not (is_given(role.argument) and role.applies(comm, arguments)):
            continue
        if role.argument == "recvbuf" and not is_given("sendbuf"):
            role = role._replace(access=Access.UPDATED)
            # In place, this call's buffer starts with a block for every rank.
            if "reduce_scatter_block" in name.lower():
                role = role._replace(blocks=Blocks.RANKS)
        yield role, count_blocks(role.blocks, comm, arguments.get("partitions", 1))


@functools.cache
def _is_open_mpi() -> bool:
    return bool(_runtime.mpi().get_vendor()[0] == "Open MPI")


def goes_direct(name: str, arguments: Mapping[str, Any]) -> bool:
    """Whether there is evidence that MPI takes GPU memory in this call."""
    # An operation written in Python reads its operands on the host.
    if not getattr(arguments.get("op"), "is_predefined", True) or ipc_has_failed():
        return False
    return bool(_runtime.cuda_aware()) and (CALLS[name].open_mpi_takes_gpus or not _is_open_mpi())


@blocking
def perform(
    call: Call, function: Callable[..., Any], arguments: dict[str, Any], buffers: Sequence[Buffer]
) -> Request | None:
    """Call mpi4py's `function` with all of its `arguments`, which name the `buffers`' memory."""
    if call.mode is Mode.PARTITIONED:
        return PartitionedRequest(function(*arguments.values()), buffers, arguments["partitions"])
    if call.mode is Mode.PERSISTENT:
        return PersistentRequest(function(*arguments.values()), buffers, call.has_status)
    for buffer in buffers:
        buffer.load()
    if call.mode is Mode.NONBLOCKING:
        return Request(function(*arguments.values()), buffers, call.has_status)
    status = None
    if call.has_status:
        status = arguments["status"]
        status = arguments["status"] = _runtime.mpi().Status() if status is None else status
    function(*arguments.values())
    for buffer in buffers:
        buffer.deliver(status)
    return None
