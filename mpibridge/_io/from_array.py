"""Distributed arrays from other libraries' arrays, of which each rank slices its own part."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from .. import _device, _geometry, _runtime
from .._array import DistArray
from .._array.base import Outcome, check_dtype
from .._array.layout import Layout
from .._base.choices import Device, DeviceChoice
from .._device import Array
from .._geometry.boxes import Box, Shape
from .._runtime import Collective
from .hdf5.virtual import other_files
from .load import check_comm, communicator_for, layout_for
from .region import Index, Ranges, Region, Values, as_slices, fortran_chunks, take_by_boxes

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_CALL = "mpibridge.from_array"


class Sliceable(Protocol):
    """An array of any library."""

    @property
    def shape(self) -> Shape: ...

    def __getitem__(self, index: tuple[slice, ...], /) -> object: ...


class _Reader:
    """Plain arrays from a source, whose slices may be lazy, masked or of another dtype."""

    def __init__(self, source: Sliceable) -> None:
        if isinstance(source, DistArray):
            raise TypeError("source is a DistArray already. Index it, or use .redistribute.")
        if not all(hasattr(source, name) for name in ("shape", "__getitem__")):
            raise TypeError(
                f"source must have a shape and slicing, which a {type(source).__name__} "
                "lacks. Open a file with its own library and pass one variable, or pass "
                "numpy.asarray of a list. mpibridge.load takes the path of a file."
            )
        try:
            self.shape = tuple(map(operator.index, source.shape))
        except TypeError:
            raise TypeError(f"the shape of source is not known: it is {source.shape}.") from None
        self._source, self._takes_steps, self._own_ndim = source, True, len(self.shape)
        self._found: np.dtype[np.generic] | None = None
        if hasattr(source, "dtype"):
            elements = np.empty(0, source.dtype)
        else:  # A variable of scipy.io.netcdf_file tells its dtype only by its slices.
            elements = np.empty(0, self._fetch((slice(0, 0),) * len(self.shape)).dtype)
        self.dtype = check_dtype(elements.dtype).newbyteorder("=")
        self.shape += elements.shape[1:]  # HDF5 has elements that are arrays.
        self.chunks = _chunks(source, len(self.shape))
        if type(source).__module__.startswith("h5py.") and hasattr(source, "external"):
            other_files(source)  # Raises for missing data, which HDF5 would read as zeros.

    def take(self, ranges: Ranges) -> Values:
        index, sizes = as_slices(ranges), tuple(map(len, ranges))
        if not any(part.step for part in index):
            return self._plain(self._fetch(index), sizes)
        if self._takes_steps:
            values = None
            # Sources refuse steps in many ways. Any other failure comes again below.
            with contextlib.suppress(Exception):
                values = self._fetch(index)
            if values is not None and np.shape(values) == sizes:
                return self._plain(values, sizes)
            self._takes_steps = False
        return take_by_boxes(self._read, ranges, self.shape, max(self.dtype.itemsize, 1))

    def dtype_of_slices(self) -> np.dtype[np.generic]:
        """The dtype of an empty slice, which netCDF4 decodes like any other slice."""
        return self._read(((0, 0),) * len(self.shape)).dtype

    def _read(self, box: Box) -> Values:
        return self._plain(self._fetch(_geometry.slices(box)), _geometry.extent(box))

    def _fetch(self, index: tuple[slice, ...]) -> Array:
        own, inner = index[: self._own_ndim], index[self._own_ndim :]
        values: Any = _device.fetched(self._source[own])
        return values[(..., *inner)] if inner else values

    def _plain(self, fetched: Array, sizes: Shape) -> Values:
        if isinstance(fetched, np.ma.MaskedArray) and fetched.dtype.names is None:
            fetched = _unmasked(fetched)
        values: Values = _device.put(_device.admit(fetched), "cpu")
        if values.shape != sizes:
            raise ValueError(
                f"a slice of shape {sizes} was asked of source, which gave {values.shape}. "
                "Its slicing must work as NumPy's does."
            )
        dtype = check_dtype(values.dtype).newbyteorder("=")
        if self._found is not None and dtype != self._found:
            raise _mixed([self._found, dtype])
        self._found = dtype
        return values.astype(dtype, copy=False)


def _mixed(dtypes: list[np.dtype[np.generic]]) -> ValueError:
    names = " and ".join(sorted(set(map(str, dtypes))))
    return ValueError(f"source gives slices of the dtypes {names}, but must keep to one.")


def _unmasked(values: np.ma.MaskedArray[Shape, np.dtype[np.generic]]) -> Values:
    if not np.ma.getmask(values).any():
        return np.asarray(values)
    if values.dtype.kind not in "fc":
        raise ValueError(
            f"source has masked values, and its dtype {values.dtype} has no NaN to mark them. "
            "Read it through xarray to get floats. To get the fill values, pass .filled() of a "
            "masked array, or call set_auto_mask(False) on a netCDF4 variable."
        )
    return values.filled(np.nan)


def _chunks(source: Sliceable, ndim: int) -> Shape | None:
    """The shape of the parts that the source reads whole, as each library tells it."""
    if isinstance(source, np.ndarray):
        return fortran_chunks(source.shape) if np.isfortran(source) else None
    hints = [
        getattr(source, "chunksize", None),
        getattr(source, "chunks", None),
    ]  # dask; zarr, h5py
    if isinstance(encoding := getattr(source, "encoding", None), Mapping):  # xarray
        hints += [encoding.get("chunksizes"), encoding.get("chunks")]
    if callable(chunking := getattr(source, "chunking", None)):  # netCDF4
        hints.append(chunking())
    for hint in hints:
        fits = isinstance(hint, tuple | list) and len(hint) == ndim
        if fits and hint and all(isinstance(n, int) and n > 0 for n in hint):
            return tuple(hint)
    return None


def from_array(
    source: Sliceable,
    layout: Layout | None = None,
    *,
    region: Index | None = None,
    device: DeviceChoice | None = None,
    comm: Intracomm | None = None,
) -> Outcome:
    """Let each rank slice its own part from an array that all can read. Collective.

    Parameters
    ----------
    source : array-like
        Anything with ``shape`` and slicing, such as a ``numpy.memmap`` or a variable of h5py,
        zarr, netCDF4, SciPy or xarray. Every rank opens it for itself. Masked values become
        NaN, and raise ``ValueError`` if the dtype has none.
    layout : Layout, optional
        The layout of the result, so with the shape of `region`. By default a slab on axis 0.
    region : int, slice, Ellipsis or a tuple of them, optional
        The part to read, as in ``source[region]``. Steps may be negative, and `source` need not
        take any.
    device : {"cpu", "gpu", "auto"}, optional
        By default ``MPIBRIDGE_DEVICE``, or else ``"cpu"``.
    comm : mpi4py.MPI.Intracomm, optional
        By default the communicator of `layout`, or else the world.

    Returns
    -------
    DistArray
        A copy in C order and native byte order. Its dtype is that of the source's slices, so
        netCDF4's packed integers give floats. A region with no axes left gives a NumPy scalar.

    Examples
    --------
    >>> a = np.arange(12).reshape(3, 4)
    >>> mb.from_array(a, region=np.s_[1, ::-2]).gather(root=None)
    array([7, 5])
    """
    users = communicator_for(layout, comm)
    group = _runtime.group_of(users)
    with Collective(_CALL, group) as call:
        check_comm(comm, users)
        device, reader = _device.resolve(device), _Reader(source)
        chosen = Region(region, reader.shape)
        if layout is not None or chosen.shape:
            subject = "source" if region is None else "this region of source"
            layout = layout_for(subject, chosen.shape, layout, users)._in_c_order
        call.notes["the shape and dtype of source"] = reader.shape, reader.dtype
        call.agree(region=chosen.ranges, shape=chosen.shape, layout=layout, device=device)
        with group.agreeing(_CALL):
            box = () if layout is None else layout._box
            block = _block(reader, chosen, box, "cpu" if layout is None else device)
            seen = None if block is None else block.dtype
            if 0 in chosen.shape:
                seen = reader.dtype_of_slices()
        # A rank with an empty block has read nothing, and so has not seen the dtype.
        dtypes = [dtype for dtype in group.allgather(seen) if dtype is not None]
    if len(set(dtypes)) > 1:
        raise _mixed(dtypes)
    if block is None:
        block = _device.namespace(device).empty(_geometry.extent(box), dtypes[0])
    return block[()] if layout is None else DistArray._wrap(block, layout)


def _block(reader: _Reader, region: Region, box: Box, device: Device) -> Array | None:
    """This rank's values, or None if it has none."""
    block = None
    for place, values in region.pieces(box, reader.take, reader.dtype.itemsize, reader.chunks):
        if block is None:
            block = _device.namespace(device).empty(_geometry.extent(box), values.dtype)
        _device.assign(block[place], _device.put(values, device))
    return block
