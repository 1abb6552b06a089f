"""A cosine or sine transform of a real line as an FFT of half its length, between two tables.

The transform is ``y = real(pick(fft(spread(x))))``. Each value of `spread` and of `pick` is a
weighted sum of a few others, which one kernel can compute from a table.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._kinds import Trig

_PI = 2 * np.arcsin(np.longdouble(1))


class Table(NamedTuple):
    """Value `j` is the sum over `t` of ``weights[t, j] * given[places[t, j]]``."""

    places: NDArray[np.integer]
    weights: NDArray[Any]


def tables(kind: Trig, n: int) -> tuple[Table, Table]:
    """`spread` and `pick`. Where the recipe's FFT has an odd length, it keeps that length."""
    takes, before, puts, after = kind.recipe(n)
    slots, size = np.unique(puts, return_index=True)[1][:n], len(takes)
    after = after[slots]
    if size % 2:
        return Table(takes[None], before[None]), Table(slots[None], after[None])
    if kind.type == 4:
        return _type_4(n, kind.sine)
    # A sine has a factor that only shifts the FFT's other side by one. Without it, one is real.
    shift, turns = int(kind.sine), _turns(np.arange(size), size)
    if kind.type != 3:
        before = (before / turns**shift).real
        return _of_real_input(takes, before, (slots + shift) % size, after, turns)
    after = after / turns[slots] ** shift
    phase = after[0] / abs(after[0])
    takes, before = np.roll(takes, shift), np.roll(before * phase, shift)
    return _of_real_output(takes, before, slots, (after / phase).real, turns)


def _turns(numerators: NDArray[Any], denominator: int) -> NDArray[Any]:
    return np.exp(-2j * _PI * numerators / denominator)


def _of_real_input(
    takes: NDArray[Any],
    before: NDArray[Any],
    slots: NDArray[Any],
    after: NDArray[Any],
    turns: NDArray[Any],
) -> tuple[Table, Table]:
    """Neighbours form one complex number. A mode and its mirror image then tell the two apart."""
    half, twiddles = len(takes) // 2, 1j * turns[slots]
    spread = Table(takes.reshape(half, 2).T, (before.reshape(half, 2) * [1, 1j]).T)
    weights = np.stack([after * (1 - twiddles), np.conj(after * (1 + twiddles))]) / 2
    return spread, Table(np.stack([slots, -slots]) % half, weights)


def _of_real_output(
    takes: NDArray[Any],
    before: NDArray[Any],
    slots: NDArray[Any],
    after: NDArray[Any],
    turns: NDArray[Any],
) -> tuple[Table, Table]:
    """Only the input's Hermitian part counts. Neighbours come out as one complex number."""
    halves = np.arange(len(takes)).reshape(2, -1)
    factors = (1 + 1j * turns[halves]) / 2
    weights = np.concatenate([factors * before[halves], factors * np.conj(before[-halves])])
    spread = Table(np.concatenate([takes[halves], takes[-halves]]), weights)
    return spread, Table(slots[None] // 2, np.where(slots % 2, -1j * after, after)[None])


def _type_4(n: int, sine: bool) -> tuple[Table, Table]:
    """The even points and the odd ones backwards form complex numbers, on both sides."""
    j, k = np.arange(n // 2), np.arange(n)
    places = np.stack([2 * j, n - 1 - 2 * j])[:: -1 if sine else 1]
    spread = Table(places, np.outer([1, 1j], _turns(4 * j + 1, 8 * n)))
    slots = np.where(k % 2, n - 1 - k, k) // 2
    weights = 2 * _turns(slots, 2 * n) * np.where(k % 2, -1j if sine else 1j, 1)
    return spread, Table(slots[None], weights[None])
