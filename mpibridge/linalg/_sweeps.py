"""Thomas's algorithm for the lines of a block, on the CPU or a GPU.

The sweep down a line eliminates row after row. After row ``i`` it knows that

    x[i] = y - c x[i+1] - g x[-1]        x[0] = z + f x[i+1] - s x[-1]

where g, z, f and s matter only if the line is periodic. The sweep back up then finds each x.

The *doubt* is a bound on a pivot's relative error, in units of the rounding error. It follows the
errors of all earlier rows, and so finds a singular system on a stretched grid too. The *drift* and
the *error* do the same for f and g, and for s. A line is sound if its *excess* over the limits on
the doubt and on the growth of a row stays negative.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .. import _device
from .._base import loops
from .._base.choices import Device
from .._device import Array

Inexact = np.dtype[np.inexact]

LANES = 32
"""The lines that the CPU takes side by side."""

_SMALL_BUNDLE = 2**18
"""A bundle of more points than this must be a small part of the block, or else has one line."""


def _limits(dtype: Inexact) -> dict[str, float]:
    """A row may lose a quarter of its digits by growing, and a pivot may be off by a quarter."""
    eps = float(np.finfo(dtype.name).eps)
    return {"MOST_GROWTH": eps**-0.25, "MOST_DOUBT": 0.25 / eps}


class State(NamedTuple):
    """What the sweeps carry along. If lines go on beyond the block, each has its own column."""

    known: Array
    """c, g, f, s, the doubt, the drift and the error, in the dtype of the bands."""
    sums: Array
    """y and z; and for the way back, the x after the block's last row, and x[-1]."""

    @classmethod
    def at_start(cls, bands: Inexact, values: Inexact, device: Device, lines: int = 1) -> State:
        xp, columns = _device.namespace(device), lines + -lines % LANES
        known = xp.zeros((7, columns), bands)
        known[1], known[2] = -1, 1
        return cls(known, xp.zeros((4, columns), values))

    def note_solution(self, x: Array, part: Part) -> None:
        """Store what the block before this one needs of the solved `x`, for its way back."""
        for row, end in [(2, 0), (3, -1)][: 1 + part.has_last]:
            values = x[..., end].ravel()
            self.sums[row] = values[-1]  # The spare lanes repeat the last line.
            self.sums[row, : len(values)] = values


class Part(NamedTuple):
    """Which part of their lines the rows of a block are."""

    periodic: bool
    has_first: bool = True
    has_last: bool = True


def sweep(
    bands: Sequence[Array], sides: Sequence[Array], part: Part, state: State, checks: bool = True
) -> Array:
    """Solve along the last axis, and if it `checks`, give whether each line is sound.

    `sides` has the right-hand side and the array to fill, which may be the same. With neither, only
    the pivots are computed. All arrays have one shape. If the lines go on beyond the block, the
    `state` after the sweep down is stored.
    """
    xp, (*counts, n) = _device.xp_of(bands[0]), bands[0].shape
    excesses = xp.empty(math.prod(counts), np.finfo(bands[0].dtype).dtype)
    if excesses.size:
        arrays = [*bands, *(sides or [xp.empty((1,) * bands[0].ndim, state.sums.dtype)] * 2)]
        run = _on_the_cpu if xp is np else _on_a_gpu
        run(arrays, state, excesses, n, *part, bool(sides), checks)
    return (excesses < 0).reshape(counts)


def is_strided(block: Array) -> bool:
    """Whether the sweeps can take `block` as it lies in memory."""
    is_aligned = not isinstance(block, np.ndarray) or block.flags.aligned
    return is_aligned and all(step >= 0 and not step % block.itemsize for step in block.strides)


def _steps(arrays: Sequence[Array], axis: int = -1) -> list[int]:
    return [a.strides[axis] // a.itemsize for a in arrays]


def _on_the_cpu(
    arrays: list[Array], state: State, excesses: Array, n: int, periodic: bool, *flags: bool
) -> None:
    lines = excesses.size
    starts = np.zeros((len(arrays), 1), np.int64)
    for axis, count in enumerate(arrays[0].shape[:-1]):
        further = np.outer(_steps(arrays, axis), np.arange(count))
        starts = (starts[:, :, None] + further[:, None]).reshape(len(arrays), -1)
    lanes = LANES if n * LANES <= _SMALL_BUNDLE or lines >= 8 * LANES else 1
    if spare := -lines % lanes:  # These lanes repeat the last line.
        starts = np.pad(starts, [(0, 0), (0, spare)], "edge")
    memories, found = (
        [_device.spanned(a).reshape(-1) for a in arrays],
        np.empty_like(starts[0], excesses.dtype),
    )
    bands, values = state.known.dtype, state.sums.dtype
    tiles = _device.aligned((5, n * lanes), bands), _device.aligned((n * lanes,), values)
    loop = _cpu_loop(bands, values, periodic, lanes)
    loop(*memories, starts, np.array(_steps(arrays)), *state, found, *tiles, *flags)
    excesses[...] = found[:lines]


@functools.cache
def _cpu_loop(bands: Inexact, values: Inexact, periodic: bool, lanes: int) -> loops.Compiled:
    text = Path(__file__).with_name("_cpu_sweeps.py").read_text(encoding="utf-8")
    constants = {"LANES": lanes, "PERIODIC": periodic, **_limits(bands)}
    text += "".join(f"{name} = {value}\n" for name, value in constants.items())
    if not loops.can_compile():
        return loops.interpreted(text)
    arguments = [f"Array({dtype}, 1, 'C', readonly=True)" for dtype in (*[bands] * 3, values)]
    arguments += [f"{values}[::1], int64[:, ::1], int64[::1], {bands}[:, ::1], {values}[:, ::1]"]
    arguments += [
        f"{np.finfo(bands.name).dtype}[::1], {bands}[:, ::1], {values}[::1]",
        *["boolean"] * 4,
    ]
    imported = Path(__file__).with_name("_lanes.py").read_bytes()
    return loops.compiled("sweeps", text, f"void({', '.join(arguments)})", imported)


def _on_a_gpu(arrays: list[Array], state: State, excesses: Array, n: int, *flags: bool) -> None:
    periodic, *_, solves, _ = flags
    fill = _device.cupy().empty((n * solves, 1 + periodic, excesses.size), state.known.dtype)
    *inputs, x = (a[None, ..., 0] for a in arrays)
    lengths = *_steps(arrays), n, state.known.shape[1]
    _gpu_kernel(state.known.dtype)(*inputs, *lengths, *flags[:-1], x, *state, fill, excesses)


_GPU_CODE = """
    const long long lines = _ind.size(), parts = 1 + periodic;
    const bool is_part = !(has_first && has_last);
    const B *lowers = &lower[i], *diagonals = &diagonal[i], *uppers = &upper[i];
    const X* values = &rhs[solves ? i : 0];
    X *xs = &x[solves ? i : 0], *sums = &all_sums[is_part ? i : 0];
    B* known = &all_known[is_part ? i : 0];
    B c = known[0], g = known[columns], f = known[2 * columns], s = known[3 * columns];
    R doubt = abs(known[4 * columns]), drift = abs(known[5 * columns]);
    R error = abs(known[6 * columns]);
    X y = sums[0], z = sums[columns];
    bool is_sound = true;

    for (long long row = 0; row < length; row++) {
        const bool is_last = has_last && row == length - 1;
        B left = periodic || row || !has_first ? lowers[row * lower_step] : B(0);
        B right = periodic || !is_last ? uppers[row * upper_step] : B(0);
        B middle = diagonals[row * diagonal_step];
        X value = solves ? values[row * rhs_step] : X(0);
        if (periodic && is_last) {
            error = abs(middle) + abs(right) * error + (abs(left * g) + abs(right * f)) * drift;
            middle += right * (f - s) - left * g;
            value -= right * z;
            right = g = B(0);
        }
        const B taken = left * c, inverse = B(1) / (middle - taken);
        c = right * inverse;
        doubt = 1 + abs(taken * inverse) * (doubt + 3);
        y = (value - left * y) * inverse;
        if (periodic) g = -left * g * inverse;
        if (periodic && is_last) {
            doubt += error * abs(inverse);
        } else if (periodic) {
            drift += doubt + 2, s += f * g, z += f * y;
            error += 2 * abs(f * g) * drift + abs(s), f = -f * c;
            is_sound &= (1 + abs(f)) * (1 + abs(g)) < R(MOST_GROWTH);
        }
        is_sound &= abs(taken) < R(MOST_GROWTH) * (abs(left) + abs(middle) + abs(right));
        is_sound &= doubt < R(MOST_DOUBT);
        if (!solves) continue;
        xs[row * x_step] = y;
        fill[row * parts * lines + i] = c;
        if (periodic) fill[(row * parts + 1) * lines + i] = g;
    }

    excess = is_sound ? -1 : 1;
    if (is_part) {
        const B reached[] = {c, g, f, s, B(doubt), B(drift), B(error)};
        for (int k = 0; k < 7; k++) known[k * columns] = reached[k];
        sums[0] = y, sums[columns] = z;
    }
    X following = sums[2 * columns], last = has_last ? y : sums[3 * columns];
    for (long long row = solves ? length - 1 : -1; row >= 0; row--) {
        following = xs[row * x_step] - fill[row * parts * lines + i] * following;
        if (periodic) following -= fill[(row * parts + 1) * lines + i] * last;
        xs[row * x_step] = following;
    }
"""
"""The steps of `_cpu_sweeps`, for the line `i`. `fill` keeps c and g for the way back."""


@functools.cache
def _gpu_kernel(bands: Inexact) -> Callable[..., Array]:
    inputs = ["raw B lower, raw B diagonal, raw B upper, raw X rhs"]
    inputs += [f"int64 {name}_step" for name in ("lower", "diagonal", "upper", "rhs", "x")]
    inputs += [
        "int64 length, int64 columns",
        *(f"bool {name}" for name in (*Part._fields, "solves")),
    ]
    kernel: Callable[..., Array] = _device.cupy().ElementwiseKernel(
        ", ".join(inputs),
        "raw X x, raw B all_known, raw X all_sums, raw B fill, R excess",
        _GPU_CODE,
        "mpibridge_sweeps",
        preamble="".join(f"#define {name} {value}\n" for name, value in _limits(bands).items()),
    )
    return kernel
