"""The cosine and sine transforms, with the arguments of `scipy.fft`."""

from __future__ import annotations

from ..._array import DistArray
from ..._base.choices import EngineName, Norm, TrigType
from .common import Function, Integers, transform

_DCTN, _IDCTN = Function("dctn", True, "dct"), Function("idctn", False, "dct")
_DSTN, _IDSTN = Function("dstn", True, "dst"), Function("idstn", False, "dst")


def dctn(
    x: DistArray,
    type: TrigType = 2,
    s: Integers = None,
    axes: Integers = None,
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    orthogonalize: bool | None = None,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """The cosine transform of the whole array, as `scipy.fft.dctn` gives it. Collective.

    Parameters
    ----------
    x, s, axes, norm, overwrite_x, workers, out, engine
        As for `fftn`, which also says where the result lies.
    type : {1, 2, 3, 4}
    orthogonalize : bool, optional
        Whether to weigh the ends so that the matrix is orthogonal. By default, if `norm` is
        ``"ortho"``.

    Returns
    -------
    DistArray

    Examples
    --------
    >>> float(mb.fft.dctn(mb.ones(mb.slab((4, 6))))[0, 0])
    96.0
    """
    return transform(_DCTN, x, s, axes, norm, workers, out, engine, type, orthogonalize)


def idctn(
    x: DistArray,
    type: TrigType = 2,
    s: Integers = None,
    axes: Integers = None,
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    orthogonalize: bool | None = None,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """The inverse of `dctn`, with the same arguments. It moves the splits back. Collective."""
    return transform(_IDCTN, x, s, axes, norm, workers, out, engine, type, orthogonalize)


def dstn(
    x: DistArray,
    type: TrigType = 2,
    s: Integers = None,
    axes: Integers = None,
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    orthogonalize: bool | None = None,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """The sine transform, with the arguments of `dctn`. Collective."""
    return transform(_DSTN, x, s, axes, norm, workers, out, engine, type, orthogonalize)


def idstn(
    x: DistArray,
    type: TrigType = 2,
    s: Integers = None,
    axes: Integers = None,
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    orthogonalize: bool | None = None,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """The inverse of `dstn`, with the same arguments. It moves the splits back. Collective."""
    return transform(_IDSTN, x, s, axes, norm, workers, out, engine, type, orthogonalize)


def dct(
    x: DistArray,
    type: TrigType = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
    *,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """`dctn` along one axis, with `n` and `axis` as for `fft`. Collective."""
    return transform(
        _DCTN.in_1d("dct"), x, n, axis, norm, workers, out, engine, type, orthogonalize
    )


def idct(
    x: DistArray,
    type: TrigType = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
    *,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """`idctn` along one axis, with `n` and `axis` as for `fft`. Collective."""
    return transform(
        _IDCTN.in_1d("idct"), x, n, axis, norm, workers, out, engine, type, orthogonalize
    )


def dst(
    x: DistArray,
    type: TrigType = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
    *,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """`dstn` along one axis, with `n` and `axis` as for `fft`. Collective."""
    return transform(
        _DSTN.in_1d("dst"), x, n, axis, norm, workers, out, engine, type, orthogonalize
    )


def idst(
    x: DistArray,
    type: TrigType = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Norm | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
    *,
    out: DistArray | None = None,
    engine: EngineName | None = None,
) -> DistArray:
    """`idstn` along one axis, with `n` and `axis` as for `fft`. Collective."""
    return transform(
        _IDSTN.in_1d("idst"), x, n, axis, norm, workers, out, engine, type, orthogonalize
    )
