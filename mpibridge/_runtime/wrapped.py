"""Changing the class of an mpi4py object, to and from a class of `mpibridge.mpi.wrap`."""

from __future__ import annotations

from typing import TypeVar

Handle = TypeVar("Handle")


def recast(handle: Handle, kind: type[Handle]) -> Handle:
    """The same MPI object as an instance of `kind`, with what a subclass has stored on it."""
    other = kind.__new__(kind, handle)  # type: ignore[call-overload,call-arg,unused-ignore]
    if state := getattr(handle, "__dict__", None):
        other.__dict__ = state
    return other  # type: ignore[no-any-return,unused-ignore]


def unwrapped(comm: Handle) -> Handle:
    """`comm` without the waiting and staging of a wrapped one, for code that does its own."""
    plain = getattr(comm, "_unwrapped_class", None)
    return comm if plain is None else recast(comm, plain)
