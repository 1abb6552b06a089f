"""Seeded random fields that are the same on every layout, rank count and device.

Each element is a hash of the seed and of its index in the whole array, so a rank computes its own
block and nothing else. The hash is two keyed rounds of SplitMix64's mixing function.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _device, _geometry
from ._array import DistArray
from ._array.base import check_floating
from ._array.layout import Layout, check_layout
from ._base.choices import DeviceChoice
from ._device import Array
from ._runtime import Collective

__all__ = ["normal", "uniform"]

_TILE = 2**14
"""Elements that the CPU makes at a time, which keeps the temporaries in its cache."""

_GOLDEN, _MIXING = 0x9E3779B97F4A7C15, ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))

_Words = NDArray[np.unsignedinteger]
_Draw = Callable[[int, int], NDArray[np.float64]]
"""Gives a tile's numbers in [0, 1), from one of two streams and with so many random bits."""


def uniform(
    layout: Layout, *, seed: int, dtype: DTypeLike = float, device: DeviceChoice | None = None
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
    return _field("uniform", layout, seed, dtype, device)


def normal(
    layout: Layout, *, seed: int, dtype: DTypeLike = float, device: DeviceChoice | None = None
) -> DistArray:
    """An array of normal numbers of mean 0 and variance 1. Collective.

    The arguments are those of `uniform`. Each part of a complex number has variance 1/2.
    """
    return _field("normal", layout, seed, dtype, device)


def _uniform(draw: _Draw, dtype: np.dtype[np.inexact]) -> NDArray[np.inexact]:
    bits = _bits(dtype)
    return draw(0, bits) + 1j * draw(1, bits) if dtype.kind == "c" else draw(0, bits)


def _normal(draw: _Draw, dtype: np.dtype[np.inexact]) -> NDArray[np.inexact]:
    squared, angle = -np.log(1 - draw(0, 53)), 2 * math.pi * draw(1, 53)  # Box and Muller's method.
    if dtype.kind == "c":
        return np.asarray(np.sqrt(squared) * np.exp(1j * angle))
    return np.asarray(np.sqrt(2 * squared) * np.cos(angle))


def _bits(dtype: np.dtype[np.inexact]) -> int:
    return int(np.finfo(dtype.char).nmant) + 1  # With more, rounding to float32 could give 1.


def _hash(counter: _Words, keys: _Words) -> _Words:
    z = counter * np.uint64(_GOLDEN)
    for key in keys:
        z += key
        for shift, factor in _MIXING:
            z ^= z >> np.uint64(shift)
            z *= np.uint64(factor)
        z ^= z >> np.uint64(31)
    return z


def _fill_on_cpu(name: str, block: NDArray[np.inexact], layout: Layout, keys: _Words) -> None:
    for tile in _geometry.tiles(block.shape, _geometry.tile_shape(block.shape, _TILE)):
        index = np.zeros((), np.uint64)
        for (start, stop), (corner, _), n in zip(tile, layout._box, layout.shape, strict=True):
            steps = np.arange(corner + start, corner + stop, dtype=np.uint64)
            index = index[..., None] * np.uint64(n) + steps

        def draw(stream: int, bits: int, index: _Words = index) -> NDArray[np.float64]:
            return (_hash(index, keys[stream]) >> np.uint64(64 - bits)) * 2.0**-bits

        block[_geometry.slices(tile)] = (_normal if name == "normal" else _uniform)(
            draw, block.dtype
        )


def _fill_on_gpu(name: str, block: Array, layout: Layout, keys: _Words) -> None:
    first = np.ravel_multi_index([start for start, _ in layout._box], layout.shape)
    lengths = map(np.uint64, (*block.shape, *layout.shape))
    _kernel(name, block.dtype, block.ndim)(np.uint64(first), *lengths, *keys.flat, block)


@functools.cache
def _kernel(name: str, dtype: np.dtype[np.inexact], ndim: int) -> Callable[..., Array]:
    """The same steps as on the CPU, for one element."""
    mixing = " ".join(f"z = (z ^ z >> {shift}) * {factor}ull;" for shift, factor in _MIXING)
    preamble = f"""
        typedef unsigned long long Word;
        __device__ Word mix(Word z) {{ {mixing} return z ^ z >> 31; }}
        __device__ double draw(Word index, Word first_key, Word second_key, int bits) {{
            Word z = mix(mix(index * {_GOLDEN}ull + first_key) + second_key);
            return (double)(z >> (64 - bits)) / (double)(1ull << bits);
        }}
    """
    code = "Word index = first, rest = i, stride = 1;"
    for a in reversed(range(ndim)):
        code += f"index += rest % mine{a} * stride; rest /= mine{a}; stride *= whole{a};"
    bits = 53 if name == "normal" else _bits(dtype)
    code += f"double x = draw(index, key0, key1, {bits}), y = draw(index, key2, key3, {bits});"
    if name == "normal":
        code += f"""
            double radius = sqrt(-{1 if dtype.kind == "c" else 2} * log(1 - x));
            double angle = {2 * math.pi} * y;
            x = radius * cos(angle), y = radius * sin(angle);
        """
    code += "value = T(x, y);" if dtype.kind == "c" else "value = x;"
    names = ["first", *(f"{side}{a}" for side in ("mine", "whole") for a in range(ndim))]
    parameters = ", ".join(f"uint64 {n}" for n in (*names, "key0", "key1", "key2", "key3"))
    kernel: Callable[..., Array] = _device.cupy().ElementwiseKernel(
        parameters, "T value", code, f"mpibridge_{name}", preamble=preamble
    )
    return kernel


def _field(
    name: str, layout: Layout, seed: int, dtype: DTypeLike, device: DeviceChoice | None
) -> DistArray:
    with Collective(f"mpibridge.random.{name}", check_layout(layout)._group) as call:
        if not isinstance(seed, int | np.integer):
            raise TypeError(f"seed must be an integer, the same on every rank, not {seed!r}.")
        if seed < 0:
            raise ValueError(f"seed is {seed}, but must not be negative.")
        dtype, device = np.dtype(dtype), _device.resolve(device)
        check_floating(dtype)
        xp = _device.namespace(device)
        block = xp.empty(layout.local_shape, dtype)
        call.agree(layout=layout, seed=int(seed), dtype=dtype, device=device)
    if not block.size:
        return DistArray._wrap(block, layout)
    # The name is part of the key, so that a uniform and a normal field of one seed are unrelated.
    sequence = np.random.SeedSequence(int(seed), spawn_key=tuple(name.encode()))
    keys = sequence.generate_state(4, np.uint64).reshape(2, 2)
    (_fill_on_gpu if device == "gpu" else _fill_on_cpu)(name, block, layout, keys)
    return DistArray._wrap(block, layout)
