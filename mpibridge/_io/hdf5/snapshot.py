"""The file of one snapshot: HDF5 that follows netCDF-4's conventions."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ... import _geometry
from ..._geometry.boxes import Box
from .. import raw
from ..region import Ranges, Values, fortran_chunks
from ..source import Source
from .fields import GROUP, TIME, Dimension, Field, Lengths, given_dimensions
from .netcdf_marks import NO_VARIABLE
from .opening import SERIES, h5py
from .output import open_to_write
from .reading import DatasetSource
from .values import Entry
from .views import View, views
from .writing import make_room

if TYPE_CHECKING:
    from h5py import Dataset, File

FORMAT = 2
"""The newest format. A snapshot is in format 1 unless the user has given its coordinates."""


class Header(NamedTuple):
    """What a snapshot holds."""

    time: float
    lengths: Lengths
    fields: Sequence[Field]
    sizes: Sequence[Sequence[int]]
    """For each axis of the grid, the lengths of the rows of points that the user has given."""


def all_dimensions(header: Header, dimensions: Mapping[str, list[Dimension]]) -> list[Dimension]:
    """The fields' dimensions, and all given ones, so that a later job finds every row of points."""
    lists = (*dimensions.values(), *given_dimensions(header.sizes))
    return list(dict.fromkeys(dimension for own in lists for dimension in own))


def create(
    path: str, header: Header, dimensions: Mapping[str, list[Dimension]], attrs: Sequence[Entry]
) -> dict[str, int]:
    """Write all but the values of the fields and coordinates. Give the byte where each starts."""
    with open_to_write(path, "w") as file:
        file.attrs.update(
            {SERIES: 2 if header.sizes else 1, **{entry.name: entry.data for entry in attrs}}
        )
        file[TIME] = header.time
        contents: dict[str, object] = {
            "lengths": header.lengths,
            "fields": [f._asdict() for f in header.fields],
        }
        contents |= {"coordinates": header.sizes} if header.sizes else {}
        file.create_group(GROUP).attrs["contents"] = json.dumps(contents)
        scales = {d: _scale(file, d) for d in all_dimensions(header, dimensions)}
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
        are_indices = dimension.length is None and dimension.given_axis is None
        scale = make_room(file, name, (size,), np.dtype("i8" if are_indices else "f8"))
    else:
        scale = file.create_dataset(name, (size,), "f4")  # Never written, so it takes no room.
    scale.make_scale(name if dimension.on_grid else f"{NO_VARIABLE}{size:10}")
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
        return Header(float(file[TIME][()]), lengths, fields, contents.get("coordinates", []))
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{file.filename} is damaged ({error}). Move it elsewhere.") from None


def _frozen(value: object) -> object:
    return tuple(value) if isinstance(value, list) else value


def field_called(file: File, name: str | None, by_dataset: bool = False) -> Field | None:
    """The field that was appended as `name`, or whose dataset has the absolute path `name`."""
    fields = read_header(file).fields
    return next((f for f in fields if name == (f"/{f.dataset}" if by_dataset else f.name)), None)


def dataset_of(file: File, field: Field) -> Dataset:
    dataset = file.get(field.dataset)
    found = getattr(dataset, "shape", None), getattr(dataset, "dtype", np.dtype(object))
    if (found[0], found[1].newbyteorder("=")) != (field.stored_shape, field.stored_dtype):
        raise ValueError(f"the field {field.name!r} in {file.filename} was removed or replaced.")
    return dataset


def read(dataset: Dataset, field: Field, box: Box, block: NDArray[np.generic]) -> None:
    """Fill `block` with `box` of the field, both with their axes in the dataset's order."""
    for part, place in raw.tiles(block, box):
        stored = np.asarray(dataset[_geometry.slices(place)], field.stored_dtype)
        part[...] = stored.view(field.carried_dtype).reshape(part.shape)


class FieldSource(Source):
    """A field, with the axes and the dtype that it had when it was appended."""

    def __init__(self, file: File, field: Field) -> None:
        self._stored, self._field = DatasetSource(dataset_of(file, field)), field
        self.seen, self.shape, self.dtype = self._stored.seen, field.shape, np.dtype(field.dtype)
        self.chunks = fortran_chunks(field.shape) if field.grid else None

    def take(self, ranges: Ranges) -> Values:
        field = self._field
        own = [ranges[axis] for axis in field.axes]
        parts = [range(2)] if self.dtype.kind == "c" else []
        values = self._stored.take(own + parts).view(field.carried_dtype)
        values = values.reshape(tuple(map(len, own))).transpose(np.argsort(field.axes))
        return values.astype(self.dtype, copy=False)
