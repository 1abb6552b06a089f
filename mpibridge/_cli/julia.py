"""Set Julia up for this Python environment. Run it once, and not under mpiexec."""

from __future__ import annotations

import argparse
import importlib.metadata
import importlib.util
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from .. import _runtime
from .._base import settings
from .._launcher import mpiexec as _mpiexec
from ..julia import _environment
from ..julia._environment import PACKAGE, Environment
from . import juliapkg
from .julia_steps import cuda_obstacle, run_julia, run_step

# These load an OpenSSL and a C++ runtime, with which Julia then has to make do. hashlib loads only
# half of OpenSSL, which can fail where the whole does not.
_IMPORTED_FIRST = (["hashlib"], ["ssl", "scipy.fft", "matplotlib.pyplot"])
_CHECK = """
import contextlib, importlib, sys
for name in sys.argv[1:]:
    with contextlib.suppress(ImportError):
        importlib.import_module(name)
from mpibridge import _runtime
from mpibridge._cli.checks import transforms
transforms(_runtime.communicator(None), "cpu", "julia")
"""
_CONFLICT = re.compile(r'/\S+: version `(OPENSSL|GLIBCXX|CXXABI)_[^"\n]*')
# Loading compiles. Pkg.precompile would too, but it asks for a registry, which a site may not have.
_COMPILE = "foreach(name -> Base.require(Main, Symbol(name)), ARGS)"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["setup"])
    parser.add_argument("--project", help="adopt this Julia project instead of juliapkg's")
    parser.add_argument("--julia", help="the julia for --project (default: the one on PATH)")
    parser.add_argument(
        "--add",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="add these registered Julia packages; they stay in later set-ups",
    )
    parser.add_argument(
        "--cuda", action="store_true", help="add CUDA.jl, to keep arrays on the GPU"
    )


def run(arguments: argparse.Namespace) -> int:
    if (launch := settings.launch()) and launch.size > 1:
        raise RuntimeError(f"run the set-up once, by itself, and not under {launch.launcher}.")
    added = [_package_name(name) for name in arguments.add] + ["CUDA"] * arguments.cuda
    if importlib.util.find_spec("juliacall") is None:
        raise RuntimeError("juliacall is not installed. Install mpibridge's extra julia.")
    if arguments.julia and arguments.project is None:
        raise ValueError("--julia goes with --project. For juliapkg, set PYTHON_JULIAPKG_EXE.")
    _runtime.mpi()
    library, mpiexec = _runtime.library()[1], _find_mpiexec()
    if arguments.project is None:
        environment = Environment(*juliapkg.install(library, mpiexec), _depot())
    else:
        environment = _adopt(arguments.project, arguments.julia)
    packages = [*juliapkg.our_packages(), *added]
    repair(environment, library, mpiexec, packages)
    if arguments.project is None and juliapkg.keep_added_packages():
        juliapkg.resolve()
    step = "Compiling, which can take minutes"
    run_julia(environment, step, "-e", _COMPILE, "PythonCall", *packages)
    for modules in _IMPORTED_FIRST:
        _check(environment, modules)
    path = _save(environment)
    if "CUDA" in added and (obstacle := cuda_obstacle(environment)):
        raise RuntimeError(
            f"{obstacle}\nJulia works on the CPU, and the choice is saved in {path}. "
            "If this node has no GPU, run `mpibridge doctor` on one that has."
        )
    print(f"Julia is ready. The choice is saved in {path}.")
    return 0


def repair(environment: Environment, library: str, mpiexec: str, packages: list[str]) -> None:
    """Resolve and install whatever the project lacks, and compile nothing."""
    juliacall = importlib.metadata.version("juliacall")
    script = [str(PACKAGE / "setup.jl"), library, mpiexec, juliacall, *packages]
    # Compiling has to wait until MPI.jl knows its library, or it would be done again.
    step = f"Checking the packages, and pointing MPI.jl at {library}"
    run_julia(environment, step, *script, JULIA_PKG_PRECOMPILE_AUTO="0")


def _package_name(text: str) -> str:
    name = text.removesuffix(".jl")
    if not name.isidentifier():
        raise ValueError(f"--add takes names of Julia packages, such as HDF5, but got {text!r}.")
    return name


def _find_mpiexec() -> str:
    try:
        return _mpiexec.find()
    except RuntimeError as error:
        print(f"Note: {error}")
        return "mpiexec"


def _depot() -> str:
    """JULIA_DEPOT_PATH, in a form that means the same in every folder."""
    entries = os.environ.get("JULIA_DEPOT_PATH", "").split(os.pathsep)
    return os.pathsep.join(path and os.path.abspath(os.path.expanduser(path)) for path in entries)


def _adopt(project: str, julia: str | None) -> Environment:
    julia = julia or os.environ.get("PYTHON_JULIACALL_EXE") or "julia"
    executable = shutil.which(julia)
    if executable is None:
        raise ValueError(f"{julia} is not a program. Name Julia with --julia.")
    if not any(Path(project, name).is_file() for name in ("Project.toml", "JuliaProject.toml")):
        raise ValueError(f"{project} is no Julia project: it holds no Project.toml.")
    return Environment(os.path.abspath(executable), os.path.abspath(project), _depot())


def _check(environment: Environment, modules: list[str]) -> None:
    step = f"Checking a transform, after importing {', '.join(modules)}"
    with tempfile.TemporaryDirectory(prefix="mpibridge-") as folder:
        _environment.save(environment, trial := Path(folder, "julia.json"))
        variables = {
            "MPIBRIDGE_JULIA_CONFIG": str(trial),
            "PYTHON_JULIACALL_EXE": environment.executable,
            "PYTHON_JULIACALL_PROJECT": environment.project,
        }
        try:
            run_step(step, [sys.executable, "-c", _CHECK, *modules], variables)
        except RuntimeError as error:
            if conflict := _CONFLICT.search(str(error)):
                raise RuntimeError(
                    f"{environment.executable} does not fit this Python, whose modules load an "
                    f"older library than it needs: {conflict[0]}. "
                    "Use the official Julia 1.10 or 1.11."
                ) from None
            raise


def _save(environment: Environment) -> Path:
    *own, shared = _environment.places()
    try:
        _environment.save(environment, shared)
        for stale in own:
            stale.unlink(missing_ok=True)
        return shared
    except OSError as error:
        if not own:
            raise RuntimeError(f"cannot save the choice: {error}") from None
        _environment.save(environment, own[0])
        return own[0]
