"""How the arrays of a snapshot are named, ordered and given coordinates in its file."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..._array import DistArray, check_array
from ..._geometry.boxes import Shape

Lengths = float | tuple[float, ...] | None
"""The size of the box: along each of so many axes, along all axes, or unknown."""

TIME = "time"
GROUP = "mpibridge"
"""The HDF5 group for all that xarray is not to show."""

AXES = "xyz"
_LONGEST_VECTOR = 3
_NETCDF_NAME = re.compile(r"(?!_nc)[\w\x80-\U0010ffff]([^/]*[^/ ])?")
_LONGEST_NAME = 200
"""In bytes. netCDF takes 256, and a few may be needed to tell two names apart."""


class Dimension(NamedTuple):
    """An axis that datasets share. Only an axis of the grid has coordinates."""

    name: str
    size: int
    on_grid: bool = False
    length: float | None = None
    given_axis: int | None = None
    """The axis of the grid, if the user has given its points."""


class Field(NamedTuple):
    """An array of a snapshot. The members are stored by these names, so they are in the format."""

    name: str
    shape: Shape
    dtype: str
    dataset: str
    axes: Shape
    """The array's axis for each axis of the dataset."""
    grid: tuple[str, ...]
    """The coordinates of the array's last axes. XDMF leaves a field out that has none."""

    @property
    def stored_shape(self) -> Shape:
        parts = (2,) if np.dtype(self.dtype).kind == "c" else ()
        return (*(self.shape[axis] for axis in self.axes), *parts)

    @property
    def stored_dtype(self) -> np.dtype[np.generic]:
        """Neither netCDF nor XDMF has booleans, complex numbers or half precision."""
        others = {"bool": "i1", "float16": "f4", "complex64": "f4", "complex128": "f8"}
        return np.dtype(others.get(self.dtype, self.dtype))

    @property
    def carried_dtype(self) -> np.dtype[np.generic]:
        """The dtype that has the array's values in the dataset's bytes."""
        return np.dtype("f4" if self.dtype == "float16" else self.dtype)


def is_netcdf_name(name: str) -> bool:
    return (
        name.isprintable()
        and bool(_NETCDF_NAME.fullmatch(name))
        and unicodedata.is_normalized("NFC", name)
        and len(name.encode()) <= _LONGEST_NAME
    )


def given_dimensions(sizes: Sequence[Sequence[int]]) -> list[list[Dimension]]:
    """For each axis whose rows of points have `sizes`, a dimension for each row."""
    return [
        [
            Dimension(f"{AXES[axis]}_{n}" if i else AXES[axis], n, True, given_axis=axis)
            for i, n in enumerate(own)
        ]
        for axis, own in enumerate(sizes)
    ]


def describe(
    arrays: Mapping[str, DistArray], lengths: Lengths, given: Sequence[Sequence[Dimension]]
) -> tuple[list[Field], dict[str, list[Dimension]]]:
    """The fields, and by their names the dimensions of their datasets."""
    count = len(lengths) if isinstance(lengths, tuple) else len(given)
    _check(arrays, count)
    known: dict[str, int] = {}

    def named(stem: str, size: int) -> str:
        return stem if known.setdefault(stem, size) == size else f"{stem}_{size}"

    dimensions, orders = {}, {}
    ranks = {name: _grid_rank(name, u, count) for name, u in arrays.items()}
    # The fields with the most axes come first, so that a mesh gets "x" and its particles do not.
    for name in sorted(ranks, key=lambda name: -ranks[name]):
        u, rank = arrays[name], ranks[name]
        stack, own = u.ndim - rank, []
        for axis, n in enumerate(u.shape):
            if axis < stack:
                stem = f"component{axis or ''}" if rank else f"axis{axis}"
                own.append(Dimension(named(stem, n), n))
            elif given:
                own.append(_of_length(given[axis - stack], n, name))
            else:
                length = lengths[axis - stack] if isinstance(lengths, tuple) else lengths
                own.append(Dimension(named(AXES[axis - stack], n), n, True, length))
        # In XDMF, x varies fastest of the grid's axes, and the components faster still.
        orders[name] = (*reversed(range(stack, u.ndim)), *range(stack))
        parts = [Dimension("complex", 2)] if u.dtype.kind == "c" else []
        dimensions[name] = [own[axis] for axis in orders[name]] + parts
    taken = {
        TIME,
        GROUP,
        *(dimension.name for own in (*dimensions.values(), *given) for dimension in own),
    }
    fields = []
    for name, dataset in _dataset_names(list(arrays), taken).items():
        u, grid = arrays[name], tuple(d.name for d in reversed(dimensions[name]) if d.on_grid)
        fields.append(Field(name, u.shape, u.dtype.name, dataset, orders[name], grid))
    return fields, dimensions


def _of_length(choices: Sequence[Dimension], size: int, field: str) -> Dimension:
    for dimension in choices:
        if dimension.size == size:
            return dimension
    raise ValueError(
        f"the field {field!r} has {size} points along {choices[0].name}, but coordinates has "
        f"{[dimension.size for dimension in choices]}. Give that axis a list of arrays, with one "
        "for each length, or put the field into another series."
    )


def _check(arrays: Mapping[str, DistArray], grid_rank: int) -> None:
    if not isinstance(arrays, Mapping):
        raise TypeError(f"fields must be a dict such as {{'u': u}}, not {type(arrays).__name__}.")
    if not arrays:
        raise ValueError("fields is empty. A snapshot needs at least one array.")
    for name, u in arrays.items():
        if not isinstance(name, str):
            raise TypeError(f"the name of a field must be a string, not {name!r}.")
        if not name or not name.isprintable():
            raise ValueError(f"the name of a field must be printable and not empty, not {name!r}.")
        if np.isscalar(u):
            raise TypeError(f"the field {name!r} is no DistArray. Put single values into attrs.")
        dtype = check_array(u, f"the field {name!r}").dtype
        if dtype.kind not in "biufc" or dtype.itemsize > (16 if dtype.kind == "c" else 8):
            raise TypeError(
                f"the field {name!r} has the dtype {dtype}, but a series holds only booleans and "
                "numbers up to double precision. Convert it with .astype, or use mpibridge.save."
            )
    if all(u.ndim < grid_rank for u in arrays.values()):
        raise ValueError(
            f"by the series' lengths or coordinates the grid is {grid_rank}-D, but no field has "
            f"{grid_rank} axes: their shapes are {[u.shape for u in arrays.values()]}. Arrays with "
            "no grid can go into a series without lengths or coordinates."
        )


def _grid_rank(name: str, u: DistArray, count: int) -> int:
    """How many of the last axes are the grid's, which has `count` axes, or 0 if that is open.

    The result is 0 for an array with too few axes.
    """
    split = u.layout._partition.split
    if not count:
        could_be_stacked = [a not in split and n <= _LONGEST_VECTOR for a, n in enumerate(u.shape)]
        stack = [*could_be_stacked[:-1], False].index(False)
        return min(u.ndim - stack, len(AXES))
    stack = u.ndim - count
    if any(axis in split and u.shape[axis] > _LONGEST_VECTOR for axis in range(stack)):
        raise ValueError(
            f"the field {name!r} has the shape {u.shape}, but the grid is {count}-D. Give lengths "
            "or coordinates for each axis. If the first axes are components, put the field on "
            "layout.stacked."
        )
    return count if stack >= 0 else 0


def _dataset_names(names: list[str], taken: set[str]) -> dict[str, str]:
    """Each field's own name where netCDF allows it, and else a similar one."""
    chosen = {name: name for name in names if is_netcdf_name(name) and name not in taken}
    taken = taken | set(chosen)
    for name in names:
        if name not in chosen:
            similar = re.sub(r"\W", "_", unicodedata.normalize("NFC", name))[: _LONGEST_NAME // 5]
            candidate = f"field_{similar}"
            while candidate in taken:
                candidate += "_"
            taken.add(chosen.setdefault(name, candidate))
    return {name: chosen[name] for name in names}
