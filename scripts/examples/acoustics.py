"""A standing sound wave in a rigid box, with pressures in the cells and velocities on the faces.

mpiexec -n 4 python scripts/examples/acoustics.py --plot
"""

import math

import numpy as np
from display import arguments, plane_and_profile

import mpibridge as mb


@mb.fuse
def accelerate(p, u, v, courant):
    u[1:-1] -= courant * np.diff(p, axis=0)
    v[:, 1:-1] -= courant * np.diff(p, axis=1)


@mb.fuse
def step(p, u, v, courant):
    p -= courant * (np.diff(u, axis=0) + np.diff(v, axis=1))
    accelerate(p, u, v, courant)


args = arguments(__doc__, size=256, end=0.85, picture="acoustics.png")
cells, dx = mb.slab((args.size, args.size)), 1 / args.size
x, y = (corner + dx / 2 for corner in mb.coordinates(cells, 1, device="auto"))
start = np.cos(3 * np.pi * x) * np.cos(4 * np.pi * y)
p, (u, v) = start.copy(), (mb.zeros(cells.staggered(axis), device="auto") for axis in (0, 1))

steps = math.ceil(args.end / (dx / 2))
courant = args.end / steps / dx
accelerate(p, u, v, courant / 2)  # The velocity is half a step ahead.
for _ in range(steps):
    step(p, u, v, courant)

exact = start * math.cos(5 * np.pi * args.end)
error = abs(p - exact).max()
mb.print(f"after {steps} steps, the largest error against the exact solution is {error:.3e}")
if args.plot:
    plane_and_profile(args.plot, "Pressure", p, exact)
