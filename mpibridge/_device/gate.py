"""Turning a user's array-likes into plain arrays, unless a mask or units would be lost."""

from __future__ import annotations

from typing import Any, TypeVar, cast

import numpy as np

from .blocks import of, on_gpu
from .borrowing import borrowed
from .protocol import Array

Value = TypeVar("Value")

_NUMBERS = frozenset({bool, int, float, complex})

_LABELLED = ("pandas", "xarray", "dask")
"""Libraries whose arrays take part in ufuncs, but mean the same without their labels."""


def has_own_arithmetic(value: object) -> bool:
    """Whether the bare numbers of `value` could mean something else, as with units."""
    kind = type(value)
    method = getattr(kind, "__array_ufunc__", np.ndarray.__array_ufunc__)
    if method is np.ndarray.__array_ufunc__ or of(value) == "gpu" or _is_plane(value):
        return False
    return kind.__module__.partition(".")[0] not in _LABELLED


def _is_plane(value: object) -> bool:
    """Whether `value` is a copy of part of a `DistArray`, which can tell that it is out of date."""
    return hasattr(type(value), "_mpibridge_plain")


def check_raw_use(buffer: Any, is_written: bool) -> None:
    """Before MPI gets a buffer: a plane must be up to date, and cannot be received into."""
    if _is_plane(buffer):
        buffer._mpibridge_plain(is_written)


def refuse_mask(value: object) -> None:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask. Use .filled(), or .data and .mask.")


def _hides_values(value: np.ma.MaskedArray[tuple[int, ...], np.dtype[np.generic]]) -> bool:
    """Whether anything is masked. Readers such as netCDF4 give masks that hide nothing."""
    return bool(np.ascontiguousarray(value.mask).reshape(-1).view(bool).any())


def bare(value: Value) -> Value:
    """`value` without a mask that hides nothing. It raises if the values alone would mislead.

    The arrays in a list are checked too.
    """
    if isinstance(value, list | tuple):
        if not _NUMBERS.issuperset(map(type, value)):
            for item in value:
                bare(item)
    elif _is_plane(value):
        return cast(Value, cast(Any, value)._mpibridge_plain())
    elif isinstance(value, np.ma.MaskedArray):
        if _hides_values(value):
            refuse_mask(value)
        return cast(Value, value.data)
    elif has_own_arithmetic(value) and not hasattr(value, "_result_class"):  # No DistArray.
        raise TypeError(
            f"a {type(value).__name__} would lose its units, or whatever else it carries beside "
            "its values. Pass numpy.asarray of it if you mean the bare values."
        )
    return value


def fetched(value: object) -> object:
    """The array that an array-like stands for. That of a netCDF4 variable is a masked one."""
    if of(value) or isinstance(value, np.generic) or has_own_arithmetic(value):
        return value
    try:
        value = borrowed(value)
    except Exception:  # Libraries cannot lend all that they can copy, and each says so its own way.
        if not hasattr(value, "__array__"):
            raise
    return np.asanyarray(value) if hasattr(value, "__array__") and not of(value) else value


def admit(value: object, dtype: np.dtype[np.generic] | None = None) -> Array:
    """Anything array-like as a plain NumPy or CuPy array, without a copy if it can be.

    What is no array yet, such as a list, is read as `dtype`.
    """
    if type(value) is np.ndarray:
        return value
    dtype = None if isinstance(value, np.ndarray) else dtype
    value = bare(fetched(value))
    return value if on_gpu(value) else np.asarray(value, dtype)
