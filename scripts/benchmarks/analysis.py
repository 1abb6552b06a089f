"""NumPy's functions on a distributed cube, beside NumPy on the whole of it, and beside Heat."""

import tracemalloc

import numpy as np

import mpibridge as mb

from .peers import import_heat
from .timing import medians, package_in, show

CALLS = {
    "roll along the split axis": lambda xp, u: xp.roll(u, 5, 0),
    "roll along all axes": lambda xp, u: xp.roll(u, (5, 6, 7), (0, 1, 2)),
    "pad": lambda xp, u: xp.pad(u, ((2, 2),) * 3),
    "histogram": lambda xp, u: xp.histogram(u, 100),
    "percentile": lambda xp, u: xp.percentile(u, [5, 50, 95]),
    "sort along the last axis": lambda xp, u: xp.sort(u, axis=2),
    "sort along the split axis": lambda xp, u: xp.sort(u, axis=0),
    "sort of all values": lambda xp, u: xp.sort(u.reshape(-1), axis=0),
}
"""Each takes NumPy or Heat, and an array."""

SLOW_IN_HEAT = {"percentile", "sort along the split axis", "sort of all values"}
"""At 256³ each takes Heat minutes, so it is timed only up to 64³."""


def blocks_taken(call, u):
    """The peak of what a call allocates on any rank, its result included."""
    tracemalloc.start()
    call(np, u)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return max(u.layout.comm.allgather(peak / u.local.nbytes))


def check(ours, expected):
    if isinstance(ours, mb.DistArray):
        mb.testing.assert_allclose(ours, expected, rtol=0)
    else:
        np.testing.assert_equal(ours, expected)


def compare(call, u, heat, args):
    whole, comm = u.gather(root=None), u.layout.comm
    check(call(np, u), call(np, whole))
    ways = {
        "mpibridge": lambda: call(np, u),
        "NumPy on one rank": lambda: comm.rank or call(np, whole),
    }
    if heat:
        theirs = heat.array(whole, split=0)
        ways["Heat"] = lambda: call(heat, theirs)
    if args.against:
        other = package_in(args.against)
        others = other.scatter(whole, other.slab(u.shape), device="cpu")
        ways[str(args.against)] = lambda: call(np, others)
    show(medians({name: (lambda: None, way) for name, way in ways.items()}, comm, args.repeats))
    drawn, equal = (blocks_taken(call, values) for values in (u, np.ones_like(u)))
    mb.print(f"  memory: {drawn:.2f} blocks, and {equal:.2f} if all values are equal")


def compare_reshape(u, repeats):
    """Both calls send half of a block. The blocks of axis 1 fit no shape with fewer axes."""
    n, comm = len(u), u.layout.comm
    across = u.redistribute(mb.slab(u.shape, axis=1))
    fits = np.shares_memory(u.reshape(n * n, n).local, u.local)
    mb.print(f"reshape where the blocks fit gives {'a view' if fits else 'a COPY'}")
    check(across.reshape(n * n, n), u.gather(root=None).reshape(n * n, n))
    ways = {
        "reshape": lambda: across.reshape(n * n, n),
        "redistribute": lambda: across.redistribute(u.layout),
    }
    mb.print("reshape where they do not")
    show(medians({name: (lambda: None, way) for name, way in ways.items()}, comm, repeats))
    mb.print(f"  memory: {blocks_taken(lambda _, v: v.reshape(n * n, n), across):.2f} blocks")


def run(args):
    heat = import_heat()
    for n in args.sizes or [64, 256]:
        u = mb.random.normal(mb.slab((n, n, n)), seed=0, device="cpu")
        for title, call in CALLS.items():
            mb.print(f"{title}, float64 {n}³, {u.layout.comm.size} ranks")
            compare(call, u, None if title in SLOW_IN_HEAT and n > 64 else heat, args)
        compare_reshape(u, args.repeats)
