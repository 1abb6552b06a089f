import cosmology
import numpy as np
import pytest
from support import ROOT, every_backend, on_emulator, output_of

import mpibridge as mb


@pytest.mark.sweep
@pytest.mark.parametrize(("gpus", "device"), [(0, "cpu"), (2, "gpu")])
@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("broadcast", "rank 2 on the {}: the sum is 499500"),
        ("reduce", "on the {}: 1 + ... + 3 = 6"),
        ("ring", "on the {}: the token is back, and has collected 3"),
    ],
)
def test_messages(name, said, gpus, device):
    output = output_of(3, ROOT / "scripts" / "examples" / f"{name}.py", env=on_emulator(gpus=gpus))
    assert said.format(device) in output.splitlines()


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "size", "ranks", "gpus"),
    [("heat", 12, 3, 0), ("acoustics", 32, 2, 2), ("lattice_boltzmann", 5, 2, 0)],
)
def test_a_stencil_converges_at_second_order(name, size, ranks, gpus, tmp_path):
    script, picture = ROOT / "scripts" / "examples" / f"{name}.py", tmp_path / "picture.png"
    coarse = output_of(ranks, script, "--size", size, env=on_emulator(gpus=gpus))
    fine = output_of(0, script, "--size", 2 * size, "--plot", picture, env=on_emulator(gpus=0))
    assert float(coarse.split()[-1]) / float(fine.split()[-1]) == pytest.approx(4, rel=0.15)
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.sweep
def test_particles_keep_their_energy_on_either_device(tmp_path):
    for ranks, gpus in [(0, 0), (3, 2)]:
        flags = ["--count", 1000, "--save", tmp_path / f"{gpus}.npy"]
        words = output_of(
            ranks,
            ROOT / "scripts" / "examples" / "particles.py",
            *flags,
            env=on_emulator(gpus=gpus),
        ).split()
        assert words[-4] == words[-2]
    np.testing.assert_allclose(np.load(tmp_path / "0.npy"), np.load(tmp_path / "2.npy"), atol=1e-12)


@every_backend
@pytest.mark.ranks(1, 3)
def test_a_plane_wave_of_matter_grows_with_the_scale_factor():
    plan = mb.fft.Plan(mb.slab((24, 24, 24)), lengths=cosmology.BOX)
    x, y, z = mb.coordinates(plan.layout, 2 * np.pi)
    wave = np.cos(y) + 0 * x * z
    times = np.linspace(0.1, 1, 4)
    start = cosmology.zeldovich(plan, plan.forward(0.01 * wave), times[0])
    before = (cosmology.contrast(plan, start[0]) * wave).mean() * 2
    after = (cosmology.contrast(plan, cosmology.evolve(plan, *start, times)[0]) * wave).mean() * 2
    assert before == pytest.approx(0.001, rel=0.03)
    assert after / before == pytest.approx(10, rel=0.03)


@pytest.mark.sweep
def test_cosmology_draws_its_picture(tmp_path):
    flags = ["--size", 16, "--steps", 3, "--plot", tmp_path / "web.png"]
    output = output_of(2, cosmology.__file__, *flags, env=on_emulator(gpus=0))
    assert 0.7 < float(output.split()[7]) < 1.1
    assert (tmp_path / "web.png").read_bytes().startswith(b"\x89PNG")
