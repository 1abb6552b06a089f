"""Index arithmetic: who owns what, and where it lies in memory. No MPI, no arrays."""

from .boxes import (
    balanced_grid,
    carried,
    even_edges,
    extent,
    intersect,
    is_contiguous,
    relative,
    slices,
    tile_shape,
    tiles,
    view_index,
    volume,
    whole,
)

__all__ = [
    "balanced_grid",
    "carried",
    "even_edges",
    "extent",
    "intersect",
    "is_contiguous",
    "relative",
    "slices",
    "tile_shape",
    "tiles",
    "view_index",
    "volume",
    "whole",
]
