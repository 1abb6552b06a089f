"""What CuPy needs of cuBLAS's C interface to multiply matrices, and to transpose one."""

import ctypes
from dataclasses import dataclass

import numpy as np

from . import memory, streams
from .forwarding import Address, Int, Long, Refusal, store

INVALID_VALUE, INTERNAL_ERROR = 7, 14

DTYPES = {0: "f", 1: "d", 2: "e", 4: "F", 5: "D"}
"""By cudaDataType."""


@dataclass
class Handle:
    gpu: int
    stream: int = 0


handles = {}


def host_scalar(address, dtype):
    return np.frombuffer(ctypes.string_at(address, np.dtype(dtype).itemsize), dtype)[0]


def operated(matrix, operation):
    """By cublasOperation_t: as it is, transposed, or conjugated too."""
    return matrix.conj().T if operation == 2 else matrix.T if operation else matrix


def accumulate(target, alpha, product, beta):
    """With a `beta` of 0 the target is not read, so a NaN in it is dropped."""
    product = product if alpha == 1 else alpha * product
    target[...] = product + beta * target if beta else product


def _matrix(address, kind, shape, leading, operation=0):
    """The stored matrix, in Fortran order, which has `shape` after the `operation`."""
    rows, columns = shape[::-1] if operation else shape
    if leading < max(1, rows):
        raise Refusal(INVALID_VALUE, f"a leading dimension of {leading} for {rows} rows")
    return memory.view(address, DTYPES[kind], (rows, columns), (1, leading))


def cublasGemmEx(
    handle: Address,
    a_operation: Int,
    b_operation: Int,
    m: Int,
    n: Int,
    k: Int,
    alpha: Address,
    a: Address,
    a_kind: Int,
    a_leading: Int,
    b: Address,
    b_kind: Int,
    b_leading: Int,
    beta: Address,
    c: Address,
    c_kind: Int,
    c_leading: Int,
):
    a = _matrix(a, a_kind, (m, k), a_leading, a_operation)
    b = _matrix(b, b_kind, (k, n), b_leading, b_operation)
    c = _matrix(c, c_kind, (m, n), c_leading)
    precision = np.result_type(c.dtype, np.float32)
    alpha, beta = host_scalar(alpha, precision), host_scalar(beta, precision)

    def work():
        with np.errstate(all="ignore"):
            accumulate(c, alpha, operated(a, a_operation) @ operated(b, b_operation), beta)

    streams.launch("cuBLAS gemm", work, handles[handle].stream, handles[handle].gpu)


def cublasGemmStridedBatchedEx(
    handle: Address,
    a_operation: Int,
    b_operation: Int,
    m: Int,
    n: Int,
    k: Int,
    alpha: Address,
    a: Address,
    a_kind: Int,
    a_leading: Int,
    a_stride: Long,
    b: Address,
    b_kind: Int,
    b_leading: Int,
    b_stride: Long,
    beta: Address,
    c: Address,
    c_kind: Int,
    c_leading: Int,
    c_stride: Long,
    count: Int,
):
    def member(i, address, kind, leading, stride):
        return address + i * stride * np.dtype(DTYPES[kind]).itemsize, kind, leading

    for i in range(count):
        a_i = member(i, a, a_kind, a_leading, a_stride)
        b_i = member(i, b, b_kind, b_leading, b_stride)
        c_i = member(i, c, c_kind, c_leading, c_stride)
        cublasGemmEx(handle, a_operation, b_operation, m, n, k, alpha, *a_i, *b_i, beta, *c_i)


def _sum_of_matrices(kind):
    def geam(
        handle: Address,
        a_operation: Int,
        b_operation: Int,
        m: Int,
        n: Int,
        alpha: Address,
        a: Address,
        a_leading: Int,
        beta: Address,
        b: Address,
        b_leading: Int,
        c: Address,
        c_leading: Int,
    ):
        a, c = _matrix(a, kind, (m, n), a_leading, a_operation), _matrix(c, kind, (m, n), c_leading)
        alpha = host_scalar(alpha, c.dtype)
        if host_scalar(beta, c.dtype):
            raise Refusal(INTERNAL_ERROR, "the emulator's geam takes only one matrix")

        def work():
            accumulate(c, alpha, operated(a, a_operation), 0)

        streams.launch("cuBLAS geam", work, handles[handle].stream, handles[handle].gpu)

    return geam


cublasSgeam, cublasDgeam = _sum_of_matrices(0), _sum_of_matrices(1)


def cublasCreate_v2(result: Address):
    handle = next(streams.handles)
    handles[handle] = Handle(streams.current_gpu())
    store(result, ctypes.c_void_p, handle)


def cublasDestroy_v2(handle: Address):
    del handles[handle]


def cublasSetStream_v2(handle: Address, stream: Address):
    handles[handle].stream = stream


def cublasGetMathMode(handle: Address, mode: Address):
    store(mode, ctypes.c_int, 0)  # CUBLAS_DEFAULT_MATH, which is the only one here.
