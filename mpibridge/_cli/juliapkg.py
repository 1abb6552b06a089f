"""The default set-up, in which juliapkg installs Julia and keeps the project.

Whenever juliapkg resolves, it writes the project anew from the ``juliapkg.json`` files that it
finds. So whatever is to stay goes into the one that it keeps beside the project.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from .. import _runtime
from ..julia._environment import PACKAGE, is_same_library
from .julia_steps import run_step


def install(library: str, mpiexec: str) -> tuple[str, str]:
    """Give the executable and the project, whose MPI.jl is compiled for `library`."""
    import juliapkg

    preferences = {
        "_format": "1.0",
        "binary": "system",
        "libmpi": library,
        "abi": _abi(),
        "mpiexec": mpiexec,
        "preloads": [],
    }
    uuid = our_packages()["MPIPreferences"]["uuid"]
    try:
        keep_added_packages()
        _forget_another_library(library)
        juliapkg.add("MPIPreferences", uuid, preferences=preferences)
    except (OSError, ValueError) as error:
        raise RuntimeError(f"cannot prepare the Julia project {_project()}: {error}") from None
    return resolve()


def _project() -> Path:
    """`juliapkg.project` would resolve first."""
    from juliapkg.state import STATE

    return Path(STATE["project"])


def our_packages() -> dict[str, dict[str, str]]:
    return dict(json.loads((PACKAGE.parent / "juliapkg.json").read_text())["packages"])


def _abi() -> str:
    """MPIPreferences' name for the library's ABI. setup.jl corrects it if Julia finds another."""
    return "OpenMPI" if _runtime.library()[0].startswith("Open MPI") else "MPICH"


def _forget_another_library(library: str) -> None:
    """LocalPreferences.toml overrides the preferences that juliapkg writes."""
    import tomlkit  # juliapkg needs it too.

    path = _project() / "LocalPreferences.toml"
    document = tomlkit.parse(path.read_bytes() if path.exists() else "")
    if not is_same_library(document.get("MPIPreferences", {}).get("libmpi", library), library):
        del document["MPIPreferences"]
        path.write_text(tomlkit.dumps(document), encoding="utf-8")


def keep_added_packages() -> bool:
    """Tell juliapkg of the packages that Pkg has added to its project. Say if there are any."""
    import juliapkg

    def text_of(name: str) -> str:
        path = _project() / name
        return path.read_text(encoding="utf-8") if path.exists() else ""

    project = tomllib.loads(text_of("Project.toml"))
    resolved = json.loads(text_of("pyjuliapkg/meta.json") or "{}").get("pkgs", [])
    known = {
        "PythonCall",
        "OpenSSL_jll",
        *our_packages(),
        *(package["name"] for package in resolved),
    }
    added = {name: uuid for name, uuid in project.get("deps", {}).items() if name not in known}
    for name, uuid in added.items():
        entry = tomllib.loads(text_of("Manifest.toml")).get("deps", {}).get(name, [{}])[0]
        juliapkg.add(
            name,
            uuid,
            version=project.get("compat", {}).get(name),
            dev="path" in entry,
            path=str(_project() / entry["path"]) if "path" in entry else None,
            url=entry.get("repo-url"),
            rev=entry.get("repo-rev"),
            subdir=entry.get("repo-subdir"),
        )
    return bool(added)


def resolve() -> tuple[str, str]:
    """Run juliapkg in a process of its own, since only so can Julia's output be read."""
    with tempfile.TemporaryDirectory(prefix="mpibridge-") as folder:
        answer = Path(folder, "answer.json")
        code = f"import sys; from {__name__} import _resolve_here; _resolve_here(sys.argv[1])"
        variables = {"JULIA_CONDAPKG_BACKEND": "Null", "JULIA_PYTHONCALL_EXE": sys.executable}
        try:
            step = "Installing Julia and its packages with juliapkg, which can take minutes"
            run_step(step, [sys.executable, "-u", "-c", code, str(answer)], variables)
        except RuntimeError as error:
            remedy = "If there is no network, adopt a prepared project with --project."
            raise RuntimeError(f"{error}\n{remedy}") from None
        executable, project = json.loads(answer.read_text())
    return executable, project


def _resolve_here(answer: str) -> None:
    import juliapkg

    try:
        # juliapkg goes by its own record, and would not notice that these files are gone.
        names = ("Project.toml", "Manifest.toml")
        juliapkg.resolve(force=not all((_project() / name).exists() for name in names))
    except subprocess.CalledProcessError:  # Its text is the script. Julia has printed the cause.
        sys.exit(1)
    except Exception as error:  # juliapkg raises plain Exceptions.
        sys.exit(f"ERROR: {error}")
    Path(answer).write_text(json.dumps([juliapkg.executable(), juliapkg.project()]))
