"""The machine code of a formula's loop, where numba works."""

from __future__ import annotations

import functools
from pathlib import Path

from .. import _loops
from .._warnings import warn
from .source import Loop, source


@functools.cache
def _numba_works() -> bool:
    try:
        import llvmlite.binding as llvm
        import numba

        llvm.check_jit_execution()
    except (ImportError, OSError) as error:
        warn(f"fused functions run step by step, because numba does not work here: {error}")
        return False
    return not numba.config.DISABLE_JIT


@functools.cache
def compiled(loop: Loop) -> _loops.Compiled | None:
    if not _numba_works():
        return None
    intrinsics = Path(__file__).with_name("intrinsics.py").read_bytes()
    return _loops.compiled("fused", source(loop), "void(int64[:, ::1])", intrinsics)
