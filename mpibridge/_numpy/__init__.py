"""NumPy's functions for a `DistArray`. Importing a module enters its functions into the table."""

from . import (  # noqa: F401
    attributes,
    axes,
    blockwise,
    histograms,
    moves,
    picking,
    quantiles,
    reductions,
    sorting,
)
from .stencils import map_overlap

__all__ = ["map_overlap"]
