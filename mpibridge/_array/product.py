"""Products of floating-point numbers, whose factors must be taken in NumPy's order.

The product of one block alone can overflow or underflow where the running product does not, and
zero times infinity is NaN. So the running product is handed from rank to rank.
"""

from __future__ import annotations

import math

import numpy as np

from .. import _device, _transport
from .._device import Array
from .._geometry.boxes import Partition, Shape
from . import combine
from .base import Base


def running_product(
    u: Base, block: Array, axes: Shape, dtype: np.dtype[np.generic], initial: complex | None
) -> Array:
    """The product of blocks laid out like `u`'s, with the `axes` kept at length 1. Collective."""
    old, group, axes = u._layout._partition, u._layout._group, tuple(sorted(axes))
    along = _axis_to_share(old, axes)
    new = old
    if old.split.intersection(axes) - {along}:
        new = Partition.even(u.shape, (group.size,), (along,))
        block = _transport.moved(block, old, new, group)
    factors = u._wrap(block, u._layout._with(new))

    # NumPy rounds to float16 after each factor, except along the last axis.
    working = combine.summing_dtype(dtype) if u.ndim - 1 in axes else dtype.newbyteorder("=")
    shape = [1 if axis in axes else n for axis, n in enumerate(block.shape)]
    product = u.xp.full(shape, np.array(1 if initial is None else initial).astype(working)[()])
    line = new.line(group.rank, [dim for dim, axis in enumerate(new.axes) if axis == along])
    outer = axes[: axes.index(along)] if len(line) > 1 else ()
    laps = list(np.ndindex(*(u.shape[axis] for axis in outer)))
    place = line.index(group.rank)
    before, after = line[place - 1], line[(place + 1) % len(line)]
    for lap in laps:
        if place or lap != laps[0]:
            _transport.Transfer(group, [], [(before, product)]).start().finish()
        rows = {axis: slice(i, i + 1) for axis, i in zip(outer, lap, strict=True)}
        part = block[tuple(rows.get(axis, slice(None)) for axis in range(u.ndim))]
        _multiply(product, part.astype(dtype, copy=False), axes)
        if place + 1 < len(line) or lap != laps[-1]:
            _transport.Transfer(group, [(after, product)], []).start().finish()

    product = combine.across(factors, axes, product.astype(dtype), lambda stack: stack[-1:])
    if new is old:
        return product
    return _transport.moved(product, new.collapse(axes, True), old.collapse(axes, True), group)


def _axis_to_share(partition: Partition, axes: Shape) -> int:
    """The axis along which the ranks take turns, in a lap for each index of the earlier `axes`.

    It is the first that gives every rank a turn, so that there are fewer laps than ranks.
    """
    for count, axis in enumerate(axes, start=1):
        if math.prod(partition.shape[a] for a in axes[:count]) >= partition.ranks:
            return axis
    return axes[-1]


def _multiply(product: Array, factors: Array, axes: Shape) -> None:
    """Multiply `product` in place by the `factors` along `axes`, one after another in C order."""
    if not factors.size:
        return
    if product.size == 1 and _device.of(factors) == "cpu":  # This needs no copy of the factors.
        product[...] = factors.reshape(-1).prod(dtype=product.dtype, initial=product.flat[0])
        return
    rows = factors.transpose([*axes, *(a for a in range(factors.ndim) if a not in axes)])
    rows = rows.astype(product.dtype, order="C").reshape(-1, product.size)
    rows[0] *= product.reshape(-1)
    _device.scan("cumprod", rows, 0)
    product[...] = rows[-1].reshape(product.shape)
