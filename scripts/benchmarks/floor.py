"""The floor of a transform pair: a rank's share of its 1-D transforms, with no data moved."""

import math
import timeit

import numpy as np
import pyfftw

BATCH_BYTES = 2**16


def batch(n, dtype, forward):
    """The fastest way to transform lines that stay in the cache, and how many it takes at once."""
    spectral = np.result_type(dtype, np.complex64)
    lines = max(4, BATCH_BYTES // (n * dtype.itemsize)) | 1  # Odd, so no stride is a power of two.
    modes = n if dtype.kind == "c" else n // 2 + 1
    ways = []
    for order in "CF":
        a = pyfftw.empty_aligned((lines, n), dtype, order, n=64)
        b = pyfftw.empty_aligned((lines, modes), spectral, order, n=64)
        direction = "FFTW_FORWARD" if forward else "FFTW_BACKWARD"
        arrays, flags = (a, b) if forward else (b, a), ["FFTW_PATIENT", "FFTW_DESTROY_INPUT"]
        ways.append(pyfftw.FFTW(*arrays, (1,), direction, flags, planning_timelimit=1).execute)
        a[...] = b[...] = 0
    times = [[timeit.timeit(way, number=20) for way in ways] for _ in range(9)]
    return ways[np.median(times, axis=0).argmin()], lines


def floor(shape, dtype, ranks):
    spectral = np.result_type(dtype, np.complex64)
    modes = shape if dtype.kind == "c" else (*shape[:-1], shape[-1] // 2 + 1)
    passes = []
    for axis, n in enumerate(shape):
        for forward in (True, False):
            execute, lines = batch(n, dtype if axis == len(shape) - 1 else spectral, forward)
            passes += [execute] * round(math.prod(modes) / modes[axis] / ranks / lines)

    def run():
        for execute in passes:
            execute()

    return lambda: None, run
