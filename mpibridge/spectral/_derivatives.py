"""Derivatives, and the inverse of the Laplacian."""

from __future__ import annotations

import operator
import weakref

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .._array import DistArray, check_array, check_out
from .._array.creation import along
from .._fuse import fuse
from .._geometry.boxes import Shape, whole
from ..fft import Plan
from ..fft._engines.dealiased import copy_box
from ..fft._kinds import TRIG, real_dtype
from ._spectra import check_spectrum

_unweighted: weakref.WeakKeyDictionary[Plan, Plan] = weakref.WeakKeyDictionary()
_factors: weakref.WeakKeyDictionary[Plan, dict[tuple[int, int], DistArray]]
_factors = weakref.WeakKeyDictionary()


def _is_weighted(plan: Plan) -> bool:
    """Whether ``norm="ortho"`` weights boundary points, so that modes are not eigenfunctions."""
    transform = plan._transform
    return transform.orthogonal and any(trig.halved_in for trig in transform.trigs(True).values())


def _unweighted_plan(plan: Plan) -> Plan:
    """The same transform with the default norm, which weights no points."""
    dealiased = [
        t for axis, t in plan._transform.trigs(True).items() if axis in (plan._bands or ())
    ]
    if any(trig.halved_in or trig.differentiated.halved_in for trig in dealiased):
        raise ValueError(
            "norm='ortho' weighs the points on the walls of this field or of its derivative, so "
            "dealiasing would spoil even the lowest modes. Make the plan with another norm."
        )
    if plan not in _unweighted:
        _unweighted[plan] = plan._replace(norm=None)
    return _unweighted[plan]


def derivative(
    uh: DistArray, plan: Plan, axis: int, order: int = 1, *, out: DistArray | None = None
) -> DistArray:
    """The spectrum of a derivative. Collective.

    Parameters
    ----------
    uh : DistArray
        A spectrum of `plan`, or several that are stacked along leading axes.
    plan : mpibridge.fft.Plan
    axis : int
        An axis of `uh` that the plan transforms.
    order : int
        The Nyquist mode has no derivative of odd order. An odd order turns cosines into sines and
        sines into cosines, so the result is then a spectrum of ``plan.differentiated``.
    out : DistArray, optional
        It may be `uh`, where the result has the same shape.

    Returns
    -------
    DistArray

    Examples
    --------
    >>> plan = mb.fft.Plan(mb.slab((8, 8)))
    >>> x, y = plan.coordinates()
    >>> slope = plan.inverse(mb.spectral.derivative(plan.forward(np.sin(3 * x) + y), plan, 0))
    >>> round(float(slope.max()), 9)
    3.0
    """
    with check_array(uh, "uh")._collective("mpibridge.spectral.derivative") as call:
        stack = check_spectrum(uh, plan)
        own, order = normalize_axis_index(axis, uh.ndim) - len(stack), operator.index(order)
        if own not in plan._transform.axes:
            raise ValueError(f"the plan does not transform axis {axis}.")
        if order < 0:
            raise ValueError(f"order is {order}, but must not be negative.")
        call.agree(axis=own, order=order)
        kind = plan._transform.kind_of(own)
        target = plan.differentiated(own) if order % 2 else plan
        if out is not None:
            with uh._layout._group.agreeing("mpibridge.spectral.derivative"):
                check_out(out, target.spectral_layout.stacked(*stack), uh.dtype, uh.device)
        if kind in TRIG and (_is_weighted(plan) or _is_weighted(target)):
            twin = _unweighted_plan(plan)
            vh = derivative(twin.forward(plan.inverse(uh)), twin, axis, order)
            return target.forward(
                (twin.differentiated(own) if order % 2 else twin).inverse(vh), out
            )
        if target is not plan and (shift := round(TRIG[kind].b - TRIG[kind].differentiated.b)):
            uh = _shifted(uh, target, stack, own, shift)
            out = uh if out is None else out
        result: DistArray = np.multiply(uh, _factor(target, own, order), out=out)  # type: ignore[assignment, arg-type]
        return result


def _shifted(uh: DistArray, target: Plan, stack: Shape, axis: int, shift: int) -> DistArray:
    """The same modes in a spectrum of `target`. Unlike cosines, sines have no mode 0."""
    layout, axis = target.spectral_layout.stacked(*stack), axis + len(stack)
    here, there = list(whole(uh.shape)), list(whole(layout.shape))
    count = min(uh.shape[axis] - max(0, -shift), layout.shape[axis] - max(0, shift))
    for box, start in ((here, max(0, -shift)), (there, max(0, shift))):
        box[axis] = start, start + count
    vh = DistArray._wrap(uh.xp.zeros(layout.local_shape, uh.dtype), layout)
    copy_box(uh, tuple(here), vh, tuple(there))
    return vh


def _factor(plan: Plan, axis: int, order: int) -> DistArray:
    """What to multiply each mode by, for a derivative that is a spectrum of `plan`."""
    known, transform = _factors.setdefault(plan, {}), plan._transform
    if (axis, order) not in known:
        kind, (start, stop) = transform.kind_of(axis), transform.spectral._box[axis]
        k = plan._wavenumbers_along(axis).astype(real_dtype(transform.dtype))
        factor = (-k * k) ** (order // 2)
        if order % 2 and kind in TRIG:
            factor = factor * (-k if TRIG[kind].sine else k)
        elif order % 2:
            is_nyquist = 2 * np.arange(start, stop) == plan._coarse[axis]
            factor = np.where(is_nyquist, 0, factor * 1j * k)
        known[axis, order] = along(transform.spectral, axis, factor, transform.device)
    return known[axis, order]


@fuse
def _inverse_laplacian(fh: DistArray, wavenumbers: tuple[DistArray, ...]) -> DistArray:
    k2 = sum(k * k for k in wavenumbers)
    return fh / np.where(k2 == 0, np.inf, -k2)


def solve_poisson(fh: DistArray, plan: Plan, *, out: DistArray | None = None) -> DistArray:
    """The spectrum of the `u` whose Laplacian, over the plan's axes, is `f`. Collective.

    The kinds of the axes set the boundary conditions. Where they leave a constant free, `u` has
    zero mean, and the mean of `f` is ignored.

    Parameters
    ----------
    fh : DistArray
        A spectrum of `plan`, or several that are stacked along leading axes.
    plan : mpibridge.fft.Plan
    out : DistArray, optional
        It may be `fh`.

    Returns
    -------
    DistArray
    """
    with check_array(fh, "fh")._collective("mpibridge.spectral.solve_poisson") as call:
        check_spectrum(fh, plan)
        if out is not None:
            check_out(out, fh.layout, fh.dtype, fh.device)
        call.agree()
        if _is_weighted(plan):
            twin = _unweighted_plan(plan)
            return plan.forward(
                twin.inverse(solve_poisson(twin.forward(plan.inverse(fh)), twin)), out
            )
        wavenumbers = plan._cached_wavenumbers(real_dtype(fh.dtype))
        result: DistArray = _inverse_laplacian(fh, wavenumbers, out=out)
        return result
