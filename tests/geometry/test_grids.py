import pytest

from mpibridge._geometry.grids import default_grid


def filled(*counts):
    return tuple(node for node, count in enumerate(counts) for _ in range(count))


@pytest.mark.parametrize(
    ("nodes", "grid"),
    [
        (filled(6), (3, 2)),
        (filled(*[1] * 16), (4, 4)),
        (filled(3, 3), (2, 3)),
        ((0, 1) * 3, (3, 2)),
        (filled(8, 8, 8), (3, 8)),
        (filled(3, 1), (2, 2)),
        (filled(1, 2), (3, 1)),
        (filled(64, 64), (4, 32)),
        (filled(*[8] * 512), (64, 64)),
        (filled(*[32] * 128), (128, 32)),
        (filled(6, 6), (2, 3, 2)),
        (filled(3, 3), (6,)),
    ],
)
def test_one_transpose_stays_within_the_nodes_unless_the_grid_gets_thin(nodes, grid):
    assert default_grid(nodes, len(grid)) == grid
