"""The first hour on a GPU machine: selftest, timings, the GPU tests, one report.

    python scripts/tools/gpu_check.py

Run it without a launcher. It downloads and installs nothing, and mpibridge need not be installed.
"""

import argparse
import collections
import importlib.metadata
import importlib.util
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

from mpibridge._device import choosing  # noqa: E402
from mpibridge._launcher import mpiexec  # noqa: E402

# Those that only a real GPU can fail come first, in case the time runs out.
TESTS = [
    "tests/device tests/transport",
    "tests/mpi",
    "tests/fft",
    "tests/fuse tests/array/test_views.py",
    "tests/spectral tests/test_random.py tests/io",
    "tests/array --ignore=tests/array/test_views.py tests/numpy_functions tests/particles",
    "tests/linalg tests/scripts/test_taylor_green.py",
]
NEEDED = ["llvmlite", "mpi4py", "numba", "platformdirs", "pytest", "scipy", "threadpoolctl"]
TIMINGS = {"transforms": ["--peers", "cupy"], "a stencil": ["bandwidth"]}
CORES_FOR_ONE_PYTEST = 3
SECONDS_TO_STOP = 10


class Part(NamedTuple):
    title: str
    verdict: str
    text: str


def run(command, deadline):
    """The exit status, or None if the deadline came first, and the output."""
    if time.monotonic() >= deadline:
        return None, ""
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    env = {"OMP_NUM_THREADS": "1", **os.environ, "PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            command, cwd=ROOT, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        try:
            status = process.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            status = None
            process.send_signal(signal.SIGINT)  # It then takes its ranks along, and sums up.
            try:
                process.wait(SECONDS_TO_STOP)
            except subprocess.TimeoutExpired:
                process.kill()
        log.seek(0)
        return status, log.read()


def verdict(status):
    return {0: "passed", None: "OUT OF TIME"}.get(status, "FAILED")


def selftest(deadline):
    each = (deadline - time.monotonic()) / 2
    command = [sys.executable, "-m", "mpibridge", "selftest", "--timeout", str(each)]
    status, output = run(command, deadline)
    return Part("selftest", verdict(status), output.split("a bug report ----\n", 1)[-1])


def timing(subject, ranks, sizes, deadline):
    flags = [*TIMINGS[subject], "--device", "gpu", "--sizes", *map(str, sizes)]
    command = [*mpiexec.command(ranks), sys.executable, "scripts/benchmark.py", *flags]
    status, output = run(command, deadline)
    return Part(f"timing {subject} on {ranks} of the GPUs", verdict(status), output)


def tests(groups, deadline):
    installed = importlib.metadata.entry_points(group="pytest11", name="mpibridge")
    command = [sys.executable, "-m", "pytest", "-v", "--tb=short", "-p", "no:cacheprovider"]
    command += [] if installed else ["-p", "_mpibridge_pytest"]
    command += ["--mpibridge-device", "gpu", "--continue-on-collection-errors", "-m", "ranks"]
    command += ["-k", "(staged or direct) and not 4ranks and not 6ranks"]
    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // CORES_FOR_ONE_PYTEST)) as pool:
        results = list(pool.map(lambda paths: run([*command, *paths.split()], deadline), groups))
    lines, verdicts = [], set()
    for paths, (status, output) in zip(groups, results, strict=True):
        counts = collections.Counter(re.findall(r"(?m)\] (PASSED|FAILED|ERROR|SKIPPED)", output))
        lacking = sorted(set(re.findall(r"No module named '?(\w+)", output)))
        failures = [line for line in output.splitlines() if line.startswith(("FAILED", "E  "))]
        failed = counts["FAILED"] or counts["ERROR"] or (status and not lacking)
        verdicts.add("FAILED" if failed else "INCOMPLETE" if lacking else verdict(status))
        summary = ", ".join(f"{count} {outcome.lower()}" for outcome, count in counts.items())
        lines.append(f"{paths}: {summary or 'none ran'}")
        lines += ["  The time ran out before its end."] * (status is None)
        lines += [f"  Some were not run, for lack of {name}." for name in lacking]
        lines += [f"  {line}" for line in failures[:30] or output.splitlines()[-10:] if failed]
    worst = next(v for v in ("FAILED", "OUT OF TIME", "INCOMPLETE", "passed") if v in verdicts)
    return Part("GPU tests", worst, "\n".join(lines))


def parts(args, gpus, start):
    """Each part's outcome. Each has a deadline of its own, so that none starves the next."""
    seconds = 60 * args.minutes - SECONDS_TO_STOP
    print("Running the selftest ...", flush=True)
    yield selftest(start + 0.3 * seconds)
    timings = [(subject, ranks) for ranks in sorted({1, gpus}) for subject in TIMINGS]
    for number, (subject, ranks) in enumerate(timings, start=1):
        print(f"Timing {subject} on {ranks} of the GPUs ...", flush=True)
        deadline = start + (0.3 + 0.25 * number / len(timings)) * seconds
        yield timing(subject, ranks, args.sizes, deadline)
    print("Running the GPU tests ...", flush=True)
    yield tests(args.tests, start + seconds)


def main():
    start = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=7.5, help="the time limit (7.5)")
    parser.add_argument("--sizes", type=int, nargs="+", default=[128, 256, 512], metavar="N")
    parser.add_argument("--tests", nargs="+", default=TESTS, metavar="PATH")
    parser.add_argument("--report", type=Path, metavar="FILE", help="also write the report there")
    args = parser.parse_args()
    if lacking := [name for name in NEEDED if not importlib.util.find_spec(name)]:
        sys.exit(f"The check needs {', '.join(lacking)}, which this Python lacks.")
    if not (gpus := choosing.gpus()).visible:
        sys.exit(f"There is no GPU to check: {gpus.reason}.")
    # A background job ignores this signal, and so would the parts that it is meant to stop.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    done = []
    for part in parts(args, gpus.visible, start):
        done.append(part)
        sections = [f"== {part.title}\n{part.text.strip()}\n" for part in done]
        sections += [f"{part.title}: {part.verdict}" for part in done]
        report = "\n".join([*sections, f"It took {time.monotonic() - start:.0f} s.\n"])
        if args.report:  # After each part, in case a scheduler ends this process.
            args.report.write_text(report, encoding="utf-8")
    print("\n" + report, end="")
    sys.exit(any(part.verdict != "passed" for part in done))


if __name__ == "__main__":
    main()
