"""Matrices and linear systems. Most of it is reached through NumPy's own names, such as ``@``."""

# These modules fill the table of NumPy's functions.
from . import _batched, _covariance, _diagonals, _dots, _einsum, _norm  # noqa: F401
from ._krylov import cg, gmres
from ._products import pairwise_distances
from ._tridiagonal import solve_tridiagonal

__all__ = ["cg", "gmres", "pairwise_distances", "solve_tridiagonal"]
