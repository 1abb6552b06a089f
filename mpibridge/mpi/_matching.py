"""Refusing a call whose two buffers differ in dtype, since MPI moves bytes and converts nothing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from .. import _device, _runtime
from . import _spec
from ._table import CALLS, count_blocks

if TYPE_CHECKING:
    from mpi4py.MPI import Comm


def dtypes_differ(sendbuf: object, recvbuf: object) -> bool:
    """A quick test, which spares nearly every call the cost of `check_dtypes`."""
    if type(sendbuf) is np.ndarray and type(recvbuf) is np.ndarray:
        return bool(sendbuf.dtype != recvbuf.dtype)
    if isinstance(sendbuf, (list, tuple)) and sendbuf:
        sendbuf = sendbuf[0]
    if isinstance(recvbuf, (list, tuple)) and recvbuf:
        recvbuf = recvbuf[0]
    sent, received = getattr(sendbuf, "dtype", None), getattr(recvbuf, "dtype", None)
    return sent is not None and received is not None and bool(sent != received)


def check_dtypes(name: str, comm: Comm, arguments: Mapping[str, object]) -> None:
    """Raise if the call `name` would put values of this rank's `sendbuf` into another dtype."""
    roles = CALLS[name].roles
    sent, received = given = [_spec.split(arguments[role.argument], role.form) for role in roles]
    if not (_reaches_itself(name, comm, arguments) and all(map(_is_typed_array, given))):
        return
    # A rank that is not the root ignores one buffer, for which a small stand-in will do.
    for role, ours, other in zip(roles, given, given[::-1], strict=True):
        if not role.applies(comm, arguments) and ours.memory.size <= other.memory.size:
            return
    source, target = (parts.memory.dtype.newbyteorder("=") for parts in given)
    if source == target:
        return
    if _may_be_meant(source, target):
        # Equally many elements of another size show that a conversion was expected.
        is_whole = sent.counts is None and received.counts is None
        sends, receives = (count_blocks(role.blocks, comm) for role in roles)
        is_one_to_one = sent.memory.size * receives == received.memory.size * sends > 0
        if not (is_whole and is_one_to_one and source.itemsize != target.itemsize):
            return
    raise TypeError(
        f"{name} would copy the bytes of {source} into {target} without converting them. Use "
        ".astype, or .view if that is what you mean."
    )


def _reaches_itself(name: str, comm: Comm, arguments: Mapping[str, object]) -> bool:
    """Between different ranks, each message may have a dtype of its own."""
    if comm.Is_inter() or "neighbor" in name.lower():
        return False
    return "dest" not in arguments or arguments["dest"] == arguments["source"] == comm.rank


def _is_typed_array(parts: _spec.Given) -> bool:
    """A derived datatype, or one for raw bytes, says that the dtype does not count."""
    datatype, mpi = parts.datatypes, _runtime.mpi()
    if isinstance(datatype, str):
        datatype = mpi.Datatype.fromcode(datatype)
    is_number = isinstance(datatype, mpi.Datatype) and datatype.is_predefined and datatype.size > 1
    return bool(_device.of(parts.memory)) and (datatype is None or is_number)


def _may_be_meant(source: np.dtype[np.generic], target: np.dtype[np.generic]) -> bool:
    """Whether one dtype is for raw bytes, or complex numbers are taken as pairs of real ones."""
    if any(dtype.kind in "SV" or dtype == np.uint8 for dtype in (source, target)):
        return source.names is None or target.names is None
    return {source.char, target.char} in ({"f", "F"}, {"d", "D"}, {"g", "G"})
