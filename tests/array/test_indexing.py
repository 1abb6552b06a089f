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
)

import mpibridge as mb


def draw_key(rng, layout):
    key = []
    for n in layout.shape:
        if rng.integers(2):
            key.append(int(rng.integers(-n, n)))
        elif rng.integers(3) == 0:
            key.append(slice(None))
        else:
            ends = [None if rng.integers(2) else int(rng.integers(-n - 1, n + 2)) for _ in "ab"]
            key.append(slice(*ends, int(rng.choice([1, 2, -1, -3]))))
    if rng.integers(3) == 0:
        key.insert(rng.integers(len(key) + 1), None)
        return tuple(key)
    start, stop = np.sort(rng.integers(len(key) + 1, size=2))
    return (*key[:start], ..., *key[stop:]) if stop - start < len(key) - 1 else tuple(key)


@every_backend
@every_count
def test_reading_and_assigning_equal_numpys():
    rng = np.random.default_rng(3)
    for seed in range(50):
        a = sample(draw_shape(rng), seed=seed)
        u = spread(a, draw_layout(rng, a.shape))
        key = draw_key(rng, u.layout)
        same(u[key], a[key], 0)
        for value in (7, sample(a[key].shape), sample(a[key].shape[-1:], int)):
            u[key] = a[key] = value
            same(u, a, 0)
        u[key] *= 2
        a[key] *= 2
        same(u, a, 0)


@every_backend
@every_count
def test_what_an_index_gives():
    a = sample((3, 5, 4, 2))
    u = spread(a, mb.pencil(a.shape, (1, 2)))
    view, line, plain, number = u[1, ..., ::-1], u[0, 2], u[:, 2, 1], u[0, 1, 2, 1]
    assert isinstance(view, mb.DistArray)
    assert isinstance(line, mb.DistArray)
    assert isinstance(plain, u.xp.ndarray)
    assert type(number) is np.float64
    line[...] = 9
    u[:, 2, 1][...] = 9
    a[0, 2] = a[:, 2, 1] = 9
    view[...] = a[1] = 0
    same(u, a)


@every_backend
@every_count
def test_copies_are_all_assigned():
    kx, ky, kz = mb.fft.Plan(mb.pencil((4, 6, 8))).wavenumbers()
    k2 = kx**2 + ky**2 + kz**2
    k2[0, 0, 0] = kx[0, 0, 0] = ky[0, 0, 0] = 1
    assert (k2.min(), k2.max()) == (1, 4 + 9 + 16)
    same(kx, np.array([1.0, 1, -2, -1]).reshape(4, 1, 1))
    same(ky, np.array([1.0, 1, 2, -3, -2, -1]).reshape(1, 6, 1))


@every_backend
@pytest.mark.ranks(1, 3)
def test_bad_indices():
    u = mb.zeros(mb.slab((4, 3)))
    for kind, match, key in [
        (IndexError, "index 4 is out of bounds for axis 0", 4),
        (IndexError, "index -4 is out of bounds for axis 1", (..., -4)),
        (IndexError, "too many", (0, 0, 0)),
        (IndexError, "single ellipsis", (..., ...)),
        (IndexError, "not a valid index", 1.0),
        (IndexError, "does not fit", np.ones((3, 4), bool)),
        (TypeError, "not with bool", True),
    ]:
        with refused(kind, match):
            u[key]
        with refused(kind, match):
            u[key] = 1
    # Only one rank owns these elements.
    for kind, value in [
        (ValueError, np.ones(2)),
        (TypeError, 1j),
        (ValueError, "x"),
        (ValueError, u),
    ]:
        with refused(kind, None):
            u[3] = value


@every_backend
@every_count
def test_shifted_slices_line_up():
    a = sample((9, 7))
    u = spread(a, mb.pencil(a.shape))
    same(u[1:, ::-1] - u[:-1], a[1:, ::-1] - a[:-1])
    u[1:] = u[:-1]
    a[1:] = a[:-1].copy()
    same(u, a)


@every_backend
@every_count
def test_masks():
    rng = np.random.default_rng(14)
    for seed in range(12):
        a = sample(draw_shape(rng), seed=seed)
        u = spread(a, draw_layout(rng, a.shape))
        for mask in (u > 0.3, a > 0.3):
            same(u[mask], a[a > 0.3], 0)
        u[u < 0] *= 2
        a[a < 0] *= 2
        u[a > 1] = a[a > 1] = np.arange((a > 1).sum())
        u[u > 2] = a[a > 2] = 0
        same(u, a, 0)
    with refused(ValueError, "cannot assign"):
        u[u == u] = np.ones(u.size + 1)


@pytest.mark.ranks(1, 2, 3)
def test_an_index_that_gives_every_rank_a_large_field_warns(folder):
    mb.save(folder / "U.npy", mb.zeros(mb.slab((3, 130, 130, 130), 1), device="cpu"))
    field = mb.load(folder / "U.npy", device="cpu")
    with pytest.warns(mb.UsageWarning, match=r"every rank gets all \(130, 130, 130\)"):
        field[0]
    assert field[0, :100].shape == (100, 130, 130)
