"""Running Julia as a program, and telling the cause of a failure from the rest of its output."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Mapping, Sequence

from .._base import settings
from ..julia._environment import PACKAGE, Environment

_NOISE = re.compile(
    r"""
    \s+\|(\s|$)         # juliapkg's listing of its script
    | Stacktrace:
    | \s+\[\d+\]\s      # a frame
    | \s+@\s            # the file of a frame
    """,
    re.VERBOSE,
)
_CUDA_PATIENCE = 300
"""Seconds. CUDA.jl compiles itself again when it meets another driver."""


def run_step(step: str, command: Sequence[str], variables: Mapping[str, str]) -> None:
    """Run a program and show its progress. If it fails, raise a RuntimeError with the cause."""
    print(f"{step} ...", flush=True)
    cause: list[str] = []
    with subprocess.Popen(
        command,
        env=settings.without_launch() | dict(variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            if _NOISE.match(line):
                continue
            if cause or line.startswith(("ERROR:", "fatal:", "Traceback")):
                cause.append(line)
            else:
                print(line, end="", flush=True)
    if process.returncode:
        reason = "".join(cause).strip() or f"It ended with status {process.returncode}."
        raise RuntimeError(f"this step failed: {step}.\n{reason}")
    print(*cause, sep="", end="", flush=True)


def run_julia(environment: Environment, step: str, *arguments: str, **variables: str) -> None:
    run_step(step, [*environment.command(), *arguments], environment.variables() | variables)


def cuda_obstacle(environment: Environment) -> str:
    """Why Julia cannot use a GPU here, in CUDA.jl's own words. Nothing if it can."""
    code = "include(ARGS[1]); print('\\0', cuda_obstacle())"
    try:
        result = subprocess.run(
            [*environment.command(), "-e", code, str(PACKAGE / "src" / "cuda.jl")],
            env=settings.without_launch() | environment.variables(),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_CUDA_PATIENCE,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"Julia gave no answer about CUDA.jl ({type(error).__name__})"
    if result.returncode:
        return f"Julia failed to load CUDA.jl: {result.stderr.strip()}"
    return result.stdout.rpartition("\0")[2]
