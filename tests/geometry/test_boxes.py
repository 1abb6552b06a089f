import itertools

import numpy as np
import pytest

from mpibridge import _geometry
from mpibridge._geometry.boxes import Partition


def test_split_rule():
    assert _geometry.even_edges(10, 4) == (0, 2, 5, 7, 10)
    assert _geometry.even_edges(3, 4) == (0, 0, 1, 2, 3)


@pytest.mark.parametrize(
    ("ranks", "grid"),
    [(1, (1, 1)), (6, (3, 2)), (7, (7, 1)), (72, (9, 8)), (12, (3, 2, 2)), (4096, (64, 64))],
)
def test_default_grid_is_nearly_square(ranks, grid):
    assert _geometry.balanced_grid(ranks, len(grid)) == grid


def test_ranks_are_numbered_in_c_order():
    partition = Partition.even((10, 7, 6), (3, 2), (0, 1))
    assert partition.box(3) == ((3, 6), (3, 7), (0, 6))
    assert partition.line(3, [0]) == [1, 3, 5]
    assert partition.line(3, [1]) == [2, 3]


def test_contiguity_is_numpys():
    a = np.empty((2, 3, 1, 3))
    for box in itertools.product(*(itertools.combinations(range(n + 1), 2) for n in a.shape)):
        assert _geometry.is_contiguous(box, a.shape) == a[_geometry.slices(box)].flags.c_contiguous


@pytest.mark.parametrize("elements", [1, 30, 100, 10**6])
def test_tiles_cover_a_shape_once(elements):
    seen = np.zeros((7, 5, 11), int)
    tile = _geometry.tile_shape(seen.shape, elements, uncut=[1], run=4)
    for box in _geometry.tiles(seen.shape, tile):
        assert box[1] == (0, 5)
        seen[_geometry.slices(box)] += 1
    assert (seen == 1).all()
