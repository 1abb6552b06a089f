"""Writing all of an HDF5 file but the data of its distributed arrays, for which room is made."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..._array import DistArray
from ..._geometry.boxes import Shape
from . import netcdf_marks
from .opening import PENCIL_ARRAYS, SERIES, explaining, h5py
from .output import open_to_write
from .values import KIND, Entry

if TYPE_CHECKING:
    from h5py import Dataset, Datatype, File

_TIES = ("DIMENSION_LIST", "REFERENCE_LIST")
"""The attributes in which a dataset and its dimension scales hold each other's addresses."""

_OF_EARLIER_VALUES = (KIND, "actual_range", "least_significant_digit", "_ChunkSizes")
_OF_NETCDF_DIMENSIONS = ("_Netcdf4Coordinates", "_Netcdf4Dimid", "coordinates")


def create(path: str, entries: Sequence[Entry]) -> dict[str, int]:
    """Make a file of `entries`. Give the byte at which each distributed array starts."""
    offsets = {}
    with open_to_write(path, "w") as file:
        for name, data, kind in entries:
            _check_groups(file, name)
            if name in file:
                raise ValueError(f"{name!r} is a group, or the name of another value too.")
            if isinstance(data, DistArray):
                offsets[name] = make_room(file, name, data.shape, data.dtype).id.get_offset()
            elif data is None:
                file.create_group(name, track_order=True)
            else:
                file[name] = data
            if kind:
                file[name].attrs[KIND] = kind
    return offsets


def add(path: str, original: str, name: str, array: DistArray) -> dict[str, int]:
    """Add or replace a dataset in `path`, a copy of `original`. Give the byte where it starts."""
    h5 = h5py()
    # Only to read, because HDF5 opens the files behind external links as it opened this one.
    with explaining(original):
        file = h5.File(path, "r", locking=False)
    with file:
        _check_groups(file, name)
        target = netcdf_marks.dataset_name(file, name)
        earlier = file.get(target)
        if isinstance(earlier, h5.Group):
            raise ValueError(f"{name!r} is a group, and saving would drop all that is in it.")
        is_here = isinstance(earlier, h5.Dataset) and earlier.file == file
        if is_here:
            _check_replaceable(earlier, array, f"{name!r} in {original}")
    with open_to_write(path, "r+") as file:
        if is_here:
            dataset = _replace(file, target, array, original)
        else:
            if file.get(target, getlink=True) is not None:
                del file[target]
            dataset = make_room(file, target, array.shape, array.dtype)
        if netcdf_marks.is_in_netcdf(dataset):
            if netcdf_marks.crashes_netcdf(array.dtype):
                raise TypeError(
                    f"{original} is a NetCDF file, which cannot hold {array.dtype}. "
                    "Convert the array to single or double precision with .astype."
                )
            netcdf_marks.mark_exact(dataset)
        return {name: dataset.id.get_offset()}


def _check_groups(file: File, name: str) -> None:
    """The arrays' data is written into this very file, so the way to `name` must not leave it."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    for depth in range(1, len(parts)):
        above = posixpath.join(*parts[:depth])
        if file.get(above, getlink=True) is None:
            return
        group = file.get(above)
        if group is None or group.file != file:
            raise ValueError(
                f"cannot save {name!r}: {above!r} is a link to another file, or to nothing. "
                "Save into the file that holds the group."
            )
        if not isinstance(group, h5py().Group):
            raise ValueError(f"cannot save {name!r}: {above!r} is a dataset, and no group.")


def make_room(file: File, name: str, shape: Shape, dtype: np.dtype[np.generic]) -> Dataset:
    """A dataset that is contiguous and allocated at once, so that it is written without HDF5."""
    h5 = h5py()
    early = h5.h5p.create(h5.h5p.DATASET_CREATE)
    early.set_alloc_time(h5.h5d.ALLOC_TIME_EARLY)
    return file.create_dataset(name, shape, dtype, dcpl=early, fill_time="never")


def _check_replaceable(earlier: Dataset, array: DistArray, subject: str) -> None:
    if SERIES in earlier.file.attrs:
        raise ValueError(f"{subject} belongs to a snapshot of a series. Use another name or file.")
    if netcdf_marks.is_bare_dimension(earlier):
        raise ValueError(f"{subject} is a NetCDF dimension with no variable. Use another name.")
    if earlier.is_scale and netcdf_marks.is_in_netcdf(earlier):
        # The new coordinates cannot grow, so they fix the length of an unlimited dimension.
        ties = earlier.attrs.get("REFERENCE_LIST", ())
        lengths = {earlier.file[reference].shape[axis] for reference, axis in ties}
        if array.shape != earlier.shape or lengths - set(array.shape[:1]):
            raise ValueError(
                f"{subject} is a NetCDF dimension, which cannot become {array.shape}: its shape is "
                f"{earlier.shape}, and its variables' lengths are {sorted(lengths)}. "
                "Use another name."
            )


def _replace(file: File, name: str, array: DistArray, original: str) -> Dataset:
    """The dataset in the place of `name`, with the attributes and scales that still hold."""
    h5, earlier = h5py(), file[name]
    same_shape = earlier.shape == array.shape
    scales = [(axis, scale) for axis, dim in enumerate(earlier.dims) for scale in dim.values()]
    kept_scales = _fitting_scales(earlier, scales, array.shape)
    outdated = _outdated_attributes(earlier, array, original, len(kept_scales) < len(scales))
    # A dataset with a second name lives on unchanged under that name.
    is_last_name = (
        isinstance(file.get(name, getlink=True), h5.HardLink)
        and h5.h5o.get_info(earlier.id).rc == 1
    )
    if is_last_name and same_shape and _can_hold(earlier, array):
        for key in outdated.intersection(earlier.attrs):
            del earlier.attrs[key]
        return earlier  # References to the dataset stay valid too.
    attributes = [
        (key, earlier.attrs[key], earlier.attrs.get_id(key).get_type().copy())
        for key in earlier.attrs
        if key not in outdated and key not in _TIES
    ]
    ties = earlier.attrs.get("REFERENCE_LIST", ()) if is_last_name else ()
    users = [(file[reference], int(axis)) for reference, axis in ties]
    for axis, scale in scales if is_last_name else ():
        earlier.dims[axis].detach_scale(scale)
    for user, axis in users:
        user.dims[axis].detach_scale(earlier)
    earlier.id.close()  # This frees the room for the new dataset.
    del file[name]
    dataset = make_room(file, name, array.shape, array.dtype)
    for key, value, datatype in attributes:
        _set_attribute(dataset, key, value, h5.Datatype(datatype))
    for axis, scale in kept_scales:
        dataset.dims[axis].attach_scale(scale)
    for user, axis in users:
        if same_shape or array.shape == (user.shape[axis],):
            user.dims[axis].attach_scale(dataset)
    return dataset


def _fitting_scales(
    earlier: Dataset, scales: list[tuple[int, Dataset]], shape: Shape
) -> list[tuple[int, Dataset]]:
    """The `scales` of `earlier`, each after its axis, that also fit a dataset of `shape`."""
    if earlier.ndim != len(shape):
        return []
    is_netcdf = netcdf_marks.is_in_netcdf(earlier)
    fitting = [
        (axis, scale)
        for axis, scale in scales
        if shape[axis] in (earlier.shape[axis], *scale.shape[:1])
        or (is_netcdf and scale.maxshape[0] is None and shape[axis] > earlier.shape[axis])
    ]
    # NetCDF cannot open a file in which a dataset has scales on only some of its axes.
    return [] if is_netcdf and len(fitting) < len(scales) else fitting


def _outdated_attributes(
    earlier: Dataset, array: DistArray, original: str, loses_scales: bool
) -> set[str]:
    """The names of the attributes that would be wrong for `array`."""
    outdated = {*_OF_EARLIER_VALUES, *(key for key in earlier.attrs if key.startswith("_Quantize"))}
    if PENCIL_ARRAYS.issubset(earlier.attrs):
        outdated |= PENCIL_ARRAYS
    was_packed = earlier.dtype.kind in "iu" and earlier.dtype.newbyteorder("=") != array.dtype
    if was_packed or netcdf_marks.follows_netcdf(earlier, original):
        outdated |= {*netcdf_marks.ENCODING, "dtype"}  # By `dtype`, xarray makes booleans.
    if loses_scales and netcdf_marks.is_in_netcdf(earlier):
        outdated.update(_OF_NETCDF_DIMENSIONS)
    if earlier.ndim != array.ndim:
        outdated |= {"DIMENSION_LABELS", "_Netcdf4Coordinates"}
    return outdated


def _can_hold(dataset: Dataset, array: DistArray) -> bool:
    """Whether the dataset is laid out as `make_room` would do it."""
    h5 = h5py()
    return bool(
        dataset.id.get_create_plist().get_layout() == h5.h5d.CONTIGUOUS
        and not dataset.external
        and dataset.id.get_storage_size() == array.size * array.dtype.itemsize
        and dataset.id.get_type() == h5.h5t.py_create(array.dtype, logical=True)
    )


def _set_attribute(dataset: Dataset, key: str, value: object, datatype: Datatype) -> None:
    """Keep the HDF5 type of the attribute, by which HDF5 and NetCDF know their own."""
    dataset.attrs.create(key, value, dtype=datatype)
    if isinstance(value, np.bytes_ | np.ndarray) and value.dtype.kind == "S":
        # Converted, a string that fills its type would lose its last letter to a closing NUL.
        dataset.attrs.get_id(key).write(np.asarray(value, datatype.dtype), mtype=datatype.id)
