"""The generated kernels, forced onto small shapes, with forbidden pages around their buffers."""

import ctypes
import itertools
import math
import mmap

import numpy as np
import pytest
import scipy.fft
from benchmarks.accuracy import errors
from support import draw_layout, every_backend, same, sample, spread, treat_as_large, world

import mpibridge as mb
from mpibridge import _device
from mpibridge.fft._kernels.generated import compiler, kernel
from mpibridge.fft._kernels.generated.records import Driver, Sweep
from mpibridge.fft._kinds import KINDS, TRIG, Fourier

pytestmark = [every_backend, pytest.mark.backends("cpu")]


@pytest.fixture(autouse=True)
def forced(monkeypatch):
    treat_as_large(monkeypatch)
    yield
    mb.fft._functions.common._engine.cache_clear()


def stream_from(monkeypatch, size):
    monkeypatch.setattr(kernel, "PREFETCHED_FROM", size)
    monkeypatch.setattr(kernel, "STREAMED_FROM", size)
    monkeypatch.setattr(kernel, "STREAMED_TO_PEERS_FROM", size)


def use_vectors_of(monkeypatch, vector_bytes):
    """LLVM splits vectors that are wider than the CPU's, so every width runs on every machine."""
    target = compiler.host()
    if vector_bytes == 32 and "+avx2" in target.features:
        target = compiler.target_for(target.triple, "haswell", "+avx2,+fma")
    target = target._replace(vector_bytes=vector_bytes)
    monkeypatch.setattr(compiler, "host", lambda: target)
    monkeypatch.setattr(_device, "aligned", lambda *a: guarded(*a, alignment=64))


def guarded(shape, dtype, device="cpu", alignment=1, at_end=True):
    """An array with a forbidden page right after it, or right before it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    for page in (0, mmap.PAGESIZE + room):
        address = ctypes.c_void_p(memory.ctypes.data + page)
        assert ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0) == 0
    start = (room - size) // alignment * alignment if at_end else 0
    return np.ndarray(shape, dtype, memory, mmap.PAGESIZE + start)


def expected(a, axes, kinds):
    for axis, kind in zip(axes, kinds, strict=True):
        if kind != "fft":
            a = getattr(scipy.fft, kind[:3])(a, int(kind[3]), axis=axis)
    fourier = [axis for axis, kind in zip(axes, kinds, strict=True) if kind == "fft"]
    transform = scipy.fft.fftn if a.dtype.kind == "c" else scipy.fft.rfftn
    return transform(a, axes=fourier) if fourier else a


def check(plan, a, spectrum, back, at_end=True):
    assert "generated for" in plan.explain()
    u, uh = (
        mb.DistArray(guarded(layout.local_shape, whole.dtype, at_end=at_end), layout)
        for layout, whole in ((plan.layout, a), (plan.spectral_layout, spectrum))
    )
    u.local[...], uh.local[...] = a[plan.layout.slices], np.nan
    same(plan.forward(u, out=uh), spectrum)
    same(u, a, 0)
    u.local[...] = np.nan
    same(plan.inverse(uh, out=u), back)
    same(uh, spectrum)


@pytest.mark.sweep
@pytest.mark.ranks(1, 3)
@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_drawn_transforms_at_every_vector_width(monkeypatch, vector_bytes):
    use_vectors_of(monkeypatch, vector_bytes)
    rng = np.random.default_rng([vector_bytes, world().size])
    for seed in range(6):
        stream_from(monkeypatch, int(rng.choice([0, 2**30])))
        shape = tuple(int(n) for n in rng.choice([1, 2, 3, 5, 8, 9, 18, 21], rng.integers(2, 5)))
        axes = [int(axis) for axis in rng.permutation(len(shape))[: rng.integers(1, 4)]]
        kinds = [rng.choice(KINDS) if shape[a] > 1 and rng.random() < 0.2 else "fft" for a in axes]
        a = sample(shape, "fdFD"[rng.integers(4)], seed)
        options = {"axes": axes, "kinds": kinds, "workers": int(rng.choice([1, 1, 3]))}
        plan = mb.fft.Plan(draw_layout(rng, shape), a.dtype, **options)
        check(plan, a, expected(a, axes, kinds), a, at_end=seed % 3 > 0)


@pytest.mark.ranks(1, 2)
@pytest.mark.parametrize(("vector_bytes", "dtype"), [(32, "c16"), (64, "c8"), (64, "f8")])
def test_bundles_run_on_from_one_padded_row_into_the_next(monkeypatch, vector_bytes, dtype):
    use_vectors_of(monkeypatch, vector_bytes)
    rng = np.random.default_rng(vector_bytes)
    for seed in range(8):
        stream_from(monkeypatch, seed % 2 * 2**30)
        a = sample((2, 6, rng.integers(2, 7), rng.integers(17, 40)), dtype, seed)
        options = {"axes": [1], "kinds": ["dct2" if dtype == "f8" else "fft"]}
        plan = mb.fft.Plan(mb.slab(a.shape), dtype, workers=1 + seed // 4 * 2, **options)
        block = a[plan.layout.slices]
        rows = guarded((*block.shape[:-1], block.shape[-1] + seed), dtype)[..., seed:]
        rows[...] = block
        same(plan.forward(mb.DistArray(rows, plan.layout)), expected(a, **options))


@pytest.mark.ranks(1, 2, 3)
@pytest.mark.parametrize("vector_bytes", [32, 64])
def test_long_rows_are_streamed_from_any_place_in_a_cache_line(monkeypatch, vector_bytes):
    use_vectors_of(monkeypatch, vector_bytes)
    stream_from(monkeypatch, 0)
    a = sample((29, 260))
    plan = mb.fft.Plan(mb.slab(a.shape), axes=[1])
    uh = plan.forward(spread(a))
    for start in range(9):
        memory = guarded((plan.layout.local_shape[0], 272), float)
        u = mb.DistArray(memory[:, start : start + 260], plan.layout)
        same(plan.inverse(uh, out=u), a)
        assert np.count_nonzero(memory) == u.local.size


@pytest.mark.ranks(2)
@pytest.mark.parametrize("dtype", ["f8", "c8"])
@pytest.mark.parametrize("streamed_from", [0, 2**30])
def test_dealiasing_is_folded_in(monkeypatch, dtype, streamed_from):
    stream_from(monkeypatch, streamed_from)
    a = sample((9, 18, 48), dtype)
    spectrum = expected(a, range(3), ["fft"] * 3)
    modes = np.ix_(
        *(np.fft.fftfreq(n, 1 / n)[:m] for n, m in zip(a.shape, spectrum.shape, strict=True))
    )
    for k, n in zip(modes, a.shape, strict=True):
        spectrum *= abs(k) < n / 3
    back = (scipy.fft.ifftn if dtype == "c8" else scipy.fft.irfftn)(spectrum)
    check(mb.fft.Plan(mb.slab(a.shape), dtype, dealias="2/3"), a, spectrum, back)
    for rules in [("2/3", "2/3", None), (None, None, "2/3")]:
        spectrum = expected(a, range(3), ["fft"] * 3)
        for k, n, rule in zip(modes, a.shape, rules, strict=True):
            spectrum *= (abs(k) < n / 3) | (rule is None)
        back = (scipy.fft.ifftn if dtype == "c8" else scipy.fft.irfftn)(spectrum)
        check(mb.fft.Plan(mb.slab(a.shape), dtype, dealias=rules), a, spectrum, back)


@pytest.mark.sweep
@pytest.mark.ranks(1)
@pytest.mark.parametrize("kind", TRIG)
def test_cosines_and_sines_along_rows_and_columns(kind):
    a = sample((9, 10), "c16" if kind in ("dct2", "dst1") else "f8")
    plan = mb.fft.Plan(mb.slab(a.shape), a.dtype, kinds=[kind] * 2, norm="ortho")
    check(plan, a, getattr(scipy.fft, kind[:3] + "n")(a, int(kind[3]), norm="ortho"), a)


@pytest.mark.sweep
@pytest.mark.ranks(1)
@pytest.mark.parametrize("n", [13, 49, 120, 127, 143, 289, 514, 4096, 4099])
def test_errors_are_within_twice_scipys(n):
    """The benchmark "accuracy" does this for every length to 520."""
    for dtype in ("f4", "c16") if n % 2 else ("f8", "c8"):
        for ours, scipys in errors(n, np.dtype(dtype)):
            assert ours <= 2 * scipys


@pytest.mark.ranks(1)
@pytest.mark.parametrize(("dtype", "kind"), [("f8", "fft"), ("c8", "fft"), ("c16", "dct2")])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_nan_stays_in_its_own_line(dtype, kind, axis):
    a = sample((21, 18), dtype)
    plan = mb.fft.Plan(mb.slab(a.shape), dtype, axes=[axis], kinds=[kind])
    lines = np.moveaxis(a, axis, 1)
    lines[[0, 9, -1], 3] = np.nan, np.inf, np.nan
    uh = plan.forward(spread(a))
    for result in (uh, plan.inverse(uh)):
        spoilt = ~np.isfinite(result.local).all(axis)
        assert np.flatnonzero(spoilt).tolist() == [0, 9, len(lines) - 1]
    assert kind == "fft" or np.isfinite(uh.local.imag).all()


@pytest.mark.ranks(1, 2)
def test_blocks_with_halos_and_other_strides():
    a = sample((9, 8, 18))
    plan, spectrum = mb.fft.Plan(mb.slab(a.shape)), scipy.fft.rfftn(a)
    block = a[plan.layout.slices]
    haloed = mb.zeros(plan.layout, halo=1)
    unaligned = np.ndarray(block.shape, float, np.empty(block.nbytes + 1, np.uint8), 1)
    for memory in (haloed.local, unaligned, np.empty_like(block, order="F"), block.copy()[::-1]):
        memory[...] = block
        u = mb.DistArray(memory, plan.layout)
        uh = plan.forward(u, out=mb.zeros(plan.spectral_layout, complex, halo=(0, 1, 2)))
        same(uh, spectrum)
        memory[...] = 0
        same(plan.inverse(uh, out=u), a)
    assert np.count_nonzero(haloed.padded) == block.size


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("triple", "cpu", "features", "machine"),
    [
        ("aarch64-unknown-linux-gnu", "neoverse-v2", "+neon", 183),
        ("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma", 62),
        ("x86_64-unknown-linux-gnu", "x86-64", "", 62),
    ],
)
@pytest.mark.ranks(1)
def test_code_compiles_for_other_cpus(triple, cpu, features, machine):
    target = compiler.target_for(triple, cpu, features)
    kinds = [(Fourier.FORWARD, "c8"), (Fourier.REAL_TO_COMPLEX, "f8")]
    sweeps = [
        Sweep(kind, 24, np.dtype(dtype), along_rows, True, True, ("source", "sink"))
        for (kind, dtype), along_rows in itertools.product(kinds, (True, False))
    ]
    for function in [Driver(), *sweeps]:
        elf = compiler.compile_function(function, target)
        assert (elf[:4], elf[18]) == (b"\x7fELF", machine)
