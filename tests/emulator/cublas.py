"""What CuPy needs of cuBLAS's C interface to multiply, transpose and factor matrices."""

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


def launch(name, work, handle):
    streams.launch(name, work, handles[handle].stream, handles[handle].gpu)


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

    launch("cuBLAS gemm", work, handle)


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

        launch("cuBLAS geam", work, handle)

    return geam


cublasSgeam, cublasDgeam = _sum_of_matrices(0), _sum_of_matrices(1)


def _members(pointers, count, dtype, shape, leading):
    """The matrices that a table on the GPU points to. Only the GPU's own work can read that."""
    table = memory.view(pointers, np.uint64, (count,), (1,))
    return [memory.view(int(address), dtype, shape, (1, leading)) for address in table]


def _products(dtype):
    def gemm(
        handle: Address,
        a_operation: Int,
        b_operation: Int,
        m: Int,
        n: Int,
        k: Int,
        alpha: Address,
        a: Address,
        a_leading: Int,
        b: Address,
        b_leading: Int,
        beta: Address,
        c: Address,
        c_leading: Int,
        count: Int,
    ):
        alpha, beta = host_scalar(alpha, dtype), host_scalar(beta, dtype)

        def work():
            lefts = _members(a, count, dtype, (k, m) if a_operation else (m, k), a_leading)
            rights = _members(b, count, dtype, (n, k) if b_operation else (k, n), b_leading)
            for i, target in enumerate(_members(c, count, dtype, (m, n), c_leading)):
                product = operated(lefts[i], a_operation) @ operated(rights[i], b_operation)
                accumulate(target, alpha, product, beta)

        launch("cuBLAS gemm", work, handle)

    return gemm


def _by_lu_factors(dtype):
    """LAPACK's three functions for each of a batch. It counts pivots from 1, and SciPy from 0."""

    def lapack(name):
        from scipy.linalg import get_lapack_funcs

        return get_lapack_funcs(name, dtype=dtype)

    def integers(address, count, n=1):
        return memory.view(address, np.int32, (count, n), (n, 1))

    def getrf(
        handle: Address,
        n: Int,
        a: Address,
        leading: Int,
        pivots: Address,
        info: Address,
        count: Int,
    ):
        def work():
            rows, codes = integers(pivots, count, n), integers(info, count)
            for i, matrix in enumerate(_members(a, count, dtype, (n, n), leading)):
                matrix[...], rows[i], codes[i] = lapack("getrf")(matrix)
            rows += 1

        launch("cuBLAS getrf", work, handle)

    def getrs(
        handle: Address,
        operation: Int,
        n: Int,
        columns: Int,
        a: Address,
        a_leading: Int,
        pivots: Address,
        b: Address,
        b_leading: Int,
        info: Address,
        count: Int,
    ):
        def work():
            factors = _members(a, count, dtype, (n, n), a_leading)
            sides = _members(b, count, dtype, (n, columns), b_leading)
            for lu, rows, x in zip(factors, integers(pivots, count, n), sides, strict=True):
                x[...], _ = lapack("getrs")(lu, rows - 1, x, operation)

        store(info, ctypes.c_int, 0)
        launch("cuBLAS getrs", work, handle)

    def getri(
        handle: Address,
        n: Int,
        a: Address,
        a_leading: Int,
        pivots: Address,
        c: Address,
        c_leading: Int,
        info: Address,
        count: Int,
    ):
        def work():
            rows, codes = integers(pivots, count, n), integers(info, count)
            factors = _members(a, count, dtype, (n, n), a_leading)
            for i, inverse in enumerate(_members(c, count, dtype, (n, n), c_leading)):
                inverse[...], codes[i] = lapack("getri")(factors[i], rows[i] - 1)

        launch("cuBLAS getri", work, handle)

    return getrf, getrs, getri


for _letter, _dtype in zip("SDCZ", "fdFD", strict=True):
    for _function in (_products(_dtype), *_by_lu_factors(_dtype)):
        globals()[f"cublas{_letter}{_function.__name__}Batched"] = _function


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
