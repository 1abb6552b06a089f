import numpy as np
import pytest
from support import (
    draw_layout,
    draw_shape,
    every_backend,
    every_count,
    refused,
    same,
    sample,
    spread,
    world,
)

import mpibridge as mb

FORMULAS = [
    lambda a, b: a + b,
    lambda a, b: 2 - b * a / 3,
    lambda a, b: np.float32(2) ** -abs(a) - b,
    lambda a, b: (a > b) & (a != 0),
    lambda a, b: np.divmod(a, abs(b) + 1)[1],
    lambda a, b: np.hypot(np.sin(a), b),
    lambda a, b: np.add(a, b, dtype=complex),
    lambda a, b: np.where(a > 0, b, 0.5),
    lambda a, b: np.angle(a + 1j * b, deg=True),
    lambda a, b: np.clip(a, -abs(b), 1),
    lambda a, b: np.round(a * b, 1),
    lambda a, b: np.isclose(a, b, atol=0.5),
    lambda a, b: np.stack([a, a * b, np.zeros_like(a)], axis=-2),
    lambda a, b: np.full_like(a, 3, dtype=np.int16) + np.ones_like(a, bool),
]


@every_backend
@every_count
def test_formulas_equal_numpys(backend):
    rng = np.random.default_rng(2)
    for seed in range(15):
        shape = draw_shape(rng)
        a = sample(shape, rng.choice(["f4", "f8", "i4"]), seed)
        u = spread(a, draw_layout(rng, shape))
        thin = [n if rng.integers(2) else 1 for n in shape][rng.integers(len(shape)) :]
        plain, full = sample(thin, "f4", seed + 1), sample(shape, float, seed + 2)
        for b, v in [(plain, plain), (full, spread(full, u.layout)), (1.5, 1.5)]:
            for formula in FORMULAS:
                result = formula(u, v)
                # A GPU's float32 sine may differ in the last bit, which a float64 result shows.
                rounds = backend != "cpu" and a.dtype == "f4" and result.dtype == "f8"
                same(result, formula(a, b), 1e-6 if rounds else None)
                assert result.local.flags.c_contiguous
        same(plain * u, plain * a)
        same(u + plain.tolist(), a + plain.tolist())
        grown = sample((2, *[1] * len(shape)))
        same(u * grown, a * grown)
        same(u, a, 0)


@every_backend
@every_count
def test_writing_in_place():
    a = sample((5, 4, 3))
    u = spread(a, mb.pencil(a.shape))
    block, (x, _, z) = u.local, mb.coordinates(u.layout)
    u += x
    assert np.multiply(z, 2.0, out=u, where=u > 1) is u
    assert u.local is block
    i, _, k = np.indices(a.shape)
    same(u, np.where(a + i > 1, 2.0 * k, a + i))
    with pytest.raises(ValueError, match="does not fit"):
        x += u
    with pytest.raises(TypeError, match="plain array"):
        a += u
    with pytest.raises(TypeError):
        u += 1j


@every_backend
@every_count
def test_blocks_of_different_splits_are_never_paired():
    rows = mb.ones(mb.slab((6, 6)))
    strangers = [mb.ones(mb.slab((6, 6), 1)), mb.ones(mb.slab(6))]
    if (ranks := world().size) > 1:
        strangers.append(mb.ones(mb.pencil((6, 6), grid=(1, ranks))))
    for other in strangers:
        with refused(ValueError, r"\.redistribute"):
            rows + other
    with refused(ValueError, r"\.redistribute"):
        mb.ones(mb.slab((2, 1, 2))) - mb.ones(mb.slab((3, 2)))
    with refused(ValueError, "broadcast"):
        rows + np.ones((5, 6))


@every_backend
@pytest.mark.ranks(2)
def test_operators_do_not_communicate():
    u = spread(sample((4, 3)))
    x, y = mb.coordinates(u.layout)
    if world().rank == 1:
        same(np.exp(u) * x + y, np.exp(sample((4, 3))) * np.arange(4)[:, None] + np.arange(3))
    assert x.max() == 3


@every_backend
@pytest.mark.ranks(1, 2)
def test_what_is_lacking_raises():
    u = mb.ones(mb.slab((4, 4)))
    for function in (np.rot90, np.linalg.inv, np.add.accumulate):
        with pytest.raises(TypeError, match=r"^(?!.*\.local).*\.gather\(root=None\)"):
            function(u)
    assert (np.shape(u), np.ndim(u), np.size(u), np.iscomplexobj(u)) == ((4, 4), 2, 16, False)


@pytest.mark.ranks(1)
def test_a_lacking_argument_is_named_with_numpys_function():
    u = mb.ones(mb.slab((4, 4)))
    for text, call in [
        ("zeros_like with order= and shape=", lambda: np.zeros_like(u, order="F", shape=3)),
        ("ones_like with 3 positional arguments", lambda: np.ones_like(u, int, "F")),
        ("full_like with subok=", lambda: np.full_like(u, 2, subok=False)),
        ("stack with casting=", lambda: np.stack([u, u], casting="no")),
        ("var with correction=", lambda: np.var(u, correction=1)),
        ("copy with order=", lambda: np.copy(u, order="F")),
        ("trace with axis1=", lambda: np.trace(u, axis1=0)),
        ("fill_diagonal with wrap=", lambda: np.fill_diagonal(u, 0, wrap=True)),
    ]:
        with pytest.raises(TypeError, match=f"^numpy.{text} is not supported"):
            call()
    with pytest.raises(ValueError, match="both or neither"):
        np.where(u > 0, u)


@pytest.mark.ranks(2)
def test_arguments_go_by_numpys_names():
    u = mb.ones(mb.slab((4, 3, 2)), np.complex64)
    assert (np.sum(a=u), np.real(val=u).dtype, np.iscomplexobj(x=u)) == (24, np.float32, True)
    assert (np.size(u, -2), np.size(u, (0, 2)), np.result_type(u, 1.0)) == (3, 8, np.complex64)


@every_backend
@pytest.mark.ranks(1, 3)
def test_tolerances_broadcast_against_the_whole_shape():
    a, b, tolerance = sample((3, 5)), sample((3, 5), seed=1), np.array([[0.0], [1], [9]])
    same(np.isclose(spread(a), b, atol=tolerance), np.isclose(a, b, atol=tolerance))
    same(np.isclose(a, b, rtol=spread(tolerance)), np.isclose(a, b, rtol=tolerance))
    assert np.allclose(spread(a), a + tolerance / 2, atol=tolerance)
