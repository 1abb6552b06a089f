"""One direction of a transform as a flat list of calls, bound to the memory that it works on."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from operator import setitem
from typing import Any

import numpy as np

from .. import _boxes, _exchange, _runtime
from .._boxes import Box
from .._device import Array
from ._schedule import Step
from ._sides import INPUT, RESULT, Piece, Side
from ._transform import Call, Kernel, View


def view(homes: dict[str, Array], piece: Piece, dtype: np.dtype[Any]) -> Array:
    memory = homes[piece.home]
    if piece.home not in (INPUT, RESULT):
        size = math.prod(piece.frame) * dtype.itemsize
        memory = memory[piece.offset : piece.offset + size].view(dtype).reshape(piece.frame)
    return memory[_boxes.slices(piece.place)]


def calls(step: Step, kernel: Kernel | None, view: View, group: _runtime.Group) -> Iterator[Call]:
    """A stage and its move. Two rounds' messages travel at a time, since there are two buffers."""
    rounds, late = step.rounds, step.late
    dtype, travelling = (step.source if late else step.sink).dtype, {}

    def start(number: int) -> Iterator[Call]:
        if number < len(rounds) and any(messages := rounds[number][1:]):
            sends, receives = ([(peer, view(p, dtype)) for peer, p in m] for m in messages)
            travelling[number] = _exchange.Transfer(group, sends, receives)
            yield travelling[number].start, ()

    if late:
        yield from itertools.chain(start(0), start(1))
    for number in range(len(rounds)):
        if transfer := travelling.pop(number if late else number - 2, None):
            yield transfer.finish, ()
        if kernel:
            yield from kernel.calls(number, view)
        yield from start(number + 2 if late else number)
    yield from ((transfer.finish, ()) for transfer in travelling.values())


class Copy:
    """The kernel of a stage with nothing to transform, which only packs or unpacks."""

    def __init__(self, source: Side, sink: Side, regions: Sequence[Box]) -> None:
        self._dtype = source.dtype
        pairs = [
            (a, b, shared)
            for a, b in itertools.product(source.pieces, sink.pieces)
            if a != b and (shared := _boxes.intersect(a.box, b.box))
        ]
        self._rounds = [
            [
                (a.part(box), b.part(box))
                for a, b, shared in pairs
                if (box := _boxes.intersect(shared, region))
            ]
            for region in regions
        ]

    def calls(self, round: int, view: View) -> Iterator[Call]:
        for source, sink in self._rounds[round]:
            yield setitem, (view(sink, self._dtype), ..., view(source, self._dtype))
