"""What a spectral solver needs besides the transform."""

from ._convolve import convolve
from ._derivatives import derivative, solve_poisson
from ._resample import resample
from ._shells import shell_spectrum

__all__ = ["convolve", "derivative", "resample", "shell_spectrum", "solve_poisson"]
