"""Starting and ending MPI, waiting for it, and agreeing on errors."""

from ._abort import abort
from ._collective import Collective
from ._cores import threads_per_rank
from ._datatypes import box_type
from ._digest import fingerprint
from ._group import Deserted, Group
from ._library import cannot_load, library, path_of
from ._startup import communicator, cuda_aware, group_of, mpi, prepare, print
from ._waiting import blocking, wait, wait_any
from ._wrapped import recast, unwrapped

__all__ = [
    "Collective",
    "Deserted",
    "Group",
    "abort",
    "blocking",
    "box_type",
    "cannot_load",
    "communicator",
    "cuda_aware",
    "fingerprint",
    "group_of",
    "library",
    "mpi",
    "path_of",
    "prepare",
    "print",
    "recast",
    "threads_per_rank",
    "unwrapped",
    "wait",
    "wait_any",
]
