"""The Taylor-Green vortex at Re = 1600, by a pseudo-spectral Navier-Stokes solver.

mpiexec -n 4 python scripts/taylor_green.py
"""

import argparse
import math

import numpy as np
from examples.display import Picture, progress

import mpibridge as mb

VISCOSITY = 1 / 1600


@mb.fuse
def cross(a, b):
    return [a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)]


@mb.fuse
def curl(k, uh):
    return [1j * part for part in cross(k, uh)]


def slope(k, uh, force):
    """du/dt = u x w - grad p + viscosity laplace u, where the pressure keeps div u at zero."""
    k2 = sum(k[i] * k[i] for i in range(3))
    pressure = sum(k[i] * force[i] for i in range(3)) * (1 / np.where(k2 == 0, 1, k2))
    return [force[i] - k[i] * pressure - VISCOSITY * k2 * uh[i] for i in range(3)]


@mb.fuse
def advance(k, guess, force, *sums):
    """For each pair of a spectrum and a time: that spectrum, moved so far along the slope."""
    rate = slope(k, guess, force)
    return [[start[i] + h * rate[i] for i in range(3)] for start, h in sums]


def stepper(plan, uh):
    """A function that advances `uh` in place by one step of RK4."""
    k, u = plan.wavenumbers(), plan.inverse(uh)
    w, total, guess, spectrum = (np.empty_like(field) for field in (u, uh, uh, uh))

    def force(vh):
        plan.inverse(vh, out=u)
        plan.inverse(curl(k, vh, out=spectrum), out=w)
        return plan.forward(cross(u, w, out=u), out=spectrum)

    def step(h):
        advance(k, uh, force(uh), (uh, h / 6), (uh, h / 2), out=(total, guess))
        advance(k, guess, force(guess), (total, h / 3), (uh, h / 2), out=(total, guess))
        advance(k, guess, force(guess), (total, h / 3), (uh, h), out=(total, guess))
        advance(k, guess, force(guess), (total, h / 6), out=(uh,))

    return step


def vortex(layout, device=None):
    x, y, z = mb.coordinates(layout, 2 * np.pi, device=device)
    u, v = np.sin(x) * np.cos(y) * np.cos(z), -np.cos(x) * np.sin(y) * np.cos(z)
    return np.stack([u, v, np.zeros_like(u)])


def solve(layout, end, dt, device=None, engine=None, watch=None, restart=None, checkpoint=None):
    """The velocity and the vorticity at time `end`. `watch(t, uh, plan)` sees each step."""
    plan = mb.fft.Plan(layout, dealias="2/3", device=device, engine=engine)
    uh, start = plan.forward(vortex(layout, device)), 0.0
    if restart:
        uh = mb.load(restart, uh.layout, name="uh", device=device)
        if (start := mb.load(restart, name="t")) > end + 1e-9:
            raise ValueError(f"the checkpoint is at t = {start:g}, after the end time {end:g}.")
    step, steps = stepper(plan, uh), math.ceil((end - start) / dt - 1e-9)
    for done in progress(range(steps), layout.comm):
        step(h := min(dt, end - start - done * dt))
        t = start + done * dt + h
        if watch:
            watch(t, uh, plan)
        if checkpoint and (done % 100 == 99 or done == steps - 1):
            mb.save(checkpoint, {"uh": uh, "t": t})
    return plan.inverse(uh), plan.inverse(np.stack(curl(plan.wavenumbers(), uh)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-n", "--size", type=int, default=32, help="points per axis (32)")
    parser.add_argument("--end", type=float, default=0.1, help="end time (0.1)")
    parser.add_argument("--dt", type=float, default=0.01, help="time step (0.01)")
    parser.add_argument("--layout", choices=["slab", "pencil"], default="slab")
    parser.add_argument("--device", choices=["cpu", "gpu", "auto"])
    parser.add_argument("--engine", choices=["native", "julia"])
    parser.add_argument("--plot", metavar="FILE", nargs="?", const="taylor_green.png")
    parser.add_argument("--checkpoint", metavar="FILE", help="save every 100 steps and at the end")
    parser.add_argument("--restart", metavar="FILE", help="go on from a checkpoint of this size")
    args = parser.parse_args()
    if not (args.size > 3 and 0 <= args.end < math.inf and 0 < args.dt < math.inf):
        parser.error("the size must be 4 or more, the step positive and the end time not negative")
    layout = getattr(mb, args.layout)((args.size,) * 3)
    picture = Picture(VISCOSITY) if args.plot else None
    u, vorticity = solve(
        layout, args.end, args.dt, args.device, args.engine, picture, args.restart, args.checkpoint
    )
    if picture:
        picture.save(args.plot, u, vorticity)
    for name, field in (("energy", u), ("enstrophy", vorticity)):
        mb.print(f"{name:9} {(field * field).sum(axis=0).mean() / 2:.12f}")


if __name__ == "__main__":
    main()
