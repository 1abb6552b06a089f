"""Comparing a distributed array with what it should be."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _device
from .._array import DistArray


def assert_allclose(
    u: Any,
    expected: Any,
    rtol: float = 1e-7,
    atol: float = 0,
    equal_nan: bool = True,
    err_msg: str = "",
    verbose: bool = True,
    *,
    strict: bool = False,
) -> None:
    """`numpy.testing.assert_allclose` for the whole array, failing on every rank. Collective.

    Each rank compares its own block, so nothing is gathered.

    Parameters
    ----------
    u : DistArray or array_like
    expected : DistArray or array_like
        A scalar, or an array of the whole shape. A `DistArray` may lie on another layout.
    rtol, atol, equal_nan, err_msg, verbose
        As in NumPy.
    strict : bool
        Whether the dtypes must be equal too.

    Examples
    --------
    >>> mb.testing.assert_allclose(mb.ones(mb.slab((4, 3))), np.ones((4, 3)))
    """
    __tracebackhide__ = True
    options: dict[str, Any] = {"equal_nan": equal_nan, "verbose": verbose, "strict": strict}
    u, expected = (x if isinstance(x, DistArray) else _device.fetched(x) for x in (u, expected))
    for plain in (u, expected):
        if not isinstance(plain, DistArray):
            _device.bare(plain)
    first = next((x for x in (u, expected) if isinstance(x, DistArray)), None)
    if first is None:
        actual, desired = (_device.put(x, "cpu") for x in (u, expected))
        np.testing.assert_allclose(actual, desired, rtol, atol, err_msg=err_msg, **options)
        return
    layout = first.layout
    if isinstance(expected, DistArray) and expected is not first and expected.shape == u.shape:
        expected = expected.redistribute(layout)
    with layout._group.agreeing("mpibridge.testing.assert_allclose"):
        shapes = np.shape(u), np.shape(expected)
        if shapes[0] != shapes[1] and (strict or () not in shapes):
            raise AssertionError(f"{err_msg} The shapes differ: {shapes[0]}, {shapes[1]}.".strip())
        actual, desired = (
            _device.put(x.local, "cpu")
            if isinstance(x, DistArray)
            else np.broadcast_to(_device.put(x, "cpu"), layout.shape)[layout.slices]
            for x in (u, expected)
        )
        block = ", ".join(f"{start}:{stop}" for start, stop in layout._box)
        where = f"{err_msg} In the block [{block}] of rank {layout._group.rank}:".strip()
        np.testing.assert_allclose(actual, desired, rtol, atol, err_msg=where, **options)
