"""The buffers of a wrapped communicator: what mpi4py takes, in the order of their memory."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .. import _device, _runtime
from .._device import Array, choosing
from . import _dispatch, _spec
from ._buffers import Buffer
from ._spec import Given, Spec
from ._table import CALLS, Access, Form

if TYPE_CHECKING:
    from mpi4py.MPI import Comm


def prepare(name: str, comm: Comm, arguments: dict[str, Any]) -> list[Buffer] | None:
    """Check all buffers, and replace each GPU buffer by one that MPI can take.

    Gives None if the call has no GPU buffer at all, not even one that this rank ignores.
    """
    given = {
        role.argument: _spec.split(arguments[role.argument], role.form)
        for role in CALLS[name].roles
    }
    on_gpu = {argument: _on_gpu(parts.memory) for argument, parts in given.items()}
    buffers = []
    for role, blocks in list(_dispatch.buffer_roles(name, comm, arguments)):
        parts, array = given[role.argument], on_gpu[role.argument]
        _device.check_raw_use(parts.memory, Access.WRITTEN in role.access)
        if parts.memory is None or parts.memory is _runtime.mpi().BOTTOM:
            _check_addresses(parts, role.form, blocks, _dispatch.goes_direct(name, arguments))
            continue
        if array is None:
            _check_on_host(parts, role.form, blocks)
            continue
        if Access.WRITTEN in role.access and not _device.writeable(array):
            raise BufferError(f"{role.argument} is read-only.")
        if not (array.flags.c_contiguous or array.flags.f_contiguous):
            raise BufferError(
                f"{role.argument} is not contiguous. Pass a copy, or use the function "
                "of that name in mpibridge.mpi, which takes any strides."
            )
        array = array if array.flags.c_contiguous else array.T
        spec = _checked(parts, role.form, blocks, array, _allocation(array))
        buffers.append(Buffer(array, spec, role.access, _dispatch.goes_direct(name, arguments)))
        arguments[role.argument] = spec.of(buffers[-1].memory)
    return buffers if any(array is not None for array in on_gpu.values()) else None


def _on_gpu(memory: Any) -> Array | None:
    """`memory` as a CuPy array if it lies on a GPU, as another library's array may too."""
    if isinstance(memory, np.ma.MaskedArray):
        _device.bare(memory)
    if _device.of(memory):
        return memory if _device.of(memory) == "gpu" else None
    mpi = _runtime.mpi()
    offers_gpu = hasattr(memory, "__cuda_array_interface__") or hasattr(memory, "__dlpack__")
    if not (choosing.is_chosen() and (offers_gpu or isinstance(memory, mpi.buffer))):
        return None
    xp, raw = _device.cupy(), mpi.buffer(memory)
    if (gpu := _device.gpu_at(raw.address)) is None:
        return None
    if hasattr(memory, "__cuda_array_interface__"):
        dtype = np.dtype(memory.__cuda_array_interface__["typestr"])
    else:
        dtype = xp.from_dlpack(memory).dtype if offers_gpu else np.dtype(np.uint8)
    array = _device.foreign(raw.address, (len(raw) // dtype.itemsize,), dtype.str, gpu, raw)
    return _device.read_only(array) if raw.readonly else array


def _allocation(array: Array) -> tuple[int, int]:
    """The ends of the memory that `array` is a view of, in bytes from the array's start."""
    if _device.on_gpu(array):
        start, stop = array.data.mem.ptr, array.data.mem.ptr + array.data.mem.size
    else:
        start, stop = byte_bounds(_device.owner(array))  # type: ignore[arg-type]
    address = _device.address(array)
    return min(start - address, 0), max(stop - address, array.nbytes)


def _check_addresses(parts: Given, form: Form, blocks: int, direct: bool) -> None:
    """With ``MPI.BOTTOM`` the datatypes hold addresses, and no array says what to stage."""
    if not choosing.is_chosen() or parts.counts is None or isinstance(parts.datatypes, str | None):
        return
    runs = _spec.complete(parts, form, blocks, 0, parts.datatypes).runs
    for gpu in {_device.gpu_at(run.bounds()[0]) for run in runs} - {None}:
        if not direct:
            raise BufferError("GPU memory at MPI.BOTTOM cannot be staged. Pass the array itself.")
        _device.cupy().cuda.Device(gpu).synchronize()


def _check_on_host(parts: Given, form: Form, blocks: int) -> None:
    """Only counts that the user gives can be too large. All other faults are mpi4py's to name."""
    memory, mpi = parts.memory, _runtime.mpi()
    if form is not Form.TYPED and parts.counts is None and parts.displacements is None:
        return
    if isinstance(memory, np.ndarray):
        if memory.flags.forc:
            _checked(parts, form, blocks, memory, _allocation(memory))
    elif not isinstance(memory, mpi.buffer):  # That may be a bare address.
        with contextlib.suppress(TypeError):
            # What other memory is a view of is not known, so a derived datatype is trusted.
            _checked(parts, form, blocks, np.asarray(memoryview(memory)), (-(2**63), 2**63))


def _checked(
    parts: Given, form: Form, blocks: int, array: Array, allocation: tuple[int, int]
) -> Spec:
    datatypes = array.dtype.char if parts.datatypes is None else parts.datatypes
    if isinstance(datatypes, str):
        try:
            datatypes = _runtime.mpi().Datatype.fromcode(datatypes)
        except ValueError:
            raise KeyError(f"cannot map {datatypes!r} to an MPI datatype. Give one.") from None
    kinds = datatypes if form is Form.TYPED else [datatypes]
    if not all(isinstance(kind, _runtime.mpi().Datatype) for kind in kinds):
        raise (TypeError if form is Form.TYPED else KeyError)(f"{datatypes!r} is no MPI datatype.")
    spec = _spec.complete(parts, form, blocks, array.nbytes, datatypes)
    _spec.check_fit(spec, array.nbytes, allocation)
    return spec
