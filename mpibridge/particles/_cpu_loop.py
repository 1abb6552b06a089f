"""The loop over particles, as source for numba. `_kernels` appends the values of the constants.

Particles in no order wait for memory at each step. So the loop takes them in batches, and asks for
the mesh points of a whole batch before it uses any.
"""

from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, register_jitable
from numpy.typing import NDArray

NDIM, ORDER, TASK = 3, 1, "deposit"
BATCH = 64

Reals = NDArray[np.float64]
Integers = NDArray[np.int64]


@intrinsic
def prefetch(typing: Context, address: types.Integer) -> tuple[Signature, Callable[..., None]]:
    """Start to bring the memory at an address into the cache."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> None:
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        to_read, keep_near, is_data = number(0), number(3), number(1)
        builder.call(function, [builder.inttoptr(args[0], pointer), to_read, keep_near, is_data])

    return types.void(types.int64), generate


@register_jitable
def share(fraction: float, step: int) -> float:
    """Along one axis, the part of a cloud that falls on the point `step` after its first."""
    if ORDER == 0:
        return 1.0
    if ORDER == 1:
        return fraction if step else 1 - fraction
    offset = fraction - (fraction >= 0.5)  # From the nearest point, which is the middle one.
    return 0.75 - offset**2 if step == 1 else (0.5 + (step - 1) * offset) ** 2 / 2


def loop(
    positions: Reals,
    owners: NDArray[np.int32],
    values: Reals,
    mesh: Reals,
    scales: Reals,
    lengths: Integers,
    corner: Integers,
    strides: Integers,
    rank_terms: NDArray[np.int32],
    rank: int,
) -> None:
    """Find each particle's owner, and do the task for this rank's particles. See `Cells`."""
    points = (ORDER + 1) ** NDIM
    offsets = np.zeros(points, np.int64)  # From a cloud's first point to each of them.
    for point in range(points):
        for axis in range(NDIM):
            offsets[point] += (
                point // (ORDER + 1) ** (NDIM - 1 - axis) % (ORDER + 1) * strides[axis]
            )
    ours, firsts = np.empty(BATCH, np.uint64), np.empty(BATCH, np.int64)
    fractions = np.empty((BATCH, NDIM))

    for start in range(0, len(owners), BATCH):
        count = 0
        for p in range(start, min(start + BATCH, len(owners))):
            owner, first, is_finite = 0, 0, True
            for axis in range(NDIM):
                x = positions[axis, np.uint64(p)] * scales[axis]
                cell = np.floor(x)
                fractions[count, axis] = fraction = x - cell
                if not 0 <= cell < lengths[axis]:
                    is_finite = is_finite and bool(np.isfinite(cell))
                    cell = cell % lengths[axis] if is_finite else 0.0
                owner += rank_terms[axis, np.uint64(int(cell))]
                shift = 0 if ORDER == 1 else int(fraction >= 0.5) - ORDER // 2
                first += (int(cell) + shift - corner[axis]) * strides[axis]
            owners[np.uint64(p)] = owner if is_finite else -1
            ours[count], firsts[count] = p, first
            count += is_finite & (owner == rank)
        if TASK == "locate":
            continue

        for n in range(count):
            for point in range(0, points, ORDER + 1):
                prefetch(mesh.ctypes.data + (firsts[n] + offsets[point]) * mesh.itemsize)

        for n in range(count):
            total = values[ours[n]] if TASK == "deposit" else 0.0
            for point in range(points):
                weight, digits = 1.0, point
                for axis in range(NDIM - 1, -1, -1):
                    weight *= share(fractions[n, axis], digits % (ORDER + 1))
                    digits //= ORDER + 1
                place = np.uint64(firsts[n] + offsets[point])
                if TASK == "deposit":
                    mesh[place] += weight * total
                else:
                    total += weight * mesh[place]
            if TASK == "interpolate":
                values[ours[n]] = total
