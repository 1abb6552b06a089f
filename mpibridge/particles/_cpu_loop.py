"""The loop over particles, as source for numba. `_kernels` appends the values of the constants."""

import numpy as np
from numpy.typing import NDArray

NDIM, ORDER, TASK = 3, 1, "deposit"


def loop(
    positions: NDArray[np.float64],
    owners: NDArray[np.int32],
    values: NDArray[np.float64],
    mesh: NDArray[np.float64],
    scales: NDArray[np.float64],
    lengths: NDArray[np.int64],
    corner: NDArray[np.int64],
    strides: NDArray[np.int64],
    rank_terms: NDArray[np.int32],
    rank: int,
) -> None:
    """Find each particle's owner, and do the task for those of this rank. `Cells` has the terms."""
    fractions, shares = np.empty(NDIM), np.empty((NDIM, 3))
    for p in range(len(owners)):
        owner, place, is_finite = 0, 0, True
        for axis in range(NDIM):
            x = positions[axis, p] * scales[axis]
            cell = np.floor(x)
            fractions[axis] = x - cell
            if not 0 <= cell < lengths[axis]:
                is_finite = is_finite and bool(np.isfinite(cell))
                cell = cell % lengths[axis] if is_finite else 0.0
            owner += rank_terms[axis, np.uint64(int(cell))]
            place += (int(cell) - corner[axis]) * strides[axis]
        owners[p] = owner if is_finite else -1
        if TASK == "locate" or owners[p] != rank:
            continue

        # Move `place` to the first of the cloud's points, and share the cloud out along each axis.
        for axis in range(NDIM):
            f = fractions[axis]
            is_next_nearer = int(f >= 0.5)
            if ORDER == 0:
                place += is_next_nearer * strides[axis]
                shares[axis, 0] = 1
            elif ORDER == 1:
                shares[axis, 0], shares[axis, 1] = 1 - f, f
            else:
                place += (is_next_nearer - 1) * strides[axis]
                f -= is_next_nearer
                shares[axis, 0] = (0.5 - f) ** 2 / 2
                shares[axis, 1] = 0.75 - f**2
                shares[axis, 2] = (0.5 + f) ** 2 / 2

        total = values[p] if TASK == "deposit" else 0.0
        for point in range((ORDER + 1) ** NDIM):
            share, at, digits = 1.0, place, point
            for axis in range(NDIM - 1, -1, -1):
                digits, step = divmod(digits, ORDER + 1)
                share *= shares[axis, step]
                at += step * strides[axis]
            if TASK == "deposit":
                mesh[np.uint64(at)] += share * total
            else:
                total += share * mesh[np.uint64(at)]
        if TASK == "interpolate":
            values[p] = total
