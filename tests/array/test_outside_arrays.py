"""Subclasses, masks, byte orders and array-likes, wherever they come in."""

import numpy as np
import pytest
from support import every_backend, refused, same, sample, spread, world

import mpibridge as mb

pytestmark = pytest.mark.ranks(1, 2, 3)


class Metres(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return NotImplemented if ufunc is np.multiply else f"{ufunc.__name__} in metres"


class Seconds:
    """As `Metres`, but no ndarray."""

    __array_ufunc__ = Metres.__array_ufunc__

    def __array__(self, dtype=None, copy=None):
        return np.ones(4)


class Variable:
    """As a variable of netCDF4, which is no masked array but is read as one."""

    def __array__(self, dtype=None, copy=None):
        return np.ma.array(np.ones(4), mask=[0, 0, 1, 0])


def entrances(u):
    def put(value):
        with u.window() as w:
            w.put(..., value)

    return [
        lambda value: u.__setitem__(..., value),
        lambda value: u.__setitem__(slice(1, None), value[1:]),
        lambda value: u.__setitem__(u == u, value),
        lambda value: mb.ones(mb.slab((1, 4))).__setitem__(..., [value]),
        lambda value: mb.scatter([value], mb.slab((1, 4)), root=world().size - 1),
        lambda value: mb.linalg.pairwise_distances(u[None], value[None]),
        lambda value: np.fill_diagonal(mb.ones(mb.slab((4, 4))), value),
        lambda value: np.average(u, weights=value),
        lambda value: mb.testing.assert_allclose(u, value, atol=9),
        lambda value: np.vdot(u, value),
        lambda value: np.dot(u, value),
        lambda value: np.interp(u, np.arange(4), value),
        lambda value: np.concatenate([u, value]),
        lambda value: mb.full(u.layout, value),
        put,
    ]


def test_an_operand_with_its_own_arithmetic_is_asked():
    u = mb.ones(mb.slab(4))
    for other in (np.ones(4).view(Metres), Seconds()):
        assert u + other == "add in metres"
        with refused(TypeError, "NotImplemented"):
            u * other
    same(u + np.ones(4).view(np.recarray).view(np.memmap), np.full(4, 2.0))


@pytest.mark.parametrize(
    ("value", "said"),
    [
        (np.ma.array(np.ones(4), mask=[0, 0, 1, 0]), "mask"),
        (np.ones(4).view(Metres), "units"),
    ],
    ids=["masked", "units"],
)
def test_what_the_bare_values_leave_out_is_never_dropped_quietly(value, said):
    for enter in entrances(mb.ones(mb.slab(4))):
        with refused(TypeError, said):
            enter(value)
    for enter in (lambda: mb.scatter(value, mb.slab(4)), lambda: mb.from_local(value)):
        with refused(TypeError, said):
            enter()


def test_an_array_like_that_is_read_as_a_masked_array_is_loud():
    u = mb.ones(mb.slab(4))
    whole, _, masked, _, _, _, *others = entrances(u)
    for enter in (whole, masked, *others, u.__add__, lambda value: mb.scatter(value, u.layout)):
        with refused(TypeError, "mask"):
            enter(Variable())


def test_a_masked_array_in_which_nothing_is_masked_is_taken():
    u, value = mb.zeros(mb.slab(4)), np.ma.array(np.arange(4.0), mask=False)
    u[...] = value
    assert u @ value == 14
    with refused(TypeError, "mask"):
        u @ np.ma.masked_equal(value, 1)


@pytest.mark.ranks(2, 3)
def test_a_plain_operand_is_compared_to_its_last_value():
    u, plain = mb.ones(mb.slab(2**20 + 5)), np.ones(2**20 + 5)
    plain[-1] = world().rank
    for call in (np.dot, np.vdot, np.matmul, np.append, lambda u, x: np.average(u, weights=x)):
        with refused(ValueError, "differs between ranks"):
            call(u, plain)


def test_a_subclass_stays_itself():
    class Field(mb.DistArray):
        def __init__(self, block, layout):
            self.name = "pressure"
            super().__init__(block, layout)

    layout = mb.slab((4, 3))
    field = Field(np.ones(layout.local_shape), layout)
    field += 1
    assert (type(field), field.name, field.sum()) == (Field, "pressure", 24)
    assert type(field + 1) is type(field.copy()) is mb.DistArray


@every_backend
def test_float16_is_added_in_float32():
    a = np.array([6e4, 6e4, -6e4, -6e4], "f2")
    u, ones = spread(a), np.ones(4, "f2")
    for got in (u.sum(), u.astype("f4").sum(dtype="f2"), np.vdot(u, ones), u @ ones, u.mean()):
        same(got, np.float16(0))
    b = np.array([-6e4, 0, 6e4, 6e4, -6e4, 0], "f2")
    same(spread(b).cumsum(), b.cumsum())


@pytest.mark.parametrize("order", "<>")
def test_a_stated_byte_order_changes_nothing(order):
    a = sample((4, 4)).astype(np.dtype(float).newbyteorder(order))
    u = mb.scatter(a, mb.pencil(a.shape))
    for function in (
        *(np.sum, np.mean, np.var, np.max, np.argmin, np.trace, np.linalg.norm),
        lambda x: np.cumsum(x, 0),
        lambda x: np.linalg.norm(x, 2),
        lambda x: np.vdot(x, x),
        lambda x: x @ x,
        lambda x: x[1:] + x[:-1],
        lambda x: np.diag(x) * 1,
    ):
        same(function(u), function(a), 1e-9)
    same(mb.fft.rfftn(u), np.fft.rfftn(a))
    block = a[u.layout.slices]
    assert mb.DistArray(block if world().rank else block.astype(a.dtype.str), u.layout).max() > 0


def test_the_norms_of_nothing_are_zero():
    for shape, order, axis in [((0,), np.inf, None), ((0, 3), np.inf, 0), ((0, 3), np.inf, None)]:
        expected = np.zeros(shape).sum(axis)
        same(np.linalg.norm(mb.zeros(mb.slab(shape)), order, axis), expected)
    same(np.linalg.norm(mb.zeros(mb.slab((3, 0))), 1), np.float64(0))


def test_a_numba_function_with_no_signature():
    import numba

    twice = numba.vectorize(lambda x, y: 2 * x + y)
    a = sample((4, 3))
    same(twice(spread(a), 1.0), 2 * a + 1)
    for dtype in ("f4", "f8"):  # It has yet to compile for the first.
        u = spread(a.astype(dtype))
        named, positional = np.zeros_like(u), np.zeros_like(u)
        assert twice(u, u, out=named) is named
        assert twice(u, u, positional) is positional
        same(named, 3 * a.astype(dtype))
        same(positional, 3 * a.astype(dtype))


@every_backend
def test_equal_layouts_mix_if_ones_split_axes_hold_the_others():
    a, ranks = sample((6, 4)), world().size
    rows, column = spread(a), spread(a, mb.pencil(a.shape, grid=(ranks, 1)))
    for first, second in ((rows, column), (column, rows)):
        total = first + second
        assert total.layout._is(first.layout)
        same(np.add(first, 1, out=second.copy()), a + 1)
        same(total, 2 * a)
        same(mb.fft.Plan(first.layout).forward(second), np.fft.rfftn(a))
    with refused(ValueError, r"\.redistribute"):
        rows + spread(a, mb.slab(a.shape, 1))


@every_backend
def test_a_value_that_is_split_otherwise_is_moved():
    def assign(shape, layout, target, source):
        a = sample(shape)
        u = spread(a, layout(shape))
        u[target], a[target] = u[source], a[source].copy()
        same(u, a, 0)

    s = np.s_
    for layout in (mb.slab, mb.pencil):
        assign((5, 5), layout, 0, s[:, 0])
        assign((5, 5), layout, s[::-1, 1], s[2])
        assign((5, 5), layout, s[...], s[:, 3])
        assign((5, 5), layout, s[3], s[1:2])
        assign((5, 5), layout, s[:, 1:], s[None, 1:, 0])
        assign((5, 5, 6), layout, s[2, :, 4], s[:, 0, 3])
    a = sample((3, 5, 4))
    f, g = mb.zeros(mb.pencil((5, 4))), spread(a, mb.pencil(a.shape))
    f[:] = g[0]
    same(f, a[0])
    with refused(ValueError, r"shape \(3, 4\) into shape \(5, 4\)"):
        f[:] = g[:, 0]
