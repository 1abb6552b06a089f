"""The file of one snapshot: HDF5 that follows netCDF-4's conventions."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _boxes
from .._boxes import Box
from . import _raw
from ._fields import GROUP, TIME, Dimension, Field, Lengths
from ._hdf5 import SERIES, h5py
from ._hdf5_output import open_to_write
from ._hdf5_write import make_room
from ._values import Entry
from ._views import View, views

if TYPE_CHECKING:
    from h5py import Dataset, File

FORMAT = 1

_NO_VARIABLE = "This is a netCDF dimension but not a netCDF variable."
"""netCDF knows a dimension without coordinates by this name of its scale."""


class Header(NamedTuple):
    """What a snapshot holds."""

    time: float
    lengths: Lengths
    fields: Sequence[Field]


def coordinate_dtype(dimension: Dimension) -> np.dtype[np.generic]:
    return np.dtype("i8" if dimension.length is None else "f8")


def create(
    path: str, header: Header, dimensions: Mapping[str, list[Dimension]], attrs: Sequence[Entry]
) -> dict[str, int]:
    """Write all but the values of the fields and coordinates. Give the byte where each starts."""
    with open_to_write(path, "w") as file:
        file.attrs.update({SERIES: FORMAT, **{entry.name: entry.data for entry in attrs}})
        file[TIME] = header.time
        contents = {"lengths": header.lengths, "fields": [f._asdict() for f in header.fields]}
        file.create_group(GROUP).attrs["contents"] = json.dumps(contents)
        shared = dict.fromkeys(dimension for own in dimensions.values() for dimension in own)
        scales = {dimension: _scale(file, dimension) for dimension in shared}
        offsets = {d.name: scale.id.get_offset() for d, scale in scales.items() if d.on_grid}
        for field in header.fields:
            dataset = make_room(file, field.dataset, field.stored_shape, field.stored_dtype)
            offsets[field.dataset] = dataset.id.get_offset()
            for axis, dimension in enumerate(dimensions[field.name]):
                dataset.dims[axis].attach_scale(scales[dimension])
            dataset.attrs["coordinates"] = TIME
            if field.dataset != field.name:
                dataset.attrs["long_name"] = field.name
            if field.dtype == "bool":
                dataset.attrs["dtype"] = "bool"  # By this, xarray turns the bytes back.
        for view in views(header.fields):
            if view.dataset != view.field.dataset:
                _add_view(file, view)
    return offsets


def _scale(file: File, dimension: Dimension) -> Dataset:
    name, size = dimension.name, dimension.size
    if dimension.on_grid:
        scale = make_room(file, name, (size,), coordinate_dtype(dimension))
    else:
        scale = file.create_dataset(name, (size,), "f4")  # Never written, so it takes no room.
    scale.make_scale(name if dimension.on_grid else f"{_NO_VARIABLE}{size:10}")
    return scale


def _add_view(file: File, view: View) -> None:
    """A virtual dataset, which takes no room. Its source "." is this file, under any name."""
    h5, dataset, picked = h5py(), file[view.field.dataset], view.picked
    whole, chosen = dataset.shape[: dataset.ndim - len(picked)], dataset.id.get_space()
    chosen.select_hyperslab((0,) * len(whole) + picked, whole + (1,) * len(picked))
    space, mapping = h5.h5s.create_simple(view.shape), h5.h5p.create(h5.h5p.DATASET_CREATE)
    mapping.set_virtual(space, b".", dataset.name.replace("%", "%%").encode(), chosen)
    h5.h5d.create(file.id, view.dataset.encode(), dataset.id.get_type(), space, dcpl=mapping)


def read_header(file: File) -> Header:
    version = file.attrs.get(SERIES)
    if not isinstance(version, np.integer):
        raise ValueError(
            f"{file.filename} has the name of a snapshot, but mpibridge.Series did not write it. "
            "Rename it, or use another folder."
        )
    if version > FORMAT:
        raise ValueError(
            f"{file.filename} is in format {version} of mpibridge.Series, and this release reads "
            f"up to format {FORMAT}. Open it with the newer mpibridge that wrote it."
        )
    try:
        contents = json.loads(file[GROUP].attrs["contents"])
        fields = [
            Field._make(_frozen(field[key]) for key in Field._fields)
            for field in contents["fields"]
        ]
        lengths = contents["lengths"]
        lengths = tuple(lengths) if isinstance(lengths, list) else lengths
        return Header(float(file[TIME][()]), lengths, fields)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{file.filename} is damaged ({error}). Move it elsewhere.") from None


def _frozen(value: object) -> object:
    return tuple(value) if isinstance(value, list) else value


def dataset_of(file: File, field: Field) -> Dataset:
    dataset = file.get(field.dataset)
    found = getattr(dataset, "shape", None), getattr(dataset, "dtype", np.dtype(object))
    if (found[0], found[1].newbyteorder("=")) != (field.stored_shape, field.stored_dtype):
        raise ValueError(f"the field {field.name!r} in {file.filename} was removed or replaced.")
    return dataset


def read(dataset: Dataset, field: Field, box: Box, block: NDArray[np.generic]) -> None:
    """Fill `block` with `box` of the field, both with their axes in the dataset's order."""
    for part, place in _raw.tiles(block, box):
        stored = np.asarray(dataset[_boxes.slices(place)], field.stored_dtype)
        part[...] = stored.view(field.carried_dtype).reshape(part.shape)
