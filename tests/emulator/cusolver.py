"""What CuPy needs of cuSOLVER's C interface for the eigenvalues of a stack of matrices."""

import ctypes

import numpy as np

from . import cublas, memory
from .forwarding import Address, Int, store

INTERNAL_ERROR = 7

cusolverDnCreate = cublas.cublasCreate_v2
cusolverDnDestroy = cublas.cublasDestroy_v2
cusolverDnSetStream = cublas.cublasSetStream_v2


def cusolverGetProperty(part: Int, result: Address):
    store(result, ctypes.c_int, (12, 0, 0)[part])  # Of the version


def cusolverDnCreateSyevjInfo(result: Address):
    store(result, ctypes.c_void_p, 1)


def cusolverDnDestroySyevjInfo():
    pass


def _buffer_size(
    handle: Address,
    with_vectors: Int,
    is_upper: Int,
    n: Int,
    a: Address,
    leading: Int,
    values: Address,
    result: Address,
):
    store(result, ctypes.c_int, 1)


def _jacobi(dtype):
    def syevj(
        handle: Address,
        with_vectors: Int,
        is_upper: Int,
        n: Int,
        a: Address,
        leading: Int,
        values: Address,
        space: Address,
        space_size: Int,
        info: Address,
        parameters: Address,
        count: Int,
    ):
        a = memory.view(a, dtype, (count, n, n), (n * leading, 1, leading))
        values = memory.view(values, dtype.lower(), (count, n), (n, 1))
        info = memory.view(info, np.int32, (count,), (1,))

        def work():
            values[...], vectors = np.linalg.eigh(a, "LU"[is_upper])
            a[...], info[...] = vectors if with_vectors else np.nan, 0

        cublas.launch("cuSOLVER syevj", work, handle)

    return syevj


for _name, _dtype in {"Ssy": "f", "Dsy": "d", "Che": "F", "Zhe": "D"}.items():
    globals()[f"cusolverDn{_name}evjBatched"] = _jacobi(_dtype)
    globals()[f"cusolverDn{_name}evjBatched_bufferSize"] = _buffer_size
