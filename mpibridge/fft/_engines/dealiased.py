"""Dealiasing around an engine that computes all modes."""

from __future__ import annotations

from ... import _device, _geometry, _transport
from ..._array import DistArray
from ..._array.layout import Layout
from ..._geometry.boxes import Box
from .. import _transform
from .._planner.bands import Bands, corners
from .._transform import Transform


def copy_box(source: DistArray, here: Box, target: DistArray, there: Box) -> None:
    """Copy a box of one array into a box of the same size in another. Collective."""
    group, partitions, blocks = source.layout._group, [], []
    for u, box in ((source, here), (target, there)):
        partitions.append(u.layout._partition.window(box))
        ends = _geometry.relative(box, u.layout._box)
        blocks.append(u.local[tuple(slice(max(a, 0), max(b, 0)) for a, b in ends)])
    _transport.move_into(blocks[1], blocks[0], partitions[0], partitions[1], group)


def copy_modes(source: DistArray, target: DistArray, bands: Bands) -> None:
    """Copy the bands between spectra of any lengths, and zero the rest. Collective."""
    if any(target.shape[axis] > sum(band) for axis, band in bands.items()):
        _device.clear(target.local)
    for here, there in zip(corners(source.shape, bands), corners(target.shape, bands), strict=True):
        copy_box(source, here, target, there)


class DealiasedEngine:
    """An engine that keeps only the `bands` of an `inner` one's full spectrum, on `between`."""

    def __init__(
        self, transform: Transform, bands: Bands, inner: _transform.Transformer, between: Layout
    ) -> None:
        self._transform, self._bands, self._inner, self._between = transform, bands, inner, between
        # On a GPU the pool is as quick, and keeps streams apart.
        self._kept = self._empty(between) if transform.device == "cpu" else None

    def _empty(self, layout: Layout) -> DistArray:
        xp = _device.namespace(self._transform.device)
        return DistArray._wrap(xp.empty(layout.local_shape, self._transform.spectral_dtype), layout)

    def prepare(self, forward: bool) -> None:
        self._inner.prepare(forward)

    def connect(self) -> None:
        self._inner.connect()

    def explain(self) -> list[str]:
        return [
            *self._inner.explain(),
            "Dealiasing: all modes are computed, and the low ones kept.",
        ]

    def run(self, forward: bool, u: DistArray, out: DistArray | None) -> DistArray:
        with _device.current(u.local):
            modes = self._empty(self._between) if self._kept is None else self._kept
            if not forward:
                copy_modes(u, modes, self._bands)
                return self._inner.run(False, modes, out)
            out = self._empty(self._transform.spectral) if out is None else out
            copy_modes(self._inner.run(True, u, modes), out, self._bands)
            return out
