"""Reading HDF5's datasets as h5py does, and the dicts, lists and tuples of a checkpoint."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from ... import _geometry
from ..._array import DistArray
from ..._geometry.boxes import Box
from ..nesting import MOST_REPEATS_IN_FILES, check_nesting
from ..region import Ranges, Values, as_slices
from ..source import Source
from ..versions import Seen
from .opening import h5py
from .values import decode, decode_group, kind_of
from .virtual import other_files, with_sources

if TYPE_CHECKING:
    from h5py import Dataset, File, Group


def held(file: File) -> Seen:
    return Seen.open(file.filename, file.id.get_vfd_handle())


def check_links(group: Group) -> None:
    """Raise if following all links from `group` would take too long, or for ever."""
    subject = f"{group.name!r} in {group.file.filename}"

    def subgroups(parent: Group) -> Iterator[Group]:
        try:
            yield from (item for item in parent.values() if isinstance(item, h5py().Group))
        except RuntimeError as error:  # HDF5 follows at most 16 links in a row.
            raise ValueError(f"{subject} has links that lead nowhere: {error}") from None

    check_nesting(
        subject, group, subgroups, lambda g: g.id, MOST_REPEATS_IN_FILES, lambda g: 1 + len(g)
    )


class ContainerSource(Source):
    """A group that stands for a dict, a list or a tuple, and whose links have been checked."""

    def __init__(self, group: Group) -> None:
        self._group, self.seen = group, [held(group.file)]

    def take(self, ranges: Ranges) -> Values:
        raise TypeError(f"{self._group.name!r} in {self._group.file.filename} is no array.")

    def value(self, distributed: Callable[[Source], DistArray]) -> object:
        members = {}
        for name in self._group:
            item = self._group[name]
            reader = DatasetSource if isinstance(item, h5py().Dataset) else ContainerSource
            members[name] = reader(item).value(distributed)
        return decode_group(members, kind_of(self._group))


class DatasetSource(Source):
    """A dataset. If its elements are arrays, their axes come after the dataset's own."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._kind = dataset, kind_of(dataset)
        self._subject = f"{dataset.name!r} in {dataset.file.filename}"
        self._text = h5py().check_string_dtype(dataset.dtype)
        if dataset.shape is None or (dataset.dtype.hasobject and not self._text):
            raise ValueError(f"{self._subject} holds objects or nothing, and no plain array.")
        elements = np.empty(0, dataset.dtype)
        self.dtype = elements.dtype.newbyteorder("=")
        if self._kind in (None, "ndarray") and not self.dtype.hasobject:
            self.shape = dataset.shape + elements.shape[1:]
            self.chunks = (dataset.chunks or (1,) * dataset.ndim) + elements.shape[1:]
        # HDF5 opens the other files by name, as late as it can.
        self.seen = [held(dataset.file), *map(Seen.closed, other_files(dataset))]

    def take(self, ranges: Ranges) -> Values:
        index, own = as_slices(ranges), self._dataset.ndim
        with self._explaining():
            values = np.asarray(self._dataset[index[:own]], self.dtype)
        return values[(slice(None),) * own + index[own:]] if index else values

    def read(self, box: Box, block: Values) -> None:
        needs_no_copy = block.dtype == self._dataset.dtype and block.flags.c_contiguous
        if block.size and block.ndim and needs_no_copy:
            with self._explaining():  # Each chunk is unpacked only once.
                self._dataset.read_direct(block, _geometry.slices(box))
        else:
            super().read(box, block)

    def value(self, distributed: Callable[[Source], DistArray]) -> object:
        if self.shape and self._kind is None:
            return distributed(self)
        with self._explaining():
            data = np.asarray(self._dataset[...], self.dtype)
        self.check_unchanged()
        return decode(data, self._kind, self._text and self._text.encoding)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        """For a missing filter, HDF5's own error speaks only of a folder of plugins."""
        try:
            yield
        except OSError as error:
            for dataset in with_sources(self._dataset):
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
