"""Turning an array into memory that MPI can be given, and what it receives back into the array."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _device, _runtime
from .._device import Array, as_bytes
from . import _counts

if TYPE_CHECKING:
    from mpi4py.MPI import Datatype, Status

_NUMBERS = frozenset(map(np.dtype, "?bBhHiIlLqQefdgFDG"))


def is_ready(buffer: Any) -> bool:
    """Whether mpi4py does the right thing with `buffer` as it is."""
    return (
        type(buffer) is np.ndarray
        and buffer.flags.c_contiguous
        and buffer.dtype in _NUMBERS
        and buffer.size <= _counts.LIMIT
    )


class Buffer:
    """One buffer argument of an MPI call. `spec` is what to pass to mpi4py in its place.

    Parameters
    ----------
    read, written : bool
        What MPI does with it.
    blocks : int
        The number of equal parts that it holds, one for each rank.
    vector : bool
        Whether it has a count for each of the `blocks`.
    on_host : bool
        Whether to stage GPU memory even for a CUDA-aware MPI.
    """

    element: Datatype | None = None
    """The type of the elements, if there are so many that `spec` joins them into one."""

    def __init__(
        self,
        argument: Any,
        stream: Any,
        *,
        read: bool = False,
        written: bool = False,
        blocks: int = 1,
        vector: bool = False,
        on_host: bool = False,
    ) -> None:
        self.spec = argument
        self._copy: Array = None
        if is_ready(argument) or argument is None or argument is _runtime.mpi().IN_PLACE:
            return
        array, count, offset, datatype = _parse(argument, vector)
        self._array, self._stream, self._written = array, stream, written
        if written and not _device.writeable(array):
            raise ValueError("the buffer to receive into is read-only.")
        self._on_gpu = _device.of(array) == "gpu"
        element = _element(array.dtype) if datatype is None else datatype
        count, offset = _check_counts(array.nbytes, element, count, offset, blocks, vector)
        # Where MPI skips bytes, the copy must hold the old ones.
        self._sparse = vector or element.size != element.extent
        if not vector:
            self._span = offset * element.extent, count * blocks * element.extent
        memory = self._memory(read or self._sparse, on_host)
        if array.dtype.newbyteorder("=") not in _NUMBERS:
            memory = as_bytes(memory)
        if vector:
            if max(*count, *offset) > _counts.LIMIT:
                count, offset, element = _counts.in_larger_units(count, offset, element)
        elif count > _counts.LIMIT:
            self.element, memory = element, as_bytes(memory)[self._span[0] :]
            count, offset, element = 1, 0, _counts.joined(element, count)
        elif argument is array and memory.dtype == array.dtype:
            self.spec = memory
            return
        self.spec = [memory, (count, offset), element]

    @contextlib.contextmanager
    def _queueing(self) -> Iterator[None]:
        """Work on the array's GPU and the chosen stream, and wait for that work in the end."""
        if not self._on_gpu:
            yield
            return
        with self._array.device, self._stream or contextlib.nullcontext():
            yield
            _device.stream().synchronize()

    def _memory(self, fill: bool, on_host: bool) -> Array:
        """The array if MPI can have it, or else a contiguous copy that it can."""
        array = self._array
        if not self._on_gpu:
            if array.flags.c_contiguous and array.dtype.isnative:
                return array
            native = array.dtype.newbyteorder("=")
            self._copy = array.astype(native, order="C") if fill else np.empty(array.shape, native)
            return self._copy
        # mpi4py does not wait for CUDA streams, and an array does not know which one has it in use.
        if self._stream is None:
            array.device.synchronize()
        xp = _device.cupy()
        with self._queueing():
            direct = bool(_runtime.cuda_aware()) and not on_host
            if direct and not array.flags.c_contiguous:
                array = self._copy = array.copy() if fill else xp.empty(array.shape, array.dtype)
            if not (direct and _device.mpi_can_share(array)):
                array = self._copy = _device.download(array)[0] if fill else _device.pinned(array)
        return array

    def deliver(self, status: Status | None = None) -> None:
        """Put what was received into the array. With a `status`, the message may be short."""
        if self._copy is None or not self._written:
            return
        array, copy = self._array, self._copy
        start, size = (0, array.nbytes) if self._sparse else self._span
        if status is not None:
            received = 0 if status.Is_cancelled() else status.Get_elements(_runtime.mpi().BYTE)
            size = size if self._sparse and received else received
        if not size:
            return
        part = slice(start, start + size)
        xp = _device.xp_of(array)
        with self._queueing():
            staged = self._on_gpu and _device.of(copy) == "cpu"
            if size == array.nbytes and not staged:
                array[...] = copy
                return
            # The rest of the array is taken now: another message may have arrived in it.
            merged = xp.ascontiguousarray(array, copy.dtype)
            if staged:
                _device.upload(as_bytes(copy)[part], as_bytes(merged)[part])
            else:
                as_bytes(merged)[part] = as_bytes(copy)[part]
            if not (staged and array.flags.c_contiguous):
                array[...] = merged


def _element(dtype: np.dtype[Any]) -> Datatype:
    """A dtype that is no number travels as bytes."""
    mpi = _runtime.mpi()
    number = dtype.newbyteorder("=") in _NUMBERS
    return mpi.Datatype.fromcode(dtype.char) if number else mpi.BYTE  # type: ignore[no-any-return]


def _parse(argument: Any, vector: bool) -> tuple[Array, Any, Any, Datatype | None]:
    """Take apart any of mpi4py's ways to give an array with its count, offset and datatype."""
    mpi = _runtime.mpi()
    array, *rest = argument if isinstance(argument, list | tuple) and argument else [argument]
    datatype = rest.pop() if rest and isinstance(rest[-1], mpi.Datatype | str) else None
    if len(rest) == 1 and isinstance(rest[0], tuple if vector else tuple | list):
        rest = list(rest[0])
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask. Send .data and .mask separately.")
    if _device.of(array) != "gpu":
        try:
            array = np.asarray(array if isinstance(array, np.ndarray) else memoryview(array))
        except TypeError:
            raise TypeError(
                f"a buffer must be a NumPy or CuPy array, not {type(array).__name__}. Pass .local "
                "of a DistArray, and cupy.asarray(x) of another library's GPU array."
            ) from None
    if array.dtype.hasobject:
        raise TypeError("an array of objects is no buffer. Use mpi4py's lower-case methods.")
    if len(rest) > 2:
        raise ValueError("a buffer is given as [array, count, offset, datatype] at the most.")
    count, offset = (*rest, None, None)[:2]
    return (
        array,
        count,
        offset,
        mpi.Datatype.fromcode(datatype) if isinstance(datatype, str) else datatype,
    )


def _check_counts(
    nbytes: int, element: Datatype, count: Any, offset: Any, blocks: int, vector: bool
) -> tuple[Any, Any]:
    """Fill in what is left out, as mpi4py does. Unlike it, refuse to run past the array's end."""
    if not element:
        raise TypeError("this MPI has no datatype for the array's dtype. Send a .view of it.")
    extent = element.extent
    if vector:
        if count is None:
            each, extra = divmod(nbytes // extent, blocks)
            count = [each + (rank < extra) for rank in range(blocks)]
        counts = [operator.index(n) for n in (count if np.iterable(count) else [count] * blocks)]
        if offset is None:
            offset = [0, *itertools.accumulate(counts[:-1])]
        elif not np.iterable(offset):
            offset = [offset * rank for rank in range(blocks)]
        count, offset = counts, [operator.index(n) for n in offset]
        if (len(count), len(offset)) != (blocks, blocks):
            raise ValueError(
                f"counts {count} and offsets {offset} must have {blocks} entries each."
            )
        runs = list(zip(count, offset, strict=True))
    else:
        offset = operator.index(offset or 0)
        if count is None:
            count, extra = divmod(nbytes - offset * extent, extent * blocks)
            if extra:
                raise ValueError(f"{nbytes} bytes do not make {blocks} equal parts of elements.")
        runs = [(operator.index(count) * blocks, offset)]
    for n, start in runs:
        end = (start + n - 1) * extent + element.true_ub
        if n < 0 or start < 0 or (n and end > nbytes):
            raise ValueError(f"{n} elements from {start} on do not fit a buffer of {nbytes} bytes.")
    return count, offset
