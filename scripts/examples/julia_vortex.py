"""The Taylor-Green vortex, with the right-hand side in Julia and all else in Python.

mpiexec -n 4 python scripts/examples/julia_vortex.py --checkpoint run.h5 --plot
"""

import argparse
import math
from pathlib import Path

import numpy as np

import mpibridge as mb
from mpibridge.julia import call

NAMES = ("uh", "vh", "wh")
VISCOSITY = 1 / 1600


def vortex(layout):
    x, y, z = mb.coordinates(layout, 2 * np.pi, device="cpu")
    u, v = np.sin(x) * np.cos(y) * np.cos(z), -np.cos(x) * np.sin(y) * np.cos(z)
    return [u, v, np.zeros_like(u)]


def step(flow, uh, h):
    """One step of RK4. The sums stay on Julia's pencil, so its plan takes them as they are."""
    slopes = [call("slope", flow, uh)]
    for reach in (h / 2, h / 2, h):
        guess = [f + reach * slope for f, slope in zip(uh, slopes[-1], strict=True)]
        slopes.append(call("slope", flow, guess))
    return [f + h / 6 * (a + 2 * (b + c) + d) for f, a, b, c, d in zip(uh, *slopes, strict=True)]


def half_mean_square(field):
    return sum((part * part).mean() for part in field) / 2


def solve(layout, end, dt, restart=None, checkpoint=None):
    """The velocity at time `end`, and the time, energy and enstrophy at the start and each step."""
    mb.julia.include(Path(__file__).with_suffix(".jl"))
    u = vortex(layout)
    flow = call("Flow", u[0], viscosity=VISCOSITY)  # A Julia struct, which Python keeps
    uh, t = call("spectrum", flow, u), 0.0
    if restart:
        uh = [mb.load(restart, uh[0].layout, name=name, device="cpu") for name in NAMES]
        t = mb.load(restart, name="t")

    history = []
    while True:
        u, vorticity = call("velocity", flow, uh), call("vorticity", flow, uh)
        history.append((t, half_mean_square(u), half_mean_square(vorticity)))
        is_last = t > end - 1e-9
        if checkpoint and (is_last or len(history) % 100 == 0):
            mb.save(checkpoint, {"t": t, **dict(zip(NAMES, uh, strict=True))})
        if is_last:
            return [part.T for part in u], history
        h = min(dt, end - t)
        uh, t = step(flow, uh, h), t + h


def plot(path, history):
    from matplotlib.figure import Figure

    times, *series = zip(*history, strict=True)
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    titles = ("Energy", "Enstrophy")
    for axes, values, title in zip(figure.subplots(1, 2), series, titles, strict=True):
        axes.plot(times, values)
        axes.set(xlabel="time", title=title)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-n", "--size", type=int, default=32, help="points per axis (32)")
    parser.add_argument("--end", type=float, default=0.1, help="end time (0.1)")
    parser.add_argument("--dt", type=float, default=0.01, help="time step (0.01)")
    parser.add_argument("--plot", metavar="FILE", nargs="?", const="julia_vortex.png")
    parser.add_argument("--checkpoint", metavar="FILE", help="save every 100 steps and at the end")
    parser.add_argument("--restart", metavar="FILE", help="go on from a checkpoint of this size")
    args = parser.parse_args()
    if not (args.size > 3 and 0 <= args.end < math.inf and 0 < args.dt < math.inf):
        parser.error("the size must be 4 or more, the step positive and the end time not negative")
    layout = mb.pencil((args.size,) * 3)
    _, history = solve(layout, args.end, args.dt, args.restart, args.checkpoint)
    if args.plot and layout.comm.rank == 0:
        plot(args.plot, history)
    t, energy, enstrophy = history[-1]
    mb.print(f"time      {t:g}\nenergy    {energy:.12f}\nenstrophy {enstrophy:.12f}")


if __name__ == "__main__":
    main()
