"""NumPy's functions for a `DistArray`.

Importing a module adds its functions to the table in `_array._dispatch`, through the decorators of
`topics`. `placing` has the helpers that all modules share.

Many functions begin by calling NumPy's own on `tiny_like` or `shape_only` of their arguments, and
may drop the result. That raises NumPy's errors for bad arguments, on every rank.
"""

from . import (  # noqa: F401
    attributes,
    axes,
    blockwise,
    gufuncs,
    histograms,
    moves,
    picking,
    quantiles,
    reductions,
    sorting,
)
from .stencils import map_overlap

__all__ = ["map_overlap"]
