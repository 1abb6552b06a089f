"""The argument ``out=`` of a call that is not elementwise."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from .. import _device
from .._base.choices import Casting, Device
from .._geometry.boxes import Shape
from .base import Base, Outcome, check_fits
from .layout import Layout
from .links import after_write, before_write

Target = TypeVar("Target", bound=Base)


def check_out(
    out: object,
    place: Layout | Shape,
    dtype: np.dtype[np.generic],
    device: Device | None,
    casting: Casting = "no",
) -> None:
    """Make sure that a result of `dtype` can be written into `out`.

    The `place` is the layout of `out` but for its cuts, or its shape. With no `device` the result
    is a plain array, and then `out` may be one too.
    """
    if isinstance(out, Base):
        check_fits(out, "out", place if isinstance(place, Layout) else None, None, device)
        block, shape = out._local, out.shape
    elif device is None and _device.is_array(out):
        block = _device.bare(out)
        shape = block.shape
    elif _device.of(out):
        raise TypeError(
            "a distributed result cannot be written into a plain array: out must be a DistArray. "
            "Make it one, or assign the result's .gather(root=None)."
        )
    else:
        kind = "a DistArray" if device else "an array"
        raise TypeError(f"out must be {kind}, not {type(out).__name__}.")
    if not isinstance(place, Layout) and shape != place:
        raise ValueError(f"out has shape {shape}, but must have {place}.")
    if block.dtype != dtype and not np.can_cast(dtype, block.dtype, casting):
        raise TypeError(f"out has dtype {block.dtype}, which cannot hold a result of {dtype}.")
    if not _device.writeable(block):
        raise ValueError("out is read-only.")
    if isinstance(out, Base):
        before_write(out)


def computed_into(
    out: Target | None, layout: Layout, compute: Callable[[Target | None], Target]
) -> Target:
    """Give ``compute(out)``, for a call that takes None or an `out` with the cuts of `layout`."""
    if out is None:
        return compute(None)
    if out._layout is layout or out._layout._is_like(layout):
        compute(out)
        after_write(out)
    else:
        out[...] = compute(None)  # type: ignore[index]
    return out


def deliver(result: Outcome, out: Outcome | None, casting: Casting = "same_kind") -> Outcome:
    """Write `result` into `out`, on any layout, and give that back. With no `out`, give `result`.

    The ranks must have agreed on `out`, so that they raise alike.
    """
    if out is None:
        return result
    device = result.device if isinstance(result, Base) else None
    check_out(out, result.shape, result.dtype, device, casting)
    place = _device.of(out)
    out[...] = _device.put(result, place) if place else result
    return out
