"""Telling quickly that a buffer is a NumPy array whose counts fit.

Only the usual ways to give one are known here. For any other the answer is no, and the call is
then parsed in full.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from operator import add
from typing import TYPE_CHECKING, Any

from numpy import int32, int64, ndarray

from .. import _runtime
from ._table import Blocks, Form, Role

if TYPE_CHECKING:
    from mpi4py.MPI import Comm, Datatype

Check = Callable[[Any, "Comm"], bool]


_INTEGERS = frozenset({int, int32, int64})


@functools.cache
def _extents() -> dict[int, int]:
    """The extents of MPI's own datatypes, by the id of mpi4py's constant, which is quickest to get.

    Each is 0 until a program uses it: mpi4py also has constants for datatypes that this MPI lacks.
    """
    mpi = _runtime.mpi()
    return {id(value): 0 for value in vars(mpi).values() if isinstance(value, mpi.Datatype)}


def check_for(role: Role, comm_class: type) -> Check:
    mpi, extents = _runtime.mpi(), _extents()
    in_place, datatype_class = mpi.IN_PLACE, mpi.Datatype
    is_simple, is_typed = role.form is Form.SIMPLE, role.form is Form.TYPED
    is_whole = is_simple and role.blocks is Blocks.ONE
    is_per_rank = (
        is_simple and role.blocks is Blocks.PEERS and issubclass(comm_class, mpi.Intracomm)
    )

    def is_safe(argument: Any, comm: Comm) -> bool:
        if type(argument) is not list and type(argument) is not tuple:
            return argument is None or argument is in_place
        items = len(argument)
        if items < 2 or type(array := argument[0]) is not ndarray:
            return False
        counts, datatype = argument[1], argument[-1]
        if items == 2:
            if type(counts) is datatype_class or type(counts) is str:
                return not is_typed  # mpi4py counts the elements itself.
            room = array.size
        elif extent := extents.get(id(datatype)):
            room = array.nbytes // extent
        elif type(datatype) is datatype_class and datatype:
            room = _room(array.nbytes, datatype)
            if extent == 0:
                extents[id(datatype)] = datatype.extent
        else:
            return is_typed and _fit_typed(argument, datatype_class)
        if items == 4:
            displacements = argument[2]
        elif type(counts) is tuple and len(counts) == 2:
            counts, displacements = counts
        else:
            displacements = None
        if not is_simple:
            return not is_typed and _fit(counts, displacements, room)
        if displacements is not None:
            if type(displacements) is not int or displacements < 0:
                return False
            room -= displacements
        if type(counts) not in _INTEGERS:
            return False
        if is_whole:
            return counts <= room
        return is_per_rank and counts <= room // comm.size

    return is_safe


def _room(nbytes: int, datatype: Datatype) -> int:
    """How many elements of a derived datatype are sure to fit into so many bytes."""
    lowest, size = datatype.Get_true_extent()
    extent = datatype.extent
    return (nbytes - lowest - size) // extent + 1 if lowest >= 0 and extent > 0 else 0


def _fit_typed(argument: Sequence[Any], datatype_class: type[Datatype]) -> bool:
    """For a buffer of ``Alltoallw``, whose displacements are in bytes."""
    try:
        array, *middle, datatypes = argument
        counts, displacements = middle[0] if len(middle) == 1 else middle
        for count, start, datatype in zip(counts, displacements, datatypes, strict=True):
            if type(datatype) is not datatype_class or not datatype or count < 0 or start < 0:
                return False
            if count and count > _room(array.nbytes - start, datatype):
                return False
    except (TypeError, ValueError):  # They are no three sequences of one length.
        return False
    return True


def _fit(counts: Any, displacements: Any, room: int) -> bool:
    try:
        if type(counts) is ndarray:
            counts = counts.tolist()
        if min(counts) < 0:
            return False
        if displacements is None:
            return sum(counts) <= room
        if type(displacements) is ndarray:
            displacements = displacements.tolist()
        return min(displacements) >= 0 and max(map(add, counts, displacements)) <= room
    except (TypeError, ValueError):  # They are no sequences of integers.
        return False
