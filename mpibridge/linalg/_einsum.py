"""``np.einsum``."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from types import EllipsisType
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from .. import _device
from .._array import AnyArray, DistArray
from .._array.base import Outcome
from .._array.dispatch import unsupported
from .._array.outputs import deliver
from .._base.choices import Casting
from .._device import Array
from .._numpy.placing import (
    as_array,
    moved,
    partition_of,
    slabs,
)
from .._numpy.reshaping import stand_in_for_view
from .._numpy.topics import PRODUCTS
from ._contraction import LETTERS, Term, contract, label_lengths
from ._dots import rehearse


@PRODUCTS.collective(np.einsum)
def einsum(
    *arguments: Any,
    out: AnyArray | None = None,
    optimize: bool | Literal["greedy", "optimal"] | Sequence[object] = False,
    dtype: DTypeLike | None = None,
    casting: Casting = "safe",
) -> Outcome:
    """The `arguments` are subscripts and then operands, or operands and lists of labels in turn."""
    subscripts, *given = arguments if isinstance(arguments[0], str) else _as_text(arguments)
    operands = [as_array(x) for x in given]
    options = {"optimize": optimize, "dtype": dtype, "casting": casting}
    rehearsed = rehearse(functools.partial(np.einsum, subscripts), *operands, out=out, **options)
    inputs, output = _parse(subscripts, [x.ndim for x in operands])
    terms = [Term(*pair) for pair in zip(operands, inputs, strict=True)]
    formula = ",".join(inputs) + "->" + output
    if len(terms) == 1 and set(inputs[0]) == set(output) and out is None:
        return _view(terms[0], output)

    def multiply(*blocks: Array) -> Array:
        return _device.xp_of(blocks[0]).einsum(formula, *blocks, optimize=optimize or False)

    if dtype is None:  # A wider ``out`` widens the arithmetic too.
        dtype = np.result_type(rehearsed, *(x.dtype for x in operands))
    result = contract("numpy.einsum", terms, output, multiply, np.dtype(dtype))
    return deliver(result, out, "unsafe")


def _view(term: Term, output: str) -> DistArray:
    """Where nothing is multiplied or summed, NumPy gives a view: a transpose or a diagonal."""
    u, labels = term.distributed, term.labels
    lengths = label_lengths("numpy.einsum", [term])
    if len(set(term.split_labels)) < len(term.split_labels):  # No layout describes that diagonal.
        u = stand_in_for_view(moved(u, slabs(u, u.shape, min(partition_of(u).split))), u)
    old = partition_of(u)
    ours = {labels[axis]: slice(*u._layout._box[axis]) for axis in old.split}
    square = tuple(
        ours[label] if label in ours and axis not in old.split else slice(None)
        for axis, label in enumerate(labels)
    )
    shape = tuple(lengths[label] for label in output)
    new = old.renumber(shape, {axis: output.index(labels[axis]) for axis in old.split})
    block = u.xp.einsum(f"{labels}->{output}", u._local[square])
    return u._reshaped_view(block, u._layout._with(new))


def _as_text(arguments: Sequence[Any]) -> tuple[Any, ...]:
    """``(a, [0, 1], b, [1], [0])`` as ``("AB,B->A", a, b)``."""

    def word(sublist: Iterable[int | EllipsisType]) -> str:
        if not all(n is ... or 0 <= n < len(LETTERS) for n in sublist):
            raise ValueError(f"numpy.einsum: labels run from 0 to 51, but these are {sublist}.")
        return "".join("..." if isinstance(n, EllipsisType) else LETTERS[n] for n in sublist)

    if isinstance(arguments[0], bytes):
        return arguments[0].decode(), *arguments[1:]
    if len(arguments) < 2:
        raise ValueError("numpy.einsum needs subscripts, or a list of labels for each operand.")
    output = "->" + word(arguments[-1]) if len(arguments) % 2 else ""
    return ",".join(map(word, arguments[1::2])) + output, *arguments[:-1:2]


def _parse(subscripts: str, ndims: Sequence[int]) -> tuple[list[str], str]:
    """A letter for each axis of each operand, and of the output. Ellipses get unused letters."""
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    words = left.split(",")
    hidden = [ndim - len(word.replace("...", "")) for word, ndim in zip(words, ndims, strict=True)]
    unused = [letter for letter in LETTERS if letter not in subscripts]
    if max(hidden) > len(unused):
        raise unsupported(f"numpy.einsum over more than {len(LETTERS)} different axes")
    broadcast = "".join(unused[: max(hidden)])
    if not arrow:
        output = "..." + "".join(letter for letter in LETTERS if left.count(letter) == 1)
    inputs = [
        word.replace("...", broadcast[len(broadcast) - count :])
        for word, count in zip(words, hidden, strict=True)
    ]
    return inputs, output.replace("...", broadcast)
