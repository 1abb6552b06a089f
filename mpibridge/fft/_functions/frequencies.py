"""The frequencies of a spectrum's modes, their order, and the lengths that transform fast."""

from __future__ import annotations

from types import ModuleType
from typing import TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..._array import DistArray
from .common import Integers

Spectrum = TypeVar("Spectrum", DistArray, NDArray[np.generic])


def fftshift(x: Spectrum, axes: Integers = None) -> Spectrum:
    """A spectrum with its zero mode in the middle. Collective for a `DistArray`.

    Parameters
    ----------
    x : DistArray or array_like
    axes : int or sequence of int, optional
        By default all axes.

    Returns
    -------
    DistArray or numpy.ndarray
        A new array, which is distributed if `x` is.

    Examples
    --------
    >>> mb.fft.fftshift(mb.scatter([0, 1, -2, -1], mb.slab(4))).gather(root=None)
    array([-2, -1,  0,  1])
    """
    return cast(Spectrum, np.fft.fftshift(cast(ArrayLike, x), axes))


def ifftshift(x: Spectrum, axes: Integers = None) -> Spectrum:
    """The inverse of `fftshift`, with the same arguments. Collective for a `DistArray`."""
    return cast(Spectrum, np.fft.ifftshift(cast(ArrayLike, x), axes))


def fftfreq(
    n: int, d: float = 1.0, *, xp: ModuleType | None = None, device: object = None
) -> NDArray[np.float64]:
    """The frequencies of `fft`'s modes, as `scipy.fft.fftfreq` gives them. Not collective.

    Parameters
    ----------
    n : int
        The number of points.
    d : float
        The distance between them.
    xp, device : optional
        The array module of the result, by default NumPy, and one of that module's devices.

    Returns
    -------
    numpy.ndarray
        All `n` frequencies, in cycles for each unit of `d`. It broadcasts with a `DistArray`.
    """
    import scipy.fft

    return cast("NDArray[np.float64]", scipy.fft.fftfreq(n, d, xp=xp, device=device))


def rfftfreq(
    n: int, d: float = 1.0, *, xp: ModuleType | None = None, device: object = None
) -> NDArray[np.float64]:
    """The frequencies of `rfft`'s modes, with the arguments of `fftfreq`. Not collective."""
    import scipy.fft

    return cast("NDArray[np.float64]", scipy.fft.rfftfreq(n, d, xp=xp, device=device))


def next_fast_len(target: int, real: bool = False) -> int:
    """A length with small factors, as `scipy.fft.next_fast_len` gives it. Not collective.

    Parameters
    ----------
    target : int
        The least length that will do.
    real : bool
        Whether it is for a real transform, for which the factors are 2, 3 and 5 only.

    Returns
    -------
    int

    Examples
    --------
    >>> mb.fft.next_fast_len(127)
    128
    """
    import scipy.fft

    return int(scipy.fft.next_fast_len(target, real))
