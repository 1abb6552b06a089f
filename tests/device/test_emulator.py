"""The emulator runs sound code, and catches the faults that it is there to catch."""

import shutil
import tomllib

import emulator
import numpy as np
import pytest
from emulator import build
from support import ROOT, needs_emulator, on_emulator, output_of, run

ROUND = """
import cupy, numpy as np, mpibridge as mb
{}
a = np.arange(24.0).reshape(4, 6)
u = mb.scatter(a, mb.slab(a.shape)) + 1
mb.testing.assert_allclose(u.redistribute(mb.slab(a.shape, 1)), a + 1)
"""


@pytest.mark.sweep
@pytest.mark.parametrize("way", ["staged", "direct"])
def test_it_passes_sound_code(way):
    assert output_of(2, "-c", ROUND.format(""), env=on_emulator(way)) == ""


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("fault", "env", "symptom"),
    [
        ("", on_emulator(MPIBRIDGE_CUDA_AWARE="1"), "Segmentation fault"),
        ("mb._device.mark = cupy.cuda.Event", on_emulator("direct"), "Not equal"),
        ("mb._device.streams.mark = cupy.cuda.Event", on_emulator(), "Not equal"),
        (
            "cupy.cuda.set_allocator(cupy.cuda.malloc_async); mb._device.mpi_can_share = id",
            on_emulator("direct"),
            "Segmentation fault",
        ),
    ],
    ids=["direct on a plain MPI", "no wait for the stream", "no wait for the copy", "async pool"],
)
def test_it_bites(fault, env, symptom):
    job = run(2, "-X", "faulthandler", "-c", ROUND.format(fault), env=env)
    assert job.returncode != 0
    assert symptom in job.stdout + job.stderr


def test_work_waits_for_its_own_stream_or_an_event(emulated):
    cuda, a = emulated.cuda, emulated.zeros(3)
    cuda.Device().synchronize()
    with cuda.Stream(non_blocking=True) as first:
        a += 1
        done = first.record()
    with cuda.Stream(non_blocking=True) as second:
        assert (a.get().tolist(), done.done) == ([0, 0, 0], False)
        second.wait_event(done)
        assert (a.get().tolist(), done.done) == ([1, 1, 1], True)
    with cuda.Stream() as blocking:
        a += 1
    assert a.get().tolist() == [2, 2, 2]  # The default stream follows a blocking one.
    with blocking:
        a += 1
    assert sum(not blocking.done for _ in range(1000)) < 1000


def test_undefined_copies_and_transforms_show(emulated):
    a = emulated.arange(8.0)
    with pytest.raises(RuntimeError, match="overlaps itself"):
        a[1:] = a[:-1]
    plan = emulated.cuda.cufft.Plan1d(6, emulated.cuda.cufft.CUFFT_Z2D, 1)
    for first, defined in ((1, True), (1j, False)):
        plan.fft(spectrum := emulated.array([first, 0, 0, 0], complex), a[:6], 1)
        assert (np.isfinite(a[:6].get()).all(), np.isnan(spectrum.get()).all()) == (defined, True)
    with pytest.raises(emulated.cuda.cufft.CuFFTError, match="INVALID_VALUE"):
        plan.fft(spectrum, a[1:7], 1)
    with emulated.cuda.Device(1), pytest.raises(ValueError, match="different from the current"):
        a + 1


def test_it_runs_kernels_of_our_own(emulated):
    source = """
    template <class T> __global__ void row_sums(const T* rows, T* sums) {
        extern __shared__ T partial[];
        T value = rows[blockIdx.y * 64 + threadIdx.y * 32 + threadIdx.x];
        for (int step = 16; step; step /= 2) value += __shfl_down_sync(~0u, value, step);
        if (threadIdx.x == 0) partial[threadIdx.y] = value;
        __syncthreads();
        if (threadIdx.x + threadIdx.y == 0) atomicAdd(sums + blockIdx.y, partial[0] + partial[1]);
    }
    """
    module = emulated.RawModule(code=source, name_expressions=["row_sums<double>"])
    rows, sums = np.arange(192.0).reshape(3, 64), emulated.ones(3)
    kernel = module.get_function("row_sums<double>")
    kernel((1, 3), (32, 2), (emulated.asarray(rows), sums), shared_mem=16)
    np.testing.assert_array_equal(sums.get(), 1 + rows.sum(axis=1))


def test_it_counts_without_running(emulated):
    unrunnable = emulated.ElementwiseKernel("T x", "T y", "no C++ at all", "unrunnable")
    with emulator.counting(run=False) as activity:
        a = emulated.empty((2048,) * 3)
        b = emulated.empty_like(a)
        b[...] = unrunnable(a)
        b[0, 0].get()
    assert activity.launches == ["unrunnable"]
    assert activity.allocations == [2**36] * 3
    assert activity.copies == [("device", 2**36), ("download", 2**14)]
    assert activity.waits == ["stream"]


def test_a_table_that_is_uploaded_while_counting_can_be_used_later(emulated):
    with emulator.counting(run=False):
        table = emulated.asarray([3, 1, 4], blocking=True)
    assert table.tolist() == [3, 1, 4]


def test_the_pinned_version_is_the_one_that_it_takes():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert extras["emulator"][0].startswith(f"{emulator.hooks.PACKAGE}=={emulator.hooks.VERSION};")


def test_compiled_code_is_found_again_from_another_checkout_and_environment(tmp_path, monkeypatch):
    needs_emulator()
    source = "__global__ void nothing() {}"
    compiled = build.kernels(source, [])
    monkeypatch.setattr(build, "NATIVE", shutil.copytree(build.NATIVE, tmp_path / "native"))
    monkeypatch.setattr(build, "site_packages", lambda: tmp_path)
    monkeypatch.setattr(build, "_folder", build._folder.__wrapped__)
    assert build.kernels(source, []) == compiled


@pytest.mark.ranks(1)
def test_one_kernel_serves_any_number_of_axes_and_any_strides(emulated):
    for shape in [(), (5,), (3, 4), (2, 3, 4), (2, 3, 2, 4), (2, 2, 3, 2, 2)]:
        a = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        u, flipped = emulated.asarray(a), (slice(None, None, -1),) * a.ndim
        for view in (lambda x: x, lambda x: x.T, lambda x, flipped=flipped: x.T[flipped]):
            got = 3 * view(u) + view(u).copy()
            np.testing.assert_array_equal(got.get(), 4 * view(a), strict=True)
