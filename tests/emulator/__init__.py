"""The unchanged CuPy wheel, run on the CPU. README.md beside this file says how."""

from .activity import counting
from .build import cache_root
from .hooks import SITE, install, missing
from .ipc import finish_in_turn
from .memory import cuda_aware_mpi

__all__ = [
    "SITE",
    "cache_root",
    "counting",
    "cuda_aware_mpi",
    "finish_in_turn",
    "install",
    "missing",
]
