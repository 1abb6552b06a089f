"""Reading mpi4py's ways to give a buffer, such as ``[array, (count, displacement), datatype]``."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _runtime
from ._table import Form

if TYPE_CHECKING:
    from mpi4py.MPI import Datatype


class Given(NamedTuple):
    """The parts of a buffer argument, as the user wrote them. What was left out is None."""

    memory: Any
    counts: Any = None
    displacements: Any = None
    datatypes: Any = None


class Run(NamedTuple):
    """So many elements of a datatype, the first of them at a byte `offset`."""

    offset: int
    length: int
    datatype: Datatype

    def bounds(self) -> tuple[int, int]:
        """The first byte that it touches, and the one after the last."""
        lowest, size = self.datatype.Get_true_extent()
        to_last = (self.length - 1) * self.datatype.extent
        start = self.offset + lowest
        return start + min(0, to_last), start + size + max(0, to_last)


class Spec(NamedTuple):
    """A buffer's counts, with all that mpi4py would infer filled in."""

    counts: Any
    displacements: Any
    datatypes: Any
    runs: list[Run]
    """The runs that are not empty."""

    def of(self, memory: object) -> list[Any]:
        """As an argument for mpi4py."""
        return [memory, self.counts, self.displacements, self.datatypes]


def split(argument: object, form: Form) -> Given:
    if not isinstance(argument, list | tuple) or not argument:
        return Given(argument)
    memory, *rest = argument
    if len(rest) > 3:
        raise ValueError("a buffer is given as [array, count, displacement, datatype] at the most.")
    typed = bool(rest) and (
        form is Form.TYPED or isinstance(rest[-1], _runtime.mpi().Datatype | str)
    )
    datatypes = rest.pop() if typed or len(rest) == 3 else None
    if len(rest) == 2 and rest[1] is None:
        rest.pop()
    # Where there is a count for each block, a list is those counts and only a tuple is a pair.
    if len(rest) == 1 and isinstance(rest[0], tuple if form is Form.VECTOR else tuple | list):
        counts, displacements = rest[0]
    else:
        counts, displacements = (*rest, None, None)[:2]
    return Given(memory, counts, displacements, datatypes)


def complete(given: Given, form: Form, blocks: int, nbytes: int, datatypes: Any) -> Spec:
    """Infer what is left out of a buffer of `nbytes`, as mpi4py does."""
    counts, displacements = given.counts, given.displacements
    if form is Form.SIMPLE:
        displacements = operator.index(displacements or 0)
        offset = displacements * datatypes.extent if displacements else 0
        if counts is None:
            counts, extra = divmod(_elements(nbytes - offset, datatypes), max(blocks, 1))
            if extra:
                raise ValueError(f"{nbytes} bytes do not make {blocks} equal parts of elements.")
        counts = operator.index(counts)
        runs = [Run(offset, counts * blocks, datatypes)]
        negative = counts < 0 or displacements < 0
    else:
        if form is Form.VECTOR:
            counts, displacements = _vector(counts, displacements, blocks, nbytes, datatypes)
        elif counts is None and displacements is None:
            counts, displacements = [1] * blocks, [0] * blocks
        counts = _one_each(map(operator.index, counts), blocks, "counts")
        displacements = _one_each(map(operator.index, displacements), blocks, "displacements")
        if form is Form.VECTOR:
            pairs = zip(displacements, counts, strict=True)
            runs = [Run(at * datatypes.extent, count, datatypes) for at, count in pairs]
        else:
            datatypes = _one_each(datatypes, blocks, "datatypes")
            runs = list(map(Run, displacements, counts, datatypes))
        negative = min(counts, default=0) < 0
    if negative:
        raise ValueError(f"counts of {counts} at {displacements} do not fit: one is negative.")
    return Spec(counts, displacements, datatypes, [r for r in runs if r.length and r.datatype.size])


def _elements(nbytes: int, datatype: Datatype) -> int:
    if nbytes and (not datatype or datatype.extent <= 0 or nbytes % datatype.extent):
        raise ValueError(f"{nbytes} bytes are no whole number of elements. Give the count.")
    return nbytes and nbytes // datatype.extent


def _vector(
    counts: Any, displacements: Any, blocks: int, nbytes: int, datatype: Datatype
) -> tuple[Sequence[int], Sequence[int]]:
    if counts is None:
        each, extra = divmod(_elements(nbytes, datatype), max(blocks, 1))
        counts = [each + (block < extra) for block in range(blocks)]
    elif not hasattr(counts, "__iter__"):
        counts = [counts] * blocks
    counts = list(map(operator.index, counts))
    if displacements is None:
        displacements = list(itertools.accumulate(counts, initial=0))[:-1]
    elif not hasattr(displacements, "__iter__"):
        displacements = [displacements * block for block in range(blocks)]
    return counts, displacements


def _one_each(values: Iterable[Any], blocks: int, name: str) -> list[Any]:
    values = list(values)
    if len(values) != blocks:
        raise ValueError(f"the {name} {values} must have {blocks} entries.")
    return values


def check_fit(spec: Spec, nbytes: int, allocation: tuple[int, int] | None = None) -> None:
    """Refuse to run past a buffer's ends, which mpi4py would let MPI do.

    A derived datatype may go on through the `allocation` that the buffer is a view of, since
    that is how programs send a column: ``[grid[0, j:], 1, column]``.
    """
    for run in spec.runs:
        start, stop = run.bounds()
        low, high = allocation if allocation and not run.datatype.is_predefined else (0, nbytes)
        if start < low or stop > high:
            raise ValueError(
                f"{run.length} elements from byte {run.offset} on do not fit a buffer of "
                f"{nbytes} bytes."
            )
