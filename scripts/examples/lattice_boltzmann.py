"""A flow that a force drives through a channel, by the D2Q9 lattice Boltzmann method.

mpiexec -n 4 python scripts/examples/lattice_boltzmann.py --plot
"""

import numpy as np
from display import arguments, plane_and_profile

import mpibridge as mb

VELOCITIES = [(x, y) for x in (1, 0, -1) for y in (1, 0, -1)]  # Number 8 - i is opposite to i.
WEIGHTS = [(4 / 9, 1 / 9, 1 / 36)[x * x + y * y] for x, y in VELOCITIES]
VISCOSITY, FASTEST = 1 / 6, 0.02


def moments(f):
    density = f.sum(axis=0)
    return density, *(
        sum(c[axis] * f[i] for i, c in enumerate(VELOCITIES)) / density for axis in (0, 1)
    )


@mb.fuse
def step(f, solid, force):
    arrived = np.stack([np.roll(f[i], c, axis=(0, 1)) for i, c in enumerate(VELOCITIES)])
    density, u, v = moments(arrived)
    rest = 1 - 1.5 * (u**2 + v**2)
    for i, (x, y) in enumerate(VELOCITIES):
        along = 3 * (x * u + y * v)
        equilibrium = WEIGHTS[i] * density * (rest + along + along**2 / 2)
        f[i] = arrived[i] + (equilibrium - arrived[i]) / (3 * VISCOSITY + 0.5)
        f[i] += 3 * WEIGHTS[i] * y * force
        f[i, solid] = arrived[8 - i, solid]


args = arguments(__doc__, size=32, end=1.0, picture="lattice_boltzmann.png")
n, grid = args.size, mb.slab((args.size + 2, 2 * args.size))
row, column = mb.coordinates(grid, grid.shape, device="auto")
x = (row - 0.5) / n + 0 * column  # The walls lie halfway between fluid and solid.
solid, force = (x < 0) | (x > 1), 8 * VISCOSITY * FASTEST / n**2
f = np.stack([np.full_like(x, weight) for weight in WEIGHTS])

steps = round(args.end * n**2 / VISCOSITY)  # Its unit is the time that momentum takes to diffuse.
for _ in range(steps):
    step(f, solid, force)

speed, exact = moments(f)[2][1:-1] / FASTEST, (4 * x * (1 - x))[1:-1]
error = abs(speed - exact).max()
mb.print(f"after {steps} steps, the largest error against Poiseuille's parabola is {error:.3e}")
if args.plot:
    plane_and_profile(args.plot, "Speed along the channel", speed, exact)
