"""What ``selftest`` runs on the ranks. Each check raises if a value is wrong."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import _device, _runtime, fft, mpi, spectral
from .._array import coordinates, scatter, zeros
from .._array.layout import pencil, slab
from .._base.choices import Device, EngineName
from .._io.load import load
from .._io.save import save
from ..testing import assert_allclose

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

Check = Callable[["Intracomm", Device], None]


def messages(comm: Intracomm, device: Device) -> None:
    xp = _device.namespace(_device.resolve(device))
    rank, size = comm.rank, comm.size
    results = []
    for n in (3, 2**21):  # MPI sends short and long messages in different ways.
        ramp = np.arange(float(n))
        mine = _device.put(ramp, device) + rank  # On a GPU this is still pending.
        passed, total, shared = xp.zeros((n, 2))[:, 0], xp.zeros(n), mine * 1
        requests = [mpi.Irecv(passed, (rank - 1) % size, comm=comm)]
        mpi.Waitall([*requests, mpi.Isend(mine, (rank + 1) % size, comm=comm)])
        mpi.Allreduce(mine, total, comm=comm)
        mpi.Bcast(shared, size - 1, comm=comm)
        results += [
            (passed, ramp + (rank - 1) % size),
            (total, ramp * size + sum(range(size))),
            (shared, ramp + size - 1),
        ]
    for got, expected in results:  # Only now, so that a failure leaves no rank waiting.
        assert_allclose(got, expected, rtol=0)


def wrapped(comm: Intracomm, device: Device) -> None:
    """A wrapped communicator, with a datatype that leaves every other element alone."""
    xp = _device.namespace(_device.resolve(device))
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    results = []
    for n in (3, 2**18):
        ramp, spaced = np.arange(float(n)), xp.zeros((n, 2))
        alternate = _runtime.mpi().DOUBLE.Create_vector(n, 1, 2).Commit()
        mine = _device.put(ramp, device) + comm.rank
        mpi.wrap(comm).Sendrecv(mine, after, 0, [spaced, 1, alternate], before)
        alternate.Free()
        results.append((spaced, np.stack([ramp + before, 0 * ramp], axis=1)))
    for got, expected in results:
        assert_allclose(got, expected, rtol=0)


def windows(comm: Intracomm, device: Device) -> None:
    a, after = np.arange(3.0 * comm.size).reshape(-1, 3), (comm.rank + 1) % comm.size
    u = scatter(a, slab(a.shape, comm=comm), device=device)
    with u.window() as window:
        got = window.get(np.s_[after, 0])
        window.put(np.s_[after, 1], -got)
        window.add(np.s_[0, 2], 1.0)
    a[:, 1], a[0, 2] = -a[:, 0], a[0, 2] + comm.size
    assert_allclose(u, a, rtol=0)


def fault_of(check: Check, comm: Intracomm, device: Device) -> str:
    """Run a check, and give the first rank's error on all ranks, or an empty string. Collective."""
    fault = ""
    try:
        check(comm, device)
    except Exception as error:
        fault = f"rank {comm.rank}: {type(error).__name__}: {error}"
    return next(filter(None, _runtime.group_of(comm).allgather(fault)), "")


def redistribution(comm: Intracomm, device: Device) -> None:
    for shape in ((3, 2, 5), (130, 96, 90)):
        a = np.random.default_rng(0).random(shape)
        u = scatter(a, slab(shape, comm=comm), device=device)
        for layout in (slab(shape, 2, comm=comm), pencil(shape, comm=comm)):
            u = u.redistribute(layout)
            assert_allclose(u, a, rtol=0)
        assert_allclose(u - u.mean(axis=0, keepdims=True), a - a.mean(axis=0), atol=1e-12)


def transforms(comm: Intracomm, device: Device, engine: EngineName = "native") -> None:
    for shape, dtype in (((10, 7, 9), "f8"), ((64, 48, 40), "f4"), ((12, 10, 6), "c16")):
        a = np.random.default_rng(0).standard_normal(shape).astype(dtype)
        spectrum = np.fft.fftn(a) if a.dtype.kind == "c" else np.fft.rfftn(a)
        tolerance = 100 * float(np.finfo(dtype).eps)
        for layout in (slab(shape, comm=comm), pencil(shape, comm=comm)):
            plan = fft.Plan(layout, dtype, device=device, engine=engine, effort="estimate")
            uh = plan.forward(scatter(a, layout, device=device))
            assert_allclose(uh, spectrum, rtol=0, atol=tolerance * a.size**0.5)
            uh = scatter(spectrum, plan.spectral_layout, device=device)
            assert_allclose(plan.inverse(uh), a, rtol=0, atol=tolerance)


def halos(comm: Intracomm, device: Device) -> None:
    a = np.random.default_rng(0).random((9, 8, 5))
    for layout in (slab(a.shape, comm=comm), pencil(a.shape, comm=comm)):
        u = zeros(layout, device=device, halo=2)
        u[...] = a
        u.exchange_halo()
        around = tuple(slice(part.start, part.stop + 4) for part in layout.slices)
        with _runtime.group_of(comm).agreeing("the check of halos"):
            assert_allclose(u.padded, np.pad(a, 2, "wrap")[around], rtol=0)
        # Adding the halos to their owners keeps the sum over all padded blocks.
        total = sum(_runtime.group_of(comm).allgather(float(u.padded.sum())))
        u.accumulate_halo()
        assert_allclose(u.sum(), total, rtol=1e-12)


def reductions(comm: Intracomm, device: Device) -> None:
    a = np.random.default_rng(0).standard_normal((40, 30, 6))
    with_nans = np.where(a > 2, np.nan, a)
    for values, names in ((a, ("sum", "var", "max", "cumsum")), (with_nans, ("min", "argmax"))):
        u = scatter(values, pencil(a.shape, comm=comm), device=device)
        for name in names:
            for axis in (None, 1):
                assert_allclose(getattr(u, name)(axis), getattr(values, name)(axis), atol=1e-10)


def spectral_tools(comm: Intracomm, device: Device) -> None:
    plan = fft.Plan(pencil((16, 12, 10), comm=comm), device=device, effort="estimate")
    x, y, z = coordinates(plan.layout, 2 * np.pi, device=device)
    i, j, k = np.meshgrid(*(np.arange(n) * 2 * np.pi / n for n in (16, 12, 10)), indexing="ij")
    uh = plan.forward(np.sin(x) * np.cos(2 * y) * np.cos(z))
    slope = plan.inverse(spectral.derivative(uh, plan, 0))
    assert_allclose(slope, np.cos(i) * np.cos(2 * j) * np.cos(k), atol=1e-13)
    potential = plan.inverse(spectral.solve_poisson(uh, plan))
    assert_allclose(potential, np.sin(i) * np.cos(2 * j) * np.cos(k) / -6, atol=1e-13)
    assert_allclose(spectral.shell_spectrum(uh, plan)[1][:4], [0, 0, 1 / 16, 0], atol=1e-13)


def cosines(comm: Intracomm, device: Device) -> None:
    a = np.random.default_rng(0).standard_normal((9, 12))
    left, right = (2 * np.cos(np.pi / n * np.outer(range(n), np.arange(n) + 0.5)) for n in a.shape)
    uh = fft.dctn(scatter(a, slab(a.shape, comm=comm), device=device))
    assert_allclose(uh, left @ a @ right.T, atol=1e-11)
    assert_allclose(fft.idctn(uh), a, atol=1e-13)


def files(comm: Intracomm, device: Device) -> None:
    """Between nodes it uses the current folder, since each node has its own temporary one."""
    a, group = np.random.default_rng(0).random((11, 7, 5)), _runtime.group_of(comm)
    parent = "." if group.spans_nodes else None
    with group.agreeing("the check of files"):
        folder = tempfile.mkdtemp(prefix="mpibridge-", dir=parent) if group.rank == 0 else ""
    path = Path(group.allgather(os.path.abspath(folder))[0], "field.npy")
    try:
        save(path, scatter(a, pencil(a.shape, comm=comm), device=device) + 1)
        assert_allclose(load(path, slab(a.shape, 2, comm=comm), device=device), a + 1, rtol=0)
    finally:
        if folder:
            shutil.rmtree(folder)


CHECKS: dict[str, Check] = {
    "messages": messages,
    "wrap": wrapped,
    "windows": windows,
    "redistribution": redistribution,
    "halos": halos,
    "reductions": reductions,
    "transforms": transforms,
    "cosines": cosines,
    "spectral": spectral_tools,
    "files": files,
}

MOVES = {name: CHECKS[name] for name in ("redistribution", "halos", "transforms", "cosines")}
"""The checks that depend on the transport."""
