"""The XDMF index, by which ParaView and VTK find the snapshots of a series."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from ..._geometry.boxes import Shape
from ..hdf5.snapshot import Header
from ..hdf5.views import views

MARK = b"Written by mpibridge.Series"

_START = b"""<?xml version="1.0" encoding="UTF-8"?>
<!-- %s, which replaces this file whenever the series changes. -->
<Xdmf Version="2.0"><Domain>
<Grid Name="series" GridType="Collection" CollectionType="Temporal">
"""
_END = b"</Grid>\n</Domain></Xdmf>\n"

_NUMBER_TYPES = {
    "int8": ("Char", 1),
    "uint8": ("UChar", 1),
    "int16": ("Int", 4),
    "uint16": ("UInt", 4),
    "int32": ("Int", 4),
    "uint32": ("UInt", 4),
    "int64": ("Int", 8),
    "uint64": ("Float", 8),  # VTK's reader has no such integers, and would clip them to 32 bits.
    "float32": ("Float", 4),
    "float64": ("Float", 8),
}


class Step(NamedTuple):
    """A snapshot's part of the index, as text that an append only has to copy."""

    shapes: tuple[Shape, ...]
    collection: bytes
    """One grid for each of the shapes."""
    single: bytes
    """The grid alone, if there is only one shape."""


def step(filename: str, header: Header) -> Step:
    """The snapshot's step. `filename` is relative, so that the folder can be moved."""
    grids: dict[Shape, Element] = {}
    for view in views(header.fields):
        field = view.field
        shape = field.shape[-len(field.grid) :]
        if shape not in grids:
            grids[shape] = _grid(filename, field.grid, shape)
        options = {"Name": view.label, "AttributeType": view.kind, "Center": "Node"}
        attribute = SubElement(grids[shape], "Attribute", options)
        _add_data(attribute, view.shape, field.stored_dtype, "HDF", f"{filename}:/{view.dataset}")

    def text(attributes: dict[str, str], children: Iterable[Element]) -> bytes:
        root = Element("Grid", attributes)
        root.extend([Element("Time", Value=repr(header.time)), *children])
        line: bytes = tostring(root, "utf-8") + b"\n"
        return line

    spatial = {"Name": "snapshot", "GridType": "Collection", "CollectionType": "Spatial"}
    singles = [text(grid.attrib, grid) for grid in grids.values() if len(grids) == 1]
    return Step(tuple(grids), text(spatial, grids.values()), b"".join(singles))


def index(steps: Sequence[Step]) -> bytes:
    """The whole file, or nothing if there is nothing to show."""
    shown = [step for step in steps if step.shapes]
    if not shown:
        return b""
    # VTK takes the extent of a single grid from the first step, and would cut the others to it.
    is_single = all(step.single and step.shapes == shown[0].shapes for step in shown)
    texts = (step.single if is_single else step.collection for step in shown)
    return b"".join([_START % MARK, *texts, _END])


def _grid(filename: str, coordinates: Sequence[str], shape: Shape) -> Element:
    grid = Element("Grid", Name="x".join(map(str, shape)), GridType="Uniform")
    # A flat 3-D grid, because readers disagree on the plane in which a 2-D one lies.
    points = _listed((1, 1, *reversed(shape))[-3:])
    SubElement(grid, "Topology", TopologyType="3DRectMesh", Dimensions=points)
    geometry = SubElement(grid, "Geometry", GeometryType="VXVYVZ")
    for name, size in zip(coordinates, shape, strict=True):
        _add_data(geometry, (size,), np.dtype(float), "HDF", f"{filename}:/{name}")
    for _ in range(3 - len(shape)):
        _add_data(geometry, (1,), np.dtype(float), "XML", "0")
    return grid


def _add_data(
    parent: Element, shape: Shape, dtype: np.dtype[np.generic], form: str, text: str
) -> None:
    kind, size = _NUMBER_TYPES[dtype.name]
    options = {"Dimensions": _listed(shape), "NumberType": kind, "Precision": str(size)}
    SubElement(parent, "DataItem", options, Format=form).text = text


def _listed(shape: Shape) -> str:
    return " ".join(map(str, shape))
