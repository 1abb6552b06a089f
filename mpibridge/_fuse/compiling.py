"""The machine code of a formula's loop."""

from __future__ import annotations

import functools
from pathlib import Path

from .._base import loops
from .source import Loop, source


@functools.cache
def compiled(loop: Loop) -> loops.Compiled | None:
    """The compiled loop, or None where numba cannot compile."""
    if not loops.can_compile():
        return None
    intrinsics = Path(__file__).with_name("intrinsics.py").read_bytes()
    return loops.compiled("fused", source(loop), "void(int64[:, ::1])", intrinsics)
