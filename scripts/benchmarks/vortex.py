"""A step of the Taylor-Green solver, beside the same solver on mpi4py-fft and plain arrays."""

import numpy as np
import taylor_green

import mpibridge as mb

from . import peers
from .timing import finished, medians, show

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

    def inverse(self, uh):
        return self.fft.backward(uh).copy()  # The next call would overwrite its buffer.


def run(args):
    for n in args.sizes or [128]:
        layout = getattr(mb, args.layout)((n, n, n))
        plan = mb.fft.Plan(layout, dealias="2/3", device=args.device, engine=args.engine)
        start = taylor_green.vortex(layout, args.device)
        flow, uh = taylor_green.Flow(plan), np.stack([plan.forward(f) for f in start])
        flow.step(uh, DT)
        expected = plan.inverse(uh[2]).gather(None)
        runs = {"mpibridge": (lambda: None, lambda f=flow, uh=uh: (f.step(uh, DT), finished(uh)))}
        if "mpi4py-fft" in args.peers:
            grid, start = layout._partition.grid, [f.gather(None) for f in start]
            for name, fft in peers.mpi4py_plans(layout.shape, float, grid, layout.comm).items():
                flow, mine = taylor_green.Flow(Dealiased(fft, n)), fft.local_slice(False)
                vh = np.stack([flow.plan.forward(f[mine]) for f in start])
                flow.step(vh, DT)
                np.testing.assert_allclose(flow.plan.inverse(vh[2]), expected[mine], atol=1e-13)
                runs[name] = (lambda: None, lambda flow=flow, vh=vh: flow.step(vh, DT))
        mb.print(f"a step at {layout.shape}, {layout.comm.size} ranks")
        show(medians(runs, layout.comm, args.repeats))
