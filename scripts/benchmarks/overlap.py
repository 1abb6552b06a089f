"""How much sending hides behind computing. Run it on two nodes, with one rank on each."""

import functools
from unittest import mock

import numpy as np

import mpibridge as mb
from mpibridge._transport import Transfer

from . import peers
from .timing import medians


def nothing(*_):
    pass


def without_messages(step):
    with mock.patch.multiple(Transfer, start=lambda self: self, finish=nothing):
        step()


def compare(name, step, sent_bytes, comm, others, repeats):
    """Time a step, the same without its messages, and as many bytes with no computing."""
    outgoing, incoming, peer = np.ones(sent_bytes, "u1"), np.ones(sent_bytes, "u1"), 1 - comm.rank
    runs = {
        "computing alone": (nothing, functools.partial(without_messages, step)),
        "sending alone": (nothing, lambda: comm.Sendrecv(outgoing, peer, 0, incoming, peer)),
        "mpibridge": (nothing, step),
    }
    times = medians(runs | others, comm, repeats)
    longer = max(times["computing alone"], times["sending alone"])
    mb.print(f"{name}, with {sent_bytes / 2**20:.1f} MiB from each rank")
    for run, seconds in times.items():
        mb.print(f"  {run:28}{seconds * 1e3:9.1f} ms{seconds / longer:7.2f} times the longer")


def transform_pair(n, args):
    plan = mb.fft.Plan(mb.slab((n, n, n)))
    u, comm = mb.ones(plan.layout), plan.layout.comm
    uh, v = plan.forward(u), u.copy()
    case, others = peers.Case(u.shape, u.dtype, (2,), comm), {}
    for name in args.peers:
        others |= peers.PEERS[name](case)

    def pair():
        plan.inverse(plan.forward(u, out=uh), out=v)

    compare(f"A transform pair at {n}³", pair, uh.nbytes // 2, comm, others, args.repeats)


@mb.fuse
def wave(before, u):
    neighbours = sum(np.roll(u, shift, axis) for axis in range(3) for shift in (1, -1))
    before[...] = 2 * u - before + 0.1 * (neighbours - 6 * u)


def stencil_step(shape, args):
    before, u = (mb.ones(mb.slab(shape)) for _ in range(2))
    step, planes = functools.partial(wave, before, u), 2 * u.nbytes // len(u)
    compare(f"A fused 7-point step at {shape}", step, planes, u.layout.comm, {}, args.repeats)


def run(args):
    if mb.slab(1)._group.nodes != (0, 1):
        raise SystemExit(__doc__)
    for n in args.sizes or [192]:
        transform_pair(n, args)
        stencil_step(tuple(args.shape or (n, n, n)), args)
