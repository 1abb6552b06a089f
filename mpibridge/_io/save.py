"""Saving: into a new file beside the old one, which it replaces once it is whole and on disk."""

from __future__ import annotations

import contextlib
import errno
import os
import platform
import shutil
from collections.abc import Mapping

from .. import _device, _runtime
from .._array import DistArray, check_array
from .._runtime import Collective
from . import npy, raw
from .hdf5 import matlab, writing
from .hdf5.opening import recognises
from .hdf5.values import Entry, encode, leaves
from .load import Path
from .replacing import Replacement, flush
from .rounds import rounds
from .versions import ATTEMPTS

_CALL = "mpibridge.save"
_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")
_OTHER_FORMATS = frozenset(
    {".nc", ".nc3", ".nc4", ".cdf", ".netcdf", ".zarr", ".npz", ".mat", ".jld", ".jld2", ".bp"}
    | {".csv", ".tsv", ".txt", ".json", ".xlsx", ".parquet", ".feather", ".arrow"}
    | {".pkl", ".pickle", ".pt", ".pth", ".safetensors", ".fits", ".grib", ".grib2", ".nii"}
    | {".vtk", ".vti", ".vtr", ".vts", ".vtu", ".xdmf", ".xmf", ".tif", ".tiff", ".png"}
    | {".vtp", ".vtkhdf", ".pvd", ".cgns", ".exo", ".silo", ".h4", ".hdf4", ".n5", ".grb", ".mtx"}
    | {".jpg", ".jpeg", ".pdf", ".xls", ".xml", ".yaml", ".yml", ".toml", ".rds", ".sqlite"}
    | {".zip", ".tar", ".gz", ".bz2", ".xz", ".zst"}
)
"""Suffixes by which other programs would expect a format that is neither of ours."""


def save(path: Path, u: DistArray | Mapping[str, object], *, name: str | None = None) -> None:
    """Write an ordinary ``.npy`` or HDF5 file, each rank its own part. Collective.

    When the call returns, the file is on disk. After an error or a kill, the earlier file is whole.

    Parameters
    ----------
    path : path-like
        The file is HDF5 with the suffix ``.h5``, ``.hdf5``, ``.hdf`` or ``.he5``, or if there are
        names; else ``.npy``. No suffix is added. Another format's, such as ``.nc``, is refused,
        unless `name` adds to a file that is HDF5 already.
    u : DistArray or dict
        A dict of arrays and plain values is a checkpoint, which replaces the whole file in one
        step. Plain values are numbers, strings, bytes and arrays, and lists, tuples and dicts of
        them. They must be the same on every rank. Masked values and units are refused.
    name : str, optional
        The HDF5 dataset, ``"data"`` by default. If given, the file's other datasets are kept,
        even if another job adds them meanwhile. A dataset that is replaced keeps the attributes
        and dimension scales that still hold, so not NetCDF's packing.

    Examples
    --------
    >>> mb.save("run.h5", {"u": mb.ones(mb.slab((4, 3))), "t": 0.5})
    >>> float(mb.load("run.h5", name="t")), mb.load("run.h5", name="u").shape
    (0.5, (4, 3))
    """
    values = (
        u if isinstance(u, Mapping) else {"data" if name is None else name: check_array(u, "u")}
    )
    groups = [v.layout._group for v in leaves(values) if isinstance(v, DistArray)]
    group = groups[0] if groups else _runtime.group_of(_runtime.communicator(None))
    named = name is not None or isinstance(u, Mapping)
    with Collective(_CALL, group) as call:
        given = os.fsdecode(path)
        path, suffix = os.path.realpath(given), os.path.splitext(given.rstrip("/"))[1].lower()
        if named and suffix == ".npy":
            raise ValueError("a .npy file holds one array with no name. Use the suffix .h5.")
        if name is not None and isinstance(u, Mapping):
            raise ValueError("a dict brings its own names. Omit name=.")
        if any(other is not group for other in groups):
            raise ValueError("the arrays of a checkpoint must lie on one communicator.")
        hdf5 = named or suffix in _HDF5_SUFFIXES
        entries = encode(values, hdf5)
        call.notes.update(path=os.path.normpath(given), names=[e.name for e in entries], name=name)
        call.agree(**{f"the value of {e.name!r}": e.fingerprint() for e in entries})
        for _ in range(ATTEMPTS):
            if _attempt(group, path, suffix, entries, hdf5, adding=name is not None):
                return
    raise OSError(
        f"{name!r} was not saved, because others changed {given} during each of {ATTEMPTS} "
        "attempts. Give each job a file of its own."
    )


def _attempt(
    group: _runtime.Group, path: str, suffix: str, entries: list[Entry], hdf5: bool, adding: bool
) -> bool:
    """Make the new file and put it in place, unless the one that it adds to has changed."""
    with contextlib.ExitStack() as stack:
        begun = None
        with group.agreeing(_CALL):
            if group.rank == 0:
                new = stack.enter_context(contextlib.closing(Replacement(path)))
                begun = new.partial, _begin(new, suffix, entries, hdf5, adding)
        partial, offsets = group.allgather(begun)[0]
        write_arrays(group, _CALL, partial, entries, offsets)
        with group.agreeing(_CALL):
            done = group.rank == 0 and new.commit()
    return any(group.allgather(done))


def _begin(
    new: Replacement, suffix: str, entries: list[Entry], hdf5: bool, adding: bool
) -> dict[str, int]:
    """Write all but the arrays' data. Give the byte at which each starts."""
    arrays = [entry.data for entry in entries if isinstance(entry.data, DistArray)]
    check_room(new.path, entries)
    if adding and new.copy_earlier():
        with open(new.partial, "rb") as copy:
            if copy.read(len(matlab.MAGIC)) == matlab.MAGIC:
                raise ValueError(f"{new.path} is MATLAB's, which we only read. Save to a .h5 file.")
            if not recognises(copy):
                raise ValueError(f"{new.path} is no HDF5 file, so a dataset cannot be added to it.")
        return writing.add(new.partial, new.path, entries[0].name, arrays[0])
    if suffix in _OTHER_FORMATS:
        raise ValueError(
            f"the suffix {suffix} of {new.path} names a format that mpibridge.save does not write. "
            f"Use the suffix {'.h5' if hdf5 else '.npy or .h5'}."
        )
    if hdf5:
        return writing.create(new.partial, entries)
    with open(new.partial, "xb") as file:
        start = file.write(npy.header(arrays[0].shape, arrays[0].dtype))
        file.truncate(start + arrays[0].nbytes)
    return {"data": start}


def check_room(path: str, entries: list[Entry]) -> None:
    needed = sum(entry.data.nbytes for entry in entries if isinstance(entry.data, DistArray))
    disk = shutil.disk_usage(os.path.dirname(path))
    if disk.total and disk.free < needed:
        raise OSError(errno.ENOSPC, f"{needed} bytes are needed, and {disk.free} are free", path)


def write_arrays(
    group: _runtime.Group, call: str, partial: str, entries: list[Entry], offsets: Mapping[str, int]
) -> None:
    """Fill the room that was made for the distributed arrays, and flush the file. Collective."""
    with contextlib.ExitStack() as stack:
        with group.agreeing(call):
            if not os.path.exists(partial):
                raise OSError(
                    f"the nodes do not share the folder {os.path.dirname(partial)}: a file that "
                    f"rank 0 has made there is missing on {platform.node()}. Write to a file "
                    "system that all nodes have."
                )
            file = stack.enter_context(contextlib.closing(raw.Writer(partial)))
        for name, array, _ in entries:
            if not isinstance(array, DistArray):
                continue
            with _device.current(array.local):
                for pieces in rounds(array):
                    with group.agreeing(call):
                        for box, block in pieces:
                            file.write(offsets[name], array.shape, box, block)
        with group.agreeing(call):
            stack.close()
            flush(partial)
