"""The transforms of signals whose spectrum is real, with the arguments of `scipy.fft`."""

from __future__ import annotations

from ..._array import DistArray
from ..._base.choices import EngineName, Norm
from .common import HFFTN, IHFFTN, Integers, transform


def hfftn(
    x: DistArray,
    s: Integers = None,
    axes: Integers = None,
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """The real spectrum of a Hermitian signal, as `scipy.fft.hfftn` gives it. Collective.

    `x` is the first half of the signal along the last of `axes`. The arguments are those of
    `irfftn`, and the splits move as in `fftn`.
    """
    return transform(HFFTN, x, s, axes, norm, workers, out, engine)


def ihfftn(
    x: DistArray,
    s: Integers = None,
    axes: Integers = None,
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """The inverse of `hfftn`, with `rfftn`'s arguments. It moves the splits back. Collective."""
    return transform(IHFFTN, x, s, axes, norm, workers, out, engine)


def hfft(
    x: DistArray,
    n: int | None = None,
    axis: int = -1,
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """`hfftn` along one axis, with the arguments of `irfft`. Collective."""
    return transform(HFFTN.in_1d("hfft"), x, n, axis, norm, workers, out, engine)


def ihfft(
    x: DistArray,
    n: int | None = None,
    axis: int = -1,
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """The inverse of `hfft`, with the arguments of `rfft`. Collective."""
    return transform(IHFFTN.in_1d("ihfft"), x, n, axis, norm, workers, out, engine)


def hfft2(
    x: DistArray,
    s: Integers = None,
    axes: Integers = (-2, -1),
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """`hfftn`, by default along the last two axes. Collective."""
    return transform(HFFTN.named("hfft2"), x, s, axes, norm, workers, out, engine)


def ihfft2(
    x: DistArray,
    s: Integers = None,
    axes: Integers = (-2, -1),
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """`ihfftn`, by default along the last two axes. Collective."""
    return transform(IHFFTN.named("ihfft2"), x, s, axes, norm, workers, out, engine)
