"""Finding a value in an HDF5 file, and the reader for the program that stored it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from . import netcdf, pencil_arrays
from .hdf5 import matlab, netcdf_marks
from .hdf5 import snapshot as snapshot_file
from .hdf5.opening import PENCIL_ARRAYS, SERIES, h5py, open_to_read
from .hdf5.reading import ContainerSource, DatasetSource, check_links, held
from .hdf5.values import CONTAINERS, kind_of
from .nesting import DEEPEST, too_deep
from .source import Source, not_found

if TYPE_CHECKING:
    from h5py import Dataset, File, Group


@contextlib.contextmanager
def opened(path: str, name: str | None) -> Iterator[Source]:
    """The value called `name` in the file, or the only value."""
    with open_to_read(path) as file, contextlib.ExitStack() as stack:
        if SERIES in file.attrs and name is None:
            name = _only(
                path, iter([field.name for field in snapshot_file.read_header(file).fields])
            )
        if SERIES in file.attrs and (field := snapshot_file.field_called(file, name)):
            yield snapshot_file.FieldSource(file, field)
            return
        item = _item(file, path, _only(path, _names(file)) if name is None else name)
        stack.callback(item.file.close)  # An external link leads into another file.
        if source := _source(item):
            source.seen.append(held(file))
            yield source
            return
        check_links(item.file)  # netCDF4 follows every link of a file that it opens.
        path, name = item.file.filename, netcdf_marks.variable_name(item.name)
        stored = netcdf.Stored(item.shape, item.dtype)
    # Where both libraries use one HDF5, a file cannot be open in both at once.
    with netcdf.opened(path, name, stored) as variable:
        yield variable


def _source(item: Dataset | Group) -> Source | None:
    """The reader of `item`, or None if that is netCDF4."""
    if matlab.class_of(item):
        return matlab.MatlabSource(item)
    if not isinstance(item, h5py().Dataset):
        check_links(item)
        return ContainerSource(item)
    if SERIES in item.file.attrs:
        field = snapshot_file.field_called(item.file, item.name, by_dataset=True)
        return snapshot_file.FieldSource(item.file, field) if field else DatasetSource(item)
    if PENCIL_ARRAYS.issubset(item.attrs):
        return pencil_arrays.hdf5_source(item)
    source = DatasetSource(item)  # Raises for missing data, which netCDF4 would read as zeros.
    return None if netcdf_marks.needs_decoding(item) else source


def _only(path: str, names: Iterator[str]) -> str:
    first = list(itertools.islice(names, 2))
    if len(first) != 1:
        raise not_found(path, None, itertools.chain(first, names))
    return first[0]


def _item(file: File, path: str, name: str) -> Dataset | Group:
    try:
        item = file.get(netcdf_marks.dataset_name(file, name))
    except RuntimeError as error:  # HDF5 follows at most 16 links in a row.
        raise ValueError(f"the links to {name!r} in {path} lead nowhere: {error}") from None
    if item is not None and (_is_value(item) or matlab.class_of(item)):
        return item
    if item is None and isinstance(link := file.get(name, getlink=True), h5py().ExternalLink):
        raise ValueError(
            f"{path} has no dataset {name!r}: it links to {link.path!r} in {link.filename}, "
            "which gives none."
        )
    raise not_found(path, name, _names(file))


def _is_value(item: Dataset | Group) -> bool:
    if isinstance(item, h5py().Group):
        is_container = kind_of(item) in CONTAINERS
        return is_container or matlab.class_of(item) not in (None, "struct")
    return isinstance(item, h5py().Dataset) and not netcdf_marks.is_bare_dimension(item)


def _names(file: File) -> Iterator[str]:
    """The names of the file's values, one for each. A dict counts as one value."""
    h5, visited = h5py(), {file["/"].id}

    def within(group: Group, prefix: str) -> Iterator[str]:
        if prefix.count("/") > DEEPEST:
            raise too_deep(file.filename)
        for name in group:
            is_own = isinstance(group.get(name, getlink=True), h5.HardLink)
            if not is_own or name in matlab.PRIVATE_GROUPS or (item := group[name]).id in visited:
                continue
            visited.add(item.id)
            if _is_value(item):
                yield netcdf_marks.variable_name(prefix + name)
            elif isinstance(item, h5.Group):
                yield from within(item, f"{prefix}{name}/")

    return within(file, "")
