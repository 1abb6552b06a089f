"""Sorting, under the names of ``cupy.cuda.thrust``. Like Thrust's it is stable."""

import math

import numpy as np

from . import memory, streams


def _lines(address, dtype, shape):
    """A C-ordered array, as the rows that are sorted one by one."""
    return memory.view(address, dtype, (math.prod(shape[:-1]), shape[-1]), (shape[-1], 1))


def _launch(work):
    import cupy

    streams.launch("Thrust sort", work, cupy.cuda.get_current_stream().ptr, streams.current_gpu())


def _order(values, shape):
    """One line of floats gets a radix sort, by sign and bits. All else has its NaNs last."""
    if len(shape) == 1 and values.dtype in (np.float32, np.float64):
        bits = np.abs(values).view(f"i{values.itemsize}")
        values = np.where(np.signbit(values), -bits, bits)
    return values.argsort(kind="stable")


def sort(dtype, data, keys, shape):
    values = _lines(data, dtype, shape)
    _launch(lambda: np.copyto(values, np.take_along_axis(values, _order(values, shape), 1)))


def argsort(dtype, indices, data, keys, shape):
    order, values = _lines(indices, np.intp, shape), _lines(data, dtype, shape)

    def work():
        order[...] = _order(values, shape)
        values[...] = np.take_along_axis(values, order, 1)

    _launch(work)
