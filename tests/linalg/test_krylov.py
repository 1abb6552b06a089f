import numpy as np
import pytest
import scipy.fft
import scipy.sparse
import scipy.sparse.linalg
from support import draw_layout, every_backend, refused, same, sample, spread, world

import mpibridge as mb
from mpibridge import _runtime, _transport

pytestmark = every_backend
both = pytest.mark.parametrize("name", ["cg", "gmres"])

SHAPE = (6, 5, 4)


def by_scipy(name, A, b, M=None, x0=None, **options):
    def flat(function):
        def matvec(x):
            return function(x.reshape(b.shape)).ravel()

        return function and scipy.sparse.linalg.LinearOperator((b.size,) * 2, matvec, dtype=b.dtype)

    x0 = x0.ravel() if isinstance(x0, np.ndarray) else x0
    x, info = getattr(scipy.sparse.linalg, name)(flat(A), b.ravel(), x0, M=flat(M), **options)
    return x.reshape(b.shape), info


def diffusion(coefficient):
    """Minus the divergence of the coefficient times the gradient, in a periodic box."""

    def operator(u):
        fluxes = [coefficient * (u - np.roll(u, 1, axis)) for axis in range(3)]
        return sum(flux - np.roll(flux, -1, axis) for axis, flux in enumerate(fluxes))

    return operator


@pytest.mark.ranks(1, 2, 3, 4)
def test_cg_with_a_transform_takes_as_many_iterations_as_scipys():
    coefficient, b = np.exp(sample(SHAPE, seed=1) / 2), sample(SHAPE)
    b -= b.mean()
    waves = np.ix_(*map(np.fft.fftfreq, SHAPE[:2]), np.fft.rfftfreq(SHAPE[2]))
    eigenvalues = sum(4 * np.sin(np.pi * k) ** 2 for k in waves)
    eigenvalues[0, 0, 0] = np.inf

    def scipys_poisson(r):
        return scipy.fft.irfftn(scipy.fft.rfftn(r) / eigenvalues, SHAPE)

    theirs, ours = [], []
    right, _ = by_scipy(
        "cg", diffusion(coefficient), b, scipys_poisson, rtol=1e-9, callback=theirs.append
    )
    plan = mb.fft.Plan(draw_layout(np.random.default_rng(world().size), SHAPE), effort="estimate")
    x, info = mb.linalg.cg(
        diffusion(spread(coefficient, plan.layout)),
        spread(b, plan.layout),
        rtol=1e-9,
        M=lambda r: plan.inverse(plan.forward(r) / eigenvalues),
        callback=ours.append,
    )
    assert (info, x.layout) == (0, plan.layout)
    assert 10 < len(ours) == pytest.approx(len(theirs), abs=1)
    same(x, right, 1e-8)


@both
@pytest.mark.ranks(1, 4)
@pytest.mark.backends("cpu", "staged")
def test_the_iterates_are_scipys(name, backend):
    rng, shape = np.random.default_rng(world().size), (3, 7)
    wind = 0.5 * (name == "gmres")
    for dtype, x0, limit in [("f8", None, 3), ("c16", sample(shape), 99), ("f4", "Mb", 2)]:
        phase, b = 1j if dtype == "c16" else 1, sample(shape, dtype, 1)
        weights = (3 + rng.random(shape)).astype(b.real.dtype)

        def A(u, phase=phase, weights=weights):
            return weights * u - phase * np.roll(u, 1, 1) - (1 / phase - wind) * np.roll(u, -1, 1)

        options = {"x0": x0, "M": lambda r, weights=weights: r / weights, "maxiter": limit}
        options |= {"restart": 4, "callback_type": "pr_norm"} if name == "gmres" else {}
        theirs, ours, u = [], [], spread(b, draw_layout(rng, shape))
        right, status = by_scipy(name, A, b, callback=theirs.append, **options)
        x, info = getattr(mb.linalg, name)(A, u, callback=ours.append, **options)
        assert (info, len(ours), x.layout) == (status, len(theirs), u.layout)
        same(x, right)
        same(u, b, 0)
        if name == "gmres":
            assert ours == pytest.approx(theirs, rel=1e-2)


@pytest.mark.ranks(2)
def test_the_callbacks_of_gmres():
    b = sample(9)

    def A(u):
        return 2 * u - np.roll(u, 1)

    for kind in ("x", "legacy"):
        theirs, ours, options = [], [], {"restart": 2, "maxiter": 5, "callback_type": kind}
        right, status = by_scipy("gmres", A, b, callback=theirs.append, **options)
        x, info = mb.linalg.gmres(A, spread(b), callback=ours.append, **options)
        assert (info, len(ours)) == (status, len(theirs)) == (5, 5)
        assert isinstance(ours[0], mb.DistArray if kind == "x" else float)
        same(x, right)


@both
@pytest.mark.sweep
@pytest.mark.ranks(3)
@pytest.mark.backends("cpu", "staged")
def test_matrices(name, backend):
    a, b, solve = sample((6, 6)), sample((2, 3), int), getattr(mb.linalg, name)
    a = a @ a.T + 6 * np.eye(6)
    matrices = [a, spread(a), spread(a, mb.slab(a.shape, 1))]
    if backend == "cpu":
        matrices.append(mb.from_local(scipy.sparse.csr_array(a[mb.slab(a.shape).slices])))
    for matrix in matrices:
        for side in (b, b.ravel()):
            x, info = solve(matrix, spread(side), rtol=1e-13, M=spread(np.diag(1 / np.diag(a))))
            assert info == 0
            same(x, np.linalg.solve(a, b.ravel()).reshape(side.shape), 1e-12)


@both
@pytest.mark.ranks(1, 3)
def test_operators_may_use_a_halo_and_overwrite_their_field(name):
    b, solve = mb.zeros(mb.slab(7), halo=1), getattr(mb.linalg, name)
    b[...] = values = sample(7)

    def A(u):
        u.exchange_halo()
        u.local[...] = 3 * u.local - u.padded[2:] - u.padded[:-2]
        return u

    x, _ = solve(A, b, rtol=1e-12)
    same(A(x), values, 1e-11)
    copies = spread(sample((4, 3, 2)), mb.pencil((4, 3, 2))).sum(0)
    same(solve(lambda u: 2j * u, copies)[0], copies.gather(None) / 2j)


@both
@pytest.mark.ranks(2)
def test_hopeless_and_trivial_systems_end_at_once(name):
    u, solve, calls = mb.ones(mb.slab(1000)), getattr(mb.linalg, name), []
    for factor in (np.nan, 0):
        assert solve(lambda v, f=factor: calls.append(v) or f * v, u)[1] == 10_000
    assert len(calls) <= 6
    with np.errstate(invalid="ignore"):
        assert solve(lambda v: v, np.inf * u)[1] == 10_000
    x, info = solve(lambda v: v, 0 * u, u)
    assert (info, x.any()) == (0, False)
    x, info = solve(lambda v: v, mb.ones(mb.slab((0, 2))))
    assert (info, x.shape) == (0, (0, 2))


@both
@pytest.mark.ranks(3)
def test_an_iteration_makes_two_reductions(name, monkeypatch):
    u, weights, calls = mb.ones(mb.slab(40)), spread(np.arange(1.0, 41)), []
    for owner, method in [(_transport, "allgather"), (_runtime.Group, "agree")]:
        original = getattr(owner, method)
        monkeypatch.setattr(owner, method, lambda *args, f=original: calls.append(f) or f(*args))
    marks = []
    getattr(mb.linalg, name)(
        weights.__mul__, u, maxiter=9, callback=lambda _: marks.append(len(calls))
    )
    assert np.diff(marks).tolist() == [2] * 8


@both
@pytest.mark.ranks(2)
def test_bad_arguments(name):
    u = mb.ones(mb.slab(4))
    for kind, match, options in [
        (TypeError, "from_local", {"A": scipy.sparse.eye_array(4)}),
        (ValueError, "but b has 4", {"M": np.eye(3)}),
        (ValueError, "x0 has shape", {"x0": u[1:]}),
        (ValueError, "rtol differs", {"rtol": 0.1 * world().rank}),
        (ValueError, "negative", {"atol": -1}),
        (ValueError, "at least 1", {"maxiter": 0}),
        (TypeError, "must return a DistArray", {"A": lambda v: v.local}),
        (ValueError, r"gave \(3,\)", {"A": lambda v: v[1:]}),
        (TypeError, "Make b complex", {"M": lambda v: 1j * v}),
    ]:
        with refused(kind, match):
            getattr(mb.linalg, name)(**{"A": lambda v: 2 * v, "b": u, **options})


@both
@pytest.mark.ranks(2)
@pytest.mark.backends("cpu")
def test_scipys_solvers_point_to_ours(name):
    u, matrix, theirs = mb.ones(mb.slab(4)), spread(np.eye(4)), getattr(scipy.sparse.linalg, name)
    for A, b in [(np.eye(4), u), (matrix, u), (matrix, np.ones(4))]:
        with refused(TypeError, rf"^(?!.*\.local).*mpibridge.linalg.{name}"):
            theirs(A, b)
    with refused(TypeError, "solve_tridiagonal"):
        scipy.linalg.solve_banded((1, 1), np.ones((3, 4)), u)
