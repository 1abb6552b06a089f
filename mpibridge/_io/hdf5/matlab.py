"""The variables of MATLAB's v7.3 files, which are HDF5 with the axes reversed."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..region import Ranges, Values, fortran_chunks
from ..source import Source
from .opening import h5py
from .reading import DatasetSource

if TYPE_CHECKING:
    from h5py import Dataset, Group

MAGIC = b"MATLAB"
CLASS = "MATLAB_class"
PRIVATE_GROUPS = ("#refs#", "#subsystem#")
"""The contents of cells and objects."""

_DTYPES = {"double": "float64", "single": "float32", "logical": "bool"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_MOST_AXES = 64


def class_of(item: Dataset | Group) -> str | None:
    name = item.attrs.get(CLASS)
    return name.decode(errors="replace") if isinstance(name, bytes) else name


class MatlabSource(Source):
    """A full array of numbers or logicals, with the shape and the indices that MATLAB shows."""

    def __init__(self, item: Dataset | Group) -> None:
        kind = "sparse" if "MATLAB_sparse" in item.attrs else class_of(item)
        subject = f"{item.name!r} in {item.file.filename}"
        if kind not in _DTYPES or not isinstance(item, h5py().Dataset):
            remedies = {"struct": f"Load a field, with name='{item.name[1:]}/FIELD'."}
            raise ValueError(
                f"{subject} is a MATLAB {kind} array, and no full array of numbers. "
                + remedies.get(str(kind), "Convert it in MATLAB, or read it with hdf5storage.")
            )
        self._stored = stored = DatasetSource(item)
        self.seen, self.shape, self.dtype = stored.seen, stored.shape[::-1], np.dtype(_DTYPES[kind])
        self.chunks = stored.chunks[::-1] if stored.chunks else fortran_chunks(self.shape)
        if item.attrs.get("MATLAB_empty"):  # The dataset holds the shape, in MATLAB's order.
            self.shape = tuple(map(int, item[...].flat)) if item.size <= _MOST_AXES else ()
            if 0 not in self.shape:
                raise ValueError(f"{subject} is damaged: it is marked as empty, but is not.")
        elif stored.dtype.names == ("real", "imag"):
            if kind in ("int64", "uint64"):
                raise ValueError(
                    f"{subject} holds complex {kind}, which NumPy's complex numbers would round. "
                    "Save its real and imaginary parts apart."
                )
            self.dtype = np.dtype("complex64" if kind == "single" else "complex128")

    def take(self, ranges: Ranges) -> Values:
        stored = self._stored.take(ranges[::-1]).T
        if not stored.dtype.names:
            return stored.astype(self.dtype, copy=False)
        values = np.empty_like(stored, self.dtype)
        values.real, values.imag = stored["real"], stored["imag"]  # type: ignore[call-overload]
        return values
