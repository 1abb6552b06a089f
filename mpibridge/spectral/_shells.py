"""Sums over shells of the wavenumber's length."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _device
from .._array import AnyArray, DistArray, check_array
from .._array.aligning import recut
from .._array.base import Outcome
from .._array.creation import along
from .._fuse import fuse
from .._geometry.boxes import Partition
from ..fft import Plan
from ..fft._planner.bands import ranges
from ._spectra import check_spectrum

Values = NDArray[np.float64]
Spectra = DistArray | Sequence[DistArray]

MOST_SHELLS = 2**24
"""The most shells without `bins`. Each rank holds the sums of all shells."""


def shell_spectrum(
    uh: Spectra,
    plan: Plan,
    bins: ArrayLike | None = None,
    *,
    other: Spectra | None = None,
    return_counts: bool = False,
) -> tuple[NDArray[Any], ...]:
    """The energy in shells of the wavenumber's length. Collective.

    Parameters
    ----------
    uh : DistArray or sequence of DistArray
        Spectra of `plan`. Stacked or listed ones, and the axes that the plan does not transform,
        count as components and are summed.
    plan : mpibridge.fft.Plan
    bins : array_like, optional
        The shells' edges, as for `numpy.histogram`. By default they hold every mode, are as wide
        as the smallest fundamental wavenumber, and are centred on its multiples.
    other : DistArray or sequence of DistArray, optional
        Spectra of the same shape. With them `E` is the cross spectrum, the real part of
        ``uh * conj(other)``, which adds up to half the mean of the fields' product.
    return_counts : bool
        Whether to give the number of modes in each shell too.

    Returns
    -------
    k, E : numpy.ndarray
        The shells' centres and energies, on every rank. `E` adds up to half the mean square. On
        an axis with a point on its boundary (kinds ``dct1``, ``dct3`` and ``dst3``), that point
        counts half unless the plan's norm is ``"ortho"``.
    counts : numpy.ndarray
        The modes of one component. Modes that a real transform leaves out for their symmetry are
        counted, and modes that dealiasing drops are not.
    """
    ours = _stacked(uh)
    theirs = ours if other is None else _stacked(other)
    with check_array(ours, "uh")._collective("mpibridge.spectral.shell_spectrum") as call:
        stack = check_spectrum(ours, plan)
        check_array(theirs, "other", ours.layout, ours.dtype, ours.device)
        edges: Any = None if bins is None else _device.put(_device.admit(bins), "cpu").astype(float)
        if edges is not None and (edges.ndim != 1 or edges.size < 2 or not all(np.diff(edges) > 0)):
            raise ValueError(f"bins must be two or more edges that rise, but is {bins!r}.")
        call.agree(bins=None if edges is None else edges.tolist(), counts=bool(return_counts))
        transform, ours = plan._transform, recut(ours, plan.spectral_layout.stacked(*stack))
        energy = _weighted_product(ours, theirs, *_parseval(plan))
        if others := [a for a in range(ours.ndim) if a - len(stack) not in transform.axes]:
            energy = energy.sum(tuple(others), keepdims=True)
        size = _length(plan._cached_wavenumbers(np.dtype(np.float64)))
        if edges is None:
            pairs = zip(transform.kinds, plan._lengths, strict=True)
            step = min((2 if kind == "fft" else 1) * math.pi / length for kind, length in pairs)
            if not (last := size.max() / step + 0.5) < MOST_SHELLS:
                raise ValueError(
                    f"the modes would fill {last:.3g} shells of width {step:.3g}, but the default "
                    "is at most 2**24 shells. Give the edges of wider ones as bins=."
                )
            edges = (np.arange(int(last) + 2) - 0.5) * step
        centres = (edges[:-1] + edges[1:]) / 2
        if not return_counts:
            return centres, *_shell_sums(size, edges, [energy])
        energies, counts = _shell_sums(size, edges, [energy, _multiplicity(plan)])
        return centres, energies, counts.astype(np.int64)


def _stacked(spectra: Spectra) -> DistArray:
    return np.stack(spectra) if isinstance(spectra, list | tuple) else spectra  # type: ignore[return-value]


@fuse
def _length(vector: Sequence[DistArray]) -> Outcome:
    return np.sqrt(sum(k * k for k in vector))


@fuse
def _weighted_product(
    u: DistArray, v: DistArray, weights: Sequence[DistArray], factor: float
) -> Outcome:
    product = u.real * v.real + u.imag * v.imag if u.dtype.kind == "c" else u * v
    return math.prod(weights, start=product) * factor


def _mirror_images(plan: Plan, axis: int) -> Values:
    """For how many modes of the full spectrum each one along `axis` stands."""
    counts = np.ones(plan.spectral_layout.shape[axis])
    if axis == plan._transform.halved:
        counts[1 : (plan._coarse[axis] + 1) // 2] = 2
    return counts


def _along(plan: Plan, axis: int, values: Values) -> DistArray:
    layout = plan.spectral_layout
    return along(layout, axis, values[layout.slices[axis]], plan._transform.device)


def _parseval(plan: Plan) -> tuple[list[DistArray], float]:
    """The weights along each axis, and the factor, that give a mode's part of half the mean."""
    transform, all_weights = plan._transform, []
    factor = 0.5 / transform.scale(True) ** 2
    for axis in transform.axes:
        n, trig = plan.layout.shape[axis], transform.trigs(True).get(axis)
        weights = _mirror_images(plan, axis)
        if trig and not transform.orthogonal:
            weights[list(trig.inverse.halved_in)] = 0.5
        intervals = n - 1 if transform.kind_of(axis) == "dct1" and not transform.orthogonal else n
        factor /= intervals * (trig.period(n) if trig else n)
        all_weights.append(_along(plan, axis, weights))
    return all_weights, factor


def _multiplicity(plan: Plan) -> Outcome:
    factors: list[Outcome] = []
    for axis in plan._transform.axes:
        counts = _mirror_images(plan, axis)
        if plan._bands and axis in plan._bands:
            kept = [np.arange(*ends) for ends in ranges(plan._bands[axis], len(counts))]
            counts *= np.isin(np.arange(len(counts)), np.concatenate(kept))
        factors.append(_along(plan, axis, counts))
    return math.prod(factors)


def _shell_sums(size: DistArray, edges: Values, terms: list[AnyArray]) -> Values:
    """A row for each of `terms`, which have a value for each mode that `size` has."""
    xp, layout, shells = size.xp, size.layout, len(edges) - 1
    group = layout._group
    sizes = size.local.reshape(-1)
    shell = xp.searchsorted(xp.asarray(edges), sizes, side="right") - (sizes == edges[-1])
    sums = xp.zeros((len(terms), shells + 2))  # With what lies below and above the edges.
    if sizes.size and layout._partition.holds_first_copy(group.rank):
        for row, term in enumerate(terms):
            _device.add_to_bins(
                sums[row], shell, term.local if isinstance(term, DistArray) else term
            )
    mine = sums[None, :, 1:-1]
    rows = layout._with(Partition.even((group.size, *mine.shape[1:]), (group.size,), [0]))
    return _device.put(DistArray._wrap(mine, rows).sum(0), "cpu")
