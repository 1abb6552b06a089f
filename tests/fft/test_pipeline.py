"""The native CPU engine at sizes that have rounds and timed methods, and its memory and threads."""

import gc
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
import scipy.fft
from support import (
    ROOT,
    draw_layout,
    draw_shape,
    every_backend,
    output_of,
    refused,
    same,
    sample,
    spread,
    treat_as_large,
    world,
)

import mpibridge as mb
from mpibridge._runtime import _cores
from mpibridge.fft import _fftw, _pipeline, _tiles, _tuning
from mpibridge.fft._sides import Piece, Side
from mpibridge.fft._transform import Work

pytestmark = [every_backend, pytest.mark.backends("cpu")]


def check(plan, a, axes=None):
    spectrum = (scipy.fft.fftn if a.dtype.kind == "c" else scipy.fft.rfftn)(a, axes=axes)
    u, uh = spread(a, plan.layout), spread(spectrum, plan.spectral_layout)
    u.local.flags.writeable = uh.local.flags.writeable = False
    same(plan.forward(u), spectrum)
    same(plan.inverse(uh), a)
    same(u, a, 0)
    same(uh, spectrum, 0)


def work_space(split, shape, dtype):
    """The peak of all that a plan and its calls allocate, in the largest local spectra."""
    u = mb.zeros(split(shape), dtype)
    uh = mb.fft.Plan(u.layout, dtype, effort="estimate").forward(u)
    tracemalloc.start()
    plan = mb.fft.Plan(u.layout, dtype, effort="estimate")
    plan.inverse(plan.forward(u, out=uh), out=u)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / (np.prod(uh.layout._partition.largest) * uh.dtype.itemsize)


def only(monkeypatch, **options):
    """Make every stage use one kind of method, where it can."""

    def methods(tiling):
        real = tiling.source.dtype != tiling.sink.dtype and len(tiling.work.fourier) > 1
        direct = options.get("direct") and (tiling.reads or tiling.writes)
        return [_fftw.Method(2000, bool(direct), paired=options.get("paired", False) and real)]

    monkeypatch.setattr(_tuning, "methods", methods)


@pytest.mark.ranks(2)
@pytest.mark.parametrize(("shape", "dtype"), [((131, 96, 101), "f8"), ((1500, 750), "c8")])
def test_a_timed_plan_in_rounds_equals_scipy(monkeypatch, shape, dtype):
    monkeypatch.setitem(_fftw.EFFORTS, "measure", ("FFTW_MEASURE", 0.02))
    monkeypatch.setitem(_fftw.EFFORTS, "keen", ("FFTW_PATIENT", 0.02))
    plan = mb.fft.Plan(mb.slab(shape), dtype)
    assert len(plan._engine._steps[True][0].rounds) > 2
    check(plan, sample(shape, dtype))


@pytest.mark.ranks(1, 3)
@pytest.mark.parametrize("shape", [(3, 5, 17), (4, 6, 34), (2, 1, 19), (3, 2, 2), (3, 3, 1)])
def test_real_lines_in_pairs(monkeypatch, shape):
    only(monkeypatch, paired=True)
    plan = mb.fft.Plan(mb.slab(shape), effort="estimate")
    check(plan, sample(shape))
    z = sample(plan.spectral_layout.shape, complex)  # With what a real array cannot have.
    same(plan.inverse(spread(z, plan.spectral_layout)), scipy.fft.irfftn(z, shape))


def test_a_padded_remainder_fits_into_the_scratch():
    whole, regions = ((0, 40), (0, 33)), [((0, 40), (0, 16)), ((0, 40), (16, 33))]
    side = Side((40, 33), np.dtype(complex), [Piece(whole, "stored", 0, (40, 33), whole)])
    tiling = _tiles.Tiling(side, side, regions, Work((0,), {}, True, 1, False, "estimate", {}))
    assert tiling.tile(_fftw.Method(2**16)) == (40, 17)
    assert tiling.scratch_bytes(_fftw.Method(2**16)) == 40 * (16 + 4) * 16


@pytest.mark.ranks(1)
def test_lines_that_are_transformed_apart_are_never_paired():
    a = sample((600, 127))
    a[0] = np.nan
    plan = mb.fft.Plan(mb.slab(a.shape), axes=[1])
    assert not any(m.paired for m in _tuning.methods(plan._engine._tilings[True][0]))
    same(plan.forward(spread(a))[1:], scipy.fft.rfft(a[1:]))


@pytest.mark.ranks(1, 2)
def test_blocks_that_fftw_cannot_reach_are_copied(monkeypatch):
    only(monkeypatch, direct=True)
    a = sample((6, 8, 10))
    plan, spectrum = mb.fft.Plan(mb.slab(a.shape), effort="estimate"), scipy.fft.rfftn(a)
    block = a[plan.layout.slices]

    def misaligned():
        return np.empty(block.size + 1)[1:].reshape(block.shape)

    padded = mb.empty(plan.layout, halo=1).local
    for memory in (misaligned(), padded, np.empty_like(block, order="F"), np.empty_like(block)):
        memory[...] = block
        u = mb.DistArray(memory, plan.layout)
        uh = plan.forward(u)
        same(uh, spectrum)
        memory[...] = 0
        same(plan.inverse(uh, out=u), a)


@pytest.mark.ranks(1)
def test_other_data_at_a_known_address(monkeypatch):
    only(monkeypatch, direct=True)
    layout, memory = mb.slab((7, 6, 4)), np.empty((7, 6, 4))
    out = mb.empty(mb.slab((7, 6, 3), 1), complex)
    for seed, dtype in enumerate(["f8", "i8", "f8"]):
        block = memory.view(dtype)
        block[...] = sample(memory.shape, dtype, seed)
        same(mb.fft.rfftn(mb.DistArray(block, layout), out=out), scipy.fft.rfftn(block))


@pytest.mark.ranks(2)
def test_a_plan_keeps_no_block_alive_and_few_programs(monkeypatch):
    only(monkeypatch, direct=True)
    plan = mb.fft.Plan(mb.slab((8, 8, 8)), effort="estimate")
    fields = [mb.ones(plan.layout) for _ in range(2 * _pipeline.CACHED_PROGRAMS)]
    spectra = [plan.forward(u) for u in fields]
    blocks = [weakref.ref(u.local) for u in fields] + [weakref.ref(u.local.base) for u in spectra]
    del fields, spectra
    gc.collect()
    assert not any(block() is not None for block in blocks)
    assert len(plan._engine._programs) == _pipeline.CACHED_PROGRAMS
    monkeypatch.setattr(_pipeline, "MOST_CALLS", 3)  # A longer one is made as it runs.
    check(mb.fft.Plan(plan.layout, effort="estimate"), sample((8, 8, 8)))


@pytest.mark.ranks(1, 2, 4)
@pytest.mark.parametrize(
    ("split", "shape", "dtype"),
    [
        (mb.slab, (192, 192, 192), float),
        (mb.pencil, (192, 192, 192), float),
        (mb.pencil, (150, 160, 170), complex),
        (mb.slab, (3000, 3000), float),
        (lambda shape: mb.slab(shape, 1), (160, 160, 160), complex),
        (lambda shape: mb.slab(shape, 2), (192, 192, 192), float),
        (mb.slab, (12, 1000, 1000), float),
    ],
    ids=["slab", "pencil", "complex", "matrix", "axis1", "axis2", "thin"],
)
def test_work_space_is_within_five_quarters_of_the_local_spectrum(split, shape, dtype):
    assert 0.5 < work_space(split, shape, dtype) <= 1.25


@pytest.mark.ranks(6)
@pytest.mark.parametrize("split", [mb.slab, mb.pencil])
def test_work_space_with_uneven_blocks(split):
    assert 0.5 < work_space(split, (256, 256, 256), float) <= 1.25


@pytest.mark.ranks(1, 2)
def test_workers_share_the_tiles(monkeypatch):
    treat_as_large(monkeypatch)
    perform, threads = _tiles.perform, set()
    monkeypatch.setattr(
        _tiles, "perform", lambda calls: (threads.add(threading.get_ident()), perform(calls))
    )
    rng = np.random.default_rng(3)
    for seed in range(12):
        a = sample([3 * n for n in draw_shape(rng, least_ndim=2)[:3]], "fD"[seed % 2], seed)
        layout = draw_layout(rng, a.shape)
        check(mb.fft.Plan(layout, a.dtype, effort="estimate", workers=3), a)
    assert len(threads) > 1


@pytest.mark.backends("cpu", "staged")
@pytest.mark.ranks(2)
def test_workers_is_scipys_argument(monkeypatch):
    a = sample((6, 5, 4))
    u = spread(a)
    same(mb.fft.rfftn(u, None, None, None, False, 2), scipy.fft.rfftn(a))
    same(mb.fft.dctn(u, workers=-1), scipy.fft.dctn(a))
    monkeypatch.setattr(_cores, "cores_per_rank", lambda: 4.5)
    assert mb.fft.Plan(u.layout, workers=-2, effort="estimate")._transform.workers == 3
    for kind, match, options in [
        (ValueError, "workers is 0", {"workers": 0}),
        (ValueError, "-1 to -4", {"workers": -5}),
        (TypeError, "whole number", {"workers": 1.5}),
        (ValueError, "PencilFFTs runs one thread", {"workers": 2, "engine": "julia"}),
    ]:
        with refused(kind, match):
            mb.fft.fftn(u, **(options if world().rank else {}))


def test_one_of_4096_ranks_plans_without_mpi():
    code = f"""
import sys
sys.path.insert(0, {str(ROOT / "scripts")!r})
from benchmarks.planning import plan_alone
for grid in (64, 64), (4096,):
    engine = plan_alone((8192,) * 3, grid, 2000)
    sends = [send for step in engine._steps[True] for r in step.rounds for send in r.sends]
    print(len({{peer for peer, _ in sends}}))
print("mpi4py.MPI" in sys.modules)
"""
    assert output_of(0, "-c", code).split() == ["126", "4095", "False"]
