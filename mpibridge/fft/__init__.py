"""Distributed transforms. Gathered, each equals `scipy.fft`'s for the whole array.

This module is also a back end for SciPy. After ``scipy.fft.set_backend(mb.fft)`` as a context,
or ``set_global_backend`` or ``register_backend``, SciPy's own functions take a `DistArray`.
"""

from ._functions import numpy_fft, scipy_backend  # noqa: F401
from ._functions.fourier import (
    fft,
    fft2,
    fftn,
    ifft,
    ifft2,
    ifftn,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftn,
)
from ._functions.frequencies import fftfreq, fftshift, ifftshift, next_fast_len, rfftfreq
from ._functions.hermitian import hfft, hfft2, hfftn, ihfft, ihfft2, ihfftn
from ._functions.trig import dct, dctn, dst, dstn, idct, idctn, idst, idstn
from ._plan import Plan

__ua_domain__ = scipy_backend.DOMAIN
__ua_function__ = scipy_backend.call

__all__ = [
    "Plan",
    "dct",
    "dctn",
    "dst",
    "dstn",
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "hfft2",
    "hfftn",
    "idct",
    "idctn",
    "idst",
    "idstn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "next_fast_len",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]
