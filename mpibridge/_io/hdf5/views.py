"""The scalars, vectors and tensors as which XDMF shows the fields of a snapshot."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from ..._geometry.boxes import Shape
from .fields import GROUP, Field

Kind = Literal["Scalar", "Vector", "Tensor"]

_KINDS: dict[Shape, Kind] = {(): "Scalar", (2,): "Vector", (3,): "Vector", (3, 3): "Tensor"}
_MOST_COMPONENTS = 81
"""A component may need an entry of its own in the index, for every snapshot."""


class View(NamedTuple):
    """A field's dataset, or what the indices `picked` on its last axes leave of it."""

    field: Field
    label: str
    kind: Kind
    picked: Shape
    shape: Shape
    """VTK can read a part of a dataset only if it has the axes z, y, x and at most one more."""
    dataset: str
    """The field's own dataset if XDMF can take that, and else a virtual one."""


def views(fields: Sequence[Field]) -> Iterator[View]:
    """Indices of old snapshots are made anew, so the format fixes which views there are."""
    labels = {field.name for field in fields}
    for number, field in enumerate(fields):
        stack = field.shape[: len(field.shape) - len(field.grid)]
        if not field.grid or 0 in field.shape or math.prod(stack) > _MOST_COMPONENTS:
            continue
        points = (1, 1, *field.stored_shape[: len(field.grid)])[-3:]
        kind = _KINDS.get(stack, "Scalar")
        shape = points if kind == "Scalar" else (*points, math.prod(stack))
        # XDMF's readers split a dataset's name at colons, and trim bytes that are not ASCII.
        is_plain = field.dataset.isascii() and field.dataset.isidentifier()
        for count, (suffix, picked) in enumerate(_parts(field, () if stack in _KINDS else stack)):
            label = field.name + suffix
            while suffix and label in labels:
                label += "_"
            labels.add(label)
            will_do = is_plain and not picked and shape == field.stored_shape
            dataset = field.dataset if will_do else f"{GROUP}/view{number}_{count}"
            yield View(field, label, kind, picked, shape, dataset)


def _parts(field: Field, separate: Shape) -> Iterator[tuple[str, Shape]]:
    """The suffix to the field's name, and the indices, of each part that is shown by itself."""
    for index in itertools.product(*map(range, separate)):
        suffix = "".join(f"_{i}" for i in index)
        if np.dtype(field.dtype).kind == "c":
            yield from [(f"{suffix}_real", (*index, 0)), (f"{suffix}_imag", (*index, 1))]
        else:
            yield suffix, index
