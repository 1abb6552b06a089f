"""Particles in a periodic box: reading a mesh at their positions, and depositing onto it."""

from ._calls import deposit, interpolate, migrate

__all__ = ["deposit", "interpolate", "migrate"]
