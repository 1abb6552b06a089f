"""Compiling a loop with numba, or loading its machine code from the cache."""

from __future__ import annotations

import functools
import hashlib
import pickle
import sys
import types
from collections.abc import Callable
from pathlib import Path

import numpy as np

from . import cache
from .warnings import warn

Compiled = Callable[..., None]


@functools.cache
def can_compile() -> bool:
    """False under ``NUMBA_DISABLE_JIT=1``, and where numba does not work."""
    try:
        import llvmlite.binding as llvm
        import numba

        llvm.check_jit_execution()
    except (ImportError, OSError) as error:
        warn(f"loops run uncompiled and slowly, because numba does not work here: {error}")
        return False
    return not numba.config.DISABLE_JIT


@functools.cache
def _toolchain() -> str:
    """What the machine code depends on besides its source."""
    import llvmlite
    import numba
    from numba.core.registry import cpu_target

    versions = sys.version, np.__version__, numba.__version__, llvmlite.__version__
    cpu = cpu_target.target_context.codegen().magic_tuple()
    settings = numba.config.OPT, numba.config.BOUNDSCHECK, numba.config.USING_SVML
    return repr((versions, cpu, settings, Path(__file__).read_bytes()))


def interpreted(text: str) -> Compiled:
    """The function ``loop`` of a source `text`, run by Python, without NumPy's warnings."""
    module = types.ModuleType("mpibridge_loop")
    exec(text, vars(module))
    function: Compiled = np.errstate(all="ignore")(module.loop)
    return function


def compiled(kind: str, text: str, signature: str, imported: bytes = b"") -> Compiled:
    """The function ``loop`` of a source `text`, as machine code. It needs `can_compile`.

    `kind` names a folder in the cache, and `imported` is the source of what the text imports.
    """
    import numba
    from numba.core import compiler, compiler_lock, serialize

    key = repr((_toolchain(), text, signature, imported))
    name = f"mpibridge_{kind}_{hashlib.sha256(key.encode()).hexdigest()[:32]}"
    module = sys.modules[name] = types.ModuleType(name)  # The cached code looks it up by name.
    exec(compile(text, name, "exec"), vars(module))
    loop = numba.njit(module.loop, error_model="numpy", nogil=True)

    # numba's own cache has no checksums and no locks, so only its way to store code is used.
    def compile_loop() -> bytes:
        loop.compile(signature)
        (result,) = loop.overloads.values()
        return bytes(serialize.dumps(result._reduce()))

    stored = cache.code(f"{kind}/{name}", compile_loop)
    if not loop.overloads:
        with compiler_lock.global_compiler_lock:
            loop.targetctx.refresh()
            loop.add_overload(
                compiler.CompileResult._rebuild(loop.targetctx, *pickle.loads(stored))
            )
    loop.disable_compile()
    function: Compiled = loop
    return function
