"""The emulator compiles our kernels with g++. NVIDIA's compiler must take them too."""

import ctypes
import functools
import importlib.metadata
import re

import emulator
import numpy as np
import pytest
from emulator import build, driver
from support import ROOT, every_backend

import mpibridge as mb
from mpibridge import _device
from mpibridge._device import by_value
from mpibridge._device import ufuncs as _ufuncs
from mpibridge._fuse import gpu
from mpibridge.linalg import _sweeps
from mpibridge.particles import _kernels

pytestmark = pytest.mark.sweep

GENERATED = (
    "mpibridge_copy",
    "mpibridge_fused",
    "mpibridge_particles",
    "mpibridge_bins",
    "mpibridge_at",
    "mpibridge_trig",
    "mpibridge_sweeps",
)


def installed(package, name):
    return next(f.locate() for f in importlib.metadata.files(package) if f.name == name)


@functools.cache
def nvrtc():
    files = importlib.metadata.files("nvidia-cuda-nvrtc")
    for file in (f for f in files if f.name.startswith("libnvrtc-builtins.so")):
        ctypes.CDLL(file.locate())
    return ctypes.CDLL(installed("nvidia-cuda-nvrtc", "libnvrtc.so.13"))


def errors_of(source):
    """With the options that CuPy gives on an A100. Newer GPUs have all that it has."""
    include = build.site_packages() / "cupy" / "_core" / "include"
    folders = [include, installed("nvidia-cuda-runtime", "cuda_fp16.h").parent]
    folders += [include / "cupy" / "_cccl" / part for part in ("cub", "thrust", "libcudacxx")]
    options = ["-arch=sm_80", "--std=c++17", "-ftz=true", *(f"-I{f}" for f in folders)]
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    assert not nvrtc().nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"k.cu", 0, 0, 0)
    words = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    failed = nvrtc().nvrtcCompileProgram(program, len(options), words)
    nvrtc().nvrtcGetProgramLogSize(program, ctypes.byref(size))
    nvrtc().nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(size.value))
    nvrtc().nvrtcDestroyProgram(ctypes.byref(program))
    return log.value.decode() if failed else ""


def every_fused_ufunc(x):
    names = [name for name, kind in gpu._CODE if kind == x.dtype.kind]
    ufuncs = [f for name in names if isinstance(f := getattr(np, name, None), np.ufunc)]
    results = [f(*(x, x.dtype.type(1))[: f.nin]) for f in ufuncs]
    others = np.where(x, x.real, x.imag), np.round(x + 0j), x.real.astype("f2")
    return sum(results), *others


@mb.fuse
def stencils(u, v):
    u[1:-1] += np.diff(v, axis=0)[1:] * np.roll(v, 1, 1)[2:]
    v[abs(u) > 1] = 0
    padded = np.pad(u, 1)[2:, 2:] + np.pad(u, 1, "edge")[:-2, :-2]
    return padded, u.sum(), abs(v).max(), (u == v).any()


def use_our_kernels():
    layout = mb.slab((4, 6))
    for dtype in ("f4", "c16"):
        u = mb.random.uniform(layout, seed=0, dtype=dtype) + mb.random.normal(layout, seed=0)
        mb.fft.irfftn(mb.fft.rfftn(u.real.astype(dtype).real))
        mb.fft.dctn(u.astype(dtype)).cumprod(1)
        stencils(u.astype(dtype), u.astype(dtype))
    for ufunc, kind in _ufuncs.FORMULAS:
        ufunc(*[mb.ones(layout, kind + "8")] * ufunc.nin)
    for dtype in ("?", "i1", "u8", "f2", "f4", "f8", "c8", "c16"):
        mb.fuse(every_fused_ufunc)(mb.ones(layout, dtype))
    for ufunc in by_value._STEPS:
        block = u.xp.ones(2, "?" if ufunc is np.add else "f4" if "ff->f" in ufunc.types else "i8")
        _device.write_at(ufunc, block, (u.xp.zeros(2, int),), block)
    for dtype in ("i8", "f8"):
        _device.add_to_bins(u.xp.zeros(2, dtype), u.xp.zeros(4, int))
    cells, positions = _kernels.Cells.of(layout, (1, 1), 2, "gpu"), u.xp.ones((2, 3))
    for task, order, dtype in [
        ("locate", 0, "f8"),
        ("deposit", 1, "c16"),
        ("interpolate", 2, "f8"),
    ]:
        _kernels.visit(task, order, cells, positions, u.xp.ones(3, dtype), u.xp.ones(80, dtype))
    for dtype in ("f4", "c16"):
        bands, state = [u.xp.ones((2, 3), dtype)] * 3, _sweeps.State.at_start(dtype, dtype, "gpu")
        _sweeps.sweep(bands, bands[:2], _sweeps.Part(periodic=True), state)
    _device.Copier([_device.Copy((2**32,), (3,), (3,))], np.dtype("V3"))([0], [0])


@every_backend
@pytest.mark.backends("staged")
@pytest.mark.ranks(1)
def test_our_kernels_compile_for_real_gpus(emulated):
    with emulator.counting(run=False):
        use_our_kernels()
    # Of the kernels of one name, the one whose source is longest, and all that are generated.
    ours = sorted((s for s in driver.sources() if s[0].startswith("mpibridge_")), key=by_length)
    chosen = {*dict(ours).items(), *(s for s in ours if s[0].startswith(GENERATED))}
    for name, source in chosen:
        assert errors_of(source) == "", name
    texts = (path.read_text() for path in (ROOT / "mpibridge").rglob("*.py"))
    written = "".join(text for text in texts if "Kernel(" in text)
    for name in re.findall(r'"(mpibridge_\w+)"', written):
        assert any(used.startswith(name) for used, _ in ours), f"{name} is not tried here"
    assert "undefined" in errors_of("__global__ void f() { g(); }")


def by_length(kernel):
    return len(kernel[1])
