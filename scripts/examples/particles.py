"""Charged particles in a magnetic field, by Boris's method, on CPUs or GPUs.

mpiexec -n 4 python scripts/examples/particles.py
"""

import argparse

import numpy as np

import mpibridge as mb

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("-n", "--count", type=int, default=10**7, help="particles (10**7)")
parser.add_argument("--steps", type=int, default=10, help="time steps (10)")
parser.add_argument("--save", metavar="FILE", help="write the last state to a .npy or .h5 file")
args = parser.parse_args()
dt = 0.05

# A column is one particle: its position, its velocity, and the field that it feels.
state = mb.random.normal(mb.slab((9, args.count), axis=1), seed=0, device="auto")
position, velocity, field = state[0:3], state[3:6], state[6:9]  # Views


def cross(a, b):
    return np.stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)])


def energy():
    return (velocity * velocity).sum(axis=0).mean() / 2


before = energy()
for _ in range(args.steps):
    field[0], field[1], field[2] = position[1], position[0], 1  # A sheared field with no sources
    turn = field * (dt / 2)
    halfway = velocity + cross(velocity, turn)
    velocity += cross(halfway, turn) * (2 / (1 + (turn * turn).sum(axis=0)))
    position += dt * velocity

mb.print(state.layout)
mb.print(f"on the {state.device}: energy {before:.12f} before, {energy():.12f} after")
if args.save:
    mb.save(args.save, state)
