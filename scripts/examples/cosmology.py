"""Cold matter in an Einstein-de Sitter universe, by the particle-mesh method.

mpiexec -n 4 python scripts/examples/cosmology.py --plot
"""

import argparse
import itertools

import numpy as np

import mpibridge as mb

BOX = 200.0  # In Mpc/h. Time is the scale factor a, and momentum is a² dx/dt with H0 = 1.


def pull(plan, delta_h):
    """The components of the field g with no curl and div g = -delta."""
    k = plan.wavenumbers()
    k2 = sum(part * part for part in k)
    potential = delta_h / np.where(k2 == 0, 1, k2)
    return [plan.inverse(1j * part * potential) for part in k]


def contrast(plan, x):
    """The density over its mean, less 1."""
    mass = mb.particles.deposit(plan.layout, x, lengths=BOX)
    return mass / mass.mean() - 1


def at_particles(field, x):
    return np.stack([mb.particles.interpolate(part, x, lengths=BOX) for part in field])


def zeldovich(plan, delta_h, a):
    """Particles, one from the middle of each cell, whose contrast grows as `a` times delta."""
    points = np.broadcast_arrays(*mb.coordinates(plan.layout, BOX, device=delta_h.device))
    lattice = np.stack([axis.ravel() for axis in points]) + BOX / plan.layout.shape[0] / 2
    shift = at_particles(pull(plan, delta_h), lattice)
    return lattice + a * shift, a**1.5 * shift


def evolve(plan, x, p, times):
    """Drift, kick and drift, with factors that make linear growth exact for any step."""
    for start, end in itertools.pairwise(times):
        middle = (start + end) / 2
        x += p * ((middle - start) / start**1.5)
        x, p = mb.particles.migrate(plan.layout, x, p, lengths=BOX)
        force = at_particles(pull(plan, plan.forward(contrast(plan, x))), x)
        p += force * ((end**1.5 - start**1.5) / middle)
        x += p * ((end - middle) / end**1.5)
    return x, p


def power(plan, delta):
    k, energy, modes = mb.spectral.shell_spectrum(plan.forward(delta), plan, return_counts=True)
    inside = slice(1, delta.shape[0] // 2)
    return k[inside], 2 * BOX**3 * energy[inside] / modes[inside]


def plot(path, k, linear, final, column):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.9), layout="constrained")
    picture, spectrum = figure.subplots(1, 2)
    picture.imshow(np.log(column.T + 1.2), origin="lower", extent=(0, BOX) * 2, cmap="magma")
    picture.set(xlabel="x (Mpc/h)", ylabel="y (Mpc/h)", title="Density in a slice at a = 1")
    spectrum.loglog(k, linear, "--", k, final, ".-")
    spectrum.legend(["linear growth", "particle-mesh"])
    spectrum.set(xlabel="k (h/Mpc)", ylabel="P (Mpc/h)³", title="Power spectrum")
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-n", "--size", type=int, default=64, help="cells per axis (64)")
    parser.add_argument("--steps", type=int, default=20, help="from a = 0.05 to 1 (20)")
    parser.add_argument("--plot", metavar="FILE", nargs="?", const="cosmology.png")
    args = parser.parse_args()
    plan = mb.fft.Plan(mb.slab((args.size,) * 3), lengths=BOX, device="auto")
    k = np.sqrt(sum(part * part for part in plan.wavenumbers()))
    today = 3e6 * k / (1 + (k / 0.025) ** 1.5) ** 2  # A rough model of the linear spectrum.
    noise = plan.forward(mb.random.normal(plan.layout, seed=1, device="auto"))
    delta_h = noise * np.sqrt(today * (args.size / BOX) ** 3)

    times = np.linspace(0.05, 1, args.steps + 1)
    x, _ = evolve(plan, *zeldovich(plan, delta_h, times[0]), times)
    delta = contrast(plan, x)
    (shells, linear), (_, final) = power(plan, plan.inverse(delta_h)), power(plan, delta)
    mb.print(f"the power of the longest waves is {final[0] / linear[0]:.3f} of the linear one")
    if args.plot and (column := delta[:, :, : args.size // 8].mean(axis=2).gather()) is not None:
        plot(args.plot, shells, linear, final, column)


if __name__ == "__main__":
    main()
