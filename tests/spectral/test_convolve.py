import tracemalloc

import numpy as np
import pytest
from scipy.signal import fftconvolve
from support import (
    draw_layout,
    every_backend,
    everyones,
    on_device,
    refused,
    same,
    sample,
    spread,
    world,
)

import mpibridge as mb
from mpibridge.spectral import convolve

MODES = ["full", "same", "valid"]
CASES = [
    # Shape and dtype of each operand, and axes.
    ((13,), "f8", (4,), "f8", None),
    ((3,), "c16", (10,), "i2", None),
    ((7, 6), "f4", (2, 3), "f4", None),
    ((3, 2), "f2", (8, 9), "c8", (1, 0)),
    ((6, 5, 4), "i4", (3, 2, 4), "?", None),
    ((5, 7, 3), "f8", (1, 4, 3), "f8", -2),
    ((1, 6, 5), "f8", (4, 3, 1), "c16", None),
    ((9, 1), "f8", (3, 1), "f8", None),
    ((4, 1), "i2", (1, 5), "i1", None),
    ((1, 1), "f4", (1, 1), "f8", None),
    ((0, 3), "f4", (2, 2), "f4", None),
]


@every_backend
@pytest.mark.ranks(1, 2, 3, 4)
def test_it_equals_scipys(backend):
    rng = np.random.default_rng([world().size, len(backend)])
    for shape, dtype, other_shape, other_dtype, axes in CASES:
        a, b = sample(shape, dtype, 1), sample(other_shape, other_dtype, 2)
        for mode in MODES if backend == "cpu" else [MODES[rng.integers(3)]]:
            u, v = (spread(x, draw_layout(rng, x.shape)) for x in (a, b))
            in1, in2 = [(u, v), (u, b), (on_device(a), v)][rng.integers(3)]
            got = convolve(in1, in2, mode, axes)
            same(got, fftconvolve(a, b, mode, axes))
            assert got.device == u.device
            if mode == "same" and in1 is u and a.size:
                assert got.layout is u.layout
            same(u, a, 0)
            same(v, b, 0)


@pytest.mark.ranks(4)
def test_operands_of_which_ranks_hold_copies():
    a, b = sample((6, 5, 4)), sample((3, 2))
    u = spread(a, mb.pencil(a.shape)).sum(axis=1)
    for mode in MODES:
        same(convolve(u, b.tolist(), mode), fftconvolve(a.sum(axis=1), b, mode))
    assert convolve(u, b).layout == mb.slab((8, 5))


@pytest.mark.ranks(4)
def test_the_splits_stay_unless_ranks_would_be_idle():
    kernel = np.ones((2, 2, 2))
    assert convolve(mb.ones(mb.pencil((2, 9, 4))), kernel).layout == mb.pencil((3, 10, 5))
    assert convolve(kernel, mb.ones(mb.slab((2, 9, 4)))).layout == mb.slab((3, 10, 5), 1)


@pytest.mark.ranks(4)
@pytest.mark.parametrize(
    ("shape", "other_shape", "blocks"),
    [((120, 120), (5, 5), 5), ((1, 120), (120, 5), 5), ((2**14, 1), (5, 1), 12)],
)
def test_a_rank_needs_memory_only_for_its_own_blocks(shape, other_shape, blocks):
    """That holds even though one rank has all of the distributed operand."""
    u = spread(sample(shape), mb.slab(shape, sizes=[shape[0], 0, 0, 0]))
    kernel = sample(other_shape)
    convolve(u, kernel)  # The plans are made.
    tracemalloc.start()
    try:
        result = convolve(u, kernel)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    peaks, block = everyones(peak), result.size * result.dtype.itemsize / world().size
    assert max(peaks) < min(blocks * block, 1.5 * min(peaks))


@pytest.mark.ranks(1, 3)
def test_an_argument_that_is_bad_on_one_rank():
    u, odd = mb.ones(mb.slab((4, 6))), world().rank == world().size - 1
    good = {"in2": np.ones((5, 2))}
    for kind, match, options in [
        (ValueError, "mode is 'wrap'", {"mode": "wrap"}),
        (ValueError, "fit into the other", {"mode": "valid"}),
        (ValueError, "do not broadcast", {"axes": 0}),
        (ValueError, "axes is empty", {"axes": ()}),
        (ValueError, "repeated", {"axes": (0, 0)}),
        (ValueError, "out of bounds", {"axes": 2}),
        (ValueError, "same number of axes", {"in2": [1, 2]}),
        (TypeError, "single or double precision", {"in2": [["a", "b"]]}),
    ]:
        with refused(kind, match):
            convolve(u, **(good | options if odd else good))
    if world().size > 1:
        with refused(ValueError, "in2 differs between ranks"):
            convolve(u, np.full((2, 2), odd))
    with refused(TypeError, "in1 or in2 must be a DistArray"):
        convolve(np.ones(3), np.ones(3))
