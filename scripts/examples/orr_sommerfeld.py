"""The linear theory of small waves in a channel, with which channel.py starts and compares."""

import numpy as np
import scipy.linalg
from numpy.polynomial import Chebyshev


def least_stable_wave(reynolds, count=48):
    """The phase speed c and the profile f of the stream function ``f(y) exp(i (x - c t))``.

    On the flow U = 1 - y², f obeys ``(U - c) (f'' - f) + 2 f = (f'''' - 2 f'' + f) / (i Re)``.
    It is a sum of `count` even polynomials that vanish at the walls, as their slopes do.
    """
    y = np.cos(np.pi * (np.arange(count) + 0.5) / (2 * count))
    basis = [Chebyshev.fromroots([-1, -1, 1, 1]) * Chebyshev.basis(2 * k) for k in range(count)]
    f, f2, f4 = (np.transpose([term.deriv(order)(y) for term in basis]) for order in (0, 2, 4))
    left = (1 - y[:, None] ** 2) * (f2 - f) + 2 * f - (f4 - 2 * f2 + f) / (1j * reynolds)
    speeds, weights = scipy.linalg.eig(left, f2 - f)
    best = np.argmax(np.where(abs(speeds) < 1, speeds.imag, -1))  # Faster ones are artefacts.
    profile = sum(term * weight for term, weight in zip(basis, weights[:, best], strict=True))
    return speeds[best], profile / profile(0)
