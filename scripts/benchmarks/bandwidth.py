"""A fused stencil beside a plain copy, which moves the same bytes, on either device."""

import numpy as np

import mpibridge as mb

from .timing import finished, medians, show


@mb.fuse
def laplacian(u, out):
    out[...] = sum(np.roll(u, 1, axis) + np.roll(u, -1, axis) for axis in range(3)) - 6 * u


def compare(n, device, repeats):
    u = mb.random.uniform(mb.slab((n, n, n)), seed=0, device=device)
    out, comm = np.empty_like(u), u.layout.comm
    steps = {
        "a 7-point stencil": lambda: (laplacian(u, out), finished(out)),
        "a plain copy": lambda: (u.xp.copyto(out.local, u.local), finished(out)),
    }
    times = medians({name: (lambda: None, step) for name, step in steps.items()}, comm, repeats)
    mb.print(f"float64 {u.shape}, {comm.size} ranks on the {u.device.upper()}")
    show(times)
    stencil, copy = (2 * u.nbytes / seconds / 1e9 for seconds in times.values())
    mb.print(f"  {stencil:.1f} GB/s, {stencil / copy:.0%} of the copy's bandwidth", flush=True)


def run(args):
    for n in args.sizes or [256]:
        compare(n, args.device, args.repeats)
