"""How often the ranks compile, with an empty cache in the current folder, which they must share."""

import collections
import os
import shutil
import tempfile

import numpy as np

import mpibridge as mb
from mpibridge._base import cache


def run(args):
    layout = mb.pencil((args.sizes or [96])[:1] * 3)
    group, compiled, code = layout._group, [], cache.code
    folder = group.allgather(group.rank or os.path.abspath(tempfile.mkdtemp(dir=".")))[0]
    os.environ["XDG_CACHE_HOME"] = folder

    def counting(name, compile):
        return code(name, lambda: compiled.append(name) or compile())

    cache.code = counting
    u = mb.ones(layout)
    mb.fft.Plan(layout)
    mb.fuse(lambda u: np.roll(u, 1, 0) * 2 + u)(u)
    mb.particles.deposit(layout, mb.random.uniform(mb.slab((3, 10**4), 1), seed=0))
    counts = collections.Counter(name for names in group.allgather(compiled) for name in names)
    if group.rank == 0:
        shutil.rmtree(folder)
        for kind in sorted({name.partition("/")[0] for name in counts}):
            times = [count for name, count in counts.items() if name.startswith(kind)]
            print(
                f"{kind}: {len(times)} entries, compiled {sum(times)} times on {group.size} ranks"
            )
