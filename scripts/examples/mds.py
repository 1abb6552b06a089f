"""Multidimensional scaling: place points so that their distances are the given ones (SMACOF).

mpiexec -n 4 python scripts/examples/mds.py
"""

import numpy as np

import mpibridge as mb
from mpibridge.linalg import pairwise_distances


def embed(target, points, steps):
    """Each step lowers the sum of the squared errors. Both arrays are split by rows."""
    for _ in range(steps):
        distances = pairwise_distances(points)
        pull = target / np.where(distances > 0, distances, np.inf)
        points = (pull.sum(axis=1, keepdims=True) * points - pull @ points) / len(points)
    return points


def problem(count, device=None):
    """The distances of points on a nearly flat sheet in space, and a first guess in the plane."""
    sheet = mb.random.normal(mb.slab((count, 3)), seed=0, device=device) * [2, 1, 0.05]
    return pairwise_distances(sheet), mb.random.normal(mb.slab((count, 2)), seed=1, device=device)


if __name__ == "__main__":
    target, guess = problem(300, "auto")
    errors = pairwise_distances(embed(target, guess, steps=100)) - target
    mb.print(f"relative error {np.linalg.norm(errors) / np.linalg.norm(target):.4f}")
