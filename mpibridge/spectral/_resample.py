"""A field on another grid."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .. import fft
from .._array import DistArray, check_array, check_out
from .._array.layout import integers
from .._geometry.boxes import Shape
from .._numpy.placing import resized
from ..fft._arguments import check_blocks
from ..fft._engines.dealiased import copy_modes
from ..fft._planner.bands import up_to


def resample(u: DistArray, shape: Sequence[int], *, out: DistArray | None = None) -> DistArray:
    """`u` on another grid, as `scipy.signal.resample` gives it along each axis. Collective.

    Parameters
    ----------
    u : DistArray
        In physical space, and taken to be periodic.
    shape : sequence of int
        For a stacked field it may leave out the axes of the components.
    out : DistArray, optional
        Of that shape, on any layout, with the result's dtype.

    Returns
    -------
    DistArray
        `out`, or else a new array that is split along the same axes as `u`.
    """
    with check_array(u, "u")._collective("mpibridge.spectral.resample") as call:
        call.notes["shape"] = shape = integers(shape, "shape")
        if 0 < u.ndim - len(shape) <= min(u.layout._partition.split, default=0):
            shape = u.shape[: u.ndim - len(shape)] + shape
        if len(shape) != u.ndim or min(*shape, *u.shape) < 1:
            raise ValueError(
                f"cannot resample shape {u.shape} to {shape}: give {u.ndim} positive lengths."
            )
        check_blocks(resized(u, shape))
        dtype = np.result_type(u.dtype, np.float32 if u.dtype.kind in "fc" else float)
        if out is not None:
            check_out(out, shape, dtype, u.device)
        call.notes["the layout of out"] = None if out is None else out.layout
        call.agree()
        result = u.astype(dtype) if shape == u.shape else _resampled(u, shape)
        return result if out is None else result.redistribute(out.layout, out)


def _resampled(u: DistArray, shape: Shape) -> DistArray:
    real = u.dtype.kind != "c"
    # The axes that shrink go first, so that the others have less to do.
    for axis in sorted(range(u.ndim), key=lambda axis: shape[axis] / u.shape[axis]):
        old, new = u.shape[axis], shape[axis]
        if old == new:
            continue
        uh = (fft.rfftn if real else fft.fftn)(u, axes=axis, norm="forward")
        lengths = (*u.shape[:axis], new // 2 + 1 if real else new, *u.shape[axis + 1 :])
        layout = uh.layout._with(resized(uh, lengths))
        least = min(old, new)
        vh = DistArray._wrap(u.xp.empty(layout.local_shape, uh.dtype), layout)
        copy_modes(uh, vh, {axis: up_to((least - 1) // 2, real)})
        if least % 2 == 0:  # The coarser grid has one Nyquist mode where the finer has two.
            up, down = ((slice(None),) * axis + (k,) for k in (least // 2, -least // 2))
            if new < old:
                vh[up] = 2 * uh[up] if real else uh[up] + uh[down]
            else:
                vh[up] = vh[up if real else down] = uh[up] / 2
        u = (fft.irfftn if real else fft.ifftn)(vh, new, axis, norm="forward")
    return u
