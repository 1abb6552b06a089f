"""Fields as the vectors of a Krylov method, which computes on flat copies of their blocks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from .. import _device, _transport
from .._array import AnyArray, DistArray
from .._array.base import check_together
from .._device import Array
from .._numpy.placing import as_array, block_on

Operator = Callable[[DistArray], DistArray] | AnyArray
"""A function from a field to a field, or a matrix."""


def check_operator(operator: object, name: str, size: int) -> None:
    if callable(operator):
        return
    if not (isinstance(operator, DistArray) or _device.is_array(operator)):
        raise TypeError(
            f"{name} must be a function from a field to a field, or a matrix, not "
            f"{type(operator).__name__}. Share out the rows of a sparse one with "
            "mpibridge.from_local."
        )
    if operator.shape != (size, size):
        raise ValueError(f"{name} has shape {operator.shape}, but b has {size} elements.")


class Fields:
    """The fields that have the shape, layout and halo of `like`."""

    def __init__(self, like: DistArray) -> None:
        self._like, self._group = like, like._layout._group

    def vector(self, field: AnyArray) -> Array:
        """This rank's part of a field, to be read only. Collective."""
        return block_on(field, self._like._layout, self._like.device).reshape(-1)

    def field(self, vector: Array) -> DistArray:
        """A new field, with which the user may do anything."""
        like = self._like
        make = like.xp.zeros if like._halo else like.xp.empty
        block = like._layout._allocate(make, like._whole_block.shape, vector.dtype)
        field = DistArray._wrap_padded(block, like._layout, like._halo)
        field._local[...] = vector.reshape(like._layout.local_shape)
        return field

    def apply(self, operator: Operator, name: str, vector: Array) -> Array:
        """The result is to be read only, and before the next call of the operator. Collective."""
        like, field = self._like, self.field(vector)
        if not callable(operator):
            return self.vector(as_array((operator @ field.ravel()).reshape(like.shape)))
        result = operator(field)
        if not isinstance(result, DistArray):
            raise TypeError(f"{name} must return a DistArray, not {type(result).__name__}.")
        if result.shape != like.shape:
            raise ValueError(f"{name} got a field of shape {like.shape}, and gave {result.shape}.")
        check_together([like, result])
        return self.vector(result)

    def sums(self, parts: Sequence[Array]) -> NDArray[np.inexact]:
        """The totals of the ranks' numbers, by one reduction. Every rank gets the same bits."""
        group = self._group
        mine = _device.put(self._like.xp.hstack(parts), "cpu")
        if not self._like._layout._partition.holds_first_copy(group.rank):
            mine[...] = 0
        with self._like._collective("a Krylov method", hot=True):
            everyones = _transport.allgather(mine, group) if group.size > 1 else mine[None]
        return np.asarray(everyones).sum(0, np.result_type(mine.dtype, np.float64))

    def dots(self, *pairs: tuple[Array, Array]) -> NDArray[np.inexact]:
        return self.sums([self._like.xp.vdot(*pair) for pair in pairs])

    def norms(self, *vectors: Array) -> list[float]:
        return [math.sqrt(square.real) for square in self.dots(*((v, v) for v in vectors))]
