"""``np.linalg``'s functions of a matrix, for each of a stack of matrices."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Literal

import numpy as np

from .. import _device
from .._array import DistArray
from .._array.base import Outcome
from .._device import Array
from .._numpy.placing import Operand, as_array
from .._numpy.stacks import Stack, on_blocks
from .._numpy.topics import STACKS

_MATRIX, _VECTOR, _NUMBER = (-2, -1), (-1,), ()


def _matrices(a: Operand) -> Stack:
    array = as_array(a)
    if array.ndim < 2:
        raise np.linalg.LinAlgError(f"an array of shape {array.shape} is no stack of matrices.")
    return Stack.of(array, _MATRIX)


def _for_each(
    name: str, stacks: Sequence[Stack], *cores: Sequence[int], **options: str
) -> list[Outcome]:
    def on_a_gpu(*blocks: Array) -> Array | tuple[Array, ...]:
        xp = _device.cupy()
        if blocks[-1].ndim > 1:  # CuPy does not broadcast one stack against another.
            loop = np.broadcast_shapes(*(block.shape[:-2] for block in blocks))
            blocks = tuple(xp.broadcast_to(block, loop + block.shape[-2:]) for block in blocks)
        with _device.cupy("cupyx").errstate(linalg="raise"):  # Else a singular one gives NaN.
            results: Array | tuple[Array, ...] = getattr(xp.linalg, name)(*blocks, **options)
        return results

    function = functools.partial(getattr(np.linalg, name), **options)
    return on_blocks(f"numpy.linalg.{name}", function, stacks, cores, on_a_gpu)


@STACKS.collective(np.linalg.solve)
def solve(a: Operand, b: Operand) -> Outcome:
    values = as_array(b)
    core = _VECTOR if values.ndim == 1 else _MATRIX
    return _for_each("solve", [_matrices(a), Stack.of(values, core)], core)[0]


@STACKS.collective(np.linalg.inv)
def inv(a: DistArray) -> Outcome:
    return _for_each("inv", [_matrices(a)], _MATRIX)[0]


@STACKS.collective(np.linalg.det)
def det(a: DistArray) -> Outcome:
    return _for_each("det", [_matrices(a)], _NUMBER)[0]


@STACKS.collective(np.linalg.eigvalsh)
def eigvalsh(a: DistArray, UPLO: Literal["L", "U", "l", "u"] = "L") -> Outcome:
    return _for_each("eigvalsh", [_matrices(a)], _VECTOR, UPLO=UPLO.upper())[0]


@STACKS.collective(np.linalg.eigh)
def eigh(a: DistArray, UPLO: Literal["L", "U", "l", "u"] = "L") -> Outcome:
    named_tuple = type(np.linalg.eigh([[1.0]]))
    return named_tuple(*_for_each("eigh", [_matrices(a)], _VECTOR, _MATRIX, UPLO=UPLO.upper()))
