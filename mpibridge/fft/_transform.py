"""What a transform is, apart from how an engine computes it."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

import numpy as np

from .._array import DistArray
from .._array.layout import Layout
from .._base.choices import Device, Effort, Norm
from .._geometry.boxes import Shape
from ._kinds import TRIG, AxisTransform, Fourier, Inexact, Trig

NORMS = {"backward": (0, 1), "ortho": (0.5, 0.5), "forward": (1, 0)}
"""The power of 1/N that scales the forward and the inverse transform."""


class Transform(NamedTuple):
    physical: Layout
    spectral: Layout
    dtype: Inexact
    axes: Shape
    kinds: tuple[str, ...]
    norm: Norm
    orthogonal: bool
    device: Device
    effort: Effort
    workers: int
    transport: str
    stack: Shape = ()
    """The lengths of the leading axes that hold the components of a field."""

    def stacked(self, stack: Shape) -> Transform:
        return self._replace(
            physical=self.physical.stacked(*stack),
            spectral=self.spectral.stacked(*stack),
            axes=tuple(axis + len(stack) for axis in self.axes),
            stack=stack,
        )

    @property
    def halved(self) -> int | None:
        """The axis along which real values have only half of their spectrum kept."""
        return halved_axis(self.dtype, self.axes, self.kinds)

    @property
    def spectral_dtype(self) -> Inexact:
        return np.result_type(self.dtype, np.complex64) if "fft" in self.kinds else self.dtype

    def kind_of(self, axis: int) -> str:
        if axis == self.halved:
            return "rfft"
        return self.kinds[self.axes.index(axis)] if axis in self.axes else "none"

    def along(self, axis: int) -> AxisTransform:
        """The forward transform along one of `axes`."""
        name = self.kind_of(axis)
        kind = TRIG[name]._replace(orthogonal=self.orthogonal) if name in TRIG else Fourier(name)
        return AxisTransform(axis, self.physical.shape[axis], kind)

    def trigs(self, forward: bool) -> dict[int, Trig]:
        """The cosine and sine transforms of one direction, by axis."""
        kinds = {axis: self.along(axis).kind for axis in self.axes}
        return {a: k if forward else k.inverse for a, k in kinds.items() if isinstance(k, Trig)}

    def result(self, forward: bool) -> tuple[Layout, Inexact]:
        return (self.spectral, self.spectral_dtype) if forward else (self.physical, self.dtype)

    def scale(self, forward: bool) -> float:
        points = math.prod(self.along(axis).period for axis in self.axes)
        return float(points ** -NORMS[self.norm][not forward])


def halved_axis(dtype: Inexact, axes: Shape, kinds: tuple[str, ...]) -> int | None:
    fourier = [axis for axis, kind in zip(axes, kinds, strict=True) if kind == "fft"]
    return fourier[-1] if fourier and dtype.kind == "f" else None


class Transformer(Protocol):
    """What every engine gives: both directions of a transform. Making one does not communicate."""

    def prepare(self, forward: bool) -> None:
        """Do the planning of one direction that a rank can do alone, unless that is done."""

    def connect(self) -> None:
        """Do the planning that takes all ranks, unless all have done it. Collective."""

    def run(self, forward: bool, u: DistArray, out: DistArray | None) -> DistArray:
        """Transform checked arguments, in a prepared direction. Collective."""

    def explain(self) -> list[str]:
        """Lines of text on how both directions are computed, once prepared and connected."""
