"""The complex and real Fourier transforms, with the arguments of `scipy.fft`."""

from __future__ import annotations

from ..._array import DistArray
from ..._base.choices import EngineName, Norm
from .common import FFTN, IFFTN, IRFFTN, RFFTN, Integers, transform


def fftn(
    x: DistArray,
    s: Integers = None,
    axes: Integers = None,
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """The Fourier transform of the whole array, as `scipy.fft.fftn` gives it. Collective.

    Parameters
    ----------
    x : DistArray
    s : sequence of int, optional
        The number of points along each of `axes`. The input is cut or padded with zeros to
        that; -1 keeps it as it is.
    axes : sequence of int, optional
        By default all axes, or the last ``len(s)``.
    norm : {"backward", "ortho", "forward"}, optional
    overwrite_x : bool
        Whether `x` may be destroyed. It never is, since that would save neither memory nor time.
    workers : int, optional
        The most threads that each rank uses on the CPU; 1 by default. -1 takes the rank's share of
        the node's cores.
    out : DistArray, optional
        An array with the layout, dtype and device of the result, to write into.
    engine : {"native", "julia"}, optional
        By default ``MPIBRIDGE_FFT_ENGINE``, or else ``"native"``.

    Returns
    -------
    DistArray
        Its axes are in the same order, but each split of a transformed axis has moved to the
        next higher transformed axis, cyclically.

    Examples
    --------
    >>> uh = mb.fft.fftn(mb.ones(mb.slab((4, 6))))
    >>> complex(uh[0, 0]), uh.layout == mb.slab((4, 6), axis=1)
    ((24+0j), True)
    """
    return transform(FFTN, x, s, axes, norm, workers, out, engine)


def ifftn(
    x: DistArray,
    s: Integers = None,
    axes: Integers = None,
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """The inverse of `fftn`, with the same arguments. It moves the splits back. Collective."""
    return transform(IFFTN, x, s, axes, norm, workers, out, engine)


def rfftn(
    x: DistArray,
    s: Integers = None,
    axes: Integers = None,
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """`fftn` of a real array, keeping ``n // 2 + 1`` modes of the last of `axes`. Collective."""
    return transform(RFFTN, x, s, axes, norm, workers, out, engine)


def irfftn(
    x: DistArray,
    s: Integers = None,
    axes: Integers = None,
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """The inverse of `rfftn`. It moves the splits back. Collective.

    The arguments are those of `fftn`, except that `s` is the shape of the result. Without it, the
    last of `axes` gets an even length, ``2 * (m - 1)``.
    """
    return transform(IRFFTN, x, s, axes, norm, workers, out, engine)


def fft(
    x: DistArray,
    n: int | None = None,
    axis: int = -1,
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """The Fourier transform along one axis, as `scipy.fft.fft` gives it. Collective.

    Parameters
    ----------
    x, norm, overwrite_x, workers, out, engine
        As for `fftn`.
    n : int, optional
        The number of points. The input is cut or padded with zeros to that.
    axis : int

    Returns
    -------
    DistArray
        Split along the same axes as `x`.

    Examples
    --------
    >>> mb.fft.fft(mb.ones(mb.slab((2, 3))), n=8).shape
    (2, 8)
    """
    return transform(FFTN.in_1d("fft"), x, n, axis, norm, workers, out, engine)


def ifft(
    x: DistArray,
    n: int | None = None,
    axis: int = -1,
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """The inverse of `fft`, with the same arguments. Collective."""
    return transform(IFFTN.in_1d("ifft"), x, n, axis, norm, workers, out, engine)


def rfft(
    x: DistArray,
    n: int | None = None,
    axis: int = -1,
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """`fft` of a real array, keeping ``n // 2 + 1`` modes. Collective."""
    return transform(RFFTN.in_1d("rfft"), x, n, axis, norm, workers, out, engine)


def irfft(
    x: DistArray,
    n: int | None = None,
    axis: int = -1,
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """The inverse of `rfft`. Collective.

    The arguments are those of `fft`, except that `n` is the length of the result. For ``m`` modes
    it is ``2 * (m - 1)`` by default.
    """
    return transform(IRFFTN.in_1d("irfft"), x, n, axis, norm, workers, out, engine)


def fft2(
    x: DistArray,
    s: Integers = None,
    axes: Integers = (-2, -1),
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """`fftn`, by default along the last two axes. Collective."""
    return transform(FFTN.named("fft2"), x, s, axes, norm, workers, out, engine)


def ifft2(
    x: DistArray,
    s: Integers = None,
    axes: Integers = (-2, -1),
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """`ifftn`, by default along the last two axes. Collective."""
    return transform(IFFTN.named("ifft2"), x, s, axes, norm, workers, out, engine)


def rfft2(
    x: DistArray,
    s: Integers = None,
    axes: Integers = (-2, -1),
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """`rfftn`, by default along the last two axes. Collective."""
    return transform(RFFTN.named("rfft2"), x, s, axes, norm, workers, out, engine)


def irfft2(
    x: DistArray,
    s: Integers = None,
    axes: Integers = (-2, -1),
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """`irfftn`, by default along the last two axes. Collective."""
    return transform(IRFFTN.named("irfft2"), x, s, axes, norm, workers, out, engine)
