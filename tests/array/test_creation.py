import copy
import pickle

import numpy as np
import pytest
from support import every_backend, every_count, on_device, refused, same, sample, spread, world

import mpibridge as mb


@every_backend
@every_count
def test_filled_arrays():
    layout = mb.pencil((5, 3, 2))
    same(mb.zeros(layout), np.zeros(layout.shape))
    same(mb.ones(layout, np.int8), np.ones(layout.shape, np.int8))
    u = mb.empty(layout, complex, device="cpu")
    assert (u.shape, u.ndim, u.size, len(u), u.dtype) == ((5, 3, 2), 3, 30, 5, complex)
    assert (u.device, u.xp, u.layout, u.local.shape) == ("cpu", np, layout, layout.local_shape)
    assert "(5, 3, 2)" in repr(u)
    assert u.to("cpu") is u


@every_backend
@every_count
def test_blocks_are_wrapped_not_copied():
    rank, ranks = world().rank, world().size
    block = on_device(np.full((2, rank), rank))
    u = mb.from_local(block, axis=-1)
    assert u.local is block
    assert mb.DistArray(block, u.layout).local is block
    same(u, np.tile(np.repeat(np.arange(ranks), np.arange(ranks)), (2, 1)))
    u.local += 1
    assert u.local is block
    with pytest.raises(AttributeError, match=r"u.local\[...\]"):
        u.local = block + 1


@every_backend
@every_count
def test_coordinates():
    for layout in (mb.slab((4, 3, 5), 1), mb.pencil((4, 3, 5))):
        indices = np.indices(layout.shape, sparse=True)
        for got, expected in zip(mb.coordinates(layout), indices, strict=True):
            same(got, expected)
        x, y, z = mb.coordinates(layout, (1, 2, 3))
        same(x + y * z, indices[0] / 4 + (indices[1] * 2 / 3) * (indices[2] * 3 / 5))
        assert (y.sum(), z.size, z.max()) == (2, 5, 2.4)


@every_backend
@pytest.mark.ranks(1, 3)
def test_copies_and_views():
    a = sample((4, 5), complex)
    u = spread(a)
    for twin in (u.copy(), copy.copy(u), copy.deepcopy(u), u.astype(complex), u.conj().conj()):
        same(twin, a)
        twin[...] = 0
    same(u.astype(np.complex64), a.astype(np.complex64))
    same(u.conj(), a.conj())
    assert u.astype(complex, copy=False) is u
    u.real[...] = 1
    u.imag *= 2
    same(u, 1 + 2j * a.imag)


@every_backend
@pytest.mark.ranks(1, 2)
@pytest.mark.parametrize("convert", [np.asarray, np.array, bool, list, iter, pickle.dumps])
def test_nothing_gathers_by_accident(convert):
    with pytest.raises(TypeError, match=r"^(?!.*\.local).*\.gather\(root=None\)"):
        convert(mb.ones(mb.slab(1)))


@every_backend
@pytest.mark.ranks(3)
def test_faults_that_one_rank_sees():
    layout, odd = mb.slab((6, 8)), world().rank == 2
    with refused(ValueError, r"block on rank 2 has shape \(3, 8\).*that rank \(2, 8\)"):
        mb.DistArray(np.zeros((2 + odd, 8)), layout)
    with refused(ValueError, "dtype differs"):
        mb.DistArray(np.zeros((2, 8), "f4" if odd else "f8"), layout)
    with refused(TypeError, "not list"):
        mb.from_local([1.0] if odd else np.ones(1))
    with refused(ValueError, "other axes differs"):
        mb.from_local(np.zeros((2, 8 + odd)))
    with refused(TypeError, "not understood"):
        mb.zeros(layout, "real" if odd else float)
    with refused(ValueError, "device is 'cuda'"):
        mb.zeros(layout, device="cuda" if odd else "cpu")
    with refused(ValueError, "2 positive numbers"):
        mb.coordinates(layout, (1, 2, 3) if odd else (1, 2))
    with refused(MemoryError, "allocate"):
        mb.empty(mb.slab(2**58, sizes=[0, 0, 2**58]), device="cpu")
    with refused(TypeError, "mpibridge.slab"):
        mb.zeros((6, 8))
