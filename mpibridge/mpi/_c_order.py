"""The buffers of this package's functions: any strides, any dtype and any size, in C order."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _device, _runtime
from .._device import Array
from . import _counts, _dispatch, _spec
from ._buffers import Buffer
from ._request import Request
from ._spec import Spec
from ._table import CALLS, Access, Form, Role

if TYPE_CHECKING:
    from mpi4py.MPI import Datatype, Intracomm, Op

_NUMBERS = frozenset(map(np.dtype, "?bBhHiIlLqQfdgFDG"))
"""The dtypes that every MPI has a datatype for. Some have none for float16."""


def is_ready(buffer: object) -> bool:
    """Whether mpi4py does the right thing with `buffer` as it is."""
    return (
        type(buffer) is np.ndarray
        and buffer.flags.c_contiguous
        and buffer.dtype in _NUMBERS
        and buffer.size <= _counts.LIMIT
    )


def call(name: str, comm: Intracomm, stream: Any, **arguments: Any) -> Request | None:
    """Make mpi4py's call `name`. The `arguments` are all of its own, in their order."""
    comm, described = _runtime.unwrapped(comm), {}
    for role, blocks in _dispatch.buffer_roles(name, comm, arguments):
        if not is_ready(arguments[role.argument]):
            described[role] = _describe(arguments[role.argument], role, blocks, arguments.get("op"))
    # MPI's own operations are not defined on the datatype that a very long buffer needs.
    too_long = [spec for _, spec in described.values() if _is_too_long(spec)]
    needs_own_op = "op" in arguments and bool(too_long)
    on_gpu = any(_device.of(array) == "gpu" for array, _ in described.values())
    direct = on_gpu and not needs_own_op and _dispatch.goes_direct(name, arguments)
    buffers = []
    for role, (array, spec) in described.items():
        buffers.append(buffer := Buffer(array, spec, role.access, direct, stream))
        arguments[role.argument] = _within_32_bits(buffer.memory, spec, role.form)
    if not needs_own_op:
        return _dispatch.perform(CALLS[name], getattr(comm, name), arguments, buffers)
    with _counts.reducing(arguments["op"], too_long[0].datatypes) as arguments["op"]:
        return _dispatch.perform(CALLS[name], getattr(comm, name), arguments, buffers)


def _describe(argument: object, role: Role, blocks: int, op: Op | None) -> tuple[Array, Spec]:
    given = _spec.split(argument, role.form)
    _device.check_raw_use(given.memory, Access.WRITTEN in role.access)
    array = _as_array(given.memory)
    if Access.WRITTEN in role.access and not _device.writeable(array):
        raise ValueError("the buffer to receive into is read-only.")
    datatype = _datatype(given.datatypes, array.dtype.newbyteorder("="), op)
    spec = _spec.complete(given, role.form, blocks, array.nbytes, datatype)
    _spec.check_fit(spec, array.nbytes)
    return array, spec


def _as_array(memory: Any) -> Array:
    _device.refuse_mask(memory)
    if _device.of(memory := _device.borrowed(memory)) != "gpu":
        try:
            memory = np.asarray(memory if isinstance(memory, np.ndarray) else memoryview(memory))
        except TypeError:
            raise TypeError(
                f"a buffer must be an array, not {type(memory).__name__}. "
                "Pass .local of a DistArray."
            ) from None
    if memory.dtype.hasobject:
        raise TypeError("an array of objects is no buffer. Use mpi4py's lower-case methods.")
    return memory


def _datatype(given: Datatype | str | None, dtype: np.dtype[np.generic], op: Op | None) -> Datatype:
    mpi = _runtime.mpi()
    if given is None:  # A dtype that is no number travels as bytes.
        given = dtype.char if dtype.kind in "biufc" else mpi.BYTE
    if not isinstance(given, str):
        return given
    datatype: Datatype = mpi.Datatype.fromcode(given)
    with contextlib.suppress(mpi.Exception):  # Only a use shows that this MPI lacks a datatype.
        if datatype.extent:
            return datatype
    if np.dtype(given) != np.float16 or (op is not None and op.is_predefined):
        raise TypeError(f"this MPI has no datatype for {np.dtype(given)}. Convert it with .astype.")
    return _datatype(None, np.dtype(np.uint16), op)  # uint16 moves the same bits.


def _is_too_long(spec: Spec) -> bool:
    return bool(np.max([spec.counts, spec.displacements]) > _counts.LIMIT)


def _within_32_bits(memory: object, spec: Spec, form: Form) -> list[Any]:
    """The argument for mpi4py, in one message on every MPI."""
    if not _is_too_long(spec):
        return spec.of(memory)
    if form is Form.VECTOR:
        return [memory, *_counts.in_larger_units(spec.counts, spec.displacements, spec.datatypes)]
    buffer = _runtime.mpi().buffer
    start = buffer(memory).address + spec.displacements * spec.datatypes.extent
    return [buffer.fromaddress(start, 0), 1, _counts.joined(spec.datatypes, spec.counts)]
