"""What the lines of ``cases/stacks.txt`` cannot show: numba's functions, errors and layouts."""

import functools

import numpy as np
import pytest
from support import draw_layout, every_backend, refused, same, sample, spread

import mpibridge as mb
from mpibridge import _transport

pytestmark = every_backend


@functools.cache
def gufuncs():
    import numba

    @numba.guvectorize(["f8[:], f8, f8[:], f8[:]"], "(n),()->(n),()")
    def running_sum(line, start, sums, total):
        for i in range(len(line)):
            sums[i] = start = start + line[i]
        total[0] = start

    @numba.guvectorize(["f8[:], f8[:]"], "(n)->()")
    def add_first(line, total):
        if line[0] > 99:
            raise OverflowError("a fault in one line")
        total[0] += line[0]

    return running_sum, add_first


@pytest.mark.sweep
@pytest.mark.ranks(1, 4)
def test_numbas_generalized_ufuncs():
    (running_sum, add_first), rng = gufuncs(), np.random.default_rng(0)
    a, b = sample((3, 2, 5)), sample((3, 2), seed=1)
    for _ in range(4):
        u, v = (spread(x, draw_layout(rng, x.shape)) for x in (a, b))
        sums, total = running_sum(u, v)
        assert sums.layout == u.layout
        same(sums, running_sum(a, b)[0])
        same(total, running_sum(a, b)[1])
        same(running_sum(a, v)[0], running_sum(a, b)[0])
        same(running_sum(u, 2, axis=0)[0], 2 + a.cumsum(0))
        same(running_sum(u, 0, axes=[1, (), 0, ()])[0], a.cumsum(1).swapaxes(0, 1))
        assert add_first(u, v) is add_first(u, out=v) is v
        same(v, b + 2 * a[..., 0])
        kept = mb.zeros(draw_layout(rng, (1, 2, 5)))
        same(add_first(u, out=kept, axis=0, keepdims=True), a[:1])


@pytest.mark.ranks(1, 2, 3)
def test_an_error_in_one_block_is_raised_on_every_rank():
    a = np.tile(np.eye(2), (3, 1, 1))
    a[2] = 100
    u, total = spread(a), mb.zeros(mb.slab((3, 2)))
    for call in (lambda: np.linalg.inv(u), lambda: np.linalg.solve(u, np.ones(2))):
        with refused(np.linalg.LinAlgError, "Singular|getrf"):
            call()
    with refused(OverflowError, "a fault in one line"):
        gufuncs()[1](u, out=total)
    assert not total.any()
    with refused(ZeroDivisionError, "division"):
        np.apply_along_axis(lambda line: 1 / int(line[0] - 100), 1, u)


@pytest.mark.ranks(1, 2, 3)
def test_what_would_gather_or_lose_a_write_is_refused(backend):
    u = spread(np.eye(4))
    for call in (np.linalg.inv, lambda u: np.apply_along_axis(np.sum, 0, u[:, 0])):
        with refused(TypeError, "single matrix or vector.*gather"):
            call(u)
    with refused(TypeError, "plain array"):
        gufuncs()[1](u, out=np.zeros(4))
    with refused(TypeError, "further DistArray"):
        np.apply_along_axis(np.dot, 0, u, u)
    if backend == "cpu":
        with refused(ValueError, "read-only"):
            np.apply_along_axis(lambda line: line.sort(), 0, u)


@pytest.mark.ranks(4)
def test_nothing_moves_where_the_cores_are_whole(monkeypatch):
    layout = mb.pencil((4, 6, 3, 3))
    a = spread(sample(layout.shape), layout)
    vectors = a[..., 0]
    monkeypatch.setattr(_transport.Mover, "start", None)
    for result in (np.linalg.inv(a), a @ a, np.linalg.eigh(a).eigenvectors):
        assert result.layout == layout
    assert (vectors @ np.ones((3, 5))).layout == mb.pencil((4, 6, 5))
    assert np.linalg.det(a).layout == mb.pencil((4, 6))
