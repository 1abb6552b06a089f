"""Thomas's algorithm, as source for numba. `_sweeps` explains it, and appends the constants.

Each step waits for the one before it. So the loop copies a bundle of lines side by side into tiles,
and takes a step of all of them at once. A variable holds a number for each line.
"""

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from mpibridge.linalg._lanes import (
    SIDE,
    Numbers,
    flushed,
    maximum,
    prefetch,
    read,
    real,
    reciprocal,
    size,
    transpose,
    write,
)

LANES, PERIODIC, MOST_GROWTH, MOST_DOUBT = 32, False, 1.0, 1.0
SQUARE = SIDE * SIDE

Places = NDArray[np.int64]


@register_jitable
def spacings(starts: Places) -> Places:
    """For each group of `SIDE` lines, the distance from one to the next; 0 if it varies."""
    gaps = np.zeros((LANES + SIDE - 1) // SIDE, np.int64)
    for group in range(LANES // SIDE):
        first = starts[group * SIDE]
        gaps[group] = gap = starts[group * SIDE + 1] - first
        for w in range(SIDE):
            gaps[group] *= starts[group * SIDE + w] == first + w * gap
    return gaps


@register_jitable
def load(tile: Numbers, memory: Numbers, starts: Places, step: int) -> None:
    n, gaps = len(tile) // LANES, spacings(starts)
    in_squares = n // SIDE * SIDE if step == 1 and gaps.all() else 0
    for w in range(0, LANES, SIDE):
        for i in range(0, in_squares, SIDE):
            prefetch(memory, starts[w] + (n + i) * SIDE, SQUARE)  # Of the next group's lines
            transpose(tile, i * LANES + w, LANES, memory, starts[w] + i, gaps[w // SIDE])
    for i in range(in_squares, n):
        for w in range(0, LANES, SIDE):
            if gaps[w // SIDE] == 1:
                write(tile, i * LANES + w, read(memory, starts[w] + i * step, SIDE))
                continue
            for k in range(w, min(w + SIDE, LANES)):
                tile[np.uint64(i * LANES + k)] = memory[np.uint64(starts[k] + i * step)]


@register_jitable
def store(tile: Numbers, memory: Numbers, starts: Places, step: int) -> None:
    n, gaps = len(tile) // LANES, spacings(starts)
    in_squares = n // SIDE * SIDE if step == 1 and gaps.all() else 0
    for w in range(0, LANES, SIDE):
        for i in range(0, in_squares, SIDE):
            transpose(memory, starts[w] + i, gaps[w // SIDE], tile, i * LANES + w, LANES)
    for i in range(in_squares, n):
        for w in range(0, LANES, SIDE):
            if gaps[w // SIDE] == 1:
                write(memory, starts[w] + i * step, read(tile, i * LANES + w, SIDE))
                continue
            for k in range(w, min(w + SIDE, LANES)):
                memory[np.uint64(starts[k] + i * step)] = tile[np.uint64(i * LANES + k)]


def loop(
    lower: Numbers,
    diagonal: Numbers,
    upper: Numbers,
    rhs: Numbers,
    x: Numbers,
    starts: Places,
    steps: Places,
    known: Numbers,
    sums: Numbers,
    excesses: Numbers,
    tiles: Numbers,
    values: Numbers,
    has_first: bool,
    has_last: bool,
    solves: bool,
    checks: bool,
) -> None:
    """For each of the first five arrays, `starts` has its lines' places and `steps` its stride."""
    n, is_part = len(values) // LANES, not (has_first and has_last)
    lowers, diagonals, uppers, cs, gs = tiles[0], tiles[1], tiles[2], tiles[3], tiles[4]
    zero = read(np.zeros(LANES, lower.dtype), 0, LANES)

    for bundle in range(0, starts.shape[1], LANES):
        places = starts[:, bundle : bundle + LANES]
        for k, band in enumerate((lower, diagonal, upper)):
            if not bundle or starts[k, -1]:  # Else all lines share this band.
                load(tiles[k], band, places[k], steps[k])
        if solves:
            load(values, rhs, places[3], steps[3])
        at = bundle if is_part else 0
        c, g = read(known[0], at, LANES), read(known[1], at, LANES)
        f, s = read(known[2], at, LANES), read(known[3], at, LANES)
        doubt, drift = real(read(known[4], at, LANES)), real(read(known[5], at, LANES))
        error, excess = real(read(known[6], at, LANES)), real(zero) - 1
        y, z = read(sums[0], at, LANES), read(sums[1], at, LANES)

        for i in range(n):
            row, is_last = i * LANES, has_last and i == n - 1
            left = read(lowers, row, LANES) if PERIODIC or i or not has_first else zero
            right = read(uppers, row, LANES) if PERIODIC or not is_last else zero
            middle = read(diagonals, row, LANES)
            if PERIODIC and is_last:  # Turn it into a row with no corners.
                error = size(middle) + size(right) * error
                error = error + (size(left * g) + size(right * f)) * drift
                middle = middle + right * (f - s) - left * g
                write(values, row, read(values, row, LANES) - right * z)
                right = g = zero
            taken = left * c
            inverse = reciprocal(middle - taken)
            c = right * inverse
            if checks:
                doubt = 1 + abs(taken * inverse) * (doubt + 3)
                growth = size(taken) - MOST_GROWTH * (size(left) + size(middle) + size(right))
                excess = maximum(excess, maximum(growth, doubt - MOST_DOUBT))
            if solves:
                y = (read(values, row, LANES) - left * y) * inverse
                write(values, row, y)
                write(cs, row, c)
            if PERIODIC:
                g = flushed(-left * g * inverse)
                write(gs, row, g)
                if is_last:
                    excess = maximum(excess, doubt + error * size(inverse) - MOST_DOUBT)
                else:
                    drift, s, z = drift + doubt + 2, s + f * g, z + f * y
                    error, f = error + 2 * size(f * g) * drift + size(s), flushed(-f * c)
                    excess = maximum(excess, (1 + size(f)) * (1 + size(g)) - MOST_GROWTH)

        write(excesses, bundle, excess)
        if is_part:
            for k, reached in enumerate((c, g, f, s, zero + doubt, zero + drift, zero + error)):
                write(known[k], at, reached)
            write(sums[0], at, y)
            write(sums[1], at, z)
        if solves:
            following, last = read(sums[2], at, LANES), y if has_last else read(sums[3], at, LANES)
            for row in range((n - 1) * LANES, -1, -LANES):
                following = read(values, row, LANES) - read(cs, row, LANES) * following
                if PERIODIC:
                    following = following - read(gs, row, LANES) * last
                write(values, row, following)
            store(values, x, places[4], steps[4])
