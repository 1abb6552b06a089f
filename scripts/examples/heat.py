"""The heat equation in a box that is cold at two walls, insulated at two, and periodic along z.

mpiexec -n 4 python scripts/examples/heat.py --plot
"""

import math

import numpy as np
from display import arguments, plane_and_profile

import mpibridge as mb


@mb.fuse
def step(u, rate):
    inner = u[1:-1, 1:-1]
    around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    around += np.roll(inner, 1, axis=2) + np.roll(inner, -1, axis=2)
    inner += rate * (around - 6 * inner)
    u[0], u[-1] = -u[1], -u[-2]  # The walls lie between the outermost cells.
    u[:, 0], u[:, -1] = u[:, 1], u[:, -2]


args = arguments(__doc__, size=48, end=0.02, picture="heat.png")
n, dx = args.size, 1 / args.size
indices = mb.coordinates(mb.slab((n + 2, n + 2, n)), (n + 2, n + 2, n), device="auto")
x, y, z = ((i - 0.5) * dx for i in indices)
start = np.sin(np.pi * x) * np.cos(np.pi * y) * np.cos(2 * np.pi * z)

u, steps = start.copy(), math.ceil(args.end / (dx**2 / 8))
for _ in range(steps):
    step(u, args.end / steps / dx**2)

exact = start * math.exp(-6 * np.pi**2 * args.end)
error = abs(u - exact).max()
mb.print(f"after {steps} steps, the largest error against the exact solution is {error:.3e}")
if args.plot:
    inner = np.s_[1:-1, 1:-1, 0]
    plane_and_profile(args.plot, "Temperature at z = 0", u[inner], exact[inner])
