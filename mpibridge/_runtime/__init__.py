"""Starting and ending MPI, waiting for it, and agreeing on errors."""

from .._base.cores import threads_per_rank
from . import progress
from .aborting import abort
from .collective import Collective
from .datatypes import box_type
from .digest import fingerprint
from .group import ORIGIN, Deserted, Group
from .libraries import cannot_load, library, path_of
from .network import driven_from
from .startup import communicator, cuda_aware, group_of, mpi, prepare, print
from .waiting import blocking, wait, wait_any
from .wrapped import recast, unwrapped

__all__ = [
    "ORIGIN",
    "Collective",
    "Deserted",
    "Group",
    "abort",
    "blocking",
    "box_type",
    "cannot_load",
    "communicator",
    "cuda_aware",
    "driven_from",
    "fingerprint",
    "group_of",
    "library",
    "mpi",
    "path_of",
    "prepare",
    "print",
    "progress",
    "recast",
    "threads_per_rank",
    "unwrapped",
    "wait",
    "wait_any",
]
