import concurrent.futures
import gc

import numpy as np
import pytest
import scipy.fft
from support import draw_layout, every_backend, refused, same, sample, spread, world

import mpibridge as mb
from mpibridge import _runtime
from mpibridge._cli import harness
from mpibridge.fft._functions.common import CACHED_PLANS
from mpibridge.julia import call

pytestmark = pytest.mark.usefixtures("functions")


@pytest.mark.ranks(1, 2, 3, 4, timeout=400)
@pytest.mark.parametrize("name", harness.CHECKS)
def test_the_harness(name):
    harness.CHECKS[name](world(), "cpu")


@pytest.mark.ranks(1, 4)
def test_arrays_cross_without_a_copy():
    a = sample((5, 3, 4))
    u = spread(a, mb.pencil(a.shape))
    assert call("scale!", u, 2) is None
    same(u, 2 * a)
    assert call("total", u) == pytest.approx(2 * a.sum())
    v = call("add", u, u + 1)
    assert v.layout._is(u.layout)
    assert v.local.flags.c_contiguous
    same(v, 4 * a + 1)
    assert np.shares_memory(call("identity", u).local, u.local)
    call("scale!", u[..., ::2], 0)
    a[..., ::2] = 0
    same(u, 2 * a)


@pytest.mark.ranks(2)
def test_each_side_keeps_the_others_memory_alive():
    call("keep", mb.ones(mb.slab((2000, 500))))
    theirs, plain = call("julias_own", world())
    gc.collect()
    call("collect_garbage")
    litter = np.full((1000, 500), 7.0)
    assert call("kept_sum") == litter.size
    same(theirs, np.tensordot([1000, 100, 10, 1], np.indices((4, 6, 5, 2)), 1).astype("f4"))
    assert theirs.layout == mb.slab((4, 6, 5, 2), 2)
    same(plain, np.array([[1, 2], [3, 4]]))


@pytest.mark.ranks(4)
def test_a_split_communicator():
    half = world().Split(world().rank % 2)
    assert call("ranks", half) == (world().rank // 2, 2)
    a = sample((4, 6, 5))
    same(mb.fft.rfftn(spread(a, mb.slab(a.shape, comm=half)), engine="julia"), np.fft.rfftn(a))
    half.Free()


@pytest.mark.ranks(2, timeout=400)
def test_freed_communicators_do_not_pile_up():
    """With the grids in Julia, these would be more than the 2048 that MPICH has."""
    for _ in range(500):
        comm = world().Dup()
        assert call("unpermuted", mb.ones(mb.pencil((2, 2, 2), comm=comm))).sum() == 8
        comm.Free()


@pytest.mark.ranks(2)
def test_ranks_may_differ_in_the_plans_that_they_have_cached():
    a = sample((4, 6, 5))
    for _ in range(2):
        same(mb.fft.rfftn(spread(a), engine="julia"), np.fft.rfftn(a))
        if world().rank == 0:  # Transforms of its own push the shared plan out of its cache.
            for n in range(2, 3 + CACHED_PLANS):
                mb.fft.rfftn(mb.ones(mb.slab((n, 2), comm=_runtime.mpi().COMM_SELF)))


@pytest.mark.ranks(3)
def test_errors_reach_every_rank():
    with refused(RuntimeError, r"(?s)only on rank 1.*Stacktrace.*functions\.jl"):
        call("fail_on", world(), 1)
    with refused(RuntimeError, "no_such_name"):
        call("no_such_name", world())
    with refused(TypeError, "no type for"):
        call("total", mb.zeros(mb.slab(3), "M8[s]"))
    with refused(FileNotFoundError, "none.jl"):
        mb.julia.include("none.jl")


@pytest.mark.ranks(1, 2, 3, timeout=400)
def test_a_second_thread_is_refused():
    plan = mb.fft.Plan(mb.slab((4, 4)), engine="julia")
    function, state = mb.julia.eval("x -> sum(rand(x))"), call("State", world())
    with concurrent.futures.ThreadPoolExecutor() as pool:
        for future in (
            pool.submit(call, "sqrt", 4),
            pool.submit(plan.forward, mb.ones(plan.layout)),
            pool.submit(mb.julia.eval, "1"),
            pool.submit(function, 10**6),
            pool.submit(getattr, state, "history"),
            pool.submit(repr, state),
        ):
            with pytest.raises(RuntimeError, match="main thread"):
                future.result(timeout=30)


@every_backend
@pytest.mark.backends("staged")
@pytest.mark.ranks(2)
def test_a_gpu_array_goes_as_a_host_copy_and_says_so():
    a = sample((4, 6, 5))
    u = spread(a).to("gpu")
    with pytest.warns(UserWarning, match="host copy.*not CUDA-aware"):
        call("scale!", u, 3)
        v, uh = call("add", u, u), mb.fft.rfftn(u, engine="julia")
    assert (v.device, uh.device) == ("gpu", "gpu")
    same(v, 6 * a)
    same(uh, np.fft.rfftn(3 * a))


@every_backend
@pytest.mark.backends("direct")
@pytest.mark.ranks(2)
def test_cosines_of_a_gpu_array_go_to_fftw_on_the_host():
    a = sample((4, 6))
    with pytest.warns(mb.UsageWarning, match="host copy.*cosine and sine"):
        uh = mb.fft.dctn(spread(a).to("gpu"), engine="julia")
    assert uh.device == "gpu"
    same(uh, scipy.fft.dctn(a))


@every_backend
@pytest.mark.backends("direct")
@pytest.mark.ranks(3)
def test_a_gpu_array_with_an_empty_block_is_transformed_on_the_host():
    a = sample((6, 2))  # The spectrum is split along the short axis.
    with pytest.warns(mb.UsageWarning, match="host copy.*block is empty"):
        uh = mb.fft.fftn(spread(a).to("gpu"), engine="julia")
    same(uh, np.fft.fftn(a))


@pytest.mark.ranks(4, timeout=600)
def test_either_engine_inverts_the_other():
    """Few cases, because each new mix of dimensions and axes makes Julia compile."""
    rng = np.random.default_rng(5)
    for shape, axes in [
        ((5, 4), (1, 0)),
        ((5, 6, 7), (2, 0, 1)),
        ((5, 6, 7), (0, 1)),
        ((3, 2, 9), None),
    ]:
        a = sample(shape)
        for layout in [mb.slab(shape), *(draw_layout(rng, shape) for _ in range(4))]:
            plans = [
                mb.fft.Plan(layout, axes=axes, norm="ortho", engine=e) for e in ("native", "julia")
            ]
            for one, other in (plans, plans[::-1]):
                uh = one.forward(spread(a, layout))
                same(uh, scipy.fft.rfftn(a, axes=axes, norm="ortho"))
                same(other.inverse(uh), a)
