import numpy as np
import pytest
from orr_sommerfeld import least_stable_wave
from support import ROOT, on_emulator, output_of

SCRIPT = ROOT / "scripts" / "examples" / "channel.py"
SPEEDS = {7500: 0.2498915 + 0.0022350j, 10_000: 0.2375265 + 0.0037397j}
"""By Chebyshev collocation of the Orr-Sommerfeld equation, with 121 points."""


def growth_rate(ranks, shape, *flags, gpus=0):
    output = output_of(ranks, SCRIPT, "--shape", *shape, *flags, env=on_emulator(gpus=gpus))
    divergence, rate = (line.replace(",", "").split() for line in output.splitlines())
    assert float(divergence[-1]) < 1e-13
    return float(rate[7])


@pytest.mark.parametrize("reynolds", SPEEDS)
def test_linear_theory(reynolds):
    assert least_stable_wave(reynolds)[0] == pytest.approx(SPEEDS[reynolds], abs=1e-7)


@pytest.mark.sweep
def test_the_wave_grows_at_the_rate_of_theory_to_second_order():
    rates = [growth_rate(0, (n, 3 * n, 1), "--end", 20) for n in (32, 64)]
    coarse, fine = abs(np.array(rates) / (2 * SPEEDS[7500].imag) - 1)
    assert fine < 0.05
    assert coarse / fine == pytest.approx(4, rel=0.15)


@pytest.mark.sweep
def test_it_gives_the_same_on_gpus_and_writes_its_true_coordinates(tmp_path):
    shape, flags = (8, 12, 2), ["--end", 1]
    files = ["--series", tmp_path / "run", "--plot", tmp_path / "wave.png"]
    on_gpus = growth_rate(2, shape, *flags, gpus=2)
    assert growth_rate(3, shape, *flags, *files) == pytest.approx(on_gpus, abs=2e-7)
    assert (tmp_path / "wave.png").read_bytes().startswith(b"\x89PNG")
    xarray = pytest.importorskip("xarray", reason="NOT RUN: it needs the extra `readers`")
    with xarray.open_dataset(sorted((tmp_path / "run").glob("*.h5"))[-1]) as snapshot:
        u, v = snapshot["u"], snapshot["v"]
        centres, faces = (field[field.dims[1]].values for field in (u, v))
        np.testing.assert_allclose(faces, np.tanh(np.linspace(-2, 2, 13)) / np.tanh(2))
        np.testing.assert_allclose(u[0, :, 0], 1 - centres**2, atol=1e-3)
