"""A float64 matrix product on one thread for each rank, beside one-thread NumPy and Heat."""

import threadpoolctl

import mpibridge as mb

from .peers import import_heat
from .timing import medians, show


def compare(n, repeats):
    u, v = (mb.random.normal(mb.slab((n, n)), seed=seed, device="cpu") for seed in (0, 1))
    a, b, comm = u.gather(root=None), v.gather(root=None), u.layout.comm
    mb.testing.assert_allclose(u @ v, a @ b, atol=1e-10)
    ways = {"mpibridge": lambda: u @ v, "NumPy on one rank": lambda: comm.rank or a @ b}
    if heat := import_heat():
        for split in (0, 1):
            x, y = heat.array(a, split=0), heat.array(b, split=split)
            ways[f"Heat, rows @ {('rows', 'columns')[split]}"] = lambda x=x, y=y: x @ y
    mb.print(f"float64 {n} x {n}, both split by rows, {comm.size} ranks")
    show(medians({name: (lambda: None, way) for name, way in ways.items()}, comm, repeats))


def run(args):
    with threadpoolctl.threadpool_limits(1):
        for n in args.sizes or [4096]:
            compare(n, args.repeats)
