"""`mpibridge julia setup`, and what `doctor` and `selftest` say of Julia."""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest
from support import on_emulator, output_of, run

from mpibridge import _runtime
from mpibridge._base import settings
from mpibridge._cli import julia as _julia
from mpibridge._cli import julia_steps, juliapkg
from mpibridge._launcher import mpiexec

SETUP = ["-m", "mpibridge", "julia", "setup"]
SLOW = {"timeout": 1200}


@pytest.fixture
def registries(julia):
    folders = [Path(depot or "~/.julia", "registries") for depot in julia.depot.split(os.pathsep)]
    found = [folder.expanduser() for folder in folders if folder.expanduser().is_dir()]
    return found[0] if found else pytest.skip("NOT RUN: this Julia has no package registry")


@pytest.fixture
def project(julia, tmp_path):
    return shutil.copytree(julia.project, tmp_path / "project")


@pytest.fixture
def variables(julia, tmp_path):
    """Those of a set-up that leaves the real choice alone."""
    return julia.variables() | {"MPIBRIDGE_JULIA_CONFIG": str(tmp_path / "julia.json")}


def adopt(julia, project, variables, *flags):
    flags = ["--project", project, "--julia", julia.executable, *flags]
    return run(0, *SETUP, *flags, env=variables, **SLOW)


def printed_by(environment, code):
    env = settings.without_launch() | environment.variables()
    return subprocess.check_output([*environment.command(), "-e", code], env=env, text=True)


def test_it_refuses_a_launcher():
    assert "by itself" in run(2, *SETUP).stderr


def test_a_name_is_never_code():
    job = run(0, *SETUP, "--add", "HDF5", 'A"); exit(); ("')
    assert job.returncode != 0
    assert "--add takes names of Julia packages" in job.stderr


@pytest.mark.parametrize("damage", ["bare project", "purged depot", "stale manifest"])
def test_it_repairs(julia, registries, project, tmp_path, monkeypatch, damage):
    monkeypatch.delenv("JULIA_DEPOT_PATH", raising=False)
    environment = julia._replace(project=str(project))
    if damage == "bare project":
        for file in project.glob("*.toml"):
            file.unlink()
        (project / "Project.toml").touch()
    elif damage == "purged depot":
        shutil.copytree(registries, tmp_path / "depot" / "registries")
        environment = environment._replace(depot=str(tmp_path / "depot"))
    else:  # It is from an MPIBridge.jl that needed other packages.
        manifest = project / "Manifest.toml"
        entry = r"(\[\[deps.MPIBridge\]\]\ndeps = )\[.*\]"
        manifest.write_text(re.sub(entry, r'\1["MPI"]', manifest.read_text()))
    check = """
    bridge = Base.identify_package("MPIBridge")
    ffts = bridge === nothing ? nothing : Base.identify_package(bridge, "PencilFFTs")
    print(ffts !== nothing && Base.locate_package(ffts) !== nothing)"""
    assert printed_by(environment, check) == "false"
    _runtime.mpi()
    library = _runtime.library()[1]
    _julia.repair(environment, library, mpiexec.find(), list(juliapkg.our_packages()))
    assert printed_by(environment, check) == "true"
    chosen = printed_by(environment, "using MPIPreferences; print(MPIPreferences.System.libmpi)")
    assert os.path.samefile(chosen, library)


def test_a_sites_preferences_for_the_same_library_stay(julia, project, monkeypatch):
    _runtime.mpi()
    library = Path(_runtime.library()[1])
    search = filter(None, [os.environ.get("LD_LIBRARY_PATH"), library.parent])
    monkeypatch.setenv("LD_LIBRARY_PATH", os.pathsep.join(map(str, search)))
    preferences = f"""[MPIPreferences]
_format = "1.1"
abi = "{juliapkg._abi()}"
binary = "system"
cclibs = ["m"]
libmpi = "{library.name}"
mpiexec = "srun"
preloads = ["libm.so.6"]
"""
    (project / "LocalPreferences.toml").write_text(preferences)
    environment = julia._replace(project=str(project))
    _julia.repair(environment, str(library), mpiexec.find(), list(juliapkg.our_packages()))
    assert (project / "LocalPreferences.toml").read_text() == preferences
    code = f"""import mpibridge as mb
mb.slab(1)
for name in ({library.name!r}, "libm"):
    print(mb.julia._environment.is_same_library(name, {str(library)!r}))"""
    assert output_of(0, "-c", code).split() == ["True", "False"]


def test_the_cause_of_a_crash_at_julias_start_is_kept():
    cause = "fatal: error thrown and no exception handler available."
    with pytest.raises(RuntimeError, match=cause):
        julia_steps.run_step("A step", [sys.executable, "-c", f"exit({cause!r})"], {})


def test_added_packages_stay_when_juliapkg_resolves(julia, registries, variables, tmp_path):
    """juliapkg keeps its project in the virtual environment, so this makes one of its own."""
    venv.create(folder := tmp_path / "venv")
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "ours.pth").write_text(
        f"import site; site.addsitedir({site.getsitepackages()[0]!r})"
    )
    _runtime.mpi()
    env = settings.without_launch() | variables
    env |= {"PYTHON_JULIAPKG_EXE": julia.executable, "MPI4PY_LIBMPI": _runtime.library()[1]}
    env |= {"JULIA_PYTHONCALL_EXE": str(python := folder / "bin" / "python")}

    subprocess.run([python, *SETUP, "--add", "Reexport.jl", "Tables"], env=env, check=True)
    project = folder / "julia_env"
    # MPI.jl had its library from juliapkg, so nothing had to be compiled for a second time.
    assert not (project / "LocalPreferences.toml").exists()
    resolve = "import juliapkg; juliapkg.resolve(force=True)"
    subprocess.run([python, "-c", resolve], env=env, check=True)
    listed = tomllib.loads((project / "Project.toml").read_text())["deps"]
    assert {"Reexport", "Tables", "FFTW", "AbstractFFTs"} <= listed.keys()


def test_a_failure_shows_julias_cause(julia, registries, project, variables):
    job = adopt(julia, project, variables, "--add", "NoSuchPackage")
    assert job.returncode != 0
    assert re.search("(?s)could not be resolved.*NoSuchPackage", job.stderr)
    assert not re.search("Stacktrace|Traceback|import Pkg", job.stdout + job.stderr)


def test_the_reason_of_a_cuda_jl_that_does_not_work(julia, project, variables, tmp_path):
    """A package of that name, which fails as CUDA.jl does on a machine with no driver."""
    (source := tmp_path / "CUDA" / "src").mkdir(parents=True)
    (source / "CUDA.jl").write_text('module CUDA; functional(why) = error("no driver here"); end')
    uuid = "0c0da000-0000-4000-8000-000000000000"
    (source.parent / "Project.toml").write_text(f'name = "CUDA"\nuuid = "{uuid}"\n')
    text = (project / "Project.toml").read_text()
    text = re.sub(r"(?m)^CUDA = .*\n", "", text).replace("[deps]", f'[deps]\nCUDA = "{uuid}"')
    (project / "Project.toml").write_text(text)
    with open(project / "Manifest.toml", "a") as file:
        file.write(f'\n[[deps.CUDA]]\npath = "{source.parent}"\nuuid = "{uuid}"\n')

    job = adopt(julia, project, variables, "--cuda")
    assert job.returncode != 0
    assert "CUDA.jl does not work: no driver here" in job.stderr
    assert "Julia is ready" not in job.stdout
    report = json.loads(output_of(2, "-m", "mpibridge", "doctor", "--json", env=variables))
    reason = "CUDA.jl does not work: no driver here"
    assert report["julia"]["cuda"] == {"functional": False, "reason": reason}


def test_cuda_jl_5_and_6_are_accepted(julia):
    code = """import Pkg
    source = dirname(Base.find_package("MPIBridge"))
    project = Pkg.TOML.parsefile(joinpath(dirname(source), "Project.toml"))
    print(all(in(Pkg.Types.semver_spec(project["compat"]["CUDA"])), (v"5.4.0", v"6.3.0")))"""
    assert printed_by(julia, code) == "true"


def test_selftest_runs_the_harness_on_the_gpu(julia):
    output = output_of(2, "-m", "mpibridge", "selftest", env=on_emulator(), **SLOW)
    rows = re.findall(r"(?m)^julia, staged +(\w+(?: code)?) +(\w+)", output)
    assert dict(rows) == dict.fromkeys(["dtypes", "splits", "transforms", "own code"], "passed")
    assert re.search(r"(?m)^julia, direct +all +skipped", output)
    assert re.search(r"(?m)^CUDA.jl: +\S", output)
