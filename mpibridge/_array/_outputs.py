"""``out=`` for a result that has been computed in memory of its own."""

from __future__ import annotations

from typing import Literal

import numpy as np

from .. import _device
from .._device import Array
from ._base import Base


def deliver(
    result: Array, out: Array | None, casting: Literal["same_kind", "unsafe"] = "same_kind"
) -> Array:
    """Write `result` into `out`, on any layout, and give that back. With no `out`, give `result`.

    The ranks must have agreed on `out`, so that they raise alike.
    """
    if out is None:
        return result
    if not isinstance(out, Base) and _device.of(out) is None:
        raise TypeError(f"out must be an array, not {type(out).__name__}.")
    if isinstance(result, Base) and not isinstance(out, Base):
        raise TypeError(
            "a distributed result cannot be written into a plain array. "
            "Make out a DistArray, or assign the result's .gather(root=None)."
        )
    if out.shape != result.shape:
        raise ValueError(f"out has shape {out.shape}, but the result has {result.shape}.")
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(f"a result of {result.dtype} cannot be written into out, of {out.dtype}.")
    place = _device.of(out)
    out[...] = _device.put(result, place) if place else result
    return out
