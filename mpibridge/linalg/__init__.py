"""Distributed matrices. Most of it is reached through NumPy's own names, such as ``@``."""

from . import _covariance, _diagonals, _dots, _einsum, _norm  # noqa: F401 (they fill the table)
from ._products import pairwise_distances

__all__ = ["pairwise_distances"]
