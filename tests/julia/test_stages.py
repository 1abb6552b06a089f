"""What the PencilFFTs engine works out before it starts Julia."""

import pytest
from support import refused

import mpibridge as mb
from mpibridge.fft._engines.pencilffts import stages


def test_each_split_moves_on_by_one_axis():
    found = stages((8, 6, 4), (8, 4, 4), (2, 3), [0, 2, 1])
    assert [p.axes for p in found] == [(0, 2), (0, 2), (0, 1), (2, 1)]
    assert [p.shape for p in found] == [(8, 6, 4)] + 3 * [(8, 4, 4)]


def test_a_block_that_is_too_large_only_on_the_way_is_refused():
    # A rank has 2**30 elements at first, and as many at the end.
    shape = (1, 2**31, 1)
    with pytest.raises(ValueError, match=f"would have {2**31} elements"):
        stages(shape, shape, (2, 2), [0, 1, 2])
    shape = (1, 2**31 - 1, 1)
    assert len(stages(shape, shape, (2, 2), [0, 1, 2])) == 4


@pytest.mark.ranks(2)
def test_a_plan_that_is_too_large_is_refused_without_julia():
    with refused(ValueError, "32 bits"):
        mb.fft.Plan(mb.slab((2**16, 2**16)), complex, engine="julia")
