"""The distributed array, and the functions that make one."""

from ._core import DistArray, check_array, check_out
from ._creation import coordinates, empty, from_local, full, ones, scatter, zeros

__all__ = [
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
