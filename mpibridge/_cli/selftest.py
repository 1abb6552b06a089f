"""Check messages, arrays, transforms and files: on the CPU, on GPUs, and through Julia."""

from __future__ import annotations

import argparse
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .. import _runtime, _transport
from .._base.choices import Device
from .._launcher import Job
from . import checks as _checks
from . import doctor, harness


class Part(NamedTuple):
    device: Device
    checks: dict[str, _checks.Check]
    direct: bool = False
    transport: str = "mpi"


# The GPUs come first, in case the time runs out.
PARTS = {
    "gpu, staged": Part("gpu", _checks.CHECKS),
    "gpu, direct": Part("gpu", _checks.CHECKS, direct=True),
    "gpu, shared": Part("gpu", _checks.MOVES, transport="shared"),
    "cpu": Part("cpu", _checks.CHECKS),
    "cpu, shared": Part("cpu", _checks.MOVES, transport="shared"),
    "julia": Part("cpu", harness.CHECKS),
    "julia, staged": Part("gpu", harness.GPU_CHECKS),
    "julia, direct": Part("gpu", harness.GPU_CHECKS, direct=True),
}

INTERRUPTED = "INTERRUPTED"


class Result(NamedTuple):
    part: str
    check: str
    outcome: str
    detail: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-n", "--ranks", type=int, help="ranks to start (default: one for each GPU, at least 2)"
    )
    parser.add_argument(
        "--timeout", type=float, default=300, help="seconds for each part that it starts (300)"
    )


def run(arguments: argparse.Namespace) -> int:
    report = doctor.examine()
    launched = len(report["ranks"]) > 1
    if arguments.ranks is not None and (launched or arguments.ranks < 1):
        raise ValueError("--ranks takes a positive number, and only without a launcher.")
    results: list[Result] = []
    ranks = len(report["ranks"])
    if report["mpi"]:
        ranks = ranks if launched else arguments.ranks or max(2, report["cupy"]["gpus"])
        for part in PARTS:
            if reason := _reason_to_skip(part, report, launched):
                results.append(Result(part, "all", "skipped", reason))
                continue
            if doctor.speaks():
                print(f"Checking {part} on {ranks} ranks ...", flush=True)
            results += _check(part) if launched else _check_in_a_job(part, ranks, arguments.timeout)
            if results[-1].outcome == INTERRUPTED:
                break
        else:
            if report["julia"]["available"] and not launched:
                ending = _ending(harness.mixed_job(2), arguments.timeout)
                results.append(Result("julia", "mixed job", *ending))
    passed = bool(results) and all(result.outcome in ("passed", "skipped") for result in results)
    if doctor.speaks():
        print("\n---- mpibridge selftest: paste this into a bug report ----")
        print(doctor.describe(report), end="\n\n")
        for part, check, outcome, detail in results:
            print(f"{part:13} {check:15} {outcome}{': ' if detail else ''}{detail}")
        print(f"\nAll that ran passed, on {ranks} ranks." if passed else "\nThe selftest FAILED.")
    return int(not passed)


def _reason_to_skip(part: str, report: doctor.Report, launched: bool) -> str:
    device, _, direct, _ = PARTS[part]
    if part.startswith("julia") and not report["julia"]["available"]:
        return str(report["julia"]["reason"])
    verdicts = {row["cuda_aware"] for row in report["ranks"]}
    if device == "gpu" and any(row["gpu"] is None for row in report["ranks"]):
        return str(report["cupy"]["reason"] or "not every rank has a GPU that works")
    if direct and False in verdicts:
        return "MPI is not CUDA-aware"
    if direct and None in verdicts and launched:
        return "it could crash this job; to try it, run selftest without a launcher"
    return str(report["julia"]["cuda"]["reason"]) if part == "julia, direct" else ""


def _check(part: str) -> Iterator[Result]:
    """Run a part on this job's ranks. Collective."""
    device, checks, direct, transport = PARTS[part]
    os.environ.update(MPIBRIDGE_CUDA_AWARE=str(int(direct)), MPIBRIDGE_TRANSPORT=transport)
    comm = _runtime.communicator(None).Dup()  # To choose direct or staged afresh.
    if transport == "shared" and (reason := _transport.obstacle(_runtime.group_of(comm), device)):
        yield from (Result(part, name, "skipped", reason) for name in checks)
        return
    for name, check in checks.items():
        fault = _checks.fault_of(check, comm, device)
        yield Result(part, name, "FAILED" if fault else "passed", fault)


def serve(part: str, path: str) -> None:
    """Be a rank of a job that `_check_in_a_job` started."""
    for result in _check(part):
        if doctor.speaks():
            with open(path, "a") as file:
                print(json.dumps(result), file=file)


def _check_in_a_job(part: str, ranks: int, timeout: float) -> list[Result]:
    with tempfile.TemporaryDirectory(prefix="mpibridge-") as folder:
        path = Path(folder, "results")
        path.touch()
        code = f"from {__name__} import serve; serve({part!r}, {str(path)!r})"
        job = Job(ranks, ["-X", "faulthandler", "-c", code])
        outcome, detail = _ending(job, timeout)
        results = [Result(*json.loads(line)) for line in path.read_text().splitlines()]
    if outcome != "passed" or len(results) < len(PARTS[part].checks):
        check = [*PARTS[part].checks, "shutdown"][len(results)]
        results.append(Result(part, check, "CRASHED" if outcome == "passed" else outcome, detail))
    return results


def _ending(job: Job, timeout: float) -> tuple[str, str]:
    """Wait for a job, and give its outcome with the details."""
    try:
        status = job.wait(timeout)
    except KeyboardInterrupt:  # What has run so far is still reported.
        return INTERRUPTED, ""
    finally:
        job.stop()
    if status == 0:
        return "passed", ""
    how = f"no end after {timeout:g} s" if status is None else f"status {status}"
    return "HUNG" if status is None else "CRASHED", "\n    ".join(
        [how, *job.output.splitlines()[:30]]
    )
