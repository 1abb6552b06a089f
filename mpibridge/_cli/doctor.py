"""Show the MPI, whether it is CUDA-aware, the GPUs, Julia, and what is wrong."""

from __future__ import annotations

import argparse
import collections
import contextlib
import glob
import importlib.metadata
import json
import os
import platform
import shlex
import socket
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from .. import _device, _runtime, _transport
from .._base import settings
from .._base.choices import Device
from .._device import choosing
from .._launcher import mpiexec
from .._runtime import awareness
from ..julia import _environment
from . import checks
from .julia_steps import cuda_obstacle

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

Report = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(arguments: argparse.Namespace) -> int:
    report = examine()
    if speaks():
        print(json.dumps(report, indent=2) if arguments.json else describe(report))
    return int(any(problem["severity"] == "error" for problem in report["problems"]))


def speaks() -> bool:
    """Whether this is the rank that prints, which the launcher tells even if MPI is broken."""
    launch, mpi = settings.launch(), sys.modules.get("mpi4py.MPI")
    if launch:
        return launch.rank == 0
    return not (mpi and mpi.Is_initialized() and mpi.COMM_WORLD.rank)


def _problem(severity: str, problem: str, remedy: str) -> dict[str, str]:
    return {"severity": severity, "problem": problem, "remedy": remedy}


def _version(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:  # As in a checkout that is only on the path.
        return "(not installed)"


def examine() -> Report:
    """Collective over the world, if MPI starts."""
    versions = {name: _version(name) for name in ("mpibridge", "numpy", "mpi4py", "llvmlite")}
    report: Report = {
        "versions": {"python": platform.python_version(), **versions},
        "settings": {k: v for k, v in os.environ.items() if k.startswith(settings.PREFIX)},
        **dict.fromkeys(["mpi", "cuda_aware", "cupy", "julia", "transport"]),
        "ranks": [],
        "problems": [],
    }
    if problem := _mpich_wheel_under_srun():
        return report | {"problems": [problem]}
    try:
        world = _runtime.communicator(None)
    except (RuntimeError, ValueError) as error:
        what, _, remedy = str(error).partition(". ")
        report["problems"].append(_problem("error", what + ".", remedy))
        return report
    launch, (name, path), verdict = settings.launch(), _runtime.library(), _runtime.cuda_aware()
    report["mpi"] = {"name": name, "library": path, "launcher": launch and launch.launcher}
    report["cuda_aware"] = {"supported": verdict.supported, "reason": verdict.reason}
    gpus = _device.gpus()
    version = getattr(sys.modules.get("cupy"), "__version__", None)
    report["cupy"] = {"version": version, "gpus": gpus.visible, "reason": gpus.reason}
    problems: list[dict[str, str]] = []
    if choosing.chosen_after_mpi():
        problems.append(_problem("warning", awareness.LATE_COST, awareness.LATE_REMEDY))
    row = {"rank": world.rank, "node": socket.gethostname(), "cuda_aware": verdict.supported}
    row |= _own_gpu(problems)
    report["julia"] = _julia(path, problems)
    # One rank asks, since Julia is slow to start, and all must know which checks to skip.
    asks = world.rank == 0 and report["julia"]["available"]
    obstacle = _runtime.group_of(world).allgather(asks and cuda_obstacle(_environment.load()))[0]
    if obstacle is not False:
        report["julia"]["cuda"] = {"functional": not obstacle, "reason": obstacle}
        if obstacle and row["gpu"] is not None:
            what = "Julia works on host copies of GPU arrays, which is right but slower."
            problems.append(_problem("warning", what, obstacle))
    if world.size == 1:
        try:
            report["mpi"]["mpiexec"] = mpiexec.find()
        except RuntimeError as error:
            problems.append(_problem("warning", "mpibridge.launch cannot start ranks.", str(error)))
    for their_row, theirs in _runtime.group_of(world).allgather((row, problems)):
        report["ranks"].append(their_row)
        report["problems"] += [problem for problem in theirs if problem not in report["problems"]]
    report["transport"] = _transports(_runtime.group_of(world), report["ranks"])
    report["problems"] += [*_of_the_job(report), *_of_the_library(world)]
    return report


def _mpich_wheel_under_srun() -> dict[str, str] | None:
    """This has to be found without MPI, which might never start."""
    launch = settings.launch()
    is_under_srun = launch and launch.size > 1 and launch.launcher == "Slurm's srun"
    has_wheel = _version("mpich") != "(not installed)" and "MPI4PY_LIBMPI" not in os.environ
    if not (is_under_srun and has_wheel):
        return None
    return _problem(
        "error",
        "The MPICH wheel is installed, and under srun it often hangs or fails as it starts.",
        "Run `pip uninstall mpich` and load the site's MPI, or write `mpiexec` for `srun` in the "
        "batch script.",
    )


def _of_the_library(world: Intracomm) -> Iterator[dict[str, str]]:
    """What this MPI cannot do on these ranks. Collective."""
    for name, check in (("mpibridge.mpi.wrap", checks.wrapped), ("u.window()", checks.windows)):
        if fault := checks.fault_of(check, world, "cpu"):
            what, _, remedy = fault.split(": ", 2)[2].partition(". ")
            remedy = remedy or "Use another MPI, and report this with `mpibridge selftest`."
            yield _problem("warning", f"{name} does not work: {what}.", remedy)
    if _runtime.group_of(world).spans_nodes and (reason := _runtime.progress.thread_obstacle()):
        yield _problem(
            "warning",
            f"Large messages between nodes pause while a rank computes, because {reason}.",
            "Leave mpi4py's thread level at its default, unless the program needs windows.",
        )


def _transports(group: _runtime.Group, ranks: list[Report]) -> dict[str, dict[str, str]]:
    """The transport within a node, for each device that all ranks have. Collective."""
    devices = get_args(Device) if all(row["gpu"] is not None for row in ranks) else ("cpu",)
    reasons = {device: _transport.obstacle(group, device) for device in devices if group.size > 1}
    return {d: {"name": "mpi" if why else "shared", "reason": why} for d, why in reasons.items()}


def _julia(library: str, problems: list[dict[str, str]]) -> dict[str, Any]:
    """What can be told from the files, without Julia's slow start."""
    try:
        environment = _environment.load()
    except RuntimeError as error:
        if settings.choice("FFT_ENGINE", "engine") == "julia":
            problems.append(_problem("error", "MPIBRIDGE_FFT_ENGINE is julia.", str(error)))
        return {"available": False, "reason": str(error)}
    theirs = _library_of_mpi_jl(Path(environment.project))
    if theirs and not _environment.is_same_library(theirs, library):
        what = f"MPI.jl is set to {theirs}, but mpi4py loads {library}."
        problems.append(_problem("error", what, _environment.SET_UP))
    return {
        "available": True,
        "command": shlex.join(environment.command()),
        **environment._asdict(),
    }


def _library_of_mpi_jl(project: Path) -> str | None:
    """The MPI library that the project's files name. If none, another on the load path may."""
    for name, keys in (("LocalPreferences.toml", []), ("Project.toml", ["preferences"])):
        with contextlib.suppress(OSError, ValueError, KeyError):
            table = tomllib.loads((project / name).read_text(encoding="utf-8-sig"))
            for key in [*keys, "MPIPreferences"]:
                table = table[key]
            return str(table["libmpi"])
    return None


def _own_gpu(problems: list[dict[str, str]]) -> dict[str, Any]:
    row: dict[str, Any] = dict.fromkeys(["gpu", "gpu_name", "pci_bus"])
    gpus = _device.gpus()
    if not gpus.visible:
        wanted = settings.choice("DEVICE", "device") == "gpu"
        if wanted or glob.glob("/dev/nvidia[0-9]*"):
            what = "MPIBRIDGE_DEVICE is gpu" if wanted else "This node has a GPU"
            severity = "error" if wanted else "warning"
            problems.append(_problem(severity, f"{what}, but none can be used.", gpus.reason))
        return row
    try:
        _device.resolve("gpu")
        cuda = _device.cupy().cuda
        gpu = cuda.runtime.getDevice()
        name = cuda.runtime.getDeviceProperties(gpu)["name"].decode()
        row.update(gpu=gpu, gpu_name=name, pci_bus=cuda.Device(gpu).pci_bus_id)
        _device.cupy().ones(2).sum().get()  # This compiles a kernel, which needs NVRTC.
        _ = cuda.cufft  # Unlike an import, the attribute also finds cuFFT in NVIDIA's wheel.
    except Exception as error:  # CuPy has no common class for all that can be missing.
        remedy = "Load the CUDA toolkit that this CuPy was built for, or install its extra ctk."
        problems.append(_problem("error", f"CuPy does not work: {error}", remedy))
    return row


def _of_the_job(report: Report) -> Iterator[dict[str, str]]:
    ranks, verdict = report["ranks"], report["cuda_aware"]
    with_gpu = [row for row in ranks if row["gpu"] is not None]
    if with_gpu and len(with_gpu) < len(ranks):
        yield _problem(
            "error", "Only some ranks have a GPU.", "Ask the scheduler for a GPU for every task."
        )
    users = collections.Counter((row["node"], row["pci_bus"]) for row in with_gpu)
    if users and max(users.values()) > 1:
        yield _problem(
            "warning",
            f"Up to {max(users.values())} ranks share one GPU.",
            "Start one rank for each GPU, and check CUDA_VISIBLE_DEVICES.",
        )
    gpus = report["transport"].get("gpu", {})
    are_shared, nodes = gpus.get("name") == "shared", {row["node"] for row in ranks}
    if gpus and not are_shared and len(nodes) < len(ranks) and settings.transport() != "mpi":
        yield _problem(
            "error" if settings.transport() == "shared" else "warning",
            f"The GPUs of a node exchange messages, which is right but slower: {gpus['reason']}.",
            "Let every rank see all GPUs of its node. Ranks in containers must share the host's "
            "process and IPC namespaces.",
        )
    if len({bool(row["cuda_aware"]) for row in ranks}) > 1:
        yield _problem(
            "warning",
            "MPI is CUDA-aware on only some ranks, so arrays are staged on all.",
            "Give every rank the same modules and variables.",
        )
    elif with_gpu and not verdict["supported"]:
        yield _problem(
            "warning",
            f"GPU buffers {'that go through MPI ' * are_shared}are staged through host memory, "
            "which is right but slower.",
            "Run `mpibridge selftest`; if its direct part passes, set MPIBRIDGE_CUDA_AWARE=1."
            if verdict["supported"] is None
            else f"{verdict['reason']} Use a CUDA-aware MPI and no MPI wheel: see docs/mpi.md.",
        )


def describe(report: Report) -> str:
    lines = [", ".join(f"{name} {version}" for name, version in report["versions"].items())]
    lines += [f"{name}={value}" for name, value in report["settings"].items()]
    if mpi := report["mpi"]:
        verdict, cupy = report["cuda_aware"], report["cupy"]
        answer = {True: "yes", False: "no", None: "unknown"}
        gpus = f"{cupy['version']}, {cupy['gpus']} GPUs" if cupy["gpus"] else cupy["reason"]
        launcher = mpi["launcher"] or f"none; this MPI's own is {mpi.get('mpiexec', 'missing')}"
        lines += [
            f"MPI:         {mpi['name']}, {mpi['library']}",
            f"Launcher:    {launcher}",
            f"CUDA-aware:  {answer[verdict['supported']]}. {verdict['reason']}",
            f"CuPy:        {gpus}",
            f'Device:      "auto" means "{"gpu" if cupy["gpus"] else "cpu"}"',
            *(
                f"Transport:   on the {device.upper()}, "
                + ", because ".join(filter(None, transport.values()))
                for device, transport in report["transport"].items()
            ),
            f"Julia:       {report['julia'].get('command') or report['julia']['reason']}",
        ]
        if cuda := report["julia"].get("cuda"):
            lines.append(f"CUDA.jl:     {'works' if cuda['functional'] else cuda['reason']}")
        lines.append("")
        width = max(4, *(len(row["node"]) for row in report["ranks"]))
        lines.append(f"rank  {'node':{width}}  aware    GPU")
        for row in report["ranks"]:
            gpu = "-" if row["gpu"] is None else "{gpu}: {gpu_name} at {pci_bus}".format(**row)
            lines.append(
                f"{row['rank']:4}  {row['node']:{width}}  {answer[row['cuda_aware']]:7}  {gpu}"
            )
    lines.append("")
    for problem in report["problems"]:
        lines += ["{severity}: {problem}\n  remedy: {remedy}".format(**problem)]
    return "\n".join(lines if report["problems"] else [*lines, "No problems found."])
