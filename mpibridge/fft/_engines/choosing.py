"""Choosing what computes a transform."""

from __future__ import annotations

from ..._geometry.boxes import Shape
from .._kinds import spectral_shape
from .._planner.bands import Bands
from .._planner.route import rotated
from .._transform import Transform, Transformer
from . import componentwise, dealiased, line, native, pencilffts


def make(name: str, transform: Transform, bands: Bands | None = None) -> Transformer:
    """The engine called `name`, for one transform. It keeps only the modes in `bands`, if given."""
    physical = transform.physical
    if name == "native" and len(physical.shape) > 1:
        return native.NativeEngine(transform, bands)  # This engine skips the dropped modes.
    if bands is not None:
        shape = spectral_shape(physical.shape, transform.halved)
        full = physical._with(rotated(physical._partition, shape, transform.axes, 1))
        inner = make(name, transform._replace(spectral=full))
        return dealiased.DealiasedEngine(transform, bands, inner, full)
    return pencilffts.PencilFFTsEngine(transform) if name == "julia" else line.LineEngine(transform)


def stacked(
    single: Transformer, transform: Transform, bands: Bands | None, stack: Shape
) -> Transformer:
    """The engine for a field with components, from the engine for one component."""
    whole = transform.stacked(stack)
    if isinstance(single, native.NativeEngine) and all(stack):
        return native.NativeEngine(
            whole, {a + len(stack): band for a, band in (bands or {}).items()}
        )
    return componentwise.ComponentwiseEngine(whole, single)
