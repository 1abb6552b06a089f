"""The heat equation in a periodic box, by a stencil whose interior overlaps the halo's messages.

mpiexec -n 4 python scripts/examples/heat.py
"""

import argparse
import math

import numpy as np

import mpibridge as mb

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("-n", "--size", type=int, default=48, help="points per axis (48)")
parser.add_argument("--end", type=float, default=0.3, help="end time (0.3)")
args = parser.parse_args()

layout = mb.slab((args.size,) * 3)
x, y, z = mb.coordinates(layout, 2 * np.pi, device="auto")
start = np.sin(x) * np.cos(y) * np.sin(z)
u, new = (mb.zeros(layout, halo=1, device="auto") for _ in range(2))
u[...] = start

dx = 2 * np.pi / args.size
steps = math.ceil(args.end / (dx**2 / 8))
rate = args.end / steps / dx**2


def advance(first, last):
    """Update the planes from `first` to `last` of this rank's block."""
    planes = u.padded[first : last + 2]
    centre = planes[1:-1, 1:-1, 1:-1]
    around = planes[2:, 1:-1, 1:-1] + planes[:-2, 1:-1, 1:-1]
    around += planes[1:-1, 2:, 1:-1] + planes[1:-1, :-2, 1:-1]
    around += planes[1:-1, 1:-1, 2:] + planes[1:-1, 1:-1, :-2]
    new.local[first:last] = centre + rate * (around - 6 * centre)


rows = layout.local_shape[0]
for _ in range(steps):
    with u.exchanging_halo():
        advance(1, max(rows - 1, 1))  # The halo of the unsplit axes is ready already.
    advance(0, min(rows, 1))
    advance(max(rows - 1, 0), rows)
    u, new = new, u

error = abs(u - start * math.exp(-3 * args.end)).max()
mb.print(f"after {steps} steps, the largest error against the exact solution is {error:.3e}")
