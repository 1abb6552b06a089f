"""The first hour on a GPU machine: selftest, timings beside cupy.fft, the GPU tests, one report.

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
    "tests/device",
    "tests/mpi",
    "tests/fft",
    "tests/transport/test_mover.py tests/spectral/test_spectral.py tests/test_random.py tests/io",
    "tests/array tests/numpy_functions tests/particles/test_particles.py",
    "tests/linalg tests/scripts/test_taylor_green.py",
]
NEEDED = ["mpi4py", "platformdirs", "pytest", "scipy", "threadpoolctl"]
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
    env = {"OMP_NUM_THREADS": "1", **os.environ, "PYTHONPATH": path}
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


def timing(ranks, sizes, deadline):
    flags = ["--device", "gpu", "--peers", "cupy", "--sizes", *map(str, sizes)]
    command = [*mpiexec.command(ranks), sys.executable, "scripts/benchmark.py", *flags]
    status, output = run(command, deadline)
    return Part(f"timing on {ranks} of the GPUs", verdict(status), output)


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
    gpus, seconds = choosing.gpus(), 60 * args.minutes - SECONDS_TO_STOP
    if not gpus.visible:
        sys.exit(f"There is no GPU to check: {gpus.reason}.")
    print("Running the selftest ...", flush=True)
    parts = [selftest(start + 0.3 * seconds)]
    print("Timing transforms ...", flush=True)
    parts += [timing(n, args.sizes, start + 0.5 * seconds) for n in sorted({1, gpus.visible})]
    print("Running the GPU tests ...", flush=True)
    parts.append(tests(args.tests, start + seconds))
    sections = [f"== {part.title}\n{part.text.strip()}\n" for part in parts]
    sections += [f"{part.title}: {part.verdict}" for part in parts]
    report = "\n".join([*sections, f"It took {time.monotonic() - start:.0f} s.\n"])
    print("\n" + report, end="")
    if args.report:
        args.report.write_text(report, encoding="utf-8")
    sys.exit(any(part.verdict != "passed" for part in parts))


if __name__ == "__main__":
    main()
