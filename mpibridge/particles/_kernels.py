"""One pass over a rank's particles, on the CPU or a GPU."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from .. import _device
from .._array.layout import Layout
from .._base import loops
from .._base.choices import Device
from .._device import Array

Task = Literal["locate", "deposit", "interpolate"]

NOT_FINITE = -1
"""The owner of a particle whose position is infinite or NaN."""


def halo_width(order: int) -> int:
    """How far the cloud of a particle reaches beyond the point at which its cell starts."""
    return 2 if order == 2 else 1


class Cells(NamedTuple):
    """What a kernel needs to know of the mesh. The arrays have a row for each axis."""

    scales: Array
    """The cells in a unit of length."""
    lengths: Array
    corner: Array
    strides: Array
    """The global index of the first point of the block with its halo, and the steps in it."""
    rank_terms: Array
    """For each index along the axis, its term in the sum that is the owner's rank."""
    rank: np.int64

    @classmethod
    def of(cls, layout: Layout, box: Sequence[float], width: int, device: Device) -> Cells:
        partition, shape = layout._partition, layout.shape
        padded = [n + 2 * width for n in layout.local_shape]
        terms = np.zeros((len(shape), max(shape)), np.int32)
        for dim, (axis, edges) in enumerate(zip(partition.axes, partition.edges, strict=True)):
            assert axis is not None
            parts = np.arange(len(edges) - 1) * math.prod(partition.grid[dim + 1 :])
            terms[axis, : shape[axis]] = np.repeat(parts, np.diff(edges))
        arrays = (
            np.divide(shape, box),
            np.array(shape, np.int64),
            np.array([start - width for start, _ in layout._box], np.int64),
            np.array([math.prod(padded[axis + 1 :]) for axis in range(len(shape))], np.int64),
            terms,
        )
        return cls._make([*(_device.put(a, device) for a in arrays), np.int64(layout._group.rank)])


def visit(
    task: Task, order: int, cells: Cells, positions: Array, values: Array, mesh: Array
) -> Array:
    """Do the `task` for the particles that this rank owns, and give the owners of all.

    `positions` has a row for each axis. `values` has one number for each particle, and `mesh` is
    the block with its halo, in C order. Both are float64, or both complex128.
    """
    owners = _device.xp_of(positions).empty(positions.shape[1], np.int32)
    if not owners.size:
        return owners
    kind = task, order, len(positions), positions.dtype.name, mesh.dtype.name
    if _device.of(positions) == "cpu":
        _cpu_loop(*kind)(positions, owners, values, mesh.reshape(-1), *cells)
    else:
        _gpu_kernel(*kind)(positions, *cells, owners, values, mesh.reshape(-1))
    return owners


@functools.cache
def _cpu_loop(task: Task, order: int, ndim: int, real: str, number: str) -> loops.Compiled:
    text = Path(__file__).with_name("_cpu_loop.py").read_text(encoding="utf-8")
    text += f"NDIM, ORDER, TASK = {ndim}, {order}, {task!r}\n"
    if not loops.can_compile():
        return loops.interpreted(text + "prefetch = lambda address: None\n")
    arguments = [
        f"Array({real}, 2, 'A', readonly=True)",
        "int32[::1]",
        f"Array({number}, 1, 'A', readonly={task == 'deposit'})",
        f"{number}[::1]",
        "float64[::1], int64[::1], int64[::1], int64[::1], int32[:, ::1], int64",
    ]
    return loops.compiled("particles", text, f"void({', '.join(arguments)})")


_GPU_CODE = """
    double fractions[NDIM], shares[NDIM][3];
    long long place = 0;
    bool is_finite = true;
    owner = 0;
    for (int axis = 0; axis < NDIM; axis++) {
        const ptrdiff_t coordinate[] = {axis, i};
        double x = positions[coordinate] * scales[axis], cell = floor(x), n = lengths[axis];
        fractions[axis] = x - cell;
        if (!(0 <= cell && cell < n)) {
            is_finite = is_finite && isfinite(cell);
            cell = is_finite ? fmod(fmod(cell, n) + n, n) : 0;
        }
        const ptrdiff_t term[] = {axis, (ptrdiff_t)cell};
        owner += rank_terms[term];
        place += ((long long)cell - corner[axis]) * strides[axis];
    }
    if (!is_finite) owner = -1;
    if (IS_LOCATING || owner != rank) continue;

    int points = 1;
    for (int axis = 0; axis < NDIM; axis++) {
        double f = fractions[axis], *share = shares[axis];
        int is_next_nearer = f >= 0.5;
        points *= ORDER + 1;
        if (ORDER == 0) {
            place += is_next_nearer * strides[axis];
            share[0] = 1;
        } else if (ORDER == 1) {
            share[0] = 1 - f, share[1] = f;
        } else {
            place += (is_next_nearer - 1) * strides[axis];
            f -= is_next_nearer;
            share[0] = (0.5 - f) * (0.5 - f) / 2;
            share[1] = 0.75 - f * f;
            share[2] = (0.5 + f) * (0.5 + f) / 2;
        }
    }

    T total = IS_DEPOSITING ? values[i] : T(0);
    for (int point = 0; point < points; point++) {
        double share = 1;
        long long at = place;
        for (int axis = NDIM - 1, digits = point; axis >= 0; axis--, digits /= ORDER + 1) {
            share *= shares[axis][digits % (ORDER + 1)];
            at += digits % (ORDER + 1) * strides[axis];
        }
        if (!IS_DEPOSITING) {
            total += share * mesh[at];
            continue;
        }
        T term = share * total;  // A complex number is added as its two parts.
        for (int part = 0; part < sizeof(T) / sizeof(double); part++) {
            atomicAdd((double*)&mesh[at] + part, ((double*)&term)[part]);
        }
    }
    if (!IS_DEPOSITING) values[i] = total;
"""
"""The steps of `_cpu_loop`, for the particle `i`."""


@functools.cache
def _gpu_kernel(task: Task, order: int, ndim: int, real: str, number: str) -> Callable[..., Array]:
    constants = {
        "NDIM": ndim,
        "ORDER": order,
        "IS_LOCATING": int(task == "locate"),
        "IS_DEPOSITING": int(task == "deposit"),
    }
    kernel: Callable[..., Array] = _device.cupy().ElementwiseKernel(
        f"raw {real} positions, raw float64 scales, raw int64 lengths, raw int64 corner, "
        "raw int64 strides, raw int32 rank_terms, int64 rank",
        "int32 owner, raw T values, raw T mesh",
        _GPU_CODE,
        "mpibridge_particles",
        reduce_dims=False,
        preamble="".join(f"const int {name} = {value};\n" for name, value in constants.items()),
    )
    return kernel
