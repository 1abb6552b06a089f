"""The cross-language checks. Their Julia halves are in MPIBridge.jl's folder ``harness``."""

from __future__ import annotations

import functools
import itertools
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import _runtime, julia, mpi
from .._array import coordinates, scatter, zeros
from .._array.layout import pencil, slab
from .._base.choices import Device
from .._base.warnings import UsageWarning
from .._launcher import Job
from ..julia import _environment
from ..julia._environment import PACKAGE
from ..testing import assert_allclose
from .checks import Check, transforms

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

DTYPES = [np.dtype(code).name for code in "?bhiqBHIQefdFD"]
MESSAGE_DTYPES = [name for name in DTYPES if name != "float16"]  # MPI has no standard type for it.


@functools.cache
def _load() -> None:
    julia.include(PACKAGE / "harness" / "harness.jl")


def _call(name: str, *args: Any) -> Any:
    _load()
    return julia.call(f"MPIBridgeHarness.{name}", *args)


def _values(dtype: str) -> NDArray[Any]:
    """Values that use every byte of the dtype, in Fortran order."""
    kind = np.dtype(dtype).kind
    top = np.iinfo(dtype).max if kind in "iu" else np.pi - 1j / 3 if kind == "c" else np.pi
    return np.array([[top, 0, 1], [1, 0, 0]], dtype, order="F")


def dtypes(comm: Intracomm, device: Device) -> None:
    """To Julia and back within each process."""
    for dtype in DTYPES:
        a = _values(dtype)
        copy, name = _call("echo", scatter(a, slab(a.shape, 1, comm=comm), device=device))
        np.testing.assert_equal(name, dtype)
        np.testing.assert_array_equal(copy.gather(None), a, strict=True)


def _bounce_off(peer: int, comm: Intracomm) -> None:
    answers = {dtype: np.zeros(6, dtype) for dtype in MESSAGE_DTYPES}
    for dtype, answer in answers.items():
        mpi.Send(_values(dtype), peer, comm=comm)
        mpi.Recv(answer, peer, comm=comm)
    for dtype, answer in answers.items():
        np.testing.assert_array_equal(answer, _values(dtype).ravel()[::-1], strict=True)


def _add_up_ranks(comm: Intracomm) -> float:
    total = np.zeros(1)
    mpi.Allreduce(np.array([float(comm.rank)]), total, comm=comm)
    return float(total[0])


def messages(comm: Intracomm, device: Device) -> None:
    """Even ranks speak Python, and odd ranks Julia."""
    if comm.rank % 2:
        handle = comm.py2f()  # The communicator itself would make the calls collective.
        for dtype in MESSAGE_DTYPES:
            _call("bounce", handle, dtype, 6, comm.rank - 1)
        total = _call("add_up", handle, comm.rank)
    else:
        if comm.rank + 1 < comm.size:
            _bounce_off(comm.rank + 1, comm)
        total = _add_up_ranks(comm)
    np.testing.assert_equal(total, sum(range(comm.size)))


def splits(comm: Intracomm, device: Device) -> None:
    """Our split rule and our indices against PencilArrays' own."""
    for shape, axes in itertools.product([(7, 9, 5), (3, 1, 2)], [(0,), (2,), (0, 1), (2, 0)]):
        u = zeros(pencil(shape, axes, comm=comm), device=device)
        bounds = _runtime.group_of(comm).allgather((_call("bounds", u), u.layout._box))
        for theirs, ours in bounds:
            np.testing.assert_equal(theirs, ours)
        _call("number!", u)
        assert_allclose(u, np.tensordot([100, 10, 1], np.indices(shape), 1), rtol=0)


def own_code(comm: Intracomm, device: Device) -> None:
    """What a user's code does: its own PencilFFTs plan, and a broadcast into a view."""
    shape = (comm.size + 7, comm.size + 5, 2 * comm.size + 6)  # So that no rank is left empty.
    a = np.random.default_rng(0).standard_normal(shape)
    for layout in (slab(shape, comm=comm), pencil(shape, comm=comm)):
        spectrum = _call("spectrum", scatter(a, layout, device=device))
        assert_allclose(spectrum.T, np.fft.rfftn(a), rtol=0, atol=1e-10)
        u = zeros(layout, device=device, halo=1)
        _call("add_coordinates!", u, *coordinates(layout, device=device))
        assert_allclose(u, np.indices(shape).sum(axis=0), rtol=0)


def package(comm: Intracomm, device: Device) -> None:
    """MPIBridge.jl's own tests."""
    julia.include(PACKAGE / "test" / "runtests.jl")


def _on_host_copies_too(check: Check) -> Check:
    """Without a CUDA-aware MPI, Julia gets host copies. That is under test, and no news."""

    def quiet(comm: Intracomm, device: Device) -> None:
        with warnings.catch_warnings():
            if not _runtime.group_of(comm).direct:
                warnings.filterwarnings("ignore", "Julia works on a host copy", UsageWarning)
            check(comm, device)

    return quiet


_OF_ARRAYS: dict[str, Check] = {
    "dtypes": dtypes,
    "splits": splits,
    "transforms": lambda comm, device: transforms(comm, device, "julia"),
    "own code": own_code,
}
CHECKS = _OF_ARRAYS | {"messages": messages, "MPIBridge.jl": package}
GPU_CHECKS = {name: _on_host_copies_too(check) for name, check in _OF_ARRAYS.items()}


def python_ranks() -> None:
    """Be one of the Python ranks of `mixed_job`."""
    world = _runtime.communicator(None)
    _bounce_off(world.rank + world.size // 2, world)
    np.testing.assert_equal(_add_up_ranks(world), sum(range(world.size)))


def mixed_job(each: int) -> Job:
    """Start one job of so many Python ranks and as many Julia ranks."""
    environment = _environment.load()
    python = ["-c", f"from {__name__} import python_ranks; python_ranks()"]
    peers = [*environment.command(), str(PACKAGE / "harness" / "peer.jl"), *MESSAGE_DTYPES]
    return Job(each, [*python, ":", "-n", str(each), *peers], env=environment.variables())
