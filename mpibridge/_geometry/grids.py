"""The default grid of ranks, which follows the nodes that the ranks run on."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterator

from .boxes import Shape, balanced_grid

MOST_ASPECT = 16
"""A grid that is more times as long as it is wide would leave ranks idle on a small array."""


@functools.lru_cache(maxsize=64)
def default_grid(nodes: Shape, ndim: int) -> Shape:
    """The grid for ranks that run on these `nodes`, one number for each rank.

    It is the balanced grid, unless another that is not very thin keeps a transpose within the
    nodes. Of such grids it is the one with the fewest bytes between nodes, and then messages.
    """
    balanced = balanced_grid(len(nodes), ndim)
    if len(set(nodes)) in (1, len(nodes)):
        return balanced
    aspect = max(MOST_ASPECT, max(balanced) / min(balanced))
    costs = {}
    for grid in _grids(len(nodes), ndim):
        if grid.count(1) <= balanced.count(1) and max(grid) <= aspect * min(grid):
            pairs = {dim: _distant_pairs(nodes, grid, dim) for dim in range(ndim) if grid[dim] > 1}
            if 0 in pairs.values():
                share = sum(count * len(nodes) // grid[dim] for dim, count in pairs.items())
                costs[grid] = share, sum(pairs.values()), grid != balanced
    return min(costs, key=costs.__getitem__, default=balanced)


def _grids(ranks: int, ndim: int) -> Iterator[Shape]:
    if ndim == 1:
        yield (ranks,)
        return
    for first in range(ranks, 0, -1):
        if ranks % first == 0:
            yield from ((first, *rest) for rest in _grids(ranks // first, ndim - 1))


def _distant_pairs(nodes: Shape, grid: Shape, dim: int) -> int:
    """How many messages go between nodes in a transpose along one dimension of the grid."""
    stride, parts = math.prod(grid[dim + 1 :]), grid[dim]
    together = collections.Counter(
        (rank // (stride * parts), rank % stride, node) for rank, node in enumerate(nodes)
    )
    return sum(count * (parts - count) for count in together.values())
