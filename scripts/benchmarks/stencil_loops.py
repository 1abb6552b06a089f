"""Stencil steps as users write them by hand: numba loops on slabs with ghost cells, and mpi4py."""

import numpy as np
from mpi4py import MPI

from .solvers import loop

VELOCITIES = np.array([(x, y) for x in (1, 0, -1) for y in (1, 0, -1)])
WEIGHTS = np.array([4 / 9, 1 / 9, 1 / 36])[(VELOCITIES**2).sum(axis=1)]


def with_ghosts(u, axes=(0,)):
    """A rank's block of `u`, with a layer of ghost cells along these axes."""
    return np.pad(u.local, [(int(axis in axes),) * 2 for axis in range(u.ndim)])


def exchange(comm, *arrays, periodic=False):
    """Fill the ghost planes along axis 0."""
    up, down = (
        rank % comm.size if periodic or 0 <= rank < comm.size else MPI.PROC_NULL
        for rank in (comm.rank + 1, comm.rank - 1)
    )
    requests = []
    for a in arrays:
        requests += [comm.Irecv(a[0], down, 0), comm.Irecv(a[-1], up, 1)]
        requests += [comm.Isend(a[-2], up, 0), comm.Isend(a[1], down, 1)]
    MPI.Request.Waitall(requests)


def inside_walls(comm, a):
    """The planes of a block that an update between walls reads."""
    return a[int(comm.rank == 0) : len(a) - (comm.rank == comm.size - 1)]


@loop
def wave(u, old, c):
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            for k in range(u.shape[2] - 2):
                around = u[i - 1, j, k + 1] + u[i + 1, j, k + 1] + u[i, j - 1, k + 1]
                around += u[i, j + 1, k + 1] + u[i, j, k] + u[i, j, k + 2]
                old[i, j, k + 1] = (2 - 6 * c) * u[i, j, k + 1] - old[i, j, k + 1] + c * around


@loop
def heat(u, new, c):
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            for k in range(u.shape[2] - 2):
                around = u[i - 1, j, k + 1] + u[i + 1, j, k + 1] + u[i, j - 1, k + 1]
                around += u[i, j + 1, k + 1] + u[i, j, k] + u[i, j, k + 2]
                new[i, j, k + 1] = (1 - 6 * c) * u[i, j, k + 1] + c * around


@loop
def floor(u, old, c):
    u, old = u.ravel(), old.ravel()
    for i in range(len(u)):
        old[i] = c * u[i] - old[i]


@loop
def velocities(p, vx, vy, vz, dt, first):
    """Only `p` and `vx` have ghost planes. A cell's face is the one before it."""
    for i in range(vy.shape[0]):
        for j in range(vz.shape[1]):
            if i >= first:
                for k in range(p.shape[2]):
                    vx[i + 1, j, k] -= dt * (p[i + 1, j, k] - p[i, j, k])
            if j > 0:
                for k in range(p.shape[2]):
                    vy[i, j, k] -= dt * (p[i + 1, j, k] - p[i + 1, j - 1, k])
            for k in range(p.shape[2] - 1):
                vz[i, j, k + 1] -= dt * (p[i + 1, j, k + 1] - p[i + 1, j, k])


@loop
def pressure(p, vx, vy, vz, dt):
    for i in range(vy.shape[0]):
        for j in range(p.shape[1]):
            for k in range(p.shape[2]):
                outflow = vx[i + 2, j, k] - vx[i + 1, j, k] + vy[i, j + 1, k] - vy[i, j, k]
                p[i + 1, j, k] -= dt * (outflow + vz[i, j, k + 1] - vz[i, j, k])


@loop
def lattice_boltzmann(f, new, omega):
    """Row by row, so that each inner loop is one that numba vectorizes."""
    n = f.shape[2] - 2
    density, u, v = np.empty(n), np.empty(n), np.empty(n)
    for i in range(1, f.shape[1] - 1):
        for j in range(n):
            east = f[0, i - 1, j] + f[1, i - 1, j + 1] + f[2, i - 1, j + 2]
            west = f[6, i + 1, j] + f[7, i + 1, j + 1] + f[8, i + 1, j + 2]
            north = f[0, i - 1, j] + f[3, i, j] + f[6, i + 1, j]
            south = f[2, i - 1, j + 2] + f[5, i, j + 2] + f[8, i + 1, j + 2]
            density[j] = east + west + f[3, i, j] + f[4, i, j + 1] + f[5, i, j + 2]
            u[j], v[j] = (east - west) / density[j], (north - south) / density[j]
        for q in range(9):
            x, y, weight = VELOCITIES[q, 0], VELOCITIES[q, 1], WEIGHTS[q]
            arrived, row = f[q, i - x, 1 - y :], new[q, i, 1:]
            for j in range(n):
                along = 3 * (x * u[j] + y * v[j])
                series = 1 + along + 0.5 * along**2 - 1.5 * (u[j] ** 2 + v[j] ** 2)
                row[j] = arrived[j] + omega * (weight * density[j] * series - arrived[j])
