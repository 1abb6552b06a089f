"""A step of the Taylor-Green solver, beside solvers on mpi4py-fft and plain arrays."""

import functools

import numpy as np
import taylor_green

import mpibridge as mb

from . import peers
from .solvers import CompiledFlow, Flow
from .timing import finished, medians, package_in, show

DT = 0.01


class Dealiased:
    """What the solver needs of a plan, from one of mpi4py-fft's, with no needless pass."""

    def __init__(self, fft, n):
        self.fft = fft
        modes = (np.fft.fftfreq(n, 1 / n),) * 2 + (np.fft.rfftfreq(n, 1 / n),)
        self.k = np.ix_(*(k[mine] for k, mine in zip(modes, fft.local_slice(), strict=True)))
        kx, ky, kz = (abs(k) < n / 3 for k in self.k)
        self.filter = (kx & ky & kz) / n**3  # It scales too.

    def wavenumbers(self):
        return self.k

    def forward(self, u, out=None):
        return np.multiply(self.fft.forward(u, normalize=False), self.filter, out=out)

    def inverse(self, uh, out=None):
        return np.positive(self.fft.backward(uh), out=out)  # The next call overwrites its buffer.


def on_mpi4py_fft(layout, start, expected):
    runs, grid = {}, layout._partition.grid
    for name, fft in peers.mpi4py_plans(layout.shape, float, grid, layout.comm).items():
        plan, mine = Dealiased(fft, layout.shape[0]), fft.local_slice(False)
        uh, vh = (np.stack([plan.forward(f[mine]) for f in start]) for _ in range(2))
        for kind, flow, wh in (("NumPy", Flow(plan), uh), ("numba", CompiledFlow(plan, vh), vh)):
            runs[f"{name}, {kind}"] = step = functools.partial(flow.step, wh, DT)
            step()
            np.testing.assert_allclose(plan.inverse(wh[2]), expected[mine], atol=1e-13)
    return runs


def on_other(args, shape, start, expected):
    """The solver in NumPy's terms, on another checkout of mpibridge."""
    package = package_in(args.against)
    layout = getattr(package, args.layout)(shape)
    plan = package.fft.Plan(layout, dealias="2/3", device="cpu")
    uh = np.stack([plan.forward(package.scatter(f, layout, device="cpu")) for f in start])
    step = functools.partial(Flow(plan).step, uh, DT)
    step()
    np.testing.assert_allclose(plan.inverse(uh[2]).gather(None), expected, atol=1e-13)
    return {f"{args.against}, NumPy": step}


def run(args):
    for n in args.sizes or [128]:
        layout = getattr(mb, args.layout)((n, n, n))
        plan = mb.fft.Plan(layout, dealias="2/3", device=args.device, engine=args.engine)
        start = taylor_green.vortex(layout, args.device)
        step = taylor_green.stepper(plan, uh := plan.forward(start))
        step(DT)
        start, expected = start.gather(None), plan.inverse(uh[2]).gather(None)
        runs = {"mpibridge": lambda step=step, uh=uh: (step(DT), finished(uh))}
        if "mpi4py-fft" in args.peers:
            runs |= on_mpi4py_fft(layout, start, expected)
        if args.against:
            runs |= on_other(args, layout.shape, start, expected)
        mb.print(f"a step at {layout.shape}, {layout.comm.size} ranks")
        pairs = {name: (lambda: None, run) for name, run in runs.items()}
        show(medians(pairs, layout.comm, args.repeats))
