"""Which argument of each of mpi4py's calls MPI reads, and which it writes."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from .. import _runtime

if TYPE_CHECKING:
    from mpi4py.MPI import Comm


class Access(enum.Flag):
    READ = enum.auto()
    WRITTEN = enum.auto()
    UPDATED = READ | WRITTEN
    """Also for a buffer that MPI may leave as it is, without a status that says so."""


class Form(enum.Enum):
    """How a buffer's counts are given."""

    SIMPLE = "one count for all blocks"
    VECTOR = "a count and a displacement for each block"
    TYPED = "a count, a displacement in bytes and a datatype for each block"


class Blocks(enum.Enum):
    """The number of parts in a buffer."""

    ONE = "one"
    PEERS = "the ranks; of an intercommunicator, those of the remote group"
    RANKS = "the ranks of this rank's own group"
    SOURCES = "the neighbours that send to this rank"
    DESTINATIONS = "the neighbours that this rank sends to"
    PARTITIONS = "the argument of that name"


class On(enum.Enum):
    """The ranks on which an argument counts."""

    ALL = "all"
    ROOT = "the root"
    OTHERS = "all but the root"
    MEMBERS = "all; of an intercommunicator, the group that does not have the root"
    DEST = "those whose dest is not PROC_NULL"
    SOURCE = "those whose source is not PROC_NULL"


class Role(NamedTuple):
    argument: str
    access: Access
    on: On = On.ALL
    blocks: Blocks = Blocks.ONE
    form: Form = Form.SIMPLE

    def applies(self, comm: Comm, arguments: Mapping[str, object]) -> bool:
        mpi = _runtime.mpi()
        if self.on is On.ALL:
            return True
        if self.on in (On.DEST, On.SOURCE):
            return bool(arguments.get(self.on.name.lower()) != mpi.PROC_NULL)
        root = arguments.get("root", 0)
        if comm.Is_inter():
            is_root = root == mpi.ROOT
            is_member = is_other = root not in (mpi.ROOT, mpi.PROC_NULL)
        else:
            is_root, is_other, is_member = root == comm.rank, root != comm.rank, True
        return bool({On.ROOT: is_root, On.OTHERS: is_other, On.MEMBERS: is_member}[self.on])


def count_blocks(blocks: Blocks, comm: Comm, partitions: int = 1) -> int:
    if blocks is Blocks.ONE:
        return 1
    if blocks is Blocks.PEERS and comm.Is_inter():
        return comm.Get_remote_size()  # type: ignore[attr-defined]
    if blocks in (Blocks.PEERS, Blocks.RANKS):
        return comm.Get_size()
    if blocks is Blocks.PARTITIONS:
        return partitions
    return comm.degrees[blocks is Blocks.DESTINATIONS]  # type: ignore[attr-defined]


class Mode(enum.Enum):
    BLOCKING = "it is complete when it returns"
    NONBLOCKING = "it returns a request"
    PERSISTENT = "it returns a request that can be started again and again"
    PARTITIONED = "a persistent one, whose buffer is handed over in parts"


class Call(NamedTuple):
    roles: tuple[Role, ...]
    mode: Mode
    has_status: bool
    """Whether a status tells how much has arrived, which may be less than the buffer takes."""
    open_mpi_takes_gpus: bool


_READ, _WRITTEN, _UPDATED = Access.READ, Access.WRITTEN, Access.UPDATED
_ONE, _PEERS = Blocks.ONE, Blocks.PEERS
_SIMPLE, _VECTOR, _TYPED = Form


def _from(blocks: Blocks = _ONE, form: Form = _SIMPLE, on: On = On.ALL) -> Role:
    return Role("sendbuf", _READ, on, blocks, form)


def _into(blocks: Blocks = _ONE, form: Form = _SIMPLE, on: On = On.ALL) -> Role:
    return Role("recvbuf", _WRITTEN, on, blocks, form)


def _into_room(blocks: Blocks = _ONE, form: Form = _SIMPLE, on: On = On.ALL) -> Role:
    """MPIs let a gather or a scatter fill less than its buffer, and programs rely on that."""
    return Role("recvbuf", _UPDATED, on, blocks, form)


def _from_neighbours(form: Form) -> Role:
    """At the edge of a grid some neighbours are PROC_NULL, and their blocks stay as they are."""
    return Role("recvbuf", _UPDATED, On.ALL, Blocks.SOURCES, form)


_SEND, _RECEIVE = Role("buf", _READ, On.DEST), Role("buf", _WRITTEN, On.SOURCE)

_ROLES = {
    "Send": (_SEND,),
    "Bsend": (_SEND,),
    "Rsend": (_SEND,),
    "Ssend": (_SEND,),
    "Recv": (_RECEIVE,),
    "Sendrecv": (_from(on=On.DEST), _into(on=On.SOURCE)),
    "Sendrecv_replace": (Role("buf", _UPDATED),),
    "Bcast": (Role("buf", _READ, On.ROOT), Role("buf", _WRITTEN, On.OTHERS)),
    "Gather": (_from(on=On.MEMBERS), _into_room(_PEERS, on=On.ROOT)),
    "Gatherv": (_from(on=On.MEMBERS), _into_room(_PEERS, _VECTOR, On.ROOT)),
    "Scatter": (_from(_PEERS, on=On.ROOT), _into_room(on=On.MEMBERS)),
    "Scatterv": (_from(_PEERS, _VECTOR, On.ROOT), _into_room(on=On.MEMBERS)),
    "Allgather": (_from(), _into(_PEERS)),
    "Allgatherv": (_from(), _into(_PEERS, _VECTOR)),
    "Alltoall": (_from(_PEERS), _into(_PEERS)),
    "Alltoallv": (_from(_PEERS, _VECTOR), _into(_PEERS, _VECTOR)),
    "Alltoallw": (_from(_PEERS, _TYPED), _into(_PEERS, _TYPED)),
    "Reduce": (_from(on=On.MEMBERS), _into(on=On.ROOT)),
    "Allreduce": (_from(), _into()),
    "Reduce_scatter": (_from(), _into()),
    "Reduce_scatter_block": (_from(Blocks.RANKS), _into()),
    "Scan": (_from(), _into()),
    "Exscan": (_from(), Role("recvbuf", _UPDATED)),  # Rank 0 gets nothing.
    "Neighbor_allgather": (_from(), _from_neighbours(_SIMPLE)),
    "Neighbor_allgatherv": (_from(), _from_neighbours(_VECTOR)),
    "Neighbor_alltoall": (_from(Blocks.DESTINATIONS), _from_neighbours(_SIMPLE)),
    "Neighbor_alltoallv": (_from(Blocks.DESTINATIONS, _VECTOR), _from_neighbours(_VECTOR)),
    "Neighbor_alltoallw": (_from(Blocks.DESTINATIONS, _TYPED), _from_neighbours(_TYPED)),
}
"""The blocking calls. Their non-blocking and persistent forms have the same arguments."""


def _open_mpi_takes_gpus(name: str, mode: Mode) -> bool:
    """By the lists in Open MPI 5's manual. Its CUDA component also lacks Reduce_scatter."""
    if name in ("Send", "Bsend", "Rsend", "Ssend", "Recv"):
        return True
    unlisted = name.startswith("Neighbor") or name in ("Sendrecv_replace", "Reduce_scatter")
    return mode is Mode.BLOCKING and not unlisted


CALLS = {
    full_name: Call(roles, mode, name in ("Recv", "Sendrecv"), _open_mpi_takes_gpus(name, mode))
    for name, roles in _ROLES.items()
    for full_name, mode in (
        (name, Mode.BLOCKING),
        (f"I{name.lower()}", Mode.NONBLOCKING),
        (f"{name}_init", Mode.PERSISTENT),
    )
}
"""By mpi4py's names. A few of these, such as ``Sendrecv_init``, do not exist."""

# MPICH leaves the status of this call empty.
CALLS["Isendrecv"] = Call(
    (_from(on=On.DEST), Role("recvbuf", _UPDATED, On.SOURCE)), Mode.NONBLOCKING, False, False
)
for _name, _role in (("Psend_init", _SEND), ("Precv_init", _RECEIVE)):
    CALLS[_name] = Call((_role._replace(blocks=Blocks.PARTITIONS),), Mode.PARTITIONED, False, False)

OBJECT_CALLS = (
    *("send", "bsend", "ssend", "isend", "ibsend", "issend", "recv", "irecv", "sendrecv"),
    *("bcast", "gather", "scatter", "allgather", "alltoall"),
    *("reduce", "allreduce", "scan", "exscan", "neighbor_allgather", "neighbor_alltoall"),
)
"""The calls that pickle. All but the receives send their first argument."""

MAKERS = (
    *("Create", "Create_group", "Split", "Split_type", "Shrink", "Sub", "Merge"),
    *("Create_cart", "Create_graph", "Create_dist_graph", "Create_dist_graph_adjacent"),
    *("Create_intercomm", "Spawn", "Spawn_multiple", "Accept", "Connect"),
    *("Mprobe", "Improbe", "mprobe", "improbe"),
)
"""The calls that give a communicator or a matched message. ``Dup`` keeps the class by itself."""
