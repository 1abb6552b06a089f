"""Loading."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _device, _runtime
from .._array import DistArray
from .._array.layout import Layout, check_layout
from .._base.choices import Device, DeviceChoice
from .._device import Array
from .._geometry.boxes import Box, Partition, Shape
from .._runtime import Collective
from . import contents, netcdf, netcdf3, npy, pencil_arrays, raw
from .hdf5.opening import recognises
from .region import Index, Region, Values
from .source import Source
from .versions import ATTEMPTS, Seen, disputed

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

Path = str | os.PathLike[str]

_CALL = "mpibridge.load"
_OTHER_FORMATS = (
    "For zarr, .npz, MATLAB before v7.3 or raw data, open the variable with its own library or "
    "numpy.memmap, and pass it to mpibridge.from_array."
)


@contextlib.contextmanager
def open_source(path: str, name: str | None = None) -> Iterator[Source]:
    """The source, by the content and not the suffix. It survives a save over the file."""
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, f"this is a folder. {_OTHER_FORMATS}", path)
    with open(path, "rb") as file:
        start = file.read(len(npy.MAGIC))
        if start == npy.MAGIC:
            if name is not None:
                raise ValueError(
                    f"{path} is a .npy file, which has no dataset {name!r}. Omit name=."
                )
            yield npy.NpySource(path, file)
            return
        is_netcdf3 = start.startswith(netcdf3.MAGICS)
        if not is_netcdf3 and not recognises(file):
            if source := pencil_arrays.raw_source(path, file, name):
                yield source
                return
            raise ValueError(
                f"{path} is neither .npy, HDF5 nor NetCDF: it starts with {start!r}. "
                f"{_OTHER_FORMATS}"
            )
    with (netcdf if is_netcdf3 else contents).opened(path, name) as source:
        yield source


@contextlib.contextmanager
def open_together(
    group: _runtime.Group,
    call: str,
    paths: Sequence[str],
    name: str | None = None,
    others: Callable[[], list[Seen]] = list,
) -> Iterator[tuple[list[Source], list[Seen]]]:
    """This rank's `paths`, each in the same version as on the other ranks. Collective.

    `others` looks at more files, whose versions have to be the same too but which are not opened.
    """
    for _ in range(ATTEMPTS):
        with contextlib.ExitStack() as stack:
            with group.lock:
                with group.agreeing(call):
                    sources = [stack.enter_context(open_source(path, name)) for path in paths]
                    unopened = others()
                seen = unopened + [file for source in sources for file in source.seen]
                path = disputed(group, seen)
            if path is None:
                yield sources, unopened
                return
    raise OSError(f"{path} changed each of the {ATTEMPTS} times that the ranks opened it.")


def read_onto_device(read: Callable[[Box, Values], None], box: Box, block: Array) -> None:
    """Fill `block`, on any device, by a function that reads into the host's memory."""
    if isinstance(block, np.ndarray):
        read(box, block)
    else:
        for part, place in raw.tiles(block, box):
            read(place, host := np.empty(part.shape, part.dtype))
            _device.assign(part, _device.put(host, "gpu"))


def fill(block: Array, source: Source, box: Box, region: Region | None = None) -> None:
    """Read `box` of the source, or of its `region`, into `block`."""
    if region is None:
        read_onto_device(source.read, box, block)
    else:
        for place, values in region.pieces(box, source.take, block.itemsize, source.chunks):
            _device.assign(block[place], _device.put(values, _device.of(block) or "cpu"))
    source.check_unchanged()


def communicator_for(layout: Layout | None, comm: Intracomm | None) -> Intracomm:
    return _runtime.communicator(comm) if layout is None else check_layout(layout).comm


def check_comm(given: Intracomm | None, used: Intracomm) -> None:
    if given is not None and given != used:
        raise ValueError("comm is not the communicator of the layout. Give only one of them.")


def layout_for(
    subject: str, shape: Shape, layout: Layout | None, comm: Intracomm, axis: int = 0
) -> Layout:
    """The layout that was asked for, or else a slab. No ranks communicate."""
    if layout is None:
        group = _runtime.group_of(comm)
        return Layout(Partition.even(shape, (group.size,), [axis]), comm, group)
    if layout.shape != shape:
        raise ValueError(f"{subject} has shape {shape}, but the layout has {layout.shape}.")
    return layout


def load(
    path: Path,
    layout: Layout | None = None,
    *,
    name: str | None = None,
    region: Index | None = None,
    device: DeviceChoice | None = None,
    comm: Intracomm | None = None,
) -> Any:
    """Read an array from a ``.npy``, HDF5, NetCDF or MATLAB v7.3 file. Collective.

    Each rank reads its own part, and all read one version of the file, even if another job saves
    over it meanwhile. A NetCDF variable has netCDF4's values, with NaN where netCDF4 masks. A
    MATLAB array has MATLAB's shape, and the field of a snapshot is as it was appended. What either
    driver of PencilArrays.jl has written has the axes that it had in Julia.

    Parameters
    ----------
    path : path-like
        The format is told from the content. Nothing is ever unpickled.
    layout : Layout, optional
        The layout of the result, so with the shape of `region`. By default a slab on axis 0.
    name : str, optional
        The dataset, variable, field or checkpoint's key. A file that holds only one needs none.
    region : int, slice, Ellipsis or a tuple of them, optional
        The part of the array to read, as in ``array[region]``. Steps may be negative.
    device : {"cpu", "gpu", "auto"}, optional
        By default ``MPIBRIDGE_DEVICE``, or else ``"cpu"``.
    comm : mpi4py.MPI.Intracomm, optional
        By default the communicator of `layout`, or else the world.

    Returns
    -------
    DistArray
        In C order and native byte order. Data with no dimensions gives a plain value, and a
        checkpoint's dicts and lists of strings come back as such.

    Examples
    --------
    >>> mb.save("u.npy", mb.scatter([[1, 2, 3], [4, 5, 6]], mb.slab((2, 3))))
    >>> mb.load("u.npy", region=np.s_[-1, ::2]).gather(root=None)
    array([4, 6])
    """
    users = communicator_for(layout, comm)
    group = _runtime.group_of(users)
    with Collective(_CALL, group) as call:
        check_comm(comm, users)
        path, device = os.fsdecode(path), _device.resolve(device)
        call.agree()
        with open_together(group, _CALL, [path], name) as ([source], _):
            read = functools.partial(_read, path, source, region, layout, users, device)
            is_masked = False
            with group.agreeing(_CALL) as notes:
                notes.update(path=os.path.normpath(path), name=name, layout=layout, device=device)
                notes["what the file holds"] = source.shape, source.dtype, type(source).__name__
                if region is not None:
                    if not source.shape:
                        raise ValueError(f"what is loaded from {path} is no array. Omit region=.")
                    chosen = Region(region, source.shape)
                    notes.update(region=chosen.ranges, shape=chosen.shape)
                try:
                    result = read()
                except netcdf.MaskedIntegers:
                    is_masked = True
            if isinstance(source, netcdf.NetcdfSource) and any(group.allgather(is_masked)):
                source.dtype = np.dtype(float)  # Integers have no NaN, so all ranks read again.
                with group.agreeing(_CALL):
                    result = read()
    return result


def _read(
    path: str,
    source: Source,
    region: Index | None,
    layout: Layout | None,
    comm: Intracomm,
    device: Device,
) -> object:
    """The source's value, or its `region`, with no communication."""
    if region is None:
        return source.value(functools.partial(_distributed, path, layout, comm, device))
    chosen = Region(region, source.shape)
    if chosen.shape or layout is not None:
        return _distributed(f"this region of {path}", layout, comm, device, source, chosen)
    fill(scalar := np.empty((), source.dtype), source, (), chosen)
    return scalar[()]


def _distributed(
    subject: str,
    layout: Layout | None,
    comm: Intracomm,
    device: Device,
    source: Source,
    region: Region | None = None,
) -> DistArray:
    """Read this rank's block, with no communication."""
    layout = layout_for(subject, (region or source).shape, layout, comm)
    block = _device.namespace(device).empty(layout.local_shape, source.dtype)
    fill(block, source, layout._box, region)
    return DistArray._wrap(block, layout)
