"""Writing all of an HDF5 file but the data of its distributed arrays, for which room is made."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .._array import DistArray
from .._boxes import Shape
from ._hdf5 import explaining, h5py
from ._hdf5_output import open_to_write
from ._hdf5_read import packing
from ._values import KIND, Entry

if TYPE_CHECKING:
    from h5py import Dataset, Datatype, File

_TIES = ("DIMENSION_LIST", "REFERENCE_LIST")
"""The attributes in which a dataset and its dimension scales hold each other's addresses."""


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


def add(path: str, original: str, name: str, array: DistArray) -> tuple[dict[str, int], list[str]]:
    """Add or replace a dataset in `path`, which is a copy of `original`.

    Give the byte at which it starts, and what to warn of.
    """
    h5 = h5py()
    # Only to read, because HDF5 opens the files behind external links as it opened this one.
    with explaining(original):
        file = h5.File(path, "r", locking=False)
    with file:
        _check_groups(file, name)
        earlier = file.get(name)
        if isinstance(earlier, h5.Group):
            raise ValueError(f"{name!r} is a group, and saving would drop all that is in it.")
        is_here = isinstance(earlier, h5.Dataset) and earlier.file == file
        caveats = _caveats(name, earlier, array) if is_here else []
    with open_to_write(path, "r+") as file:
        if is_here:
            dataset = _replace(file, name, array)
        else:
            if file.get(name, getlink=True) is not None:
                del file[name]
            dataset = make_room(file, name, array.shape, array.dtype)
        return {name: dataset.id.get_offset()}, caveats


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


def _caveats(name: str, earlier: Dataset, array: DistArray) -> list[str]:
    attributes = [key for key in earlier.attrs if key != KIND]
    if earlier.shape != array.shape and attributes:
        return [
            f"{name!r} changes its shape from {earlier.shape} to {array.shape}, so its attributes "
            f"and dimension scales {attributes} are dropped. Use another name to keep them."
        ]
    if earlier.dtype.newbyteorder("=") != array.dtype and (packed := packing(earlier.attrs)):
        return [
            f"{name!r} changes its dtype from {earlier.dtype} to {array.dtype} but keeps {packed}, "
            "which NetCDF's readers will apply to the new values. Use another name, or that dtype."
        ]
    return []


def _replace(file: File, name: str, array: DistArray) -> Dataset:
    """The dataset that takes the place of `name`, and under the same shape its attributes."""
    h5, earlier = h5py(), file[name]
    same_shape = earlier.shape == array.shape
    # If it has another name, it lives on unchanged under that one.
    is_last_name = (
        isinstance(file.get(name, getlink=True), h5.HardLink)
        and h5.h5o.get_info(earlier.id).rc == 1
    )
    if is_last_name and same_shape and _can_hold(earlier, array):
        earlier.attrs.pop(KIND, None)
        return earlier  # References to it stay valid too.
    attributes = [
        (key, earlier.attrs[key], earlier.attrs.get_id(key).get_type().copy())
        for key in (earlier.attrs if same_shape else ())
        if key not in (KIND, *_TIES)
    ]
    scales = [(axis, scale) for axis, dim in enumerate(earlier.dims) for scale in dim.values()]
    ties = earlier.attrs.get("REFERENCE_LIST", ()) if is_last_name else ()
    users = [(file[reference], int(axis)) for reference, axis in ties]
    for axis, scale in scales if is_last_name else ():
        earlier.dims[axis].detach_scale(scale)
    for user, axis in users:
        user.dims[axis].detach_scale(earlier)
    earlier.id.close()  # So that its room is free for the new one.
    del file[name]
    dataset = make_room(file, name, array.shape, array.dtype)
    if same_shape:
        for key, value, datatype in attributes:
            _set_attribute(dataset, key, value, h5.Datatype(datatype))
        for axis, scale in scales:
            dataset.dims[axis].attach_scale(scale)
        for user, axis in users:
            user.dims[axis].attach_scale(dataset)
    return dataset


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
    """Store it in the HDF5 type that it had, since HDF5 and NetCDF know theirs by that."""
    dataset.attrs.create(key, value, dtype=datatype)
    if isinstance(value, np.bytes_ | np.ndarray) and value.dtype.kind == "S":
        # Converted, a string that fills its type would lose its last letter to a closing NUL.
        dataset.attrs.get_id(key).write(np.asarray(value, datatype.dtype), mtype=datatype.id)
