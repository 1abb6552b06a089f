"""A cloud-in-cell deposit and read-out, beside one numba loop for each in one process."""

import tracemalloc

import numba
import numpy as np

import mpibridge as mb

from .timing import medians, show


@numba.njit(inline="always")
def neighbours(x, n):
    """The two points around `x`, which lies inside the box, each with its share."""
    left = int(x)
    return (left, 1 - (x - left)), (left + 1 if left + 1 < n else 0, x - left)


@numba.njit
def deposit_and_read(positions, n):
    mesh, values = np.zeros((n, n, n)), np.zeros(positions.shape[1])
    for p in range(len(values)):
        for i, a in neighbours(positions[0, p], n):
            for j, b in neighbours(positions[1, p], n):
                for k, c in neighbours(positions[2, p], n):
                    mesh[i, j, k] += a * b * c
    for p in range(len(values)):
        total = 0.0
        for i, a in neighbours(positions[0, p], n):
            for j, b in neighbours(positions[1, p], n):
                for k, c in neighbours(positions[2, p], n):
                    total += a * b * c * mesh[i, j, k]
        values[p] = total
    return values


def compare(layout, positions, repeats):
    def ours():
        return mb.particles.interpolate(mb.particles.deposit(layout, positions), positions)

    whole, n, comm = positions.gather(root=None), layout.shape[0], layout.comm
    mb.testing.assert_allclose(ours(), deposit_and_read(whole, n), rtol=1e-12)
    ways = {"mpibridge": ours, "numba on one rank": lambda: comm.rank or deposit_and_read(whole, n)}
    show(medians({name: (lambda: None, way) for name, way in ways.items()}, comm, repeats))
    tracemalloc.start()
    ours()
    peak = max(comm.allgather(tracemalloc.get_traced_memory()[1]))
    tracemalloc.stop()
    mb.print(f"  memory: {peak / 2**20:.0f} MiB on a rank")


def run(args):
    for n in args.sizes or [128]:
        layout = getattr(mb, args.layout)((n, n, n))
        for count in (n**3, 10 * n**3):
            scattered = n * mb.random.uniform(mb.slab((3, count), axis=1), seed=0, device="cpu")
            (migrated,) = mb.particles.migrate(layout, scattered)
            for title, positions in [("on any rank", scattered), ("after migrate", migrated)]:
                mb.print(f"{count:,} particles at random, {title}; {n}³, {layout.comm.size} ranks")
                compare(layout, positions, args.repeats)
