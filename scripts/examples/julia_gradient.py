"""The gradient of a field, by PencilFFTs in Julia code of our own.

mpiexec -n 4 python scripts/examples/julia_gradient.py
"""

from pathlib import Path

import numpy as np

import mpibridge as mb

mb.julia.include(Path(__file__).with_suffix(".jl"))

lengths = (2 * np.pi, np.pi, 4 * np.pi)
layout = mb.pencil((24, 16, 20))
x, y, z = mb.coordinates(layout, lengths, device="cpu")
u = np.sin(x) * np.cos(4 * y) * np.sin(z / 2)

# Julia returns a vector of arrays whose axes are reversed, and .T turns each back without a copy.
gradient = [part.T for part in mb.julia.call("gradient", u, lengths=lengths)]

exact = [
    np.cos(x) * np.cos(4 * y) * np.sin(z / 2),
    -4 * np.sin(x) * np.sin(4 * y) * np.sin(z / 2),
    np.sin(x) * np.cos(4 * y) * np.cos(z / 2) / 2,
]
for name, part, expected in zip("xyz", gradient, exact, strict=True):
    mb.print(f"du/d{name}: largest {part.max():.6f}, error {abs(part - expected).max():.0e}")
