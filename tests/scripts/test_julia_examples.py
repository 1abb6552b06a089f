import re

import julia_vortex
import pytest
from support import ROOT, output_of

import mpibridge as mb

pytestmark = pytest.mark.usefixtures("julia")
SLOW = {"timeout": 900}


@pytest.mark.ranks(1, 2, 3, 4, timeout=900)
def test_the_mixed_solver_gives_the_published_values(folder):
    layout, path = mb.pencil((32, 32, 32)), folder / "run.h5"
    julia_vortex.solve(layout, 0.05, 0.01, checkpoint=path)
    u, history = julia_vortex.solve(layout, 0.1, 0.01, restart=path)
    assert len(history) == 6
    time, energy, enstrophy = history[-1]
    assert time == pytest.approx(0.1)
    assert energy == pytest.approx(0.124953117517, abs=1e-12)
    assert enstrophy == pytest.approx(0.375249931114, abs=1e-11)
    # The two means cannot see a wrong sign in the nonlinear term.
    assert u[2][0, 0, 4] == pytest.approx(0.0249998345, abs=1e-10)


def test_the_mixed_solver_as_a_program(tmp_path):
    flags = ["--size", 16, "--plot", tmp_path / "plot.png"]
    output = output_of(2, ROOT / "scripts" / "examples" / "julia_vortex.py", *flags, **SLOW)
    assert output == "time      0.1\nenergy    0.124953117517\nenstrophy 0.375249931114\n"
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("ranks", [1, 4], ids="{}ranks".format)
def test_the_gradient(ranks):
    output = output_of(ranks, ROOT / "scripts" / "examples" / "julia_gradient.py", **SLOW)
    rows = re.findall(r"largest (\S+), error (\S+)", output)
    assert [float(largest) for largest, _ in rows] == [1, 4, 0.5]
    assert all(float(error) < 1e-12 for _, error in rows)
