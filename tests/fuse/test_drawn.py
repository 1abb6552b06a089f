"""Drawn expressions, dtypes, broadcasts, halos and layouts, against NumPy."""

import operator

import numpy as np
import pytest
from support import (
    draw_layout,
    draw_shape,
    every_backend,
    host,
    on_device,
    same,
    sample,
    spread,
)

import mpibridge as mb

pytestmark = [every_backend, pytest.mark.backends("cpu", "staged")]

# Each is continuous in what may have been rounded, so a last bit cannot change the result much.
OPERATIONS = [
    operator.add,
    operator.sub,
    operator.mul,
    lambda x, y: x / (abs(y) + 1),
    lambda x, y: x.conj() * 1j + y.imag,
    lambda x, y: np.maximum(x.real, y.real),
    lambda x, y: np.where(x.real > y.real, x.real - y.real, 0),
    lambda x, y: np.sin(x.real) + y,
    lambda x, y: np.sqrt(abs(x) + 1) - y**2,
    lambda x, y: 2.5 * x - np.float32(3) * y,
]


def draw_function(rng, inputs):
    steps = [(rng.choice(OPERATIONS), *rng.integers(inputs + i, size=2)) for i in range(5)]

    def function(*values):
        values = list(values)
        for operation, x, y in steps:
            values.append(operation(values[x], values[y]))
        return values[-1] + values[0], values[-2] * values[0], values[-3]

    return function


def draw_operand(rng, layout, seed, is_whole):
    """The same values as a NumPy array, and as some kind of operand."""
    dtype, kind = rng.choice(["i4", "f4", "f8", "c8", "c16"]), rng.integers(3 if is_whole else 5)
    a = sample(layout.shape, dtype, seed)
    if kind == 0:
        return a, spread(a, layout)
    if kind == 1:
        u = mb.zeros(layout, dtype, halo=[int(n) for n in rng.integers(3, size=a.ndim)])
        u[...] = a
        return a, u
    if kind == 2:
        twice = on_device(np.repeat(a[layout.slices], 2, axis=-1))
        return a, mb.DistArray(twice[..., ::2], layout)
    if kind == 3:
        axis = rng.integers(a.ndim)
        line = mb.coordinates(layout, 1.5, dtype="f4")[axis]
        return line.gather(None), line
    plain = sample([n if rng.integers(2) else 1 for n in a.shape[rng.integers(2) :]], dtype, seed)
    return plain, on_device(plain) if rng.integers(2) else plain


def check_drawn(seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        layout = draw_layout(rng, draw_shape(rng))
        arrays, operands = zip(
            *(draw_operand(rng, layout, seed + i, i == 0) for i in range(3)), strict=True
        )
        function = draw_function(rng, 3)
        expected = function(*arrays)
        for got, wanted in zip(mb.fuse(function)(*operands), expected, strict=True):
            same(got, wanted, 1e-5)
        if np.can_cast(expected[0].dtype, arrays[0].dtype, "same_kind"):
            outs = operands[0], mb.empty(layout, complex, halo=1), None
            mb.fuse(function)(*operands, out=outs)
            same(outs[0], expected[0].astype(arrays[0].dtype), 1e-5)
            same(outs[1], expected[1].astype(complex), 1e-5)
            assert np.count_nonzero(host(outs[1].padded)) == np.count_nonzero(host(outs[1].local))


@pytest.mark.ranks(1, 2, 3, 4)
@pytest.mark.backends("cpu")
def test_on_small_arrays():
    check_drawn(range(100))


@pytest.mark.sweep
@pytest.mark.ranks(1, 3)
@pytest.mark.usefixtures("compiling")
def test_compiled():
    check_drawn(range(6))
