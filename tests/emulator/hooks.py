"""Getting between CuPy and CUDA, at the moment when a program imports CuPy."""

import functools
import importlib.machinery
import importlib.metadata
import os
import shutil
import subprocess
import sys
import types
from pathlib import Path

from . import activity, build

PACKAGE, VERSION = "cupy-cuda13x", "14.2.0"
"""The emulator relies on CuPy's internals, so it takes one version. pyproject.toml pins it."""

SITE = str(Path(__file__).parent / "site")
"""A new process emulates CuPy if this folder is on its PYTHONPATH."""


@functools.cache
def missing():
    """What this machine lacks for the emulator; nothing if it can run."""
    if [d.version for d in importlib.metadata.distributions(name=PACKAGE)][:1] != [VERSION]:
        return f"it needs {PACKAGE}=={VERSION}, which mpibridge's extra `emulator` has on Linux"
    if not shutil.which("g++"):
        return "it needs g++ 12 or later"
    probe = ["g++", "-fsyntax-only", "-xc++", "-"]
    if subprocess.run(probe, input=b"_Float16 half;", capture_output=True).returncode:
        return "it needs a g++ that has _Float16: version 12 or later, and 13 on Arm"
    return ""


def install():
    """Emulate CuPy in this process. Nothing is loaded or built until CuPy is imported."""
    if _ImportHook not in sys.meta_path:
        assert "cupy" not in sys.modules, "CuPy is imported already"
        sys.meta_path.insert(0, _ImportHook)


def _replace_runtime(module):
    from cuda import pathfinder

    from . import forwarding, runtime

    # CUB is compiled into the wheel for GPUs alone. Without it CuPy uses kernels of its own.
    os.environ["CUPY_ACCELERATORS"] = ""
    pathfinder.load_nvidia_dynamic_lib = _load_library
    pathfinder.find_nvidia_header_directory = lambda name: str(build.NATIVE)
    forwarding.replace_functions(module, runtime)
    for name in filter(lambda name: name.startswith("ipc"), dir(module)):  # Only Python calls them.
        setattr(module, name, getattr(runtime, name))


def _replace_driver(module):
    from . import driver, forwarding

    forwarding.replace_functions(module, driver)


def _replace_compiler(module):
    from . import driver

    module._compile_module_with_cache = driver.compile_module


def _replace_thrust(module):
    from . import thrust

    module.sort, module.argsort = thrust.sort, thrust.argsort


def _replace_nvtx(module):
    module.RangePush = lambda name, color=-1: activity.note("ranges", name)


_LIBRARIES = {
    "cufft": ("libcufft.so.12", "cupy/cuda"),
    "cublas": ("libcublas.so.13", "cupy_backends/cuda/libs"),
    "cusolver": ("libcusolver.so.12", "cupy_backends/cuda/libs"),
    "cusparse": ("libcusparse.so.12", "cupy_backends/cuda/libs"),
}
"""Each library's soname, and the folder of CuPy's extension module that is linked to it."""


@functools.cache
def _load_library(name):
    """Stand where CuPy looks for NVIDIA's wheels. As with those, the linker alone finds none."""
    from cuda import pathfinder

    from . import forwarding

    if name not in _LIBRARIES:
        raise pathfinder.DynamicLibNotFoundError(f"the emulator has no {name}")
    soname, folder = _LIBRARIES[name]
    (extension,) = (build.site_packages() / folder).glob(f"{name}.*.so")
    functions = importlib.import_module(f".{name}", __package__)
    library = forwarding.load_library(soname, extension, name, functions)
    return types.SimpleNamespace(_handle_uint=library._handle, abs_path=library._name)


_AFTER_IMPORT = {
    "cupy_backends.cuda.api.runtime": _replace_runtime,
    "cupy_backends.cuda.api.driver": _replace_driver,
    "cupy_backends.cuda.libs.nvtx": _replace_nvtx,
    "cupy.cuda.compiler": _replace_compiler,
    "cupy.cuda.thrust": _replace_thrust,
}


class _ImportHook:
    """Changes each of those modules once it has loaded, before another takes functions from it."""

    @staticmethod
    def find_spec(name, path, target=None):
        spec = name in _AFTER_IMPORT and importlib.machinery.PathFinder.find_spec(name, path)
        if not spec:
            return None
        execute = spec.loader.exec_module

        def execute_and_change(module):
            execute(module)
            _AFTER_IMPORT[name](module)

        spec.loader.exec_module = execute_and_change
        return spec
