"""A small wave grows in the flow between two walls, at the rate that linear theory gives.

    mpiexec -n 2 python scripts/examples/channel.py --plot --series channel

The Navier-Stokes equations are solved by second-order differences on a staggered grid: the pressure
lies in the cells, and each component of the velocity on the faces that it flows through. The box is
periodic in x and z, and the cells get thinner towards the walls at y = -1 and 1. Each of a step's
three Runge-Kutta stages takes the diffusion along y implicitly, and then removes the divergence.
"""

import argparse
import math

import numpy as np
from orr_sommerfeld import least_stable_wave

import mpibridge as mb
from mpibridge.linalg import solve_tridiagonal

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--shape", type=int, nargs=3, default=(64, 192, 4), metavar="N", help="cells")
parser.add_argument("--reynolds", type=float, default=7500, help="at the centre (7500)")
parser.add_argument("--end", type=float, default=40, help="end time (40)")
parser.add_argument("--series", metavar="FOLDER", help="write ten snapshots")
parser.add_argument("--plot", metavar="FILE", nargs="?", const="channel.png")
args = parser.parse_args()

X, Y, Z = range(3)
(nx, ny, nz), nu = args.shape, 1 / args.reynolds
dx = dz = 2 * np.pi / nx
faces = np.tanh(2 * np.linspace(-1, 1, ny + 1)) / np.tanh(2)
centres = (faces[1:] + faces[:-1]) / 2
dy = np.diff(faces)[:, None]  # The height of each cell
gaps = np.diff(centres, prepend=-1, append=1)[:, None]  # From a centre to the next, or to a wall
cells = mb.slab(args.shape)
plan = mb.fft.Plan(cells, axes=(X, Z), lengths=(nx * dx, nz * dz), device="auto")


# Differences and means, half a cell ahead of a field's points or half a cell behind them.
def d_ahead(f, axis):
    return np.diff(f, axis=Y) / dy if axis == Y else (np.roll(f, -1, axis) - f) / dx


def d_behind(f, axis):
    return np.diff(f, axis=Y) / gaps[1:-1] if axis == Y else (f - np.roll(f, 1, axis)) / dx


def mean_ahead(f, axis):
    return (f[:, 1:] + f[:, :-1]) / 2 if axis == Y else (np.roll(f, -1, axis) + f) / 2


def mean_behind(f, axis):
    return with_walls(mean_ahead(f, Y)) if axis == Y else (f + np.roll(f, 1, axis)) / 2


def with_walls(f):
    return np.pad(f, ((0, 0), (1, 1), (0, 0)))


def second_difference(gaps, heights):
    """The three bands of d²/dy², for a field that is zero beyond the first and the last gap."""
    lower, upper = 1 / (gaps[:-1] * heights), 1 / (gaps[1:] * heights)
    return lower, -lower - upper, upper


def explicit_terms(u, v, w):
    """The divergence of the stresses, without the diffusion along y, and the force of a pump."""
    uu = mean_ahead(u, X) ** 2 - nu * d_ahead(u, X)
    vv = mean_ahead(v, Y) ** 2
    ww = mean_ahead(w, Z) ** 2 - nu * d_ahead(w, Z)
    uv = mean_behind(u, Y) * mean_behind(v, X)
    uw = mean_behind(u, Z) * mean_behind(w, X)
    vw = mean_behind(v, Z) * mean_behind(w, Y)
    along_walls = d_ahead(uv - nu * d_behind(v, X), X) + d_ahead(vw - nu * d_behind(v, Z), Z)
    return (
        2 * nu - d_behind(uu, X) - d_ahead(uv, Y) - d_ahead(uw - nu * d_behind(u, Z), Z),
        -along_walls[:, 1:-1] - d_behind(vv, Y),
        -d_ahead(uw - nu * d_behind(w, X), X) - d_ahead(vw, Y) - d_behind(ww, Z),
    )


@mb.fuse
def predict(u, v, w, p, old_terms, now, before):
    """Advance by all but the implicit half of the diffusion. The weights are parts of a step."""
    terms, h = explicit_terms(u, v, w), now + before
    for axis, f in enumerate((u, v[:, 1:-1], w)):
        if axis == Y:
            diffusion = d_behind(d_ahead(v, Y), Y)
        else:
            diffusion = d_ahead(np.diff(with_walls(f), axis=Y) / gaps, Y)
        f += now * terms[axis] + before * old_terms[axis]
        f += h * (nu / 2 * diffusion - d_behind(p, axis))
        old_terms[axis][...] = terms[axis]


@mb.fuse
def divergence(u, v, w):
    return d_ahead(u, X) + d_ahead(v, Y) + d_ahead(w, Z)


@mb.fuse
def project(u, v, w, p, phi, h):
    for axis, f in enumerate((u, v[:, 1:-1], w)):
        f -= d_behind(phi, axis)
    p += phi / h


# After the transform, the pressure's equation is tridiagonal along y. Nothing flows through a wall.
lower, diagonal, upper = second_difference(np.vstack([np.inf, gaps[1:-1], np.inf]), dy)
diagonal = diagonal - sum((2 / dx * np.sin(k * dx / 2)) ** 2 for k in plan.wavenumbers())
diagonal[0, 0, 0] *= 2  # The mean of the pressure is free. This ties it to zero at one wall.
laplacian = lower, diagonal, upper
in_cells, on_faces = second_difference(gaps, dy), second_difference(dy, gaps[1:-1])


def step(u, v, w, p, old_terms, dt):
    for now, before in dt * np.array([(8 / 15, 0), (5 / 12, -17 / 60), (3 / 4, -5 / 12)]):
        predict(u, v, w, p, old_terms, now, before)
        weight = (now + before) * nu / 2
        for f, (a, b, c) in (u, in_cells), (v[:, 1:-1], on_faces), (w, in_cells):
            solve_tridiagonal(-weight * a, 1 - weight * b, -weight * c, f, axis=Y, out=f)
        modes = plan.forward(divergence(u, v, w))
        phi = plan.inverse(solve_tridiagonal(*laplacian, modes, axis=Y, out=modes))
        project(u, v, w, p, phi, now + before)


def wave_energy(u, v, w):
    """Of all but the mean flow."""
    squares = (u - u.mean((X, Z), keepdims=True)) ** 2 + mean_ahead(v**2, Y) + w**2
    return float((squares * dy).sum()) / (4 * nx * nz)


def plot(path, times, energies, theory, v):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.2), layout="constrained")
    wave, growth = figure.subplots(1, 2, width_ratios=(2, 1))
    wave.pcolormesh(dx * (np.arange(nx) + 0.5), faces, v.T, cmap="RdBu_r", shading="gouraud")
    wave.set(xlabel="x", ylabel="y", title="Velocity across the channel at the end")
    growth.plot(times, np.exp(theory * times), "-", times, energies / energies[0], "o")
    growth.legend(["linear theory", f"{nx} x {ny} cells"])
    growth.set(xlabel="time", title="The wave's energy")
    figure.savefig(path, dpi=90)


speed, profile = least_stable_wave(args.reynolds)
x, z = plan.coordinates()
stream = 1e-6 * (profile(faces)[:, None] * np.exp(1j * x)).real
u, w, p = (mb.zeros(cells, device="auto") for _ in range(3))
v = mb.zeros(cells.staggered(Y), device="auto")
u[...] = 1 - centres[:, None] ** 2 + d_ahead(stream, Y)
v[:, 1:-1] = -d_ahead(stream, X)[:, 1:-1]
old_terms = [np.zeros_like(f) for f in (u, v[:, 1:-1], w)]

points = x + dx / 2, [centres, faces], z + dz / 2
series = mb.Series(args.series, coordinates=points) if args.series else None
times, energies = np.linspace(0, args.end, 11), [wave_energy(u, v, w)]
steps = math.ceil(times[1] / dx)
for t in times[1:]:
    for _ in range(steps):
        step(u, v, w, p, old_terms, times[1] / steps)
    energies.append(wave_energy(u, v, w))
    if series is not None:
        series.append(t, {"u": mean_ahead(u, X), "v": v, "w": mean_ahead(w, Z), "p": p})

rate, theory = np.polyfit(times, np.log(energies), 1)[0], 2 * speed.imag
mb.print(f"the largest divergence is {abs(divergence(u, v, w)).max():.1e}")
mb.print(f"the wave's energy grows at the rate {rate:.7f}, and in theory at {theory:.7f}")
if args.plot and (plane := v[:, :, 0].gather()) is not None:
    plot(args.plot, times, np.array(energies), theory, plane)
