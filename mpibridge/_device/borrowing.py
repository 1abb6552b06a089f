"""Other libraries' arrays as NumPy's or CuPy's, uncopied, and read-only blocks on a GPU."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from typing import Any, TypeVar

import numpy as np

from .blocks import bounds, of, resolve, writeable
from .choosing import cupy
from .protocol import Array, GpuArray
from .streams import stream

Value = TypeVar("Value")

_ON_THE_HOST = (1, 3)
"""DLPack's numbers for plain and for pinned memory."""

_LEGACY_STREAM = 1
_VERSIONED = b"dltensor_versioned"
_FLAGS_OFFSET, _READ_ONLY = 24, 1
"""Where a DLManagedTensorVersioned has its flags, and the bit in them."""


def borrowed(value: Value) -> Value | Array:
    """An array on the memory of whatever has DLPack or the CUDA array interface, else `value`.

    On a GPU, later work on the current stream follows what the lender had queued.
    """
    lender: Any = value
    if of(value) or isinstance(value, type):
        return value
    # PyTorch exports such a view, as z.conj().imag is, without its minus sign.
    if hasattr(type(lender), "resolve_neg") and lender.is_neg():
        raise BufferError("the tensor's memory lacks its minus sign. Pass its .resolve_neg().")
    if hasattr(type(lender), "__dlpack_device__"):
        kind, gpu = lender.__dlpack_device__()
        return np.from_dlpack(lender) if kind in _ON_THE_HOST else _from_dlpack(lender, gpu)
    if hasattr(lender, "__cuda_array_interface__"):
        resolve("gpu")
        block = cupy().asarray(_Interface(lender))  # It waits for the stream that is named there.
        return _on_loan(block, lender.__cuda_array_interface__["data"][1])
    return value


class _Interface:
    """The CUDA array interface alone, since CuPy would prefer others that an object has."""

    def __init__(self, lender: Any) -> None:
        self.lender, self.__cuda_array_interface__ = lender, lender.__cuda_array_interface__


def _from_dlpack(lender: Any, gpu: int) -> Array:
    """CuPy's own import ignores the mark of a read-only array, so we ask for the capsule."""
    resolve("gpu")
    with cupy().cuda.Device(gpu):
        ours = stream().ptr or _LEGACY_STREAM
        try:
            capsule = lender.__dlpack__(stream=ours, max_version=(1, 0))
        except TypeError:  # A library from before DLPack 1.0.
            capsule = lender.__dlpack__(stream=ours)
    is_read_only = _is_read_only(capsule, lender)
    return _on_loan(cupy().from_dlpack(capsule), is_read_only)


def _is_read_only(capsule: object, lender: object) -> bool:
    """An old capsule has no mark. Its memory is written only if the other interface allows it."""
    is_valid, pointer = (
        ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))
        for name, result in [
            ("PyCapsule_IsValid", ctypes.c_int),
            ("PyCapsule_GetPointer", ctypes.c_void_p),
        ]
    )
    if is_valid(capsule, _VERSIONED):
        flags = ctypes.c_uint64.from_address(pointer(capsule, _VERSIONED) + _FLAGS_OFFSET)
        return bool(flags.value & _READ_ONLY)
    return bool(getattr(lender, "__cuda_array_interface__", {"data": (0, True)})["data"][1])


class _Loan:
    """Waits for our streams when it ends, since the lender reuses its memory on its own."""

    def __init__(self, block: GpuArray) -> None:
        with block.device:
            self._block, self._stream = block, stream()

    def __del__(self) -> None:
        if not sys.is_finalizing():
            with contextlib.suppress(RuntimeError), self._block.device:  # CUDA fails after a fork.
                for used in {self._stream.ptr: self._stream, stream().ptr: stream()}.values():
                    used.synchronize()


@functools.cache
def _memory_class() -> type[Any]:
    """CuPy's arrays have no flag for writing. All views of one share this object, which can."""
    return type("MarkedMemory", (cupy().cuda.UnownedMemory,), {})


def _on_marked(block: GpuArray, start: int, size: int, keeper: object) -> GpuArray:
    memory = _memory_class()(start, size, keeper, block.device.id)
    pointer = cupy().cuda.MemoryPointer(memory, block.data.ptr - start)
    return cupy().ndarray(block.shape, block.dtype, pointer, block.strides)


def _on_loan(block: GpuArray, is_read_only: bool) -> Array:
    if not block.size:  # It may have no address.
        with block.device:
            block = cupy().empty(block.shape, block.dtype)
    else:
        start, stop = bounds(block)
        block = _on_marked(block, start, stop - start, _Loan(block))
    return read_only(block) if is_read_only else block


def read_only(block: Array) -> Array:
    """A view that refuses writes. On a GPU only mpibridge knows that, and CuPy does not."""
    if isinstance(block, np.ndarray):
        block = block.view()
        block.flags.writeable = False
        return block
    if not writeable(block):
        return block
    view = _on_marked(block, block.data.mem.ptr, block.data.mem.size, block)
    view.data.mem.read_only_view_of = block
    return view
