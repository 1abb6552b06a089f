import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest
from support import ROOT, output_of, run

from mpibridge._base import settings
from mpibridge._cli import harness
from mpibridge._launcher import mpiexec
from mpibridge.julia import _environment

FUNCTIONS = Path(__file__).with_name("functions.jl")
TRANSFORM = """
import mpibridge as mb
mb.print(mb.fft.rfftn(mb.ones(mb.slab((4, 4, 4))), engine="julia")[0, 0, 0].real)
"""
SLOW = {"timeout": 400}


@pytest.fixture
def copied(julia, tmp_path):
    """The variables of a copy of the project, with a depot of its own in front of the others."""
    project = shutil.copytree(julia.project, tmp_path / "project")
    depot = f"{tmp_path / 'depot'}{os.pathsep}{julia.depot}"
    _environment.save(julia._replace(project=str(project), depot=depot), tmp_path / "julia.json")
    # A new preference makes MPIBridge.jl's cache stale, and this one makes compiling it quick.
    with open(project / "LocalPreferences.toml", "a") as file:
        file.write("\n[MPIBridge]\nprecompile_workload = false\n")
    return {"MPIBRIDGE_JULIA_CONFIG": str(tmp_path / "julia.json"), "JULIA_DEPOT_PATH": None}


def isolated(*read_only):
    """A launcher's stand-in that gives a command no network, and those folders read-only."""
    if subprocess.run("unshare -nm ip link set lo up", shell=True, capture_output=True).returncode:
        pytest.skip("NOT RUN: needs unshare and ip, and the right to make namespaces")
    mounts = [f"mount --bind -o ro {path} {path}" for path in map(shlex.quote, read_only)]
    return [
        "unshare",
        "-nm",
        "sh",
        "-c",
        " && ".join(["ip link set lo up", *mounts, 'exec "$@"']),
        "sh",
    ]


@pytest.mark.sweep
@pytest.mark.parametrize(
    "content", [None, "", '{"format": 2}', "[]", '{"format": 1, "executable": 1}']
)
def test_no_environment_is_a_quick_error(tmp_path, content):
    config = tmp_path / "julia.json"
    if content is not None:
        config.write_text(content)
    code = "import mpibridge as mb; assert not mb.julia.available()\n" + TRANSFORM
    job = run(2, "-c", code, env={"MPIBRIDGE_JULIA_CONFIG": str(config)})
    assert "RuntimeError" in job.stderr
    assert "mpibridge julia setup" in job.stderr


def test_the_tests_that_need_only_julias_standard_library(julia):
    tests = _environment.PACKAGE.resolve() / "test" / "standalone.jl"
    subprocess.run([julia.executable, "-O0", "--compile=min", tests], check=True, timeout=400)


def test_no_environment_and_no_network():
    job = run(0, "-c", TRANSFORM, env={"MPIBRIDGE_JULIA_CONFIG": "/none"}, launcher=isolated())
    assert "mpibridge julia setup" in job.stderr


def test_a_saved_choice_of_format_1_loads(monkeypatch, tmp_path):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: True)
    saved = {"format": 1, "executable": "/bin/sh", "project": "/", "depot": "/a:/b"}
    (tmp_path / "julia.json").write_text(json.dumps(saved))
    monkeypatch.setenv("MPIBRIDGE_JULIA_CONFIG", str(tmp_path / "julia.json"))
    assert _environment.load() == ("/bin/sh", "/", "/a:/b")


def test_a_measured_plan_writes_into_no_freed_memory(julia):
    code = TRANSFORM.replace("4, 4, 4", "64, 64, 64")
    assert output_of(0, "-c", code, **SLOW) == "262144.0\n"


def test_read_only_with_no_network_after_other_imports(julia):
    depots = [path for path in julia.depot.split(os.pathsep) if os.path.isdir(path)]
    launcher = [*isolated(julia.project, *depots, str(ROOT)), *mpiexec.command(2)]
    code = "import hashlib, scipy.fft" + TRANSFORM
    assert output_of(2, "-c", code, launcher=launcher, **SLOW) == "64.0\n"


def test_another_mpi_library_is_named(copied, tmp_path):
    for file in (tmp_path / "project").glob("*.toml"):
        file.write_text(file.read_text().replace('libmpi = "', 'libmpi = "/elsewhere'))
    job = run(2, "-c", TRANSFORM, env=copied, **SLOW)
    assert "MPI.jl is set to /elsewhere/" in job.stderr
    assert "but mpi4py has loaded /" in job.stderr
    assert "MPI.jl is set to /elsewhere/" in run(0, "-m", "mpibridge", "doctor", env=copied).stdout


def test_one_of_four_ranks_compiles(copied):
    job = run(4, "-c", TRANSFORM, env={**copied, "JULIA_DEBUG": "loading"}, **SLOW)
    assert job.stdout == "64.0\n"
    assert job.stderr.count("Precompiling MPIBridge [") == 1


def test_a_failure_to_compile_reaches_all(copied, tmp_path):
    broken = shutil.copytree(_environment.PACKAGE, tmp_path / "broken")
    (broken / "src" / "memory.jl").write_text('error("does not compile")')
    manifest = tmp_path / "project" / "Manifest.toml"
    (entry,) = tomllib.loads(manifest.read_text())["deps"]["MPIBridge"]
    manifest.write_text(manifest.read_text().replace(entry["path"], str(broken)))
    code = """import mpibridge as mb
try: mb.fft.Plan(mb.slab((4, 4)), engine="julia")
except RuntimeError as error: print("precompile" in str(error).lower())"""
    assert output_of(4, "-c", code, env=copied, **SLOW).count("True") == 4


def test_the_lock_of_a_killed_compiler_is_taken_over(julia, copied, tmp_path):
    env = settings.without_launch() | {"JULIA_DEPOT_PATH": f"{tmp_path / 'depot'}:{julia.depot}"}
    command = [julia.executable, f"--project={tmp_path / 'project'}", "-e", "using MPIBridge"]
    with subprocess.Popen(command, env=env, start_new_session=True) as compiler:
        while not (locks := list(tmp_path.rglob("*.pidfile"))) and compiler.poll() is None:
            time.sleep(0.05)
        os.killpg(compiler.pid, 9)
    assert locks[0].exists()
    assert output_of(0, "-c", TRANSFORM, env=copied, **SLOW) == "64.0\n"


def test_juliacall_imported_first(julia, copied):
    env = julia.variables() | {
        "PYTHON_JULIACALL_EXE": julia.executable,
        "PYTHON_JULIACALL_PROJECT": julia.project,
    }
    code = "import juliacall" + TRANSFORM
    assert output_of(2, "-c", code, env=env, **SLOW) == "64.0\n"
    elsewhere = env | {"MPIBRIDGE_JULIA_CONFIG": copied["MPIBRIDGE_JULIA_CONFIG"]}
    assert "comes too late" in run(0, "-c", code, env=elsewhere, **SLOW).stderr
    assert (
        "HANDLE_SIGNALS=yes"
        in run(0, "-c", code, env=env | {"JULIA_NUM_THREADS": "2"}, **SLOW).stderr
    )


def test_two_threads_collect_garbage(julia):
    code = f"""import mpibridge as mb
mb.julia.include({str(FUNCTIONS)!r})
mb.print(mb.julia.call("churn"))"""
    assert output_of(2, "-c", code, env={"JULIA_NUM_THREADS": "2"}, **SLOW) == "2\n"


def test_a_foreign_thread_collects_garbage(julia):
    code = f"""import mpibridge as mb
mb.julia.include({str(FUNCTIONS)!r})
print(mb.julia.call("beside_a_foreign_thread"))"""
    assert output_of(0, "-c", code, env={"JULIA_NUM_THREADS": None}, **SLOW) == "survived\n"


def test_pythons_signal_handlers_stay(julia):
    code = """import os, signal, time, mpibridge as mb
seen = []
for number in (signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda number, frame: seen.append(number))
mb.julia.eval("1")
for number in (signal.SIGTERM, signal.SIGUSR1):
    os.kill(os.getpid(), number)
    while number not in seen:
        time.sleep(0.01)
print("handled")"""
    assert output_of(0, "-c", code, **SLOW) == "handled\n"


@pytest.mark.parametrize(("given", "expected"), [(None, "no"), ("yes", "yes")])
def test_the_memory_cache_of_ucx_is_off_before_mpi_starts(julia, given, expected):
    code = "import os, mpibridge; print(os.environ['UCX_MEMTYPE_CACHE'])"
    assert output_of(0, "-c", code, env={"UCX_MEMTYPE_CACHE": given}) == f"{expected}\n"


@pytest.mark.parametrize("waits", ["pass", "mb.julia.call('sleep', 3)"])
def test_ctrl_c_ends_a_job_with_threads(julia, waits):
    code = f"""import signal, time, mpibridge as mb
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
print(mb.julia.call("sleep", 0), flush=True)
{waits}
time.sleep(600)  # In case the signal comes late."""
    env = settings.without_launch() | {"JULIA_NUM_THREADS": "2"}
    with subprocess.Popen([sys.executable, "-c", code], env=env, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"None\n"
        time.sleep(0.5)
        job.send_signal(signal.SIGINT)
        assert job.wait(timeout=30) != 0


def test_a_jobs_own_depot_comes_before_ours(julia, tmp_path):
    code = "import mpibridge as mb; print(mb.julia.eval('DEPOT_PATH[1]'))" + TRANSFORM
    output = output_of(0, "-c", code, env={"JULIA_DEPOT_PATH": str(tmp_path)}, **SLOW)
    assert output.splitlines() == [str(tmp_path), "64.0"]


@pytest.mark.parametrize(("given", "expected"), [(None, "none"), ("cuda", "cuda")])
def test_the_memory_pool_of_cuda_jl_is_off_unless_the_user_has_chosen(julia, given, expected):
    code = """import mpibridge as mb; print(mb.julia.eval('ENV["JULIA_CUDA_MEMORY_POOL"]'))"""
    assert output_of(0, "-c", code, env={"JULIA_CUDA_MEMORY_POOL": given}) == f"{expected}\n"


def test_a_rank_that_raises_while_others_wait_in_julia_ends_the_job(julia):
    code = f"""import mpibridge as mb
mb.julia.include({str(FUNCTIONS)!r})
mb.julia.call("fail_before_a_barrier", mb.slab(1).comm)"""
    job = run(2, "-c", code, **SLOW)
    assert job.returncode != 0
    assert "only on rank 1" in job.stderr


def test_mixed_jobs(julia):
    job = harness.mixed_job(2)
    try:
        assert job.wait(300) == 0, job.output
    finally:
        job.stop()
    others = [":", "-n", 2, *julia.command(), ROOT / "scripts" / "examples" / "mixed.jl"]
    output = output_of(
        2, ROOT / "scripts" / "examples" / "mixed.py", *others, env=julia.variables(), **SLOW
    )
    assert "Julia says [ 3. 12.], and all 4 ranks together [12. 48.]" in output
