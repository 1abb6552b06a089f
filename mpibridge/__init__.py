"""Distributed NumPy and CuPy arrays and fast FFTs over MPI."""

import sys

from ._base import cores as _cores

# Before NumPy is imported, so that its thread pool is born at the right size.
_cores.limit_threads()

from . import _runtime  # noqa: E402

_runtime.prepare()

from . import fft, julia, linalg, mpi, particles, random, spectral, testing  # noqa: E402
from ._array import DistArray, coordinates, empty, from_local, full, ones, scatter, zeros  # noqa: E402
from ._array.layout import Layout, pencil, slab  # noqa: E402
from ._base.warnings import UsageWarning  # noqa: E402
from ._device.choosing import choose_early as _choose_early  # noqa: E402
from ._fuse import fuse  # noqa: E402
from ._io.from_array import from_array  # noqa: E402
from ._io.load import load  # noqa: E402
from ._io.save import save  # noqa: E402
from ._io.series.series import Series  # noqa: E402
from ._io.shard import shard  # noqa: E402
from ._launcher import launch  # noqa: E402
from ._numpy import map_overlap  # noqa: E402
from ._runtime import cuda_aware, print  # noqa: E402

if "cupy" in sys.modules:  # So that the program's first array lies on this rank's own GPU.
    _choose_early()

__all__ = [
    "DistArray",
    "Layout",
    "Series",
    "UsageWarning",
    "coordinates",
    "cuda_aware",
    "empty",
    "fft",
    "from_array",
    "from_local",
    "full",
    "fuse",
    "julia",
    "launch",
    "linalg",
    "load",
    "map_overlap",
    "mpi",
    "ones",
    "particles",
    "pencil",
    "print",
    "random",
    "save",
    "scatter",
    "shard",
    "slab",
    "spectral",
    "testing",
    "zeros",
]
