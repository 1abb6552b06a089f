"""A forward and inverse transform, beside FFTW's own MPI transform, mpi4py-fft and PencilFFTs."""

import math
import tracemalloc

import numpy as np
import scipy.fft

import mpibridge as mb

from . import peers, processor
from .floor import floor
from .timing import finished, medians, package_in, show


def by_scipy(whole, args):
    """The spectrum of the whole array, and the array that this is the spectrum of."""
    axes = [axis for axis in range(whole.ndim) if axis != args.cosine]
    real = whole.dtype.kind == "f"
    spectrum = whole if args.cosine is None else scipy.fft.dct(whole, axis=args.cosine)
    spectrum = (scipy.fft.rfftn if real else scipy.fft.fftn)(spectrum, axes=axes)
    if not args.dealias:
        return spectrum, whole
    for n, k in zip(whole.shape, np.indices(spectrum.shape, sparse=True), strict=True):
        spectrum *= np.minimum(k, n - k) < n / 3
    return spectrum, (scipy.fft.irfftn if real else scipy.fft.ifftn)(spectrum, whole.shape)


def check(plan, u, args):
    whole = u.gather()
    spectrum, back = (None, None) if whole is None else by_scipy(whole, args)
    uh = mb.scatter(spectrum, plan.spectral_layout, device=u.device)
    back = mb.scatter(back, plan.layout, device=u.device)
    for name, got, want in (("forward", plan.forward(u), uh), ("inverse", plan.inverse(uh), back)):
        error = abs(got - want).max() / abs(want).max()
        if not error < 450 * np.finfo(u.dtype).eps:
            raise SystemExit(f"The {name} transform is wrong: its relative error is {error:.1e}.")


def plan_by(package, shape, args, workers):
    layout = (
        package.pencil(shape, grid=args.grid) if args.grid else getattr(package, args.layout)(shape)
    )
    kinds = ["dct2" if axis == args.cosine else "fft" for axis in range(len(shape))]
    options = {"kinds": kinds, "dealias": "2/3" if args.dealias else None, "workers": workers}
    return package.fft.Plan(layout, args.dtype, device=args.device, engine=args.engine, **options)


def pair_by(package, plan, field):
    """What is not timed, and what is."""
    u = package.DistArray(field.local.copy(), plan.layout)
    uh = plan.forward(u)

    def refill():
        u.local[...] = field.local
        finished(u)

    return refill, lambda: finished(plan.inverse(plan.forward(u, out=uh), out=u))


def work_space(u, uh, args):
    """The most memory that a plan and its calls take on any rank, in local spectra."""
    tracemalloc.start()
    plan = plan_by(mb, u.shape, args, args.workers)
    plan.inverse(plan.forward(u, out=uh), out=u)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    if "Transport: shared" in plan.explain():  # tracemalloc cannot see a window.
        peak += plan._runner.engine._work_bytes
    return max(u.layout.comm.allgather(peak / uh.local.nbytes if uh.local.size else 0))


def compare(shape, args):
    plan = plan_by(mb, shape, args, args.workers)
    u = mb.random.normal(plan.layout, seed=0, dtype=args.dtype, device=args.device)
    check(plan, u, args)
    uh, comm, grid = plan.forward(u), plan.layout.comm, plan.layout._partition.grid
    runs = {"mpibridge": pair_by(mb, plan, u)}
    if args.workers:
        runs["mpibridge, one thread"] = pair_by(mb, plan_by(mb, shape, args, None), u)
    for name in args.peers:
        runs |= peers.PEERS[name](peers.Case(shape, args.dtype, grid, comm, args.cosine))
    if args.against:
        other = package_in(args.against)
        runs["other"] = pair_by(other, plan_by(other, shape, args, args.workers), u)
    if u.device == "cpu":
        runs["floor"] = floor(u, uh)
    mb.print(f"{args.dtype} {shape} on the {u.device}, {comm.size} ranks as {grid}")
    times = medians(runs, comm, args.repeats)
    ours, least, others = times["mpibridge"], times.pop("floor", None), times.pop("other", None)
    show(times)
    if others:
        mb.print(f"  lead over the mpibridge in {args.against}: {others / ours:.2f}")
    if least:
        mb.print(f"  ours over the floor: {ours / least:.2f}")
    mb.print(f"  time per N log2 N: {ours / (u.size * math.log2(u.size)) * 1e12:.0f} ps")
    if u.device == "cpu" and args.engine != "julia" and u.ndim > 1:
        mb.print(f"  work space: {work_space(u, uh, args):.2f} local spectra")


def run(args):
    if args.avx2 and args.against:
        processor.hold_to_avx2(package_in(args.against))
    mb.print(processor.describe(mb))
    if "fftw-mpi" in args.peers:
        mb.print(f"FFTW: {peers.fftw_build(args.dtype, args.avx2)}.")
    if args.avx2 and "pencilffts" in args.peers:
        raise SystemExit("Julia's FFTW cannot be held to AVX2. Leave pencilffts out of --peers.")
    for shape in [args.shape] if args.shape else [(n, n, n) for n in args.sizes or [128, 256]]:
        compare(tuple(shape), args)
