"""What a transform is, apart from how an engine computes it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._array import DistArray
from .._boxes import Shape
from .._device import Array
from .._layout import Layout
from ._kinds import TRIG, Trig
from ._sides import Piece

NORMS = {"backward": (0, 1), "ortho": (0.5, 0.5), "forward": (1, 0)}
"""The power of 1/N that scales the forward and the inverse transform."""

Band = tuple[int, int]
"""The modes that are kept of an axis: so many at its start, and so many at its end."""


class Transform(NamedTuple):
    physical: Layout
    spectral: Layout
    dtype: np.dtype[Any]
    axes: Shape
    kinds: tuple[str, ...]
    norm: str
    orthogonal: bool
    device: str
    effort: str
    workers: int = 1

    @property
    def halved(self) -> int | None:
        """The axis along which real values have only half of their spectrum kept."""
        return halved_axis(self.dtype, self.axes, self.kinds)

    @property
    def spectral_dtype(self) -> np.dtype[Any]:
        return np.result_type(self.dtype, np.complex64) if "fft" in self.kinds else self.dtype

    def kind_of(self, axis: int) -> str:
        if axis == self.halved:
            return "rfft"
        return self.kinds[self.axes.index(axis)] if axis in self.axes else "none"

    def trigs(self, forward: bool) -> dict[int, Trig]:
        """The cosine and sine transforms of one direction, by axis."""
        return {
            axis: TRIG[kind if forward else TRIG[kind].inverse]
            for axis, kind in zip(self.axes, self.kinds, strict=True)
            if kind in TRIG
        }

    def result(self, forward: bool) -> tuple[Layout, np.dtype[Any]]:
        return (self.spectral, self.spectral_dtype) if forward else (self.physical, self.dtype)

    def scale(self, forward: bool) -> float:
        trigs, shape = self.trigs(forward), self.physical.shape
        points = math.prod(trigs[a].period(shape[a]) if a in trigs else shape[a] for a in self.axes)
        return float(points ** -NORMS[self.norm][not forward])


def halved_axis(dtype: np.dtype[Any], axes: Shape, kinds: tuple[str, ...]) -> int | None:
    fourier = [axis for axis, kind in zip(axes, kinds, strict=True) if kind == "fft"]
    return fourier[-1] if fourier and dtype.kind == "f" else None


class Engine(Protocol):
    """Both directions of one transform. Making one does not communicate."""

    def prepare(self, forward: bool) -> None:
        """Do the planning of one direction that a rank can do alone, unless that is done."""

    def connect(self) -> None:
        """Do the planning that takes all ranks, unless that is done. Collective."""

    def run(self, forward: bool, u: DistArray, out: DistArray | None) -> DistArray:
        """Transform checked arguments, in a prepared direction. Collective."""


class Work(NamedTuple):
    """What one stage computes. If `fourier` axes change the dtype, the last of them is halved."""

    fourier: Shape
    trigs: dict[int, Trig]
    forward: bool
    scale: float
    orthogonal: bool
    effort: str
    runs: dict[int, list[tuple[int, int]]]
    """Where modes are dropped: by axis, the ranges that are kept."""


View = Callable[[Piece, np.dtype[Any]], Array]
"""Gives the memory of a piece."""

Call = tuple[Callable[..., object], tuple[Any, ...]]
"""A function and its arguments."""


class Kernel(Protocol):
    """The local work of a stage."""

    def calls(self, round: int, view: View) -> Iterable[Call]:
        """What computes one round. It can be repeated for as long as the views' memory lives."""


def perform(calls: Iterable[Call]) -> None:
    for function, arguments in calls:
        function(*arguments)
