"""What the planner is asked, and the schedule that it answers with."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ... import _geometry
from ..._geometry.boxes import Box, Partition, Shape
from ..._geometry.pieces import Piece, Post
from .._kinds import AxisTransform, Inexact


class Band(NamedTuple):
    """The modes that a dealiased axis keeps: so many at its start, and so many at its end."""

    low: int
    high: int


@dataclass(frozen=True)
class Problem:
    """A forward transform. With `bands`, the other modes are neither transformed nor sent."""

    physical: Partition
    spectral: Partition
    dtype: Inexact
    transforms: tuple[AxisTransform, ...]
    bands: Mapping[int, Band] = field(default_factory=dict)
    stacked: int = 0
    """So many axes in front hold a field's components. They are too short to split."""


class Limits(NamedTuple):
    """What a kernel can do in one stage, and how it likes its memory."""

    most_axes: int
    most_points: float = math.inf
    """The most points in one transform along several axes."""
    in_planes: bool = False
    """Axes go together only if the last axis is among them, and their plane is small."""
    alignment: int = 0
    """If not 0, rows in the work space are padded to an odd multiple of so many bytes."""
    mixes_kinds: bool = True
    """Whether Fourier transforms can share a stage with cosine and sine transforms."""
    scales_in_copies: bool = False
    """Whether the kernel can scale for free only where it has to copy anyway."""
    collects_for_real: bool = False
    """Whether a complex-to-real stage needs its input in C order, and so may as well pull it."""
    round_bytes: int = 0
    """If not 0, a transpose takes a few rounds of at least this size, to keep its scratch small."""
    hides_messages: bool = False
    """Whether messages between nodes travel while it computes, so best beside a long stage."""


class Stage(NamedTuple):
    """Transforms along unsplit axes, in the order in which they are applied. There may be none."""

    before: Partition
    after: Partition
    transforms: tuple[AxisTransform, ...]
    dtype: Inexact
    scale: float = 1

    def __str__(self) -> str:
        names = (f"{t.kind} of {t.points} points on axis {t.axis}" for t in self.transforms)
        return ", ".join(names) or "no transform"

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(transform.axis for transform in self.transforms)

    @property
    def output_dtype(self) -> Inexact:
        dtype = self.dtype
        for transform in self.transforms:
            dtype = transform.output_dtype(dtype)
        return dtype

    @property
    def inverse(self) -> Stage:
        transforms = tuple(transform.inverse for transform in reversed(self.transforms))
        return Stage(self.after, self.before, transforms, self.output_dtype)

    @property
    def bytes(self) -> int:
        """The size of the largest block, before or after."""
        sides = ((self.before, self.dtype), (self.after, self.output_dtype))
        return max(math.prod(side.largest) * dtype.itemsize for side, dtype in sides)


class Block(NamedTuple):
    """A box of the array, as pieces. What they leave out is read as zero, or is dropped."""

    box: Box
    dtype: Inexact
    pieces: list[Piece]

    @property
    def shape(self) -> Shape:
        return _geometry.extent(self.box)

    @property
    def has_gaps(self) -> bool:
        return sum(piece.size for piece in self.pieces) < math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Compute:
    """Run one round of a stage."""

    stage: Stage
    source: Block
    sink: Block


@dataclass(frozen=True, eq=False)
class Wait:
    """Wait until what was posted has arrived, and what it has sent may be overwritten."""

    post: Post


@dataclass(frozen=True, eq=False)
class Meet:
    """Wait until these peers on the node have come as far, before or after sharing memory."""

    peers: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Clear:
    """Zero some modes of the result that dealiasing has dropped."""

    piece: Piece
    dtype: Inexact


Step = Compute | Post | Wait | Meet | Clear


class Schedule(NamedTuple):
    """One rank's part of one direction."""

    steps: list[Step]
    work_bytes: int
    message_bytes: int
