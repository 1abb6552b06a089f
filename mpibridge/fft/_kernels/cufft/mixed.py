"""A round with both Fourier and cosine or sine transforms."""

from __future__ import annotations

from ...._transport import Memory
from ..._kinds import Trig
from ..._planner.schedule import Block, Compute
from .fourier import FourierRound
from .resources import MIDDLE, Resources, in_scratch
from .trig import TrigRound


class MixedRound:
    """The cosines and sines are on the side of the real data, if there is any.

    Their kernels take any strides, so between the two kinds the block lies as suits cuFFT.
    """

    def __init__(self, compute: Compute, resources: Resources) -> None:
        stage, source, sink = compute.stage, compute.source, compute.sink
        trigs = tuple(t for t in stage.transforms if isinstance(t.kind, Trig))
        others = sorted(set(stage.transforms) - set(trigs), key=lambda t: (t.is_real, t.axis))
        trig = stage._replace(transforms=trigs)
        fourier = stage._replace(transforms=tuple(others), scale=1)
        is_trig_last = source.dtype.kind == "c" and sink.dtype.kind == "f"
        box, dtype, _ = sink if is_trig_last else source
        order = [*(axis for axis in range(len(box)) if axis not in fourier.axes), *fourier.axes]
        middle = Block(box, dtype, [in_scratch(box, dtype, order)._replace(buffer=MIDDLE)])
        resources.require(middle.pieces)
        self._resources = resources
        self._rounds: list[FourierRound | TrigRound]
        if is_trig_last:
            self._rounds = [
                FourierRound(Compute(fourier, source, middle), resources),
                TrigRound(Compute(trig, middle, sink), resources),
            ]
        else:
            self._rounds = [
                TrigRound(Compute(trig, source, middle), resources),
                FourierRound(Compute(fourier, middle, sink), resources),
            ]

    def __call__(self, memory: Memory) -> None:
        memory.arrays[MIDDLE] = self._resources.middle
        for run in self._rounds:
            run(memory)
