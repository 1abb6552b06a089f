"""Tridiagonal systems along one axis of a field."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .. import _device, _transport
from .._array import AnyArray, DistArray, check_array, check_out
from .._array.base import check_floating, check_together
from .._array.dispatch import described, distributed
from .._array.elementwise import NUMBERS
from .._array.layout import check_same_particles
from .._array.links import after_write
from .._array.outputs import deliver
from .._device import Array
from .._geometry.boxes import Shape
from .._numpy.placing import (
    Operand,
    allocated,
    as_array,
    block_on,
    partition_of,
    placed,
    slabs,
)
from .._numpy.stacks import Loop, Stack
from ._sweeps import Inexact, Part, State, is_strided, sweep

_NAME = "mpibridge.linalg.solve_tridiagonal"


def solve_tridiagonal(
    lower: Operand,
    diagonal: Operand,
    upper: Operand,
    rhs: DistArray,
    *,
    axis: int = -1,
    periodic: bool = False,
    out: DistArray | None = None,
) -> DistArray:
    """Solve a tridiagonal system for every line along `axis`. Collective.

    The equations are ``lower[i] x[i-1] + diagonal[i] x[i] + upper[i] x[i+1] = rhs[i]``. They are
    eliminated in order, with no pivoting. That is right for a system that is diagonally dominant or
    positive definite, and not singular. Any other is solved if its pivots can be trusted.

    Parameters
    ----------
    lower, diagonal, upper : DistArray or array_like
        The bands, which broadcast against `rhs` by NumPy's rules. The first `lower` and the last
        `upper` of a line count only if it is `periodic`.
    rhs : DistArray
    axis : int
        It may be split, which costs a redistribution in each direction.
    periodic : bool
        Whether the first and the last point of a line are neighbours.
    out : DistArray, optional
        On the layout of `rhs`. It may be `rhs`.

    Returns
    -------
    DistArray
        On the layout of `rhs`, in the operands' common dtype; float64 if that is an integer.

    Raises
    ------
    numpy.linalg.LinAlgError
        If a pivot is zero or too small to trust. It names the line, and `out` is left as it was.

    Examples
    --------
    >>> f = mb.ones(mb.slab((2, 3)))
    >>> mb.linalg.solve_tridiagonal(-1, 2, -1, f).gather(root=None)
    array([[1.5, 2. , 1.5],
           [1.5, 2. , 1.5]])
    """
    given = [lower, diagonal, upper]
    first = next(distributed([rhs, *given]), rhs)
    with check_array(first, "rhs")._collective(_NAME) as call:
        axis = normalize_axis_index(axis, check_array(rhs, "rhs").ndim)
        bands = [as_array(band) for band in given]
        _check_bands(bands, rhs)
        of_bands, dtype = _dtypes(given, bands, rhs)
        if out is not None:
            check_out(out, rhs.layout, dtype, rhs.device, "same_kind")
            check_together([rhs, out])
        if call.compares:
            call.agree(
                bands=described(bands), axis=axis, periodic=bool(periodic), out=described(out)
            )
        system = _System(
            [_with_ndim(x, rhs.ndim) for x in bands], axis, bool(periodic), of_bands, dtype
        )
        if not rhs.size:
            return deliver(allocated(rhs, partition_of(rhs), dtype), out)
        has_few_lines = rhs.size // rhs.shape[axis] < rhs._layout._group.size
        if rhs.ndim == 1 or (has_few_lines and axis in partition_of(rhs).split):
            return deliver(system.solve_in_turn(rhs), out)
        return system.solve_whole_lines(rhs, out)


def _check_bands(bands: Sequence[AnyArray], rhs: DistArray) -> None:
    check_together(arrays := list(distributed([rhs, *bands])))
    check_same_particles(x._layout for x in arrays)
    for name, band in zip(("lower", "diagonal", "upper"), bands, strict=True):
        pairs = zip(band.shape[::-1], rhs.shape[::-1], strict=False)
        if band.ndim > rhs.ndim or any(ours not in (1, theirs) for ours, theirs in pairs):
            raise ValueError(
                f"{name} has shape {band.shape}, which does not broadcast to the shape {rhs.shape} "
                "of rhs. A band has a value for every row, and lies along the same axis as the "
                "lines, as band[:, None] does along axis -2."
            )


def _dtypes(
    given: Sequence[Operand], bands: Sequence[AnyArray], rhs: DistArray
) -> tuple[Inexact, Inexact]:
    """The dtypes to compute in. Real bands stay real beside complex values."""
    kinds = [x if type(x) in NUMBERS else band.dtype for x, band in zip(given, bands, strict=True)]
    dtype = np.promote_types(np.result_type(*kinds, rhs.dtype, 1.0), np.float32)
    check_floating(dtype)
    return dtype if any(band.dtype.kind == "c" for band in bands) else np.finfo(dtype).dtype, dtype


def _with_ndim(band: AnyArray, ndim: int) -> AnyArray:
    return band[(None,) * (ndim - band.ndim)]


class _System:
    def __init__(
        self, bands: list[AnyArray], axis: int, periodic: bool, of_bands: Inexact, dtype: Inexact
    ) -> None:
        self._bands, self._axis, self._periodic = bands, axis, periodic
        self._of_bands, self._dtype = of_bands, dtype

    def _lines(self, block: Array, dtype: Inexact, shape: Shape) -> Array:
        """A block as the sweeps take it: broadcast, and with its lines along the last axis."""
        xp, block = _device.xp_of(block), block.astype(dtype, copy=False)
        block = xp.broadcast_to(block if is_strided(block) else _device.copy(block), shape)
        return xp.moveaxis(block, self._axis, -1)

    def solve_whole_lines(self, rhs: DistArray, out: DistArray | None) -> DistArray:
        """Give each rank whole lines."""
        axis, xp, part = self._axis, rhs.xp, Part(self._periodic)
        stacks = [Stack(x, (axis,)) for x in (rhs, *self._bands)]
        loop = Loop(_NAME, stacks)
        values, *bands = map(loop.block, stacks)
        state = State.at_start(self._of_bands, self._dtype, rhs.device)

        def bands_as(shape: Shape) -> list[Array]:
            return [self._lines(band, self._of_bands, shape) for band in bands]

        is_direct = (
            out is not None
            and loop.partition_with(values.shape, (axis,)).same_boxes(partition_of(out))
            and out.dtype == self._dtype
        )
        x = out._local if out is not None and is_direct else None
        if x is None or not _can_take(x, values, bands):
            x = xp.empty(values.shape, self._dtype)
        sides = self._lines(values, self._dtype, x.shape), xp.moveaxis(x, axis, -1)
        corner = [start for start, _ in loop.box]
        if out is None or not is_direct:
            self._check(rhs, sweep(bands_as(x.shape), sides, part, state), corner)
            return deliver(placed(loop.wrap(x, (axis,)), partition_of(rhs)), out)
        # Nothing is written into `out` before the pivots of all ranks are known to be sound.
        line = tuple(n if a == axis else min(n, 1) for a, n in enumerate(x.shape))
        distinct = np.broadcast_shapes(line, *(band.shape for band in bands))
        self._check(rhs, sweep(bands_as(distinct), [], part, state), corner)
        sweep(bands_as(x.shape), sides, part, state, checks=False)
        if x is not out._local:
            out._local[...] = x
        after_write(out)
        return out

    def solve_in_turn(self, rhs: DistArray) -> DistArray:
        """For fewer lines than ranks, which must stay split."""
        x = allocated(rhs, slabs(rhs, rhs.shape, self._axis), self._dtype)
        shape, is_sound = x._local.shape, rhs.xp.ones(0, bool)
        *bands, values = (block_on(a, x.layout, rhs.device) for a in (*self._bands, rhs))
        if x._local.size:
            bands = [self._lines(band, self._of_bands, shape) for band in bands]
            sides = [
                self._lines(values, self._dtype, shape),
                x.xp.moveaxis(x._local, self._axis, -1),
            ]
            is_sound = self._pass_sweeps_on(bands, sides, x)
        self._check(rhs, is_sound, [0] * (rhs.ndim - 1))
        return placed(x, partition_of(rhs))

    def _pass_sweeps_on(self, bands: list[Array], sides: list[Array], x: DistArray) -> Array:
        """Sweep down through the ranks that have rows of `x`, and then back up through them."""
        group, edges = x._layout._group, partition_of(x).edges[0]
        chain = [rank for rank in range(group.size) if edges[rank] < edges[rank + 1]]
        place = chain.index(group.rank)
        before, after = chain[:place][-1:], chain[place + 1 :][:1]
        part = Part(self._periodic, has_first=not before, has_last=not after)
        state = State.at_start(self._of_bands, self._dtype, x.device, x.size // edges[-1])

        def receive(peers: list[int], *blocks: Array) -> None:
            parcels = [(peer, block) for peer in peers for block in blocks]
            _transport.Transfer(group, [], parcels).start().finish()

        def send(peers: list[int], *blocks: Array) -> None:
            parcels = [(peer, block) for peer in peers for block in blocks]
            _transport.Transfer(group, parcels, []).start().finish()

        receive(before, *state)
        is_sound = sweep(bands, sides, part, reached := State(*map(_device.copy, state)))
        send(after, *reached)
        if after:  # Only now are the x beyond this block known.
            receive(after, state.sums[2:])
            sweep(bands, sides, part, state, checks=False)
        state.note_solution(sides[1], part)
        send(before, state.sums[2:])
        return is_sound

    def _check(self, rhs: DistArray, is_sound: Array, corner: Sequence[int]) -> None:
        with rhs._layout._group.agreeing(_NAME):
            if is_sound.all():
                return
            place = np.argwhere(~_device.put(is_sound, "cpu"))[0] + np.array(corner, int)
            index = [*map(str, place[: self._axis]), ":", *map(str, place[self._axis :])]
            raise np.linalg.LinAlgError(
                f"the line [{', '.join(index)}] has a pivot that is zero, NaN, or too small to "
                f"trust in {self._dtype}. If its system is singular, as that of the pressure's "
                "mean is, replace one of its equations by x[i] = 0. If it needs pivoting, use "
                "mpibridge.linalg.gmres or numpy.linalg.solve."
            )


def _can_take(out: Array, values: Array, bands: Sequence[Array]) -> bool:
    """Whether the sweeps can write into `out` while they read the others."""
    others = bands if _device.same_elements(out, values) else [values, *bands]
    return is_strided(out) and not any(_device.overlap(out, x) for x in others)
