"""The files of PencilArrays.jl's two drivers, which store an array as it lies in Julia's memory.

Both record the permutation, so a load gives the indices that the array had in Julia, less one.
"""

from __future__ import annotations

import io
import itertools
import json
import math
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from .. import _geometry
from .._geometry.boxes import Box, Shape
from . import raw
from .hdf5.opening import h5py
from .hdf5.reading import DatasetSource
from .region import Ranges, Values, take_by_boxes
from .source import Source, not_found
from .versions import Seen

if TYPE_CHECKING:
    from h5py import Dataset

_LONGEST_JSON = 2**26
_DTYPES = {
    "Bool": "?",
    **{f"Float{bits}": f"f{bits // 8}" for bits in (16, 32, 64)},
    **{f"Int{bits}": f"i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"UInt{bits}": f"u{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"ComplexF{bits}": f"c{bits // 4}" for bits in (32, 64)},
    **{f"Complex{{Float{bits}}}": f"c{bits // 4}" for bits in (32, 64)},
}


class PermutedSource(Source):
    """A stored array with its axes put back. Its axis ``i`` is the result's ``axes[i]``."""

    def __init__(self, stored: Source, axes: Shape, dtype: np.dtype[np.generic]) -> None:
        self._stored, self._axes, self._back = stored, axes, np.argsort(axes).tolist()
        self.seen, self.dtype = stored.seen, dtype
        self.shape = tuple(stored.shape[axis] for axis in self._back)
        chunks = stored.chunks or (1,) * len(axes)
        if max(chunks, default=1) == 1:  # The data is contiguous, so whole planes are best.
            chunks = (1, *stored.shape[1:])
        self.chunks = tuple(chunks[axis] for axis in self._back)

    def take(self, ranges: Ranges) -> Values:
        values = self._stored.take([ranges[axis] for axis in self._axes])
        return values.transpose(self._back).astype(self.dtype, copy=False)


def _integers(values: object) -> Shape:
    if not isinstance(values, list) or not all(type(n) is int and n >= 0 for n in values):
        raise ValueError(f"{values!r} is no list of counts")
    return tuple(values)


def _stored_axes(permutation: object, ndim: int) -> Shape:
    """The array's axis for each of the file's, from the slowest to the fastest.

    With no permutation, the drivers record null or false. Further axes keep their places.
    """
    order = [n - 1 for n in _integers(permutation)] if isinstance(permutation, list) else []
    order += range(len(order), ndim)
    if sorted(order) != list(range(ndim)):
        raise ValueError(f"{permutation} is no permutation of {ndim} axes")
    return tuple(reversed(order))


def hdf5_source(dataset: Dataset) -> Source:
    """The reader of a dataset that has PencilArrays' attributes."""
    stored = DatasetSource(dataset)
    try:
        axes = _stored_axes(np.asarray(dataset.attrs["permutation"]).tolist(), len(stored.shape))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{dataset.name!r} in {dataset.file.filename} is damaged: {error}."
        ) from None
    is_bool = dataset.id.get_type().get_class() == h5py().h5t.BITFIELD and stored.dtype == "u1"
    if axes == tuple(sorted(axes)) and not is_bool:
        return stored
    return PermutedSource(stored, axes, np.dtype(bool) if is_bool else stored.dtype)


def raw_source(path: str, file: io.BufferedReader, name: str | None) -> Source | None:
    """The reader of a file from the MPI-IO driver, if its JSON file lies beside it."""
    described = Seen.closed(f"{path}.json")
    if not os.path.isfile(described.path) or os.path.getsize(described.path) > _LONGEST_JSON:
        return None
    try:
        with open(described.path, "rb") as text:
            contents = json.load(text)
        if contents["driver"]["type"] != "MPIIODriver":
            return None
        entries = dict(contents["datasets"])
    except (KeyError, RecursionError, TypeError, ValueError):
        return None
    if name is None and len(entries) == 1:
        (name,) = entries
    if name not in entries:
        raise not_found(path, name, entries)
    try:
        stored = _RawSource(file, entries[name])
    except (IndexError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"cannot read {name!r} in {path} by {described.path}: {error}.") from None
    stored.seen = [Seen.open(path, file.fileno()), described]
    return PermutedSource(stored, stored.axes, stored.dtype)


class _RawSource(Source):
    """An array in the file's own order. With ``chunks``, each writer's block lies by itself."""

    def __init__(self, file: io.BufferedReader, entry: Mapping[str, object]) -> None:
        if (code := _DTYPES.get(str(entry["element_type"]))) is None:
            raise ValueError(f"NumPy has no dtype for {entry['element_type']}")
        self._file, self.dtype = file, np.dtype(code)
        self._stored = self.dtype.newbyteorder("<" if entry.get("little_endian", True) else ">")
        self.shape = _integers(entry["dims_memory"])[::-1]
        (self._offset,) = _integers([entry["offset_bytes"]])
        self.axes = _stored_axes(entry["permutation"], len(self.shape))
        needed = self._offset + math.prod(self.shape) * self.dtype.itemsize
        if needed > (size := file.seek(0, io.SEEK_END)):
            raise ValueError(f"the file is cut off: it needs {needed} bytes, not {size}")
        self._splits = self._splits_of(entry) if entry["chunks"] else {}
        """The number of parts of each split axis. The first varies most slowly in the file."""

    def _splits_of(self, entry: Mapping[str, object]) -> dict[int, int]:
        """The arrays of a collection follow each other, each with its blocks in Fortran order."""
        dims, grid = _integers(entry["decomposed_dims"]), _integers(entry["process_dims"])
        if 0 in grid or len(set(dims)) != len(grid):
            raise ValueError(f"{grid} is no process grid for the dimensions {dims}")
        if math.prod(grid) == 1:
            return {}
        splits = dict(enumerate(self.shape[: _collection_ndim(entry, self.shape[::-1], max(dims))]))
        slowest_first = reversed(list(zip(dims, grid, strict=True)))
        return splits | {self.axes.index(dim - 1): parts for dim, parts in slowest_first}

    def take(self, ranges: Ranges) -> Values:
        return take_by_boxes(self._read_box, ranges, self.shape, self.dtype.itemsize)

    def _read_box(self, box: Box) -> Values:
        values = np.empty(_geometry.extent(box), self.dtype)
        parts = [_parts(self.shape[axis], p, *box[axis]) for axis, p in self._splits.items()]
        for cuts in itertools.product(*parts):
            block, before = _geometry.whole(self.shape), 0
            for axis, cut in zip(self._splits, cuts, strict=True):
                before += _geometry.volume(block) // self.shape[axis] * cut[0]
                block = (*block[:axis], cut, *block[axis + 1 :])
            if common := _geometry.intersect(box, block):
                offset, shape = self._offset + before * self.dtype.itemsize, _geometry.extent(block)
                target = values[_geometry.slices(_geometry.relative(common, box))]
                within = _geometry.relative(common, block)
                raw.read(self._file, offset, shape, self._stored, within, target)
        return values


def _collection_ndim(entry: Mapping[str, object], dims: Shape, last_split: int) -> int:
    """How many of `dims` follow the array's own. Only a permutation records that."""
    if isinstance(permutation := entry["permutation"], list):
        return len(dims) - len(permutation)
    extra = _integers(entry["extra_dims"])
    ends = [
        n + len(extra) for n in range(last_split, len(dims) + 1) if dims[n:][: len(extra)] == extra
    ]
    if len({math.prod(dims[end:]) for end in ends}) != 1:
        raise ValueError(
            "it is in chunks, and does not say whether it is one array or a tuple of them. "
            "Read it in Julia, and write it without chunks"
        )
    return len(dims) - ends[0]


def _parts(length: int, parts: int, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """The parts of the split rule that hold any index from `start` to `stop`."""
    while start < stop:
        part = ((start + 1) * parts - 1) // length
        yield length * part // parts, (start := length * (part + 1) // parts)
