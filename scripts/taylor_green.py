"""The Taylor-Green vortex at Re = 1600, by a pseudo-spectral Navier-Stokes solver.

mpiexec -n 4 python scripts/taylor_green.py
"""

import argparse
import math

import numpy as np
from display import Picture, progress

import mpibridge as mb

VISCOSITY = 1 / 1600


def cross(a, b):
    for i in range(3):
        part = a[i - 2] * b[i - 1]
        part -= a[i - 1] * b[i - 2]
        yield part


class Flow:
    """The equations, for any `plan` with `forward`, `inverse` and `wavenumbers`."""

    def __init__(self, plan):
        self.plan, self.k = plan, plan.wavenumbers()
        k2 = self.k[0] ** 2 + self.k[1] ** 2 + self.k[2] ** 2
        self.damping, self.inverse_k2 = VISCOSITY * k2, 1 / np.where(k2 == 0, 1, k2)

    def fields(self, uh):
        """The velocity and the vorticity."""
        uh = [uh[0], uh[1], uh[2]]
        curl = cross([1j * k for k in self.k], uh)
        return [self.plan.inverse(f) for f in uh], [self.plan.inverse(f) for f in curl]

    def slope(self, uh):
        k, force = self.k, np.empty_like(uh)
        parts = [self.plan.forward(f, force[i]) for i, f in enumerate(cross(*self.fields(uh)))]
        pressure = k[0] * parts[0]
        pressure += k[1] * parts[1]
        pressure += k[2] * parts[2]
        pressure *= self.inverse_k2
        for i, part in enumerate(parts):
            part -= k[i] * pressure
            part -= self.damping * uh[i]
        return force

    def step(self, uh, h):
        """Advance `uh` by RK4. Working in place spares the memory a pass."""
        total = self.slope(uh)
        guess = total * (h / 2)
        for weight, reach in ((2, h / 2), (2, h), (1, 0)):
            guess += uh
            guess = self.slope(guess)
            total += weight * guess
            guess *= reach
        total *= h / 6
        uh += total


def vortex(layout, device=None):
    x, y, z = mb.coordinates(layout, (2 * np.pi,) * 3, device=device)
    u, v = np.sin(x) * np.cos(y) * np.cos(z), -np.cos(x) * np.sin(y) * np.cos(z)
    return u, v, np.zeros_like(u)


def solve(layout, end, dt, device=None, engine=None, watch=None, restart=None, checkpoint=None):
    """The velocity and the vorticity at time `end`, by RK4. `watch(t, uh, plan)` sees each step."""
    plan = mb.fft.Plan(layout, dealias="2/3", device=device, engine=engine)
    flow, uh = Flow(plan), np.stack([plan.forward(f) for f in vortex(layout, device)])

    start = 0.0
    if restart:
        uh, start = (
            mb.load(restart, uh.layout, name="uh", device=device),
            mb.load(restart, name="t"),
        )
        if start > end + 1e-9:
            raise ValueError(f"the checkpoint is at t = {start:g}, after the end time {end:g}.")

    steps = math.ceil((end - start) / dt - 1e-9)
    for step in progress(range(steps), layout.comm):
        h = min(dt, end - start - step * dt)
        flow.step(uh, h)
        t = start + step * dt + h
        if watch:
            watch(t, uh, plan)
        if checkpoint and (step % 100 == 99 or step == steps - 1):
            mb.save(checkpoint, {"uh": uh, "t": t})
    return tuple(np.stack(field) for field in flow.fields(uh))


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
