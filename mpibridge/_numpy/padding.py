"""``np.pad``: the array goes into the middle of the result, which then fills its own margins."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _geometry
from .._array import DistArray
from .._array.dispatch import unsupported
from .._device import Array
from .axes import moveaxis
from .placing import allocated, axis_window, partition_of, resized, tiny_like, window
from .topics import MOVES


class Margin(NamedTuple):
    """The padding on one side of axis 0 of `area`.

    Distances count towards this side from the opposite end of the array's values. So the values lie
    at 0 to `length`, and the padding at `length` to `end`, whichever side it is.
    """

    area: DistArray
    start: int
    length: int
    """Where the values start in `area`, and how many there are."""
    width: int
    is_after: bool

    @property
    def end(self) -> int:
        return self.length + self.width

    def between(self, near: int, far: int) -> DistArray:
        """A view of the points at these distances."""
        if self.is_after:
            return axis_window(self.area, 0, self.start + near, self.start + far)
        stop = self.start + self.length
        return axis_window(self.area, 0, stop - far, stop - near)

    @property
    def outside(self) -> DistArray:
        return self.between(self.length, self.end)


def _constant(margin: Margin, value: ArrayLike | None) -> None:
    margin.outside[...] = np.zeros((), margin.area.dtype) if value is None else value


def _edge(margin: Margin, _: object = None) -> None:
    margin.outside[...] = margin.between(margin.length - 1, margin.length)


def _wrap(margin: Margin, _: object) -> None:
    """What is filled doubles in each step, so that a wide margin takes few moves."""
    filled = margin.length
    while count := min(filled, margin.end - filled):
        margin.between(filled, filled + count)[...] = margin.between(0, count)
        filled += count


def _mirror(skipped: int, margin: Margin, reflect_type: str | None) -> None:
    """As `_wrap`, but mirrored. `skipped` is 1 if the edge point is not repeated, and else 0."""
    if margin.length <= skipped:
        return _edge(margin)
    filled = margin.length
    while count := min(filled - skipped, margin.end - filled):
        image = margin.between(filled, filled + count)
        image[::-1] = margin.between(filled - skipped - count, filled - skipped)
        if reflect_type == "odd":
            centre = allocated(image, partition_of(image))
            centre[...] = margin.between(filled - 1, filled)
            image[...] = 2 * centre - image
        filled += count
    return None


def _linear_ramp(margin: Margin, end_value: complex | None) -> None:
    _edge(margin)
    end = end_value or 0
    ramp, steps = margin.outside, np.arange(margin.width)[:: -1 if margin.is_after else 1]
    slope = (ramp.astype(np.result_type(ramp.dtype, 1.0)) - end) / margin.width
    values = steps.reshape(-1, *[1] * (ramp.ndim - 1)) * slope + end
    ramp[...] = np.floor(values) if ramp.dtype.kind in "iu" else values


def _statistic(function: Callable[..., Array], margin: Margin, length: int | None) -> None:
    count = margin.length if length is None else min(round(length), margin.length)
    value = function(margin.between(margin.length - count, margin.length), 0, keepdims=True)
    is_rounded = margin.area.dtype.kind in "iu" and value.dtype.kind == "f"
    margin.outside[...] = np.rint(value) if is_rounded else value


_MODES: dict[str, Callable[..., None]] = {
    "constant": _constant,
    "empty": _constant,
    "edge": _edge,
    "wrap": _wrap,
    "reflect": functools.partial(_mirror, 1),
    "symmetric": functools.partial(_mirror, 0),
    "linear_ramp": _linear_ramp,
    "maximum": functools.partial(_statistic, np.max),
    "minimum": functools.partial(_statistic, np.min),
    "mean": functools.partial(_statistic, np.mean),
    "median": functools.partial(_statistic, np.median),
}
"""For each mode, a function of a margin and of its value of the mode's one option, or None."""


def _pairs(values: ArrayLike | dict[int, ArrayLike], ndim: int) -> NDArray[Any]:
    """A value for each side of each axis."""
    if isinstance(values, dict):
        by_axis = {range(ndim)[axis]: pair for axis, pair in values.items()}
        return np.array([np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(ndim)])
    return np.broadcast_to(values, (ndim, 2))


@MOVES.shifting(np.pad)
def pad(
    array: DistArray,
    pad_width: ArrayLike | dict[int, ArrayLike],
    mode: str = "constant",
    **kwargs: ArrayLike,
) -> DistArray:
    if callable(mode):
        raise unsupported("numpy.pad with a function for its mode")
    widths = _pairs(pad_width, array.ndim)
    np.pad(tiny_like(array), np.minimum(widths, 1), mode, **kwargs)  # type: ignore[call-overload]
    option = next((_pairs(given, array.ndim).tolist() for given in kwargs.values()), None)
    return padded(array, widths.tolist(), [mode] * array.ndim, option)


def padded(
    u: DistArray,
    widths: Sequence[Sequence[int]],
    modes: Sequence[str],
    option: Sequence[Sequence[ArrayLike | None]] | None,
) -> DistArray:
    """`u` with margins. Each axis has a mode, and for each side a width and the mode's option."""
    shape = tuple(n + sum(pair) for n, pair in zip(u.shape, widths, strict=True))
    middle = tuple((before, before + n) for n, (before, _) in zip(u.shape, widths, strict=True))
    result = allocated(u, resized(u, shape))
    result[_geometry.slices(middle)] = u
    for axis, n in enumerate(u.shape):
        # The margins of the earlier axes are filled by now, and give the corners.
        area = window(result, _geometry.whole(shape)[: axis + 1] + middle[axis + 1 :])
        for side, width in enumerate(widths[axis]):
            if width and area.size:
                margin = Margin(moveaxis(area, axis, 0), widths[axis][0], n, width, side == 1)
                _MODES[modes[axis]](margin, None if option is None else option[axis][side])
    return result
