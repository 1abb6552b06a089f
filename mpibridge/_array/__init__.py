"""Layouts, the distributed array, and the functions that make one.

`base` holds a block and its layout. Each group of methods is a mixin on top of that, in a module
of its own, and `core` joins them into `DistArray`. `dispatch` is the table through which NumPy's
functions reach their versions in `mpibridge._numpy`.
"""

from .core import AnyArray, DistArray, check_array
from .creation import coordinates, empty, from_local, full, ones, scatter, zeros
from .outputs import check_out

__all__ = [
    "AnyArray",
    "DistArray",
    "check_array",
    "check_out",
    "coordinates",
    "empty",
    "from_local",
    "full",
    "ones",
    "scatter",
    "zeros",
]
