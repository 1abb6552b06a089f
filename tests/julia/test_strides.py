"""How a strided view is put to Julia, which needs no Julia to check."""

import numpy as np
import pytest

from mpibridge.julia._exports import _slice_of


def as_julia_sees(part, allocation):
    dense = allocation.reshape(-1).reshape(part.dims, order="F")
    return dense[np.ix_(*part.ranges)].transpose(part.axes).T


def test_every_view_by_slices_and_transposes_is_a_slice():
    rng = np.random.default_rng(0)
    for _ in range(3000):
        shape = rng.integers(1, 8, rng.integers(1, 5))
        allocation = np.arange(shape.prod()).reshape(shape)
        index = [slice(rng.integers(n), None, rng.choice([1, 1, 2, 3, -1, -2])) for n in shape]
        view = allocation[tuple(index)].transpose(rng.permutation(len(shape)))
        if view.size > 1:
            part = _slice_of(view)
            assert np.prod(part.dims) == allocation.size
            np.testing.assert_array_equal(as_julia_sees(part, allocation), view, strict=True)


def test_a_halo_is_the_interior_of_the_padded_array():
    padded = np.zeros((6, 7, 8))
    assert _slice_of(padded[1:-1, 2:-2, 1:-1]) == (
        (8, 7, 6),
        (range(1, 7), range(2, 5), range(1, 5)),
        (0, 1, 2),
    )


@pytest.mark.parametrize("strides", [(0, 8), (8, 8), (24, 16), (36, 12)])
def test_elements_that_repeat_interleave_or_straddle_are_no_slice(strides):
    allocation = np.zeros(24)
    assert _slice_of(np.ndarray((3, 3), float, allocation, 0, strides)) is None
