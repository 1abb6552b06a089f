"""Checking that an array is a spectrum of a plan."""

from __future__ import annotations

from .._array import DistArray, check_array
from .._geometry.boxes import Shape
from ..fft import Plan


def check_spectrum(uh: DistArray, plan: Plan) -> Shape:
    """Give the lengths of the axes that `uh` has in front of the plan's, for its components."""
    if not isinstance(plan, Plan):
        raise TypeError(f"plan must be a mpibridge.fft.Plan, not {type(plan).__name__}.")
    stack = plan._runner.stack_of(uh)
    layout = plan.spectral_layout.stacked(*stack)
    check_array(uh, "the spectrum", layout, plan.spectral_dtype, plan._transform.device)
    return stack
