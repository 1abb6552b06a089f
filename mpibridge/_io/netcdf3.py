"""Noticing that a NetCDF-3 file is cut off. netCDF4 gives zeros for the part that is missing."""

from __future__ import annotations

import io
import math
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from netCDF4 import Dataset

MAGICS = (b"CDF\x01", b"CDF\x02", b"CDF\x05")

_TYPE_BYTES = dict(enumerate([1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8], start=1))
"""The size of a value, by the number that the header has for its type."""
_MOST_ITEMS = 1_000_000
"""The limit on a file's dimensions, on its variables, and on one variable's attributes."""


def check_whole(file: io.BufferedReader, dataset: Dataset, starts: list[int]) -> None:
    """Raise unless `file`, which netCDF4 has opened as `dataset`, holds all its variables."""
    variables = list(dataset.variables.values())
    unlimited = {name for name, dimension in dataset.dimensions.items() if dimension.isunlimited()}
    # The variables along the unlimited dimension are interleaved: a record has a row of each.
    rows = {
        v.name: math.prod(v.shape[1:]) * np.dtype(v.dtype).itemsize
        for v in variables
        if unlimited & set(v.dimensions)
    }
    record = sum(map(_padded, rows.values())) if len(rows) > 1 else sum(rows.values())
    needed = 0
    for v, start in zip(variables, starts, strict=True):
        if v.name not in rows:
            needed = max(needed, start + math.prod(v.shape) * np.dtype(v.dtype).itemsize)
        elif v.shape[0]:
            needed = max(needed, start + (v.shape[0] - 1) * record + rows[v.name])
    if needed > (size := file.seek(0, io.SEEK_END)):
        raise ValueError(f"{file.name} is cut off: its variables need {needed} bytes, not {size}.")


def _padded(size: int) -> int:
    return size + -size % 4


def starts(file: io.BufferedReader) -> list[int]:
    """The byte at which each variable starts, which is in the header but not in netCDF4.

    A file of another format gives none.
    """
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    if (magic := file.read(4)) not in MAGICS:
        return []
    version = magic[-1]
    damaged = ValueError(f"{file.name} is cut off or damaged within its header.")

    def number(width: int = 8 if version == 5 else 4) -> int:
        if len(digits := file.read(width)) < width:
            raise damaged
        return int.from_bytes(digits, "big")

    def skip_list(itemsize: int) -> None:
        if not itemsize or (length := _padded(number() * itemsize)) > size:
            raise damaged
        file.seek(length, io.SEEK_CUR)

    def named_items() -> range:
        number(4)  # The tag of the list.
        if (count := number()) > _MOST_ITEMS:
            raise damaged
        return range(count)

    def skip_attributes() -> None:
        for _ in named_items():
            skip_list(1)
            skip_list(_TYPE_BYTES.get(number(4), 0))

    number()  # The count of records.
    for _ in named_items():  # Dimensions: a name and a length.
        skip_list(1)
        number()
    skip_attributes()
    found = []
    for _ in named_items():  # Variables: a name, dimensions, attributes, a type, a size, a start.
        skip_list(1)
        skip_list(8 if version == 5 else 4)
        skip_attributes()
        number(4)
        number()
        found.append(number(4 if version == 1 else 8))
    return found
