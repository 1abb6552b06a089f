"""The points and modes along each axis of a transform, and the bands that dealiasing keeps."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .._base.choices import Dealias
from .._geometry.boxes import Shape
from ._kinds import TRIG
from ._planner.bands import Bands, up_to
from ._planner.schedule import Band


def points(kind: str, n: int, length: float, start: int, stop: int) -> NDArray[np.float64]:
    """Some of the `n` points in a box from 0 to `length`."""
    first, extra = (TRIG[kind].a, TRIG[kind].extra) if kind in TRIG else (0, 0)
    return (np.arange(start, stop, dtype=float) + first) * length / (n + extra)


def wavenumbers(kind: str, n: int, length: float, start: int, stop: int) -> NDArray[np.float64]:
    """Some of the angular wavenumbers of the spectrum of `n` points."""
    modes = np.arange(start, stop, dtype=float)
    if kind == "fft":
        modes[2 * modes >= n] -= n
    elif kind in TRIG:
        modes = (modes + TRIG[kind].b) / 2
    return modes * (2 * math.pi / length)


def dealiasing(
    shape: Shape,
    axes: Shape,
    kinds: Sequence[str],
    rules: Sequence[Dealias | None],
    halved: int | None,
) -> tuple[Shape, Bands | None]:
    """The shape of the grid whose modes the spectrum has, and the bands of modes that are kept."""
    coarse, bands = list(shape), {}
    for axis, kind, rule in zip(axes, kinds, rules, strict=True):
        n = shape[axis]
        if rule is None:
            continue
        if kind in TRIG:
            coarse[axis], bands[axis] = _between_walls(rule, kind, n)
        elif rule == "2/3":
            bands[axis] = up_to((n - 1) // 3, axis == halved)
        else:
            coarse[axis] = max(1, 2 * n // 3)
            bands[axis] = up_to((coarse[axis] - 1) // 2, axis == halved)
    return tuple(coarse), bands or None


def _between_walls(rule: str, kind: str, n: int) -> tuple[int, Band]:
    """Dealias a cosine or sine axis, as half of a Fourier axis. Give its length and its band."""
    trig = TRIG[kind]
    intervals = n + trig.extra
    # Mode `i` has `i + b` half waves in the box, and is kept if they are fewer than this.
    half_waves = 2 * intervals / 3 if rule == "2/3" else 2 * intervals // 3
    kept = math.ceil(half_waves - trig.b)
    if kept < 1:
        raise ValueError(f"dealiasing leaves no mode of a {kind} of {n} points. Use more points.")
    return n if rule == "2/3" else int(half_waves) - trig.extra, Band(kept, 0)
