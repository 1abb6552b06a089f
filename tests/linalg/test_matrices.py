import itertools
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import scipy.spatial
from support import draw_layout, every_backend, every_count, refused, same, sample, spread, world

import mpibridge as mb
from mpibridge import _device

pytestmark = every_backend


def forms(a, rng):
    """Plain, split along each axis, and on a drawn layout."""
    layouts = [mb.slab(a.shape, axis) for axis in range(a.ndim)] + [draw_layout(rng, a.shape)]
    return [a, *(spread(a, layout) for layout in layouts)]


@every_count
@pytest.mark.parametrize("sizes", [(9, 2, 7), (2, 11, 3), (3, 1, 8), (4, 0, 2)])
def test_every_pairing(sizes):
    rng, (m, k, n) = np.random.default_rng(sum(sizes)), sizes
    for left, right in [((m, k), (k, n)), ((k,), (k, n)), ((m, k), (k,)), ((k,), (k,))]:
        a, b = sample(left, "f4" if m % 2 else "i8"), sample(right, "c16" if n % 2 else "i8", 1)
        for u, v in list(itertools.product(forms(a, rng), forms(b, rng)))[1:]:
            product = u @ v
            same(product, a @ b)
            if product.ndim == 2:
                assert product.local.flags.c_contiguous
        if product.ndim:
            out = mb.empty(draw_layout(rng, product.shape), product.dtype)
            assert np.matmul(u, v, out=out) is out
            same(out, a @ b)


@every_count
def test_transposes_are_views():
    a = sample((5, 4, 3))
    u = spread(a, mb.pencil(a.shape))
    same(u.T, a.T)
    same(np.transpose(u, (1, 2, 0)).sum(axis=2), a.sum(axis=0))
    same(mb.fft.fftn(u.T), np.fft.fftn(a.T))
    square = spread(a[:4, :, 0])
    square @= square.T
    same(square, a[:4, :, 0] @ a[:4, :, 0].T)
    u.T[0] = a.T[0] = 0
    same(u, a)


@pytest.mark.backends("cpu")
@pytest.mark.ranks(2, 4)
@pytest.mark.parametrize("axes", list(itertools.product((0, 1), repeat=2)))
def test_extra_memory_stays_within_two_blocks(axes):
    u, v = (mb.ones(mb.slab((512, 512), axis)) for axis in axes)
    tracemalloc.start()
    product = u @ v
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - product.local.nbytes <= 2 * u.local.nbytes


def sparse(a):
    block = scipy.sparse.csr_array(a)
    if _device.resolve(None) == "cpu":
        return block
    return _device.cupy("cupyx.scipy.sparse").csr_matrix(block)


@every_count
def test_a_sparse_matrix_with_fewer_columns_than_panels():
    a, x = sample((4, 2)), sample(2)
    for axis in (0, 1):
        layout = mb.slab(a.shape, axis)
        same(mb.DistArray(sparse(a[layout.slices]), layout) @ spread(x), a @ x)


@every_count
def test_a_sparse_block(folder):
    rng = np.random.default_rng(16)
    a = sample((7, 5)) * (sample((7, 5), seed=1) > 0.5)
    for axis in (0, 1):
        layout = mb.slab(a.shape, axis)
        block = sparse(a[layout.slices])
        s = mb.from_local(block, axis) if axis else mb.DistArray(block, layout)
        assert (s.local is block, s.shape, s.dtype) == (True, a.shape, a.dtype)
        for shape in [(5, 3), (5, 9), (5,)]:
            b = sample(shape)
            for v in forms(b, rng):
                same(s @ v, a @ b)
                same(v.T @ s.T, b.T @ a.T)
    for use in (
        lambda: s + 1,
        s.sum,
        s.gather,
        lambda: s[0],
        lambda: mb.fft.fftn(s),
        lambda: s @ s.T,
        lambda: mb.save(folder / "s.h5", {"s": s}),
    ):
        with refused(TypeError, "sparse"):
            use()


@every_count
def test_diagonals():
    rng = np.random.default_rng(17)
    for shape, k in itertools.product([(5, 7), (6, 3)], [0, 2, -4, 8]):
        a = sample(shape, np.int64)
        u = spread(a, draw_layout(rng, shape))
        same(np.diag(u, k), np.diag(a, k))
        same(np.trace(u, k), np.trace(a, k))
        same(np.diag(spread(a[0], draw_layout(rng, shape[1:])), k), np.diag(a[0], k))
        ramp = np.arange(min(shape))
        for given, values in [(9, 9), ([1, 2], [1, 2]), (spread(ramp), ramp)]:
            np.fill_diagonal(u, given)
            np.fill_diagonal(a, values)
            same(u, a)


@every_count
def test_the_2_norm():
    rng = np.random.default_rng(18)
    for a in (
        sample((30, 20)),
        sample((3, 9), "c16") * 1e200,
        sample((9, 9), "f4"),
        np.eye(4),
        np.zeros((2, 2)),
    ):
        got = np.linalg.norm(spread(a, draw_layout(rng, a.shape)), 2)
        same(got, np.linalg.norm(a, 2), 1e-5 if a.dtype == "f4" else 1e-10)


@every_count
def test_pairwise_distances():
    rng = np.random.default_rng(19)
    a, b = 1e8 + sample((7, 3)), 1e8 + sample((5, 3), seed=1)
    for x in forms(a, rng)[1:]:
        same(mb.linalg.pairwise_distances(x), scipy.spatial.distance.cdist(a, a))
        for y in forms(b, rng):
            same(mb.linalg.pairwise_distances(x, y), scipy.spatial.distance.cdist(a, b))


@pytest.mark.ranks(2)
def test_bad_arguments():
    u = mb.ones(mb.slab((4, 3)))
    for kind, match, call in [
        (ValueError, "do not fit|b differs", lambda: u @ np.ones(3 + world().rank)),
        (ValueError, "do not fit", lambda: u @ 2),
        (TypeError, "other options", lambda: np.matmul(u, u.T, dtype="f4")),
        (ValueError, "out has shape", lambda: np.matmul(u, u.T, out=u)),
        (TypeError, "cannot hold", lambda: np.matmul(u, 1j * np.eye(3), out=u)),
        (ValueError, r"\(m, d\)", lambda: mb.linalg.pairwise_distances(u, u.T)),
        (ValueError, "1- or 2-d", lambda: np.diag(u[None])),
        (np.exceptions.AxisError, "out of bounds", lambda: np.linalg.norm(u, 2, (0, 3))),
        (TypeError, "stack of matrices", lambda: np.linalg.norm(u[None], 2, (1, 2))),
    ]:
        with refused(kind, match):
            call()


@pytest.mark.backends("cpu")
@pytest.mark.ranks(2)
def test_a_read_only_diagonal_is_refused_also_where_none_of_it_lies():
    u = mb.ones(mb.slab((4, 2)))
    u.local.flags.writeable = False
    with refused(ValueError, "read-only"):
        np.fill_diagonal(u, 0)
