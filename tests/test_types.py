"""What mypy says of a user's script."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

START = """
from typing import assert_type

import numpy as np
import mpibridge as mb

layout = mb.slab((8, 8))
u = mb.zeros(layout)
plan = mb.fft.Plan(layout)
"""

ACCEPTED = """
plan.forward(np.sin(u))
plan.forward(np.sin(u) * np.hypot(u, 2))
np.sin(u).gather()
np.roll(u, 1, 0)
plan.forward(u - np.roll(u, 1, 0))
u.local[...] = 0
u.local[0] += np.sin(u.local[1]) * 2
np.multiply(u.local, 2, out=u.local)
u += 1
assert_type(u[1:] - u[:-1], mb.DistArray)
assert_type(2 * -u / abs(u) ** 2, mb.DistArray)
assert_type(~(u > 0) & (u <= 1), mb.DistArray)
assert_type(u[..., None].T.astype("f4", casting="same_kind").clip(0, 1), mb.DistArray)
float(u[0, 0] + u.sum())
u.gather(root=None).tolist()
mb.ones(layout, device=u.device).to("auto")
mb.fft.Plan(layout, kinds=["fft", "dct2"], norm="ortho", dealias="3/2", effort="patient")
mb.fft.dctn(u, type=3, engine="julia")
mb.spectral.convolve(u, np.ones((3, 3)), mode="same")
mb.map_overlap(np.sqrt, u, 1, mode=["wrap", "mirror"])
mb.shard("*.npy", policy="file")
k, energy = mb.spectral.shell_spectrum(plan.forward(u), plan)
"""

REFUSED = """
mb.zeros(layout, device="cuda")
u.to("cuda")
mb.load("u.npy", device="cuda")
mb.fft.rfftn(u, norm="unit")
mb.fft.rfftn(u, engine="fftw")
mb.fft.dctn(u, type=5)
mb.fft.Plan(layout, norm="unit")
mb.fft.Plan(layout, effort="hard")
mb.fft.Plan(layout, dealias="1/2")
mb.fft.Plan(layout, kinds=["fft", "dct5"])
mb.spectral.convolve(u, u, mode="wrap")
mb.map_overlap(np.sqrt, u, 1, mode="same")
mb.shard("*.npy", policy="rows")
u.astype(int, casting="any")
plan.forward(np.zeros((8, 8)))
(u + 1).gahter()
u.gather().tolist()
u.local.gather()
"""


@pytest.mark.sweep
def test_mypy_refuses_the_wrong_lines_and_no_others(tmp_path):
    readme = re.search(r"(?s)```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"))[1]
    readme = "# mypy: allow-untyped-defs\n" + readme  # As mypy does by default.
    scripts = {"readme.py": readme, "right.py": START + ACCEPTED, "wrong.py": START + REFUSED}
    for name, text in scripts.items():
        (tmp_path / name).write_text(text, "utf-8")
    # It runs in the clone, to share the settings and the cache of the package's own check.
    command = [sys.executable, "-m", "mypy", *(tmp_path / name for name in scripts)]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    errors = re.findall(r"(\w+\.py):(\d+): error", output.stdout)
    refused = {(name, scripts[name].splitlines()[int(line) - 1]) for name, line in errors}
    expected = {("wrong.py", line) for line in REFUSED.strip().splitlines()}
    assert refused == expected, output.stdout + output.stderr
