"""Seeded random fields that are the same on every layout, rank count and device.

Each element is a hash of the seed and of its index in the whole array, so a rank computes its own
block and nothing else. The hash is two keyed rounds of SplitMix64's mixing function.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _boxes, _device
from ._array import DistArray
from ._array._base import check_floating
from ._device import Array
from ._layout import Layout, check_layout

__all__ = ["normal", "uniform"]

_TILE = {"cpu": 2**14, "gpu": 2**22}
"""Elements made at a time, which bounds the temporaries and keeps them in a CPU's cache."""

_Draw = Callable[[int, int], Array]
"""Gives a tile's numbers in [0, 1), from one of two streams and with so many random bits."""


def uniform(
    layout: Layout, *, seed: int, dtype: DTypeLike = float, device: str | None = None
) -> DistArray:
    """An array drawn uniformly from [0, 1). Collective.

    Parameters
    ----------
    layout : Layout
    seed : int
        Not negative, and the same on every rank.
    dtype : {float32, float64, complex64, complex128}
        A complex number has each of its parts drawn from [0, 1).
    device : {"cpu", "gpu", "auto"}, optional
        By default ``MPIBRIDGE_DEVICE``, or else ``"cpu"``.

    Returns
    -------
    DistArray

    Examples
    --------
    >>> rows, columns = (mb.random.uniform(mb.slab((4, 4), axis), seed=1) for axis in (0, 1))
    >>> bool(rows[3, 2] == columns[3, 2])
    True
    """
    return _field("uniform", layout, seed, dtype, device, _uniform)


def normal(
    layout: Layout, *, seed: int, dtype: DTypeLike = float, device: str | None = None
) -> DistArray:
    """An array of normal numbers of mean 0 and variance 1. Collective.

    The arguments are those of `uniform`. Each part of a complex number has variance 1/2.
    """
    return _field("normal", layout, seed, dtype, device, _normal)


def _uniform(draw: _Draw, dtype: np.dtype[Any], xp: ModuleType) -> Array:
    bits = np.finfo(dtype).nmant + 1  # With more, rounding to float32 could give 1.
    return draw(0, bits) + 1j * draw(1, bits) if dtype.kind == "c" else draw(0, bits)


def _normal(draw: _Draw, dtype: np.dtype[Any], xp: ModuleType) -> Array:
    squared, angle = -xp.log(1 - draw(0, 53)), 2 * math.pi * draw(1, 53)  # Box and Muller's method.
    if dtype.kind == "c":
        return xp.sqrt(squared) * xp.exp(1j * angle)
    return xp.sqrt(2 * squared) * xp.cos(angle)


def _hash(counter: Array, keys: Array) -> Array:
    z = counter * np.uint64(0x9E3779B97F4A7C15)
    for key in keys:
        z += key
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            z ^= z >> np.uint64(shift)
            z *= np.uint64(factor)
        z ^= z >> np.uint64(31)
    return z


def _field(
    name: str,
    layout: Layout,
    seed: int,
    dtype: DTypeLike,
    device: str | None,
    distribution: Callable[[_Draw, np.dtype[Any], ModuleType], Array],
) -> DistArray:
    with check_layout(layout)._group.agreeing(f"mpibridge.random.{name}") as notes:
        if not isinstance(seed, int | np.integer):
            raise TypeError(f"seed must be an integer, the same on every rank, not {seed!r}.")
        if seed < 0:
            raise ValueError(f"seed is {seed}, but must not be negative.")
        dtype, device = np.dtype(dtype), _device.resolve(device)
        check_floating(dtype)
        xp = _device.namespace(device)
        block = xp.empty(layout.local_shape, dtype)
        notes.update(layout=layout, seed=int(seed), dtype=dtype, device=device)
    if not block.size:
        return DistArray._wrap(block, layout)
    # The name is part of the key, so that a uniform and a normal field of one seed are unrelated.
    sequence = np.random.SeedSequence(int(seed), spawn_key=tuple(name.encode()))
    keys = sequence.generate_state(4, np.uint64).reshape(2, 2)
    for tile in _boxes.tiles(block.shape, _boxes.tile_shape(block.shape, _TILE[device])):
        index = xp.zeros((), np.uint64)
        for (start, stop), (corner, _), n in zip(tile, layout._box, layout.shape, strict=True):
            steps = xp.arange(corner + start, corner + stop, dtype=np.uint64)
            index = index[..., None] * np.uint64(n) + steps

        def draw(stream: int, bits: int, index: Array = index) -> Array:
            return (_hash(index, keys[stream]) >> np.uint64(64 - bits)) * 2.0**-bits

        block[_boxes.slices(tile)] = distribution(draw, dtype, xp)
    return DistArray._wrap(block, layout)
