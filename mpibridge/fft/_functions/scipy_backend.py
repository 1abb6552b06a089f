"""The protocol that makes `mpibridge.fft` a back end for `scipy.fft.set_backend`."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence

from ..._array import DistArray
from ..._array.dispatch import unsupported

DOMAIN = "numpy.scipy.fft"

_PACKAGE = sys.modules["mpibridge.fft"]


def call(
    method: Callable[..., object], args: Sequence[object], options: Mapping[str, object]
) -> object:
    """Do the work of `method`, which is a function of `scipy.fft`."""
    import scipy.fft

    x = next((x for x in (*args, *options.values()) if isinstance(x, DistArray)), None)
    if x is None:
        return _pass_on(method, args, options)
    name = method.__name__
    given = inspect.signature(method).bind(*args, **options).arguments
    is_ours = name in _PACKAGE.__all__
    if not is_ours or given.pop("plan", None) is not None:
        # Ranks that were given no plan meet this in the transform's own agreement.
        with x._collective(f"mpibridge.fft.{name}"):
            raise unsupported(f"scipy.fft.{name}" + (" with plan=" if is_ours else ""))
    if given.get("workers") is None:
        given["workers"] = scipy.fft.get_workers()
    return getattr(_PACKAGE, name)(**given)


def _pass_on(
    method: Callable[..., object], args: Sequence[object], options: Mapping[str, object]
) -> object:
    """Give plain arrays to the next back end, or else to SciPy's own.

    Returning NotImplemented would not do, since `set_global_backend` removes SciPy's own.
    """
    import scipy.fft

    with scipy.fft.skip_backend(_PACKAGE), contextlib.suppress(NotImplementedError):
        return method(*args, **options)
    with scipy.fft.set_backend("scipy", only=True):
        return method(*args, **options)
