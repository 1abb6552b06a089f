"""Non-negative matrix factorisation, x ~ w @ h, by Lee and Seung's multiplicative updates.

mpiexec -n 4 python scripts/examples/nmf.py
"""

import numpy as np

import mpibridge as mb


def factorise(x, w, h, steps):
    """`x` and `w` are split by rows, and `h` by columns."""
    for _ in range(steps):
        w = w * (x @ h.T) / (w @ (h @ h.T) + 1e-300)
        # w.T @ x sums over the split axis, and comes out split by rows.
        h = h * (w.T @ x).redistribute(h.layout) / ((w.T @ w) @ h + 1e-300).redistribute(h.layout)
    return w, h


def problem(m, n, rank, device=None):
    """A matrix that has such factors, and a first guess at them."""
    layouts = mb.slab((m, rank)), mb.slab((rank, n), axis=1)
    w, h, *guess = (mb.random.uniform(layouts[i % 2], seed=i, device=device) for i in range(4))
    return w @ h, *guess


if __name__ == "__main__":
    x, w, h = problem(600, 400, 8, "auto")
    w, h = factorise(x, w, h, steps=200)
    mb.print(f"relative error {np.linalg.norm(x - w @ h) / np.linalg.norm(x):.4f}")
