"""Describing a box of an array to MPI."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .. import _geometry
from .._geometry.boxes import Box, Shape

if TYPE_CHECKING:
    from mpi4py.MPI import Datatype


@contextlib.contextmanager
def box_type(
    box: Box, shape: Shape, itemsize: int, unit: Datatype
) -> Iterator[tuple[int, Datatype]]:
    """The first byte of `box` in a C-ordered array of `shape`, and its datatype from there on.

    An element is made of `unit`. Unlike MPI's subarray type, this takes axes longer than 2**31.
    """
    sizes = _geometry.extent(box)
    strides = [itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    # The last axes, as far as they are one run of memory.
    axis = next(a for a in range(len(shape) + 1) if _geometry.is_contiguous(box[a:], shape[a:]))
    types = [unit.Create_contiguous(itemsize // unit.size * math.prod(sizes[axis:]))]
    try:
        for count, stride in zip(sizes[:axis][::-1], strides[:axis][::-1], strict=True):
            types.append(types[-1].Create_hvector(count, 1, stride))
        start = sum(a * stride for (a, _), stride in zip(box, strides, strict=True))
        yield start, types[-1].Commit()
    finally:
        for datatype in types:
            datatype.Free()
