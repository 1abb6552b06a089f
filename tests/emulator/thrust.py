"""Sorting, under the names of ``cupy.cuda.thrust``. Like Thrust's it is stable, with NaNs last."""

import math

import numpy as np

from . import memory, streams


def _lines(address, dtype, shape):
    """A C-ordered array, as the rows that are sorted one by one."""
    return memory.view(address, dtype, (math.prod(shape[:-1]), shape[-1]), (shape[-1], 1))


def _launch(work):
    import cupy

    streams.launch("Thrust sort", work, cupy.cuda.get_current_stream().ptr, streams.current_gpu())


def sort(dtype, data, keys, shape):
    values = _lines(data, dtype, shape)
    _launch(lambda: values.sort(kind="stable"))


def argsort(dtype, indices, data, keys, shape):
    order, values = _lines(indices, np.intp, shape), _lines(data, dtype, shape)

    def work():
        order[...] = values.argsort(kind="stable")
        values.sort(kind="stable")

    _launch(work)
