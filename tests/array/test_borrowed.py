"""Other libraries' arrays as blocks and values: JAX's own, and bare wrappers around blocks."""

import ctypes

import numpy as np
import pytest
import scipy.fft
from support import every_backend, host, on_device, refused, same, sample, spread, world

import mpibridge as mb
from mpibridge import _device

pytestmark = [every_backend, pytest.mark.ranks(1, 2, 3), pytest.mark.backends("cpu", "staged")]
on_a_gpu = pytest.mark.backends("staged")


class Dlpack:
    """It lends an array as a library does whose work is on a stream of its own."""

    def __init__(self, array, stream=None):
        self._array, self._stream = array, stream

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options):
        if self._stream is None:
            return self._array.__dlpack__(**options)
        with self._stream:
            return self._array.__dlpack__(**options)


class OldDlpack(Dlpack):
    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


class MarkedDlpack(Dlpack):
    """CuPy cannot mark its capsule as read-only, so this sets the flag in there."""

    def __dlpack__(self, **options):
        capsule, name = super().__dlpack__(**options), b"dltensor_versioned"
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
        (ctypes.c_uint64 * 4).from_address(tensor)[3] |= 1
        return capsule


class CudaInterface:
    def __init__(self, array, stream=None, read_only=False):
        self._array, interface = array, array.__cuda_array_interface__
        interface |= {"data": (interface["data"][0], read_only), "stream": stream and stream.ptr}
        self.__cuda_array_interface__ = interface


def lenders(backend):
    return [Dlpack] if backend == "cpu" else [Dlpack, CudaInterface]


def test_a_block_is_wrapped_uncopied(backend):
    a, layout = sample((2, 6)), mb.slab((2, 3))
    for lend in lenders(backend):
        for wrap in (mb.from_local, lambda block: mb.DistArray(block, layout)):
            block = on_device(a[layout.slices[0]].copy())
            u = wrap(lend(block[:, ::2]))
            same(u, a[:, ::2])
            u += 1
            del u
            same(block, (a + [1, 0] * 3)[layout.slices[0]])


def test_values_are_assigned_and_come_from_map_overlap(backend):
    a = sample((5, 3))
    for lend in lenders(backend):
        u = mb.zeros(mb.slab(a.shape))
        u[...] = lend(on_device(a))
        same(u, a)
        u[[4, 0]] = lend(on_device(a[:2]))
        same(u, a[[1, 1, 2, 3, 0]])
        same(mb.map_overlap(lambda block, lend=lend: lend(2 * block), spread(a), 1), 2 * a)
        mb.mpi.Bcast(lend(block := on_device(a + world().rank)))
        same(block, a)


def add_to(u, v):
    u += v


def test_memory_that_has_come_back_is_seen_to_overlap(backend):
    a = sample((6, 5))
    u = spread(a)
    before = mb.from_local(Dlpack(u.local[:, :-1]))
    u[:, 1:], a[:, 1:] = before, a[:, :-1].copy()
    same(u, a)
    u[:, 1:] += before
    a[:, 1:] += a[:, :-1]
    same(u, a)
    mb.fuse(add_to)(u[:, 1:], before)
    add_to(a[:, 1:], a[:, :-1])
    same(u, a)


def test_a_read_only_block_stays_so(backend):
    a, layout = sample((4, 4)), mb.slab((4, 4))
    block = on_device(a[layout.slices].copy())
    given = [MarkedDlpack(block), OldDlpack(block)]
    for lent in given + ([] if backend == "cpu" else [CudaInterface(block, read_only=True)]):
        u = mb.DistArray(lent, layout)
        for write in (
            lambda u: u.__setitem__(0, 1),
            lambda u: u[1:].__iadd__(1),
            lambda u: u[2].fill(1),
            lambda u: u.sort(),
            lambda u: np.fill_diagonal(u, 1),
            lambda u: np.nan_to_num(u, copy=False),
            lambda u: mb.fuse(add_to)(u, 1),
            lambda u: np.add.at(u, [0], 1),
            lambda u: spread(a).redistribute(layout, out=u),
            lambda u: mb.mpi.Allreduce(u.local.copy(), u.local),
        ):
            with refused((ValueError, BufferError), "read-only|not writable"):
                write(u)
        same(u.copy().__iadd__(1), a + 1)
        same(mb.fft.dctn(u, overwrite_x=True), scipy.fft.dctn(a))
    same(block, a[layout.slices])


@on_a_gpu
@pytest.mark.parametrize("lend", [Dlpack, CudaInterface])
def test_our_work_comes_between_the_lenders(lend):
    u, cuda = mb.zeros(mb.slab(6)), _device.cupy().cuda
    theirs, block = cuda.Stream(non_blocking=True), u.xp.zeros(6)
    cuda.Device().synchronize()
    with theirs:
        block += 1
    u[...] = lend(block, theirs)
    with theirs:
        block += 1
    theirs.synchronize()
    same(u, np.ones(6))


@pytest.mark.backends("direct")
def test_a_block_from_a_stream_ordered_pool_is_staged(emulated):
    a, layout = sample((6, 3)), mb.slab((6, 3))
    with emulated.cuda.using_allocator(emulated.cuda.memory.malloc_async):
        block = on_device(a[layout.slices].copy())
    for lent in (Dlpack(block), CudaInterface(block)):
        same(np.roll(mb.DistArray(lent, layout), 1, 0), np.roll(a, 1, 0))
        mb.mpi.wrap().Allreduce(lent, total := emulated.empty_like(block))
        same(total, a.reshape(world().size, -1, 3).sum(0))
    assert _device.mpi_can_share(mb.from_local(Dlpack(total)).local)


@pytest.mark.backends("cpu")
def test_a_tensor_whose_memory_lacks_its_sign_is_refused():
    negated = type("Tensor", (Dlpack,), {"is_neg": lambda _: True, "resolve_neg": None})
    with refused(BufferError, "resolve_neg"):
        mb.from_local(negated(np.ones(2)))


@pytest.mark.sweep
@pytest.mark.backends("cpu")
@pytest.mark.ranks(2)
def test_the_arrays_of_jax(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    jnp = pytest.importorskip("jax.numpy", reason="NOT RUN: it needs the extra `interop`")
    a, layout = sample((5, 4), "f4"), mb.slab((5, 4))
    block = jnp.asarray(a[layout.slices]) * 2
    for u in (mb.DistArray(block, layout), mb.from_local(block)):
        assert u.local.ctypes.data == block.unsafe_buffer_pointer()
        same(mb.fft.rfftn(u), np.fft.rfftn(2 * a))
        with refused(ValueError, "read-only"):
            u += 1
    v = mb.zeros(layout, "f4")
    v[...] = jnp.asarray(a)
    same(mb.map_overlap(lambda x: jnp.roll(x, 1, 0), v, 1, mode="wrap"), np.roll(a, 1, 0))
    v[...] = jnp.ones(4, jnp.bfloat16)  # DLPack cannot bring this one to NumPy.
    assert np.all(host(v.local) == 1)
