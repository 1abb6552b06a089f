"""Choosing what computes a transform."""

from __future__ import annotations

from . import _line, _modes, _pencilffts, _pipeline, _route
from ._transform import Band, Engine, Transform


def make(name: str, transform: Transform, bands: dict[int, Band] | None = None) -> Engine:
    """With `bands`, an engine that keeps only those modes."""
    physical = transform.physical
    if name == "native" and len(physical.shape) > 1:
        return _pipeline.Engine(transform, bands)  # It skips the modes that are dropped.
    if bands is not None:
        shape = _route.spectral_shape(physical.shape, transform.halved)
        full = physical._with(_route.rotated(physical._partition, shape, transform.axes, 1))
        return _modes.Dealiased(
            transform, bands, make(name, transform._replace(spectral=full)), full
        )
    return _pencilffts.Engine(transform) if name == "julia" else _line.Engine(transform)
