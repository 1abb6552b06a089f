"""Checks of the arguments that plans and the transform functions share."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import cast, get_args

from numpy.lib.array_utils import normalize_axis_tuple

from .. import _runtime
from .._array.layout import integers
from .._base import settings
from .._base.choices import Dealias, EngineName, KindName, Norm
from .._geometry.boxes import Partition, Shape
from ._kinds import KINDS
from ._transform import NORMS

MOST_BLOCK_POINTS = 2**38
"""In one rank's block of a transform. So many take 2 TiB in double precision."""

MOST_WORKERS = 4096


def check_axes(axes: int | Sequence[int] | None, ndim: int) -> Shape:
    return normalize_axis_tuple(
        range(ndim) if axes is None else integers(axes, "axes"), ndim, "axes"
    )


def check_kinds(kinds: KindName | Sequence[KindName] | None, axes: Shape) -> tuple[str, ...]:
    kinds = "fft" if kinds is None else kinds
    names = (kinds,) * len(axes) if isinstance(kinds, str) else tuple(kinds)
    if len(names) != len(axes):
        raise ValueError(f"kinds is {kinds}, but needs one entry for each of axes {axes}.")
    for name in names:
        if name not in KINDS:
            raise ValueError(f"{name!r} is no kind of transform. Use one of {', '.join(KINDS)}.")
    return tuple(map(str, names))


def check_dealias(
    dealias: Dealias | Sequence[Dealias | None] | None, axes: Shape
) -> tuple[Dealias | None, ...]:
    is_one_rule = isinstance(dealias, str) or not isinstance(dealias, Iterable)
    rules = (dealias,) * len(axes) if is_one_rule else tuple(cast(Iterable[object], dealias))
    if len(rules) != len(axes) or not all(rule in (None, *get_args(Dealias)) for rule in rules):
        raise ValueError(
            f"dealias is {dealias!r}. Use '2/3', '3/2' or None, or one of these for each of axes "
            f"{axes}."
        )
    return tuple(None if rule is None else cast(Dealias, str(rule)) for rule in rules)


def check_points(shape: Shape, axes: Shape, kinds: tuple[str, ...]) -> None:
    if not axes:
        raise ValueError("axes is empty. Name at least one axis to transform.")
    for axis, kind in zip(axes, kinds, strict=True):
        if shape[axis] < (2 if kind == "dct1" else 1):
            raise ValueError(f"cannot transform axis {axis} with {shape[axis]} points by {kind}.")


def check_blocks(*partitions: Partition) -> None:
    """Refuse a transform that no machine could hold, since even planning it would take long."""
    for partition in partitions:
        if math.prod(max(1, n) for n in partition.largest) > MOST_BLOCK_POINTS:
            raise ValueError(
                f"shape {partition.shape} gives a rank a block of shape {partition.largest}, but a "
                "transform takes at most 2**38 points on each rank. Use fewer points, or spread "
                "them over more ranks."
            )


def check_norm(norm: Norm | None) -> Norm:
    if norm not in (None, *NORMS):
        raise ValueError(f"norm is {norm!r}. Use 'backward', 'ortho' or 'forward'.")
    return norm or "backward"


def check_engine(engine: EngineName | None) -> EngineName:
    return cast(EngineName, settings.choice("FFT_ENGINE", "engine", engine))


def check_workers(workers: int | None, engine: EngineName) -> int:
    """The number of threads. As in SciPy, -1 means all cores; here, all that are this rank's."""
    if workers is None:
        return 1
    try:
        count = operator.index(workers)
    except TypeError:
        raise TypeError(f"workers is {workers!r}. Give a whole number of threads.") from None
    share = _runtime.threads_per_rank()
    if count == 0 or count < -share:
        raise ValueError(
            f"workers is {count}. Give a positive number, or count back from this rank's "
            f"{share} cores with -1 to {-share}."
        )
    if count > MOST_WORKERS:
        raise ValueError(
            f"workers is {count}, but may be at most {MOST_WORKERS}. "
            f"This rank has {share} cores, which -1 takes."
        )
    if engine == "julia" and count != 1:
        raise ValueError(
            f"workers is {count}, but PencilFFTs runs one thread. Use engine='native'."
        )
    return count if count > 0 else share + 1 + count
