"""Compiling C++ with g++, once for each machine, into a cache outside the checkout."""

import fcntl
import functools
import hashlib
import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

NATIVE = Path(__file__).parent / "native"

# Compiling takes far longer than running the tests' small arrays, so kernels are not optimised.
# Integers wrap around, as they do on a GPU.
KERNEL_FLAGS = ["-std=c++17", "-O0", "-w", "-fPIC", "-fpermissive", "-fwrapv", "-fno-exceptions"]
# Else kernels of one name, whose structs differ in size, would share their table of sizes.
KERNEL_FLAGS += ["-fno-gnu-unique"]


class CompileError(Exception):
    pass


def site_packages():
    """The folder that holds CuPy."""
    return Path(importlib.util.find_spec("cupy_backends").origin).parents[1]


def cache_root():
    import platformdirs

    chosen = os.environ.get("EMULATOR_CACHE")
    return Path(chosen) if chosen else platformdirs.user_cache_path("mpibridge-emulator")


@functools.cache
def _folder():
    """A change of the compiler, of CuPy or of our C++ starts a new folder."""
    from .hooks import VERSION

    compiler = hashlib.sha256(Path(shutil.which("g++")).read_bytes()).hexdigest()
    ours = [path.read_text() for path in sorted(NATIVE.rglob("*")) if path.is_file()]
    folder = cache_root() / _digest(VERSION, compiler, KERNEL_FLAGS, ours)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _compile(target, source, flags, libraries=()):
    """Make `target` unless it is there. Of the ranks that need it at once, one compiles."""
    if target.exists():
        return target
    source_file, partial = target.with_suffix(".cpp"), target.with_suffix(".partial")
    with source_file.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if not target.exists():
            source_file.write_text(source)
            command = ["g++", "-pipe", *flags, source_file, *libraries, "-o", partial]
            result = subprocess.run(command, capture_output=True, text=True)
            if result.returncode:
                raise CompileError(result.stderr[:4000])
            partial.rename(target)
    return target


def library(source, *flags):
    """The path of a shared library of plain C++."""
    flags = ["-std=c++17", "-O2", "-fPIC", "-shared", *flags]
    target = _folder() / f"{_digest(source, flags)}.so"
    return _compile(target, source, [*flags, f"-I{NATIVE}"])


def kernels(source, macros):
    """The path of a shared library of CUDA C++. Its symbols come from the launcher's library."""
    target = _folder() / f"{_digest(source, macros)}.so"
    if target.exists():
        return target
    cupy = site_packages() / "cupy"
    flags = [*KERNEL_FLAGS, f"-I{NATIVE}", f"-I{cupy / '_core' / 'include'}"]
    # A precompiled header knows the files that it holds by their time of change. So each
    # installation of CuPy has its own, which is made only when a kernel is missing.
    prelude = _folder() / f"{_digest(cupy, (cupy / '__init__.py').stat().st_mtime)}.h"
    _compile(Path(f"{prelude}.gch"), '#include "cuda_language.h"\n', [*flags, "-xc++-header"])
    flags += ["-include", prelude, *macros, "-shared", "-nostdlib", "-Wl,-Bsymbolic"]
    return _compile(target, source, flags, ["-lgcc"])
