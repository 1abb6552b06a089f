"""The native CPU engine at sizes that have rounds and generated code, its memory and threads."""

import gc
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
import scipy.fft
from support import (
    draw_layout,
    draw_shape,
    every_backend,
    refused,
    same,
    sample,
    spread,
    treat_as_large,
    world,
)

import mpibridge as mb
from mpibridge._base import cores
from mpibridge.fft._engines import native
from mpibridge.fft._kernels import reference

pytestmark = [every_backend, pytest.mark.backends("cpu")]


def check(plan, a, axes=None):
    spectrum = (scipy.fft.fftn if a.dtype.kind == "c" else scipy.fft.rfftn)(a, axes=axes)
    u, uh = spread(a, plan.layout), spread(spectrum, plan.spectral_layout)
    u.local.flags.writeable = uh.local.flags.writeable = False
    same(plan.forward(u), spectrum)
    same(plan.inverse(uh), a)
    same(u, a, 0)
    same(uh, spectrum, 0)


def work_space(monkeypatch, split, shape, dtype):
    """The peak of all that a plan and its calls allocate, in the largest local spectra."""
    monkeypatch.setenv("MPIBRIDGE_TRANSPORT", "mpi")  # It needs the most, and tracemalloc sees it.
    u = mb.zeros(split(shape), dtype)
    uh = mb.fft.Plan(u.layout, dtype).forward(u)
    tracemalloc.start()
    plan = mb.fft.Plan(u.layout, dtype)
    plan.inverse(plan.forward(u, out=uh), out=u)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / (np.prod(uh.layout._partition.largest) * uh.dtype.itemsize)


@pytest.mark.sweep
@pytest.mark.ranks(2)
@pytest.mark.parametrize(("shape", "dtype"), [((131, 96, 101), "f8"), ((1500, 750), "c8")])
def test_a_large_plan_in_rounds_equals_scipy(monkeypatch, shape, dtype):
    monkeypatch.setenv("MPIBRIDGE_TRANSPORT", "mpi")
    plan = mb.fft.Plan(mb.slab(shape), dtype)
    assert "rounds. Kernel: generated" in plan.explain()
    check(plan, sample(shape, dtype))


@pytest.mark.ranks(1, 3)
@pytest.mark.parametrize("shape", [(3, 5, 17), (2, 1, 19), (3, 2, 2), (40, 40, 40), (40, 40, 45)])
def test_what_no_real_array_can_have_is_ignored(shape):
    plan = mb.fft.Plan(mb.slab(shape))
    z = sample(plan.spectral_layout.shape, complex)
    same(plan.inverse(spread(z, plan.spectral_layout)), scipy.fft.irfftn(z, shape))


@pytest.mark.ranks(2)
def test_explain_gives_each_choice_with_its_reason():
    text = mb.fft.Plan(mb.slab((40, 40, 45)), effort="patient").explain()
    for part in (
        "Stage 1: rfft of 45 points on axis 2, fft of 40 points on axis 1. Kernel: generated for",
        "Transpose from slabs on axis 0 to slabs on axis 1.",
        "Transport: shared, because this node has 2 of the 2 ranks.",
        "in a window that the node's ranks share",
        "Effort: 'patient' searched for nothing.",
    ):
        assert part in text
    text = mb.fft.Plan(mb.slab((2, 2**15))).explain()
    assert "on numpy.fft, because the lines are few and long" in text


@pytest.mark.ranks(1)
def test_other_data_at_a_known_address():
    layout, memory = mb.slab((7, 6, 4)), np.empty((7, 6, 4))
    out = mb.empty(mb.slab((7, 6, 3), 1), complex)
    for seed, dtype in enumerate(["f8", "i8", "f8"]):
        block = memory.view(dtype)
        block[...] = sample(memory.shape, dtype, seed)
        same(mb.fft.rfftn(mb.DistArray(block, layout), out=out), scipy.fft.rfftn(block))


@pytest.mark.ranks(2)
def test_a_plan_keeps_no_block_alive_and_few_programs():
    plan = mb.fft.Plan(mb.slab((8, 8, 8)))
    halos = [(0, 0, width) for width in range(9)] + [(0, width, 0) for width in range(9)]
    fields = [mb.ones(plan.layout, halo=halo) for halo in halos]
    spectra = [plan.forward(u) for u in fields]
    blocks = [weakref.ref(u.local) for u in fields] + [weakref.ref(u.local.base) for u in spectra]
    del fields, spectra
    gc.collect()
    assert not any(block() is not None for block in blocks)
    assert len(plan._runner.engine._programs) == native.CACHED_PROGRAMS
    check(plan, sample((8, 8, 8)))


@pytest.mark.sweep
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
def test_work_space_is_within_five_quarters_of_the_local_spectrum(monkeypatch, split, shape, dtype):
    assert 0.5 < work_space(monkeypatch, split, shape, dtype) <= 1.25


@pytest.mark.sweep
@pytest.mark.ranks(6)
@pytest.mark.parametrize("split", [mb.slab, mb.pencil])
def test_work_space_with_uneven_blocks(monkeypatch, split):
    assert 0.5 < work_space(monkeypatch, split, (256, 256, 256), float) <= 1.25


@pytest.mark.ranks(1, 2)
def test_workers_share_the_tiles(monkeypatch):
    treat_as_large(monkeypatch)
    transform, threads = reference._Round._transform, set()

    def noting(*arguments):
        threads.add(threading.get_ident())
        transform(*arguments)

    monkeypatch.setattr(reference._Round, "_transform", noting)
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
    monkeypatch.setattr(cores, "cores_per_rank", lambda: 4.5)
    assert mb.fft.Plan(u.layout, workers=-2)._transform.workers == 3
    for kind, match, options in [
        (ValueError, "workers is 0", {"workers": 0}),
        (ValueError, "-1 to -4", {"workers": -5}),
        (TypeError, "whole number", {"workers": 1.5}),
        (ValueError, "PencilFFTs runs one thread", {"workers": 2, "engine": "julia"}),
    ]:
        with refused(kind, match):
            mb.fft.fftn(u, **(options if world().rank else {}))


@pytest.mark.ranks(1, 2)
@pytest.mark.parametrize("effort", ["estimate", "measure", "patient", "exhaustive"])
def test_a_small_plan_compiles_unless_it_is_to_estimate(effort):
    plan = mb.fft.Plan(mb.slab((8, 8, 8)), effort=effort)
    assert ("generated for" in plan.explain()) == (effort != "estimate")
    assert ("Transport: shared" in plan.explain()) == (effort != "estimate" and world().size > 1)
    check(plan, sample((8, 8, 8)))
