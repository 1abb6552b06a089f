"""The user's attributes of a snapshot, in the types that netCDF has."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ... import _device
from .fields import is_netcdf_name
from .opening import SERIES
from .values import Entry, as_one_array, check_value

if TYPE_CHECKING:
    from h5py import File

Attribute = str | int | float | list[str] | list[int] | list[float]

_RESERVED = ("coordinates", "CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST")
"""Names that mean something to xarray or netCDF, which would hide them."""

_MOST_BYTES = 64_000
"""An attribute has to fit into the 64 KiB of a message in an HDF5 object's header."""
_STRING_BYTES = 16
"""The room that a string of any length takes in the header."""


def encode(attrs: Mapping[str, object] | None) -> list[Entry]:
    """The attributes to write. Raise for one that xarray would not show."""
    if attrs is None:
        return []
    if not isinstance(attrs, Mapping) or not all(isinstance(name, str) for name in attrs):
        raise TypeError(f"attrs must be a dict with strings for keys, not {attrs!r}.")
    return [_entry(name, value) for name, value in attrs.items()]


def read(file: File) -> dict[str, Attribute]:
    return {name: np.asarray(file.attrs[name]).tolist() for name in file.attrs if name != SERIES}


def _entry(name: str, value: object) -> Entry:
    if not is_netcdf_name(name) or name.startswith(("_", "mpibridge_")) or name in _RESERVED:
        raise ValueError(
            f"an attribute cannot be called {name!r}. Start with a letter or a digit, and avoid "
            f"'/', a space at the end, the prefix 'mpibridge_' and the names {_RESERVED}."
        )
    refusal = TypeError(
        f"the attribute {name!r} is {value!r}, but must be a string, a real number of up to 64 "
        "bits, or a flat list or array of one of these. Store anything else as JSON text."
    )
    items = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(i, Mapping | bytes | list | tuple) or i is None for i in items):
        raise refusal
    check_value(name, value)
    data = as_one_array(name, items if _device.of(value) is None else [_host(value)])
    if data is None:
        raise refusal
    data = data if items is value else data[0, ...]
    is_text = data.dtype.hasobject
    if data.ndim > 1 or not (is_text or (data.dtype.kind in "biuf" and data.itemsize <= 8)):
        raise refusal
    if data.size * (_STRING_BYTES if is_text else data.itemsize) > _MOST_BYTES:
        raise ValueError(f"the attribute {name!r} has over {_MOST_BYTES} bytes. Make it a field.")
    wider = {"bool": "i1", "float16": "f4"}.get(data.dtype.name)
    return Entry(name, data.astype(wider) if wider else data)


def _host(array: object) -> object:
    return _device.put(_device.admit(array), "cpu")
