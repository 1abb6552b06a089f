"""Calling Julia on the same memory and communicators. Run ``mpibridge julia setup`` first."""

from . import _environment
from ._calls import call, eval, include
from ._environment import available

__all__ = ["available", "call", "eval", "include"]

_environment.prepare()
