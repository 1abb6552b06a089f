"""Other libraries' transform pairs, each in its fastest use.

They get measured plans, work in their own buffers, may destroy their input, leave the spectrum
transposed and, but for PencilFFTs, do not scale it. Each is checked by a round trip.
"""

import atexit
import ctypes
import functools
import importlib.util
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import mpibridge as mb
from mpibridge import _device
from mpibridge._base import settings
from mpibridge._launcher import mpiexec
from mpibridge.julia import _environment

HELP = "See docs/performance.md for an environment with the peers, or leave them out: --peers"


class Case(NamedTuple):
    shape: tuple
    dtype: np.dtype
    grid: tuple
    comm: object
    cosine: int | None = None
    """An axis that gets a cosine transform of type 2."""


def checked(name, real, pair, factor):
    """The run of a peer whose `pair` leaves `real` multiplied by `factor`."""
    field = np.random.default_rng(0).standard_normal(real.shape).astype(real.dtype)

    def refill():
        real[...] = field

    refill()
    pair()
    if not np.allclose(real / factor, field, atol=1e3 * np.finfo(real.dtype).eps):
        raise SystemExit(f"{name} does not return its input, so it is not called correctly.")
    return {name: (refill, pair)}


def mpi4py_plans(shape, dtype, grid, comm, cosine=None):
    try:
        from mpi4py_fft import PFFT, fftw
    except ImportError:
        raise SystemExit(f"mpi4py-fft is not installed. {HELP}") from None
    options = {"dtype": dtype, "grid": grid, "planner_effort": "FFTW_MEASURE"}
    if cosine is not None:  # It must come first there, and so be the last of the axes.
        axes = [(axis,) for axis in range(len(shape)) if axis != cosine] + [(cosine,)]
        cosines = {(cosine,): (fftw.dctn, fftw.idctn)}
        return {"mpi4py-fft": PFFT(comm, shape, axes, transforms=cosines, **options)}
    return {
        f"mpi4py-fft, collapse={collapse}": PFFT(comm, shape, collapse=collapse, **options)
        for collapse in (True, False)
        if not (collapse and len(grid) > 1 and grid[0] == 1)  # There its constructor fails.
    }


def mpi4py_fft(case):
    if len(case.shape) == 1:
        return {}
    runs, factor = {}, math.prod(case.shape) * (1 if case.cosine is None else 2)
    for name, fft in mpi4py_plans(*case).items():

        def pair(fft=fft):
            fft.forward(normalize=False)
            fft.backward(normalize=False)

        runs |= checked(name, fft.forward.input_array, pair, factor)
    return runs


def fftw_library(dtype):
    """FFTW's MPI library of that precision, and the start of its functions' names."""
    from mpi4py import MPI

    suffix = "f" * (dtype.char in "fF")
    found = sorted(Path(sys.prefix, "lib").glob(f"libfftw3{suffix}_mpi.*[0-9b]"))
    if not found:
        raise SystemExit(f"There is no libfftw3{suffix}_mpi in {sys.prefix}/lib. {HELP}")
    ctypes.CDLL(MPI.__file__, ctypes.RTLD_GLOBAL)  # FFTW leaves it to its user to link MPI.
    return ctypes.CDLL(str(found[0])), f"fftw{suffix}_"


def fftw_build(dtype, at_most_avx2):
    """FFTW's version, which names its vectors. They are fixed when it is built."""
    library, prefix = fftw_library(dtype)
    build = ctypes.string_at(library[prefix + "version"]).decode()
    if at_most_avx2 and "avx512" in build:
        raise SystemExit(f"{build} cannot be held to AVX2. Use a build without AVX-512. {HELP}")
    return build


def fftw_mpi(case):
    from mpi4py import MPI

    shape, dtype, grid, comm, cosine = case
    if len(grid) > 1 or cosine is not None or (len(shape) == 1 and dtype.kind == "f"):
        return {}  # It has no pencils, no mixed kinds and no real signals.
    (library, prefix), spectral = fftw_library(dtype), np.result_type(dtype, np.complex64)
    size, pointer = ctypes.c_ssize_t, ctypes.c_void_p

    def fftw(name, result=pointer):
        function = library[prefix + name]
        function.restype = result
        return function

    def lengths(shape):
        return len(shape), (size * len(shape))(*shape)

    handle = (ctypes.c_int if MPI._sizeof(comm) == 4 else pointer)(comm.handle)
    out, back = 1 | 1 << 30, 1 | 1 << 29  # DESTROY_INPUT, with TRANSPOSED_OUT or _IN. MEASURE is 0.
    fftw("mpi_init")()
    modes = shape if dtype.kind == "c" else (*shape[:-1], shape[-1] // 2 + 1)
    rows, *others = (size() for _ in range(4))
    parts = [ctypes.byref(part) for part in (rows, *others)]
    if len(shape) == 1:
        out = back = 1  # The modes of a signal come in their natural order, as ours do.
        count = fftw("mpi_local_size_1d", size)(size(shape[0]), handle, -1, out, *parts)
    else:
        count = fftw("mpi_local_size_transposed", size)(*lengths(modes), handle, *parts)
    runs = {}
    for place in ("in place", "out of place"):
        first = _device.aligned((count,), spectral)
        second = first if place == "in place" else _device.aligned((count,), spectral)
        a, b = pointer(first.ctypes.data), pointer(second.ctypes.data)
        if dtype.kind == "c":
            plans = (
                fftw("mpi_plan_dft")(*lengths(shape), a, b, handle, -1, out),
                fftw("mpi_plan_dft")(*lengths(shape), b, a, handle, 1, back),
            )
        else:
            plans = (
                fftw("mpi_plan_dft_r2c")(*lengths(shape), a, b, handle, out),
                fftw("mpi_plan_dft_c2r")(*lengths(shape), b, a, handle, back),
            )

        def pair(plans=plans, execute=fftw("execute"), keep_alive=second):  # noqa: B008
            for plan in plans:
                execute(pointer(plan))

        block = first[: rows.value * math.prod(modes[1:])].reshape(rows.value, *modes[1:])
        field = block.view(dtype)[..., : shape[-1]]
        runs |= checked(f"FFTW-MPI, {place}", field, pair, math.prod(shape))
    return runs


def pencilffts(case):
    """A job of pure Julia ranks, which sleep on a pipe while it is not their turn, as ours do."""
    shape, dtype, grid, comm, cosine = case
    if len(shape) == 1 or cosine is not None:
        return {}
    environment = _environment.load()
    folder = comm.bcast(tempfile.mkdtemp() if comm.rank == 0 else None)
    if comm.rank == 0:
        atexit.register(shutil.rmtree, folder)
    orders, answers = (f"{folder}/{name}{comm.rank}" for name in ("orders", "answers"))
    os.mkfifo(orders)
    os.mkfifo(answers)
    comm.Barrier()
    if comm.rank == 0:
        script = [str(Path(__file__).with_name("pencilffts.jl")), folder, dtype.name]
        script += [",".join(map(str, numbers)) for numbers in (shape, grid)]
        variables = settings.without_launch() | environment.variables()
        subprocess.Popen(
            [*mpiexec.command(comm.size), *environment.command(), *script], env=variables
        )
    orders, answers = open(orders, "w", buffering=1), open(answers)  # noqa: SIM115

    def pair(permute):
        print(permute, file=orders)
        return float(answers.readline())

    return {
        f"PencilFFTs, permute={permute}": (lambda: None, functools.partial(pair, permute))
        for permute in ("false", "true")
    }


def cupy_fft(case):
    """The whole array on the GPU of rank 0, by CuPy's functions, which scale and allocate."""
    shape, dtype, _, comm, _ = case
    if comm.rank:
        return {"cupy.fft on one GPU": (lambda: None, lambda: None)}
    import cupy
    from mpi4py import MPI

    field = mb.random.normal(mb.slab(shape, comm=MPI.COMM_SELF), seed=0, dtype=dtype, device="gpu")
    forward, inverse = cupy.fft.rfftn, cupy.fft.irfftn
    if dtype.kind == "c":
        forward, inverse = cupy.fft.fftn, cupy.fft.ifftn

    def pair():
        result = inverse(forward(field.local), shape, tuple(range(len(shape))))
        result.device.synchronize()
        return result

    if not abs(pair() - field.local).max() < 1e3 * np.finfo(dtype).eps:
        raise SystemExit("cupy.fft does not return its input, so it is not called correctly.")
    return {"cupy.fft on one GPU": (lambda: None, pair)}


PEERS = {"cupy": cupy_fft, "mpi4py-fft": mpi4py_fft, "fftw-mpi": fftw_mpi, "pencilffts": pencilffts}
DEFAULT = ["mpi4py-fft", "fftw-mpi", *["pencilffts"] * mb.julia.available()]


def import_heat():
    """The package Heat, on one thread for each rank, or None if it is not installed."""
    if not importlib.util.find_spec("heat"):
        mb.print("Heat is not installed, and is left out.")
        return None
    importlib.import_module("torch").set_num_threads(1)
    return importlib.import_module("heat")
