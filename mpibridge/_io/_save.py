"""Saving: into a new file beside the old one, which it replaces once it is whole and on disk."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import _boxes, _device, _runtime
from .._array import DistArray, check_array
from . import _hdf5, _npy, _raw
from ._load import Path

_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")


def save(path: Path, u: DistArray | Mapping[str, Any], *, name: str | None = None) -> None:
    """Write an ordinary ``.npy`` or HDF5 file, each rank its own part. Collective.

    When it returns, the file is on disk. If it fails or is killed, the earlier file is whole.

    Parameters
    ----------
    path : path-like
        It is HDF5 if it ends in ``.h5``, ``.hdf5``, ``.hdf`` or ``.he5``, or if there are names;
        else ``.npy``. No suffix is added.
    u : DistArray or dict
        A dict of arrays and plain values is a checkpoint, which replaces the whole file in one
        step. Plain values must be the same on every rank.
    name : str, optional
        The HDF5 dataset, ``"data"`` by default. If given, the file's other datasets are kept.

    Examples
    --------
    >>> mb.save("run.h5", {"u": mb.ones(mb.slab((4, 3))), "t": 0.5})
    >>> float(mb.load("run.h5", name="t")), mb.load("run.h5", name="u").shape
    (0.5, (4, 3))
    """
    values = (
        dict(u)
        if isinstance(u, Mapping)
        else {"data" if name is None else name: check_array(u, "u")}
    )
    arrays = {key: value for key, value in values.items() if isinstance(value, DistArray)}
    groups = [array.layout._group for array in arrays.values()]
    group = groups[0] if groups else _runtime.group_of(_runtime.communicator(None))
    with group.agreeing("mpibridge.save") as notes:
        given = os.fsdecode(path)
        path, suffix = os.path.realpath(given), os.path.splitext(given)[1].lower()
        named = name is not None or isinstance(u, Mapping)
        if named and suffix == ".npy":
            raise ValueError("a .npy file holds one array with no name. Use the suffix .h5.")
        if name is not None and isinstance(u, Mapping):
            raise ValueError("a dict brings its own names. Omit name=.")
        if not all(isinstance(key, str) and key for key in values):
            raise TypeError(f"names must be strings that are not empty, but are {list(values)}.")
        if any(other is not group for other in groups):
            raise ValueError("the arrays of a checkpoint must lie on one communicator.")
        hdf5 = named or suffix in _HDF5_SUFFIXES
        parallel = hdf5 and _hdf5.h5py().get_config().mpi
        notes.update(path=os.path.normpath(given), names=list(values), name=name, parallel=parallel)
        for key, value in values.items():
            if key in arrays:
                check_array(value, repr(key))
            else:
                notes[f"the value of {key!r}"] = _fingerprint(key, value)
        notes["the arrays"] = {key: (array.layout, array.dtype) for key, array in arrays.items()}
    partial = os.path.join(
        os.path.dirname(path), f".{os.path.basename(path)[:50]}.{os.urandom(4).hex()}.partial"
    )
    offsets: Mapping[str, int | None] = {}
    try:
        with group.agreeing("mpibridge.save"):
            if group.rank == 0:
                offsets = _begin(path, partial, values, hdf5, keep=name is not None)
        partial, offsets = group.allgather((partial, offsets) if group.rank == 0 else None)[0]
        with group.agreeing("mpibridge.save"):
            os.stat(partial)  # Before any rank enters parallel HDF5: do all share this folder?
        with group.agreeing("mpibridge.save"):
            if parallel:
                _write_through_hdf5(partial, arrays, group)
            else:
                for key, array in arrays.items():
                    if _writes(array):
                        _raw.write(
                            partial, offsets[key] or 0, array.shape, array.layout._box, array.local
                        )
            _flush(partial)
        with group.agreeing("mpibridge.save"):
            if group.rank == 0:
                with contextlib.suppress(FileNotFoundError):
                    shutil.copymode(path, partial)
                os.replace(partial, path)
                _flush(os.path.dirname(path))
    finally:
        if group.rank == 0:
            with contextlib.suppress(OSError):
                os.unlink(partial)


def _fingerprint(name: str, value: Any) -> str:
    """Only rank 0 writes a plain value, so one that differs between ranks would be lost."""
    plain = _device.put(value, "cpu")
    if plain.dtype.hasobject:
        raise TypeError(
            f"{name!r} is a {type(value).__name__}, but must be an array, a number or a string."
        )
    return (
        f"shape {plain.shape}, checksum {zlib.crc32(plain.tobytes())}"
        if plain.ndim
        else repr(plain.item())
    )


def _begin(
    path: str, partial: str, values: Mapping[str, Any], hdf5: bool, keep: bool
) -> Mapping[str, int | None]:
    """Make the new file, with all but the arrays' data. Give the byte at which each starts."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(f"{path} exists, and is no regular file.")
    needed = sum(v.size * v.dtype.itemsize for v in values.values() if isinstance(v, DistArray))
    disk = shutil.disk_usage(os.path.dirname(path))
    if disk.total and disk.free < needed:
        raise OSError(errno.ENOSPC, f"{needed} bytes are needed, and {disk.free} are free", path)
    if not hdf5:
        (array,) = values.values()
        with open(partial, "xb") as file:
            start = file.write(_npy.header(array.shape, array.dtype))
            file.truncate(start + needed)
        return {"data": start}
    keep = keep and os.path.exists(path) and os.path.getsize(path) > 0
    if keep:
        if not _hdf5.recognises(path):
            raise ValueError(f"{path} is no HDF5 file, so a dataset cannot be added to it.")
        shutil.copyfile(path, partial)
    plain = {k: _device.put(v, "cpu") if _device.of(v) else v for k, v in values.items()}
    return _hdf5.lay_out(partial, plain, keep)


def _writes(u: DistArray) -> bool:
    return u.local.size > 0 and u.layout._partition.holds_first_copy(u.layout._group.rank)


def _write_through_hdf5(
    partial: str, arrays: Mapping[str, DistArray], group: _runtime.Group
) -> None:
    with _hdf5.h5py().File(partial, "r+", driver="mpio", comm=group.comm) as file:
        for key, u in arrays.items():
            dataset = file[key]
            for part, place in _raw.tiles(u.local, u.layout._box) if _writes(u) else ():
                dataset[_boxes.slices(place)] = np.ascontiguousarray(_device.put(part, "cpu"))


def _flush(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL or not os.path.isdir(path):  # Some systems sync no folders.
            raise
    finally:
        os.close(descriptor)
