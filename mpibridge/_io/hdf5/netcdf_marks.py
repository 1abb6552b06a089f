"""The marks by which an HDF5 dataset is known to be a part of a NetCDF-4 file."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from h5py import Dataset, File

ENCODING = frozenset(
    {"scale_factor", "add_offset", "_Unsigned", "_Encoding", "_FillValue", "missing_value"}
    | {"valid_min", "valid_max", "valid_range"}
)
"""The attributes by which netCDF4 changes or masks the stored numbers."""

NO_VARIABLE = "This is a netCDF dimension but not a netCDF variable."
"""NetCDF knows a dimension without coordinates by this name of its scale."""

_RENAMED = "_nc4_non_coord_"
"""The prefix of a variable that has a dimension's name, but does not hold its coordinates."""

_EXACT = b"Stored by mpibridge: no value stands for a missing one."
"""An HDF5 comment, since other programs would copy an attribute to their own variables."""


def dataset_name(file: File, name: str) -> str:
    """Where the file keeps the variable `name`."""
    group, last = posixpath.split(name)
    renamed = posixpath.join(group, _RENAMED + last)
    return renamed if renamed in file else name


def variable_name(name: str) -> str:
    """The reverse of `dataset_name`."""
    group, last = posixpath.split(name)
    return posixpath.join(group, last.removeprefix(_RENAMED))


def is_bare_dimension(dataset: Dataset) -> bool:
    name = dataset.attrs.get("NAME")
    return isinstance(name, bytes) and name.startswith(NO_VARIABLE.encode())


def is_in_netcdf(dataset: Dataset) -> bool:
    """Only files since NetCDF 4.4.1 are marked at their root. Older ones have marked dimensions."""
    return any(key in dataset.file.attrs for key in ("_NCProperties", "_nc3_strict")) or any(
        "_Netcdf4Dimid" in item.attrs or is_bare_dimension(item) for item in _with_scales(dataset)
    )


def _with_scales(dataset: Dataset) -> Iterator[Dataset]:
    yield dataset
    for references in dataset.attrs.get("DIMENSION_LIST", ()):
        # A dataset that was copied from another file has references that lead nowhere.
        with contextlib.suppress(KeyError, TypeError, ValueError):
            yield from [dataset.file[reference] for reference in references]


def follows_netcdf(dataset: Dataset, path: str) -> bool:
    """Whether the attributes in `ENCODING` have NetCDF's meaning in the file, which is at `path`.

    The names alone do not tell: to a cosmologist, `scale_factor` is the size of the universe.
    """
    conventions = str(dataset.file.attrs.get("Conventions"))
    return "CF-" in conventions or path.lower().endswith((".nc", ".nc4")) or is_in_netcdf(dataset)


def crashes_netcdf(dtype: np.dtype[np.generic]) -> bool:
    """NetCDF has only single and double precision, and its library dies of other floats."""
    return dtype.kind in "fc" and np.finfo(dtype.name).bits not in (32, 64)


def needs_decoding(dataset: Dataset) -> bool:
    """Whether the dataset means what netCDF4 says, and not what h5py does."""
    if crashes_netcdf(dataset.dtype):
        return False
    if not ENCODING.isdisjoint(dataset.attrs):
        return follows_netcdf(dataset, dataset.file.filename)
    has_dimensions = not dataset.ndim or dataset.is_scale or "DIMENSION_LIST" in dataset.attrs
    return (
        has_dimensions
        and is_in_netcdf(dataset)
        and dataset.file.id.get_comment(dataset.name.encode()) != _EXACT
    )


def mark_exact(dataset: Dataset) -> None:
    """Keep a load from masking NetCDF's default fill values, such as 65535, in what we stored."""
    dataset.file.id.set_comment(dataset.name.encode(), _EXACT)
