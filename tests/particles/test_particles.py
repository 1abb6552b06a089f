import itertools

import numpy as np
import pytest
from scipy import ndimage
from support import draw_layout, every_backend, host, refused, same, sample, spread, world

import mpibridge as mb
from mpibridge._transport import items
from mpibridge.particles import _swarm

pytestmark = every_backend
on_ranks = pytest.mark.ranks(1, 2, 3, 4)

CASES = [((5, 4, 3), 1), ((1, 2, 7), 1), ((5, 4, 3), 2), ((6, 3), 0), ((3,), 1)]
"""Each is the shape of a mesh, and an order."""


def cloud(distance, order):
    """The centred B-spline, which is the share of a point so many cells away."""
    size = abs(distance)
    if order == 0:
        return (distance > -0.5) & (distance <= 0.5)
    if order == 1:
        return np.maximum(1 - size, 0)
    return np.where(size < 0.5, 0.75 - size**2, np.maximum(1.5 - size, 0) ** 2 / 2)


def shares(cells, shape, order):
    """The matrix of the interpolation, with a row for each particle."""
    matrix = np.ones((cells.shape[1], 1))
    for x, n in zip(cells, shape, strict=True):
        images = np.arange(n) + n * np.arange(-3, 4)[:, None, None]
        along = cloud(images - (x % n)[:, None], order).sum(axis=0)
        matrix = (matrix[:, :, None] * along[:, None, :]).reshape(len(x), matrix.shape[1] * n)
    return matrix


def swarms(rng, shape):
    """Positions in cells: anywhere, on points and halfway between, all in one cell, and none."""
    ndim = len(shape)
    yield rng.uniform(-20, 20, (ndim, 30))
    yield np.c_[rng.integers(-20, 20, (ndim, 9)) / 2, np.full(ndim, -1e-30), np.full(ndim, 1e300)]
    yield rng.uniform(0, 1, (ndim, 7))
    yield np.empty((ndim, 0))


def dealt(rng, a):
    """`a` in uneven parts along its last axis, some of which may be empty."""
    cuts = np.sort(rng.integers(0, a.shape[-1] + 1, world().size - 1))
    return spread(a, mb.slab(a.shape, a.ndim - 1, sizes=np.diff([0, *cuts, a.shape[-1]])))


@on_ranks
@pytest.mark.parametrize(("shape", "order"), CASES, ids=str)
def test_interpolate_and_deposit_are_one_matrix_and_its_transpose(shape, order, monkeypatch):
    monkeypatch.setattr(_swarm, "SMALLEST_ROUND", 1)
    rng, field = np.random.default_rng(world().size), sample(shape)
    sizes = 2.0 ** rng.integers(-2, 3, len(shape))
    options = {"lengths": sizes * shape, "order": order}
    for cells in swarms(rng, shape):
        layout, weights = draw_layout(rng, shape), sample(cells.shape[1])
        positions, matrix = dealt(rng, cells * sizes[:, None]), shares(cells, shape, order)
        values = mb.particles.interpolate(spread(field, layout), positions, **options)
        same(values, matrix @ field.ravel())
        assert values.layout == positions[0].layout
        mesh = mb.particles.deposit(layout, positions, dealt(rng, weights), **options)
        same(mesh, (weights @ matrix).reshape(shape))
        assert mesh.layout == layout
        assert abs(mesh.sum() - weights.sum()) < 1e-13


@on_ranks
def test_order_1_is_scipys_on_the_grid_of_coordinates():
    field, lengths = sample((6, 5, 7)), np.array([1, 2 * np.pi, 0.3])
    u, points = spread(field, mb.pencil(field.shape)), 3 * sample((3, 200))
    values = mb.particles.interpolate(u, spread(points, mb.slab((3, 200), 1)), lengths=lengths)
    cells = points * (field.shape / lengths)[:, None]
    same(values, ndimage.map_coordinates(field, cells, order=1, mode="grid-wrap"), 1e-12)
    grid = np.broadcast_arrays(*mb.coordinates(u.layout, lengths))
    on_points = np.stack([x.ravel() for x in grid])
    same(mb.particles.interpolate(u, on_points, lengths=lengths), field.ravel())
    same(mb.particles.deposit(u.layout, on_points, lengths=lengths), np.ones(field.shape))


@pytest.mark.sweep
@pytest.mark.ranks(1, 3)
def test_dtypes():
    rng, layout = np.random.default_rng(0), mb.slab(5)
    cells = 4 * sample((1, 8), "f4")
    positions, matrix = dealt(rng, cells), shares(cells.astype(float), (5,), 1)
    for given, dtype in [("f4", "f4"), ("i4", "f8"), ("?", "f8"), ("c8", "c8")]:
        field, weights = sample(5, given), sample(8, given)
        same(mb.particles.interpolate(spread(field), positions), (matrix @ field).astype(dtype))
        same(mb.particles.deposit(layout, positions, weights), (weights @ matrix).astype(dtype))
    same(mb.particles.deposit(layout, positions, 2), 2 * matrix.sum(axis=0))
    same(
        mb.particles.deposit(layout, dealt(rng, np.array([[7, 2, -1]]))),
        np.array([0, 0, 2.0, 0, 1]),
    )
    # In single precision, the small weights would all be rounded away.
    weights = np.array([2**24] + [1] * 100, "f4")
    at_zero = dealt(rng, np.zeros((1, 101), "f4"))
    assert mb.particles.deposit(layout, at_zero, weights)[0] == 2**24 + 100


@pytest.mark.ranks(4)
def test_ranks_that_hold_copies_count_once():
    layout = mb.zeros(mb.pencil((2, 3))).sum(axis=0).layout
    positions = mb.full(mb.pencil((2, 1, 6), (0, 2)), 0.25).sum(axis=0)
    mesh = mb.particles.deposit(layout, positions)
    same(mesh, np.array([3.0, 3, 0]))
    values = mb.particles.interpolate(mesh, positions)
    same(values, np.full(6, 3.0))
    assert values.layout == positions[0].layout


@on_ranks
def test_migrate(monkeypatch):
    rng = np.random.default_rng(1)
    for shape, _ in itertools.product([(5, 4, 3), (3,)], range(2)):
        for cells in swarms(rng, shape):
            layout, count = draw_layout(rng, shape), cells.shape[1]
            arrays = [cells / 2, np.arange(count), sample((2, 3, count), "c8")]
            given = [dealt(rng, arrays[0]), *(spread(a) for a in arrays[1:])]
            moved = mb.particles.migrate(layout, *given, lengths=np.divide(shape, 2))
            owners = layout.owner(tuple((np.floor(cells) % np.c_[list(shape)]).astype(int)))
            order = np.argsort(owners, kind="stable")
            for u, a, before in zip(moved, arrays, given, strict=True):
                same(u, a[..., order])
                same(before, a)
                assert u.local.shape[-1] == (owners == world().rank).sum()
    (positions,) = mb.particles.migrate(layout, dealt(rng, 9 * sample((1, 20))))
    monkeypatch.delattr(items.Delivery, "send")  # No particle has to travel now.
    assert np.isclose(host(mb.particles.deposit(layout, positions).sum()), 20)


def reversed_by_a_migration():
    """Six particles with their numbers. Each rank keeps as many as it had."""
    mesh, numbers = mb.slab(6), spread(np.arange(6.0))
    return mesh, numbers, *mb.particles.migrate(mesh, (5 - numbers)[None], numbers)


@pytest.mark.ranks(1, 2, 3)
def test_an_array_that_missed_a_migration_is_refused():
    mesh, old, positions, new = reversed_by_a_migration()
    assert old.layout == new.layout
    cells, _ = mb.particles.migrate(mesh, positions, new)
    field = mb.zeros(mesh)
    for call in [
        lambda: mb.particles.deposit(mesh, positions, old),
        lambda: mb.particles.deposit(mesh, positions, np.arange(6.0)),
        lambda: mb.particles.deposit(mesh, cells, new),
        lambda: mb.particles.migrate(mesh, positions, old),
        lambda: mb.particles.interpolate(field, positions) * old,
        lambda: old * positions,
        lambda: old[1:] + np.sin(2 * np.stack([new, new]).T[1:, 0]),
        lambda: np.add(new, 1, out=old),
        lambda: new.__setitem__(..., old),
        lambda: old[new > 2],
        lambda: old[None][:, new > 2],
        lambda: field[new.astype(int)] * old,
        lambda: np.add.at(field, new.astype(int), old),
        lambda: np.vstack([new, old]),
        lambda: positions @ old,
        lambda: np.vdot(old, new),
        lambda: np.average(new, weights=old),
        lambda: np.histogram(new, weights=old),
        lambda: mb.fuse(lambda a, b: a * b)(old, new),
        lambda: mb.fuse(lambda a, b: (2 * a, 2 * b))(old, new)[1] + old,
    ]:
        with refused(ValueError, "pass both to migrate"):
            call()


@pytest.mark.ranks(1, 2, 3)
def test_arrays_in_one_order_go_together():
    mesh, old, positions, new = reversed_by_a_migration()
    same(positions[0] + new + mb.ones(new.layout), np.full(6, 6.0))
    same(mb.particles.deposit(mesh, positions, 2 * new), 2 * np.arange(6.0)[::-1])
    same(mb.ones(old.layout).redistribute(new.layout) * new, new.gather(None))
    same(positions[:, np.argsort(new)] + old, np.full((1, 6), 5.0))
    same(np.concatenate([new, old])[6:], np.arange(6.0))
    old[...] = new
    new.sort()
    mb.testing.assert_allclose(np.sort(old), new)
    same(np.fft.fft(new) * 0 + np.fft.fft(old) * 0, np.zeros(6, complex))


@pytest.mark.ranks(1, 3)
def test_bad_input_is_refused_on_every_rank():
    u, good = mb.ones(mb.slab(4)), mb.ones(mb.slab((1, 5), axis=1))
    interpolate, deposit, migrate = (
        mb.particles.interpolate,
        mb.particles.deposit,
        mb.particles.migrate,
    )
    for value in (np.nan, np.inf, -np.inf):
        bad = good.copy()
        bad[0, 3] = value
        for call, mesh in [(interpolate, u), (deposit, u.layout), (migrate, u.layout)]:
            with refused(ValueError, rf"must be finite, but particle 3 lies at \[{value}\]"):
                call(mesh, bad)
    for kind, text, call in [
        (ValueError, r"needs \(1, count\). Use positions.T", lambda: interpolate(u, good.T)),
        (ValueError, r"needs \(1, count\)", lambda: interpolate(u, good[0])),
        (ValueError, "split on axis 1", lambda: interpolate(u, mb.ones(mb.slab((1, 5))))),
        (TypeError, "must be a DistArray", lambda: interpolate(u, np.ones((1, 5)))),
        (TypeError, "real numbers", lambda: interpolate(u, good * 1j)),
        (ValueError, "order is 3", lambda: interpolate(u, good, order=3)),
        (TypeError, "integer", lambda: interpolate(u, good, order=1.5)),
        (ValueError, "lengths", lambda: interpolate(u, good, lengths=0)),
        (ValueError, "no cells", lambda: deposit(mb.slab(0), good)),
        (ValueError, "5 particles", lambda: deposit(u.layout, good, u)),
        (TypeError, "needs numbers", lambda: deposit(u.layout, good, "heavy")),
        (ValueError, "5 particles", lambda: migrate(u.layout, good, u)),
        (TypeError, "must be a DistArray", lambda: migrate(u.layout, good, np.ones(5))),
    ]:
        with refused(kind, text):
            call()
    if world().size > 1:
        with refused(ValueError, "order"):
            interpolate(u, good, order=world().rank % 2)
