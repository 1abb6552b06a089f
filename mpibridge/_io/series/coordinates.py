"""The points of a series' grid, from the lengths of a box or as the user gives them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ... import _device, _runtime
from ..._array import AnyArray, DistArray
from ..._array.creation import check_lengths
from ..hdf5.fields import AXES, Dimension, Lengths
from ..load import layout_for

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

Coordinates = Sequence[ArrayLike | DistArray | Sequence[ArrayLike | DistArray]]
Points = list[dict[int, DistArray]]
"""For each axis of the grid, its rows of points by their lengths.

The rows are distributed, because the row of a 1-D field is as large as the field.
"""


def checked_lengths(lengths: Sequence[float] | float | None) -> Lengths:
    if lengths is None:
        return None
    values = _device.admit(lengths)
    if not 1 <= values.size <= len(AXES):
        raise ValueError(f"lengths is {lengths}, but must be 1 to 3 numbers, for x, y and z.")
    checked = check_lengths(values, values.size)  # type: ignore[arg-type]
    return checked if values.ndim else checked[0]


def settled_lengths(path: str, stored: Lengths, wanted: Lengths) -> Lengths:
    """The box's lengths, once a snapshot has fixed them."""
    if isinstance(stored, tuple) == isinstance(wanted, tuple) or stored is None or wanted is None:
        agree = wanted in (None, stored)
    else:
        agree = bool(np.all(np.equal(stored, wanted)))
    if not agree:
        raise ValueError(
            f"lengths is {wanted}, but the snapshots in {path} have {stored}. Omit it to go on "
            "with them, or use another folder."
        )
    return wanted if isinstance(wanted, tuple) else stored


def even_points(dimension: Dimension, comm: Intracomm) -> DistArray:
    """The points of `mpibridge.coordinates`. No ranks communicate."""
    layout = layout_for(dimension.name, (dimension.size,), None, comm)
    indices = np.arange(*layout._box[0], dtype="i8")
    length = dimension.length
    return DistArray._wrap(indices if length is None else indices * length / dimension.size, layout)


def given_points(coordinates: Coordinates | None, comm: Intracomm, call: str) -> Points:
    """A copy of the user's `coordinates`, as float64 on the CPU. Collective."""
    group = _runtime.group_of(comm)
    with group.agreeing(call) as notes:
        rows = [] if coordinates is None else _checked_rows(coordinates, group)
        notes["coordinates"] = [[_fingerprint(row) for row in own] for own in rows]
    points = [{row.size: _spread(row, comm) for row in own} for own in rows]
    with group.agreeing(call):
        if not all(np.isfinite(row.local).all() for own in points for row in own.values()):
            raise ValueError("coordinates holds NaN or infinity, but points must be finite.")
    return points


def _checked_rows(coordinates: Coordinates, group: _runtime.Group) -> list[list[AnyArray]]:
    if not isinstance(coordinates, list | tuple) or not 1 <= len(coordinates) <= len(AXES):
        raise TypeError(
            "coordinates must be a tuple with the points of 1 to 3 axes, such as (x,) or (x, y, z)."
        )
    rows = []
    for axis, entry in enumerate(coordinates):
        has_choices = isinstance(entry, list | tuple) and any(map(_has_axes, entry))
        choices = entry if has_choices else [entry]
        own = [_checked_row(row, axis, len(coordinates), group) for row in choices]
        if len({row.size for row in own}) < len(own):
            raise ValueError(
                f"coordinates has two arrays of one length for {AXES[axis]}, so a field's length "
                "cannot tell which it lies on. Give each of those grids a series of its own."
            )
        rows.append(own)
    return rows


def _has_axes(value: object) -> bool:
    return isinstance(value, list | tuple | range) or bool(getattr(value, "shape", ()))


def _checked_row(given: object, axis: int, count: int, group: _runtime.Group) -> AnyArray:
    row = given if isinstance(given, DistArray) else _device.put(_device.admit(given), "cpu")
    subject = f"the points of {AXES[axis]} in coordinates"
    if row.dtype.kind not in "iuf":
        raise TypeError(f"{subject} have the dtype {row.dtype}, but must be real numbers.")
    # The grid's axes are the last ones, also of an array that broadcasts with the fields.
    along = 0 if row.ndim == 1 else row.ndim - count + axis
    if not row.ndim or not row.size or along < 0 or row.shape[along] != row.size:
        raise ValueError(
            f"{subject} have the shape {row.shape}, but must lie along that axis alone. Give one "
            "array for each axis of the grid, in order. A 1-D array, as from .ravel(), fits any."
        )
    if isinstance(row, DistArray) and row.layout._group is not group:
        raise ValueError(f"{subject} lie on another communicator. Open the series with that comm=.")
    return row


def _fingerprint(row: AnyArray) -> object:
    if isinstance(row, DistArray):
        return row.layout, row.dtype
    return row.shape, _device.checksum_of_values(row)


def _spread(row: AnyArray, comm: Intracomm) -> DistArray:
    layout = layout_for("coordinates", (row.size,), None, comm)
    if isinstance(row, DistArray):
        block = row.to("cpu").reshape(row.size).redistribute(layout).local
    else:
        block = row.reshape(-1)[layout.slices]
    return DistArray._wrap(block.astype("f8"), layout)


def check_same_points(path: str, stored: Points, wanted: Points) -> None:
    """Raise if the user has given other points than the snapshots have. Not collective."""
    agree = [set(own) for own in stored] == [set(own) for own in wanted] and all(
        np.array_equal(row.local, others[size].local)
        for own, others in zip(stored, wanted, strict=True)
        for size, row in own.items()
    )
    if wanted and not agree:
        raise ValueError(
            f"coordinates differs from those of the snapshots in {path}. Omit it to go on with "
            "them, or use another folder."
        )
