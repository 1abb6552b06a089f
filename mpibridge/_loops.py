"""Compiling a loop with numba, or loading it from the user's cache folder."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import shutil
import sys
import types
from collections.abc import Callable
from pathlib import Path

from . import _cache

Compiled = Callable[..., None]


@functools.cache
def _toolchain() -> str:
    """What the machine code depends on besides its source."""
    import llvmlite.binding as llvm
    import numba

    host = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return repr((numba.__version__, sys.version, host))


def compiled(kind: str, text: str, signature: str, imported: bytes = b"") -> Compiled:
    """The function ``loop`` of a source `text`. Each rank compiles by itself.

    `kind` names a folder in the cache, and `imported` is the source of what the text imports.
    """
    key = repr((_toolchain(), text, signature, imported))
    name = f"mpibridge_{kind}_{hashlib.sha256(key.encode()).hexdigest()[:32]}"
    # numba caches only what lies in a file, in a folder beside that.
    path = _cache.keep(f"{kind}/{name}/loop.py", text.encode())
    if path is not None:
        with contextlib.suppress(Exception):  # A damaged file can raise anything.
            return _compile(name, text, signature, path)
        shutil.rmtree(path.parent, ignore_errors=True)
    return _compile(name, text, signature, None)


def _compile(name: str, text: str, signature: str, path: Path | None) -> Compiled:
    import numba

    module = sys.modules[name] = types.ModuleType(name)  # The cached code looks it up by name.
    exec(compile(text, path or name, "exec"), vars(module))
    jit = numba.njit(signature, cache=path is not None, error_model="numpy", nogil=True)
    function: Compiled = jit(module.loop)
    return function
