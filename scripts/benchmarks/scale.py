"""What a rank would send and hold on a cluster, counted by the planner. Nothing is run or timed."""

from mpibridge._geometry.grids import default_grid
from mpibridge._geometry.pieces import Post
from mpibridge.fft._kernels import choice

from .planning import schedules_of

ON_A_NODE = 8
MIB = 2**20


def row(n, ranks, dimensions):
    """For the last rank, whose blocks are the largest."""
    nodes = tuple(rank // ON_A_NODE for rank in range(ranks))
    grid, node = default_grid(nodes, dimensions), range(ranks - ON_A_NODE, ranks)
    limits = choice._LARGE._replace(hides_messages=ranks > ON_A_NODE)
    schedules = schedules_of((n, n, n), grid, ranks - 1, node, limits)
    posts = [step for schedule in schedules for step in schedule.steps if isinstance(step, Post)]
    sizes = [
        piece.span if with_padding else piece.size * post.dtype.itemsize
        for post in posts
        for _, piece, with_padding in post.sends
    ]
    work = max(s.work_bytes for s in schedules) + max(s.message_bytes for s in schedules)
    counts = len(sizes), sum(sizes) / MIB, n**3 * 8 / ranks / MIB, work / MIB
    return [f"{n}³", f"{ranks:,}", " × ".join(map(str, grid)), *(f"{x:,.0f}" for x in counts)]  # noqa: RUF001


def run(args):
    print("| Array | Ranks | Grid | Messages | MiB sent | MiB in a block | MiB of work space |")
    print("|---|---|---|---|---|---|---|")
    for n in args.sizes or [2048, 8192]:
        for ranks in (8, 64, 512, 4096):
            for dimensions in (2,) if ranks > n else (1, 2):
                print("|", " | ".join(row(n, ranks, dimensions)), "|")
