"""A periodic halo of width 1 around slabs, beside an exchange written with plain mpi4py."""

import numpy as np

import mpibridge as mb

from .timing import medians, package_in, show

TIMES = 20


def by_hand(a, comm):
    up, down = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    a[1:-1, 1:-1, 0], a[1:-1, 1:-1, -1] = a[1:-1, 1:-1, -2], a[1:-1, 1:-1, 1]
    a[1:-1, 0], a[1:-1, -1] = a[1:-1, -2], a[1:-1, 1]
    requests = [comm.Irecv(a[0], down, 0), comm.Irecv(a[-1], up, 1)]
    requests += [comm.Isend(a[-2], up, 0), comm.Isend(a[1], down, 1)]
    requests[0].Waitall(requests)


def run(args):
    for n in args.sizes or [256]:
        u = mb.zeros(mb.slab((n, n, n)), halo=1, device="cpu")
        u[...] = mb.random.normal(u.layout, seed=0, device="cpu")
        theirs, comm = u.padded.copy(), u.layout.comm
        u.exchange_halo()
        by_hand(theirs, comm)
        if not np.array_equal(u.padded, theirs):
            raise SystemExit("The two exchanges disagree.")
        ways = {
            "mpibridge": u.exchange_halo,
            "by hand": lambda u=u: by_hand(u.padded, u.layout.comm),
        }
        if args.against:
            other = package_in(args.against)
            ways[str(args.against)] = other.ones(other.slab(u.shape), halo=1).exchange_halo
        runs = {
            name: (lambda: None, lambda way=way: [way() for _ in range(TIMES)])
            for name, way in ways.items()
        }
        mb.print(f"{TIMES} exchanges around float64 {u.shape}, {comm.size} ranks")
        show(medians(runs, comm, args.repeats))
