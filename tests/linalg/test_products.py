"""Where the results of products lie. Their values are tested in ``numpy_functions/cases``."""

import tracemalloc

import numpy as np
import pytest
from support import every_backend, refused, same, sample, spread, world

import mpibridge as mb

pytestmark = every_backend


def split(a, axis):
    return spread(a, mb.slab(a.shape, axis))


@pytest.mark.ranks(1, 3)
def test_only_a_summary_is_plain():
    a, q = sample((7, 3)), sample((3, 3), seed=1)
    for axis, is_distributed, call in [
        (0, True, lambda u: np.vecdot(u, u)),
        (0, True, lambda u: np.outer(u, u)),
        (0, True, lambda u: np.cov(u)),
        (1, True, lambda u: np.cov(u)),
        (1, True, lambda u: np.tensordot(u, q, 1)),
        (1, True, lambda u: np.einsum("ij,jk", u, q)),
        (1, False, lambda u: np.vecdot(u, u)),
        (0, False, lambda u: np.tensordot(u, u, (0, 0))),
        (0, False, lambda u: np.einsum("ij,ik", u, u)),
        (0, False, lambda u: np.cov(u, rowvar=False)),
        (1, False, lambda u: np.cov(u, rowvar=False)),
    ]:
        result = call(split(a, axis))
        same(result, call(a))
        assert isinstance(result, mb.DistArray) == is_distributed


@pytest.mark.ranks(1, 3)
def test_the_advice_of_a_refusal_works():
    a, b, c = sample((6, 4)), sample((4, 5), seed=1), sample((5, 3), seed=2)
    u, v, w = split(a, 0), split(b, 1), split(c, 0)
    with refused(TypeError, "split only axis 1 of operand 1 and axis 0 of operand 2"):
        np.einsum("ij,jk", u, v)
    same(np.einsum("ij,jk", split(a, 1), split(b, 0)), a @ b)
    with refused(TypeError, r"operand 2 is small, pass its \.gather\(root=None\)"):
        np.einsum("ij,jk", u, v)
    same(np.einsum("ij,jk", u, v.gather(root=None)), a @ b)
    with refused(TypeError, "two operands at a time with numpy.tensordot"):
        np.einsum("ij,jk,kl", u, v, w)
    same(np.tensordot(np.tensordot(u, v, 1), w, 1), a @ b @ c)
    with refused(TypeError, "split only axis 2 of operand 1 and axis 1 of operand 2"):
        np.vecdot(u[:, None], v.T[:3])
    same(np.vecdot(split(a[:, None], 2), split(b.T[:3], 1)), a @ b[:, :3])


@pytest.mark.backends("cpu")
@pytest.mark.ranks(4)
def test_no_rank_holds_a_whole_operand_or_result():
    rows, columns = (mb.ones(mb.slab((512, 512), axis)) for axis in (0, 1))
    for call in [
        lambda: np.inner(rows, rows),
        lambda: np.tensordot(columns, rows, 1),
        lambda: np.vecdot(rows, columns),
        lambda: np.einsum("ij,ji", rows, rows),
        lambda: np.einsum("ii", columns),
    ]:
        assert peak_bytes(call) < rows.nbytes
    # Only the summed axis is split. Adding up whole results would take room for two of them.
    assert peak_bytes(lambda: np.einsum("ij,ik", rows[:128], rows[:128])) < 1.5 * rows.nbytes


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.ranks(4)
def test_a_write_into_a_diagonal_arrives():
    a = sample((5, 5))
    u, pencil = split(a, 1), spread(a, mb.pencil(a.shape))
    np.einsum("ii->i", u)[...] = np.einsum("ii->i", a)[...] = 0
    same(u, a)
    np.einsum("ii->i", pencil)[...] = 0
    same(pencil, a)


@pytest.mark.backends("cpu")
@pytest.mark.ranks(2)
def test_ranks_that_disagree_all_raise():
    u, rank = mb.ones(mb.slab((4, 4))), world().rank
    for call in [
        lambda: np.einsum(["ij->i", "ij->j"][rank], u),
        lambda: np.dot(u, np.full(4, rank)),
        lambda: np.vdot(u, np.ones((4, 4 + rank))),
    ]:
        with refused(ValueError, "rank|one size"):
            call()


@pytest.mark.backends("cpu")
@pytest.mark.ranks(2)
def test_what_a_plain_out_holds_beforehand_may_differ_between_ranks():
    u, out = mb.ones(mb.slab((4, 3))), np.full(3, float(world().rank))
    assert np.vecdot(u, u, axis=0, out=out) is out
    same(out, np.full(3, 4.0))
