"""L1-penalised Cox regression, by proximal gradient steps.

mpiexec -n 4 python scripts/examples/cox.py
"""

import numpy as np

import mpibridge as mb


def fit(x, died, penalty, steps):
    """The coefficients, split as the columns of `x` are.

    The subjects, its rows, are in falling order of their times, with no ties. So those at risk at
    an event are the ones up to it. `died` is a plain array: 1 for an event, and 0 if censored.
    """
    xp = x.xp
    rate = 1 / (2 * np.linalg.norm(x, 2) ** 2)
    beta = np.zeros_like(x.sum(axis=0))
    for _ in range(steps):
        hazard = xp.exp(x @ beta)  # Plain, since the split axis is summed over
        expected = hazard * xp.cumsum((died / xp.cumsum(hazard))[::-1])[::-1]
        beta += rate * ((died - expected) @ x)
        beta = np.sign(beta) * np.maximum(abs(beta) - rate * penalty, 0)
    return beta


def problem(subjects, features, device=None):
    """Data in which only the first three features matter."""
    x = mb.random.normal(mb.slab((subjects, features), axis=1), seed=0, device=device)
    # Each subject's risk lies on a line with noise, so that the riskier ones come later.
    x[:, :3] += np.linspace(-1.5, 1.5, subjects)[:, None]
    return x, x.xp.asarray(np.random.default_rng(0).random(subjects) < 0.8, float)


if __name__ == "__main__":
    beta = fit(*problem(400, 1000, "auto"), penalty=80, steps=200)
    (feature,) = mb.coordinates(beta.layout, device=beta.device)
    mb.print("features that are kept:", feature[beta != 0].gather())
