"""Reading HDF5."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _boxes
from .._array import DistArray
from .._boxes import Box, Shape
from . import _raw, _values
from ._hdf5 import SERIES, h5py, open_to_read
from ._region import Ranges, Values, as_slices
from ._versions import Seen
from ._virtual import with_sources

if TYPE_CHECKING:
    from h5py import Dataset, File, Group

_NEUTRAL = {"scale_factor": 1, "add_offset": 0, "_FillValue": np.nan, "missing_value": np.nan}
"""The attributes by which NetCDF's readers change values, each with the value that changes none."""


@contextlib.contextmanager
def opened(path: str, name: str | None) -> Iterator[Source]:
    """The value called `name` in the file, or its only one."""
    with open_to_read(path) as file:
        item = None if name is None else file.get(name)
        if item is None or not _is_value(item):
            names = _names(file)
            if name is not None or len(names) != 1:
                wanted = "needs name=" if name is None else f"has no dataset {name!r}"
                link = None if name is None else file.get(name, getlink=True)
                if isinstance(link, h5py().ExternalLink):
                    wanted += f": it links to {link.path!r} in {link.filename}, which gives none"
                raise ValueError(f"{path} {wanted}. Its datasets are {names}.")
            item = file[names[0]]
        source = Source(item)
        source.seen.append(held(file))  # An external link leads out of it.
        try:
            yield source
        finally:
            item.file.close()


def held(file: File) -> Seen:
    return Seen.open(file.filename, file.id.get_vfd_handle())


def _is_value(item: Dataset | Group) -> bool:
    if isinstance(item, h5py().Group):
        return _values.kind_of(item) in _values.CONTAINERS
    return isinstance(item, h5py().Dataset)


def _names(file: File) -> list[str]:
    """The names of the file's values. A dict counts as one."""
    names: list[str] = []

    def visit(name: str, item: Dataset | Group) -> None:
        # A group is visited just before its members.
        if _is_value(item) and not (names and name.startswith(f"{names[-1]}/")):
            names.append(name)

    file.visititems(visit)
    return names


def packing(attrs: Mapping[str, ArrayLike]) -> list[str]:
    """The attributes that make the stored numbers mean something else to NetCDF's readers."""

    def is_neutral(name: str) -> bool:
        value = np.ravel(attrs[name])
        return value.dtype.kind in "iuf" and np.array_equal(value, [_NEUTRAL[name]], equal_nan=True)

    return [name for name in _NEUTRAL if name in attrs and not is_neutral(name)]


def packing_caveat(subject: str, attrs: Mapping[str, ArrayLike]) -> str | None:
    if not (names := packing(attrs)):
        return None
    return (
        f"{subject} has NetCDF's {' and '.join(names)}, which mpibridge does not apply: you get "
        "the numbers as they are stored. Apply those yourself, or give mpibridge.from_array the "
        "variable as netCDF4 or xarray opens it."
    )


class Source:
    """An array or another value in an open HDF5 file. Only an array has a `shape` with axes."""

    def __init__(self, item: Dataset | Group) -> None:
        self._item, self._kind = item, _values.kind_of(item)
        self._subject = f"{item.name!r} in {item.file.filename}"
        self.shape: Shape = ()
        self.dtype: np.dtype[np.generic] = np.dtype(object)
        self.seen = [held(item.file)]
        self.caveat: str | None = None
        self.chunks: Shape | None = getattr(item, "chunks", None)
        if not isinstance(item, h5py().Dataset):
            return
        self.dtype = item.dtype.newbyteorder("=")
        self._text = h5py().check_string_dtype(item.dtype)
        if item.shape is None or self.dtype.subdtype or (self.dtype.hasobject and not self._text):
            raise ValueError(f"{self._subject} holds objects or nothing, and no plain array.")
        if self._kind in (None, "ndarray") and not self.dtype.hasobject:
            self.shape = item.shape
        # HDF5 opens a virtual dataset's sources by name, as late as it can.
        paths = {dataset.file.filename for dataset in with_sources(item)} - {item.file.filename}
        self.seen += map(Seen.closed, sorted(paths))
        self.caveat = packing_caveat(self._subject, item.attrs)
        if item.ndim > 1 and SERIES in item.file.attrs:
            self.caveat = (
                f"{self._subject} is a field of a series, and you get it as it is stored, with the "
                "grid's axes reversed. Use mpibridge.Series(folder).load to get what was appended."
            )

    def take(self, ranges: Ranges) -> Values:
        with self._explaining():
            return np.asarray(self._item[as_slices(ranges)], self.dtype)

    def read(self, box: Box, block: NDArray[np.generic]) -> None:
        dataset = self._item
        with self._explaining():
            if (
                block.size
                and block.ndim
                and block.dtype == dataset.dtype
                and block.flags.c_contiguous
            ):
                dataset.read_direct(block, _boxes.slices(box))  # Each chunk is unpacked only once.
                return
            for part, place in _raw.tiles(block, box):
                part[...] = dataset[_boxes.slices(place)]

    def value(self, distributed: Callable[[Source], DistArray]) -> object:
        """What was saved. `distributed` reads the arrays that are not plain ones."""
        if self.shape and self._kind is None:
            return distributed(self)
        if not isinstance(self._item, h5py().Dataset):
            members = {name: Source(self._item[name]).value(distributed) for name in self._item}
            return _values.decode_group(members, self._kind)
        with self._explaining():
            data = np.asarray(self._item[...], self.dtype)
        for file in self.seen:
            file.check_unchanged()
        return _values.decode(data, self._kind, self._text and self._text.encoding)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        """For a missing filter, HDF5's own error speaks only of a folder of plugins."""
        try:
            yield
        except OSError as error:
            for dataset in with_sources(self._item):
                pipeline = dataset.id.get_create_plist()
                for number, _, _, label in map(pipeline.get_filter, range(pipeline.get_nfilters())):
                    if not h5py().h5z.filter_avail(number):
                        raise OSError(
                            f"cannot read {self._subject}: this HDF5 lacks its compression filter "
                            f"{number} {label.decode(errors='replace')!r}. Import hdf5plugin "
                            "first, or set HDF5_PLUGIN_PATH."
                        ) from None
            message = f"cannot read {self._subject} (HDF5 says: {error})"
            raise (OSError(error.errno, message) if error.errno else OSError(message)) from None
