"""NumPy's functions for a `DistArray`. Importing a module enters its functions into the table."""

from . import blockwise  # noqa: F401
