"""NetCDF's variables, which netCDF4 reads and decodes."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .. import _geometry
from .._array import DistArray
from .._geometry.boxes import Box, Shape
from . import netcdf3
from .region import Ranges, Values, take_by_boxes
from .source import Source, not_found
from .versions import ATTEMPTS, Seen

if TYPE_CHECKING:
    from netCDF4 import Dataset, Variable

    _Masked = np.ma.MaskedArray[Shape, np.dtype[np.generic]]

_LOCK = threading.RLock()
"""NetCDF's C library is not safe for threads."""


class MaskedIntegers(ValueError):
    """A variable of integers has missing values, for which its dtype has no NaN."""


class Stored(NamedTuple):
    """The HDF5 dataset of a NetCDF-4 variable. It may be shorter than the variable's dimensions."""

    shape: Shape
    dtype: np.dtype[np.generic]


def _netcdf4(path: str) -> ModuleType:
    try:
        import netCDF4
    except ImportError:
        raise RuntimeError(
            f"{path} is a NetCDF file, which needs netCDF4. Install mpibridge's extra netcdf."
        ) from None
    return netCDF4


@contextlib.contextmanager
def opened(path: str, name: str | None, stored: Stored | None = None) -> Iterator[NetcdfSource]:
    """The variable `name` of the file, or the only variable. NetCDF-3 has no `stored`."""
    is_complex = stored is not None and stored.dtype.kind == "c"
    # netCDF4 takes no descriptor, so a second one tells which version of the file it has opened.
    for _ in range(ATTEMPTS):
        with open(path, "rb") as held, contextlib.ExitStack() as stack:
            seen = Seen.open(path, held.fileno())
            # First, since netCDF4 believes whatever counts a damaged header has.
            starts = netcdf3.starts(held)
            with _LOCK:
                file = _netcdf4(path).Dataset(os.path.realpath(path), auto_complex=is_complex)
                stack.callback(_close, file)
                if not seen.is_current():
                    continue
                if starts:
                    netcdf3.check_whole(held, file, starts)
                source = NetcdfSource(_variable(file, path, name), seen, stored)
            yield source
            return
    raise OSError(f"{path} changed each of the {ATTEMPTS} times that it was opened.")


def _close(file: Dataset) -> None:
    with _LOCK:
        file.close()


def _variable(file: Dataset, path: str, name: str | None) -> Variable[np.generic]:
    if name is None and len(file.variables) == 1:
        return next(iter(file.variables.values()))
    if name is not None:
        with contextlib.suppress(IndexError, KeyError):
            if isinstance(found := file[name], _netcdf4(path).Variable):
                variable: Variable[np.generic] = found
                return variable
    raise not_found(path, name, file.variables)


class NetcdfSource(Source):
    """A variable as netCDF4 gives it, with NaN where netCDF4 masks."""

    def __init__(self, variable: Variable[np.generic], seen: Seen, stored: Stored | None) -> None:
        self._variable, self.seen = variable, [seen]
        self._written = _geometry.whole(stored.shape if stored else variable.shape)
        self._subject = f"{variable.name!r} in {seen.path}"
        dtype = np.dtype(variable.dtype)
        self._is_text = dtype.kind == "U" or (dtype == "S1" and "_Encoding" in variable.ncattrs())
        if self._is_text:
            return
        if dtype.kind == "S":
            variable.set_auto_mask(False)  # Else the NULs that pad its strings count as missing.
        # Packed integers are unpacked, and an empty slice shows into what.
        sample = variable[(slice(0, 0),) * variable.ndim]
        if sample.dtype.hasobject:
            raise ValueError(f"{self._subject} has rows of many lengths. Read it with netCDF4.")
        self.shape, self.dtype = variable.shape, sample.dtype.newbyteorder("=")
        if isinstance(chunks := variable.chunking(), list):
            self.chunks = tuple(chunks)

    def take(self, ranges: Ranges) -> Values:
        return take_by_boxes(self._read, ranges, self.shape, self.dtype.itemsize)

    def _masked(self, box: Box) -> _Masked:
        """netCDF4's values in `box`. The C library scrambles a box that is only partly written."""
        inside = _geometry.intersect(box, self._written) if box else box
        if inside == box:
            with _LOCK:
                values: _Masked = np.ma.asanyarray(self._variable[_geometry.slices(box)])
            return values
        with _LOCK:
            corner = np.ma.asanyarray(self._variable[tuple(slice(b - 1, b) for _, b in box)])
        values = np.ma.empty(_geometry.extent(box), corner.dtype)
        values[...] = corner
        if inside:
            values[_geometry.slices(_geometry.relative(inside, box))] = self._masked(inside)
        return values

    def _read(self, box: Box) -> Values:
        values = self._masked(box)
        if values.dtype.kind in "iu" and self.dtype.kind == "f":
            if (values > 2**53).any() or (values < -(2**53)).any():
                raise ValueError(
                    f"{self._subject} has missing values, and integers that floats would round. "
                    "Open it with netCDF4, call set_auto_mask(False), and use mpibridge.from_array."
                )
        elif self.dtype.kind in "iu" and np.ma.is_masked(values):
            raise MaskedIntegers(
                f"{self._subject} has missing values, and its dtype {self.dtype} has no NaN to "
                "mark them. Use mpibridge.load, which gives floats for such a variable."
            )
        if self.dtype.kind not in "fc":
            return np.asarray(values, self.dtype)
        return np.asarray(np.ma.filled(values.astype(self.dtype, copy=False), np.nan))

    def value(self, distributed: Callable[[Source], DistArray]) -> object:
        if not self._is_text:
            return super().value(distributed)
        with _LOCK:
            text = np.asarray(self._variable[...]).tolist()
        self.check_unchanged()
        return text
