"""Running a NumPy function as a few loops over memory.

The function is called with symbols in place of its arrays, and they record on a tape what NumPy
would compute. The tape is planned once, as a program of loops and messages.
"""

from . import functions, stencils  # noqa: F401 (they fill the table of what symbols take)
from .call import fuse

__all__ = ["fuse"]
