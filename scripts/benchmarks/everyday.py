"""Serial NumPy programs, unchanged, on our arrays and on NumPy's."""

import functools

import numpy as np

import mpibridge as mb

from .timing import medians

VELOCITIES = [(x, y) for x in (1, 0, -1) for y in (1, 0, -1)]
WEIGHTS = [(4 / 9, 1 / 9, 1 / 36)[x * x + y * y] for x, y in VELOCITIES]


def heat(u):
    """One step of the heat equation with the 7-point stencil."""
    u[1:-1, 1:-1, 1:-1] += 0.1 * (
        u[2:, 1:-1, 1:-1]
        + u[:-2, 1:-1, 1:-1]
        + u[1:-1, 2:, 1:-1]
        + u[1:-1, :-2, 1:-1]
        + u[1:-1, 1:-1, 2:]
        + u[1:-1, 1:-1, :-2]
        - 6 * u[1:-1, 1:-1, 1:-1]
    )


def _smooth(u, f):
    """Two sweeps of red-black Gauss-Seidel."""
    n = len(u)
    for i, j in [(1, 1), (2, 2), (1, 2), (2, 1)] * 2:
        rows, columns = slice(i, n - 1, 2), slice(j, n - 1, 2)
        above, below = u[i - 1 : n - 2 : 2, columns], u[i + 1 : n : 2, columns]
        left, right = u[rows, j - 1 : n - 2 : 2], u[rows, j + 1 : n : 2]
        u[rows, columns] = 0.25 * (above + below + left + right + f[rows, columns])


def v_cycle(u, f):
    """One multigrid cycle for Poisson's equation on 2**k + 1 points a side."""
    _smooth(u, f)
    if len(u) == 3:
        return
    residual = np.zeros_like(u)
    neighbours = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    residual[1:-1, 1:-1] = f[1:-1, 1:-1] + neighbours - 4 * u[1:-1, 1:-1]
    coarse = 2 * residual[::2, ::2]
    error = np.zeros_like(coarse)
    v_cycle(error, coarse)
    u[::2, ::2] += error
    u[1::2, ::2] += 0.5 * (error[1:] + error[:-1])
    u[::2, 1::2] += 0.5 * (error[:, 1:] + error[:, :-1])
    u[1::2, 1::2] += 0.25 * (error[1:, 1:] + error[:-1, 1:] + error[1:, :-1] + error[:-1, :-1])
    _smooth(u, f)


def lattice_boltzmann(f, obstacle):
    """One D2Q9 step of a flow around an obstacle, with an outflow at the far end."""
    f[6:, -1] = f[6:, -2]
    density = f.sum(axis=0)
    u, v = np.zeros_like(density), np.zeros_like(density)
    for i, (x, y) in enumerate(VELOCITIES):
        u += x * f[i]
        v += y * f[i]
    u /= density
    v /= density
    square = 1.5 * (u**2 + v**2)
    collided = np.empty_like(f)
    for i, (x, y) in enumerate(VELOCITIES):
        along = 3 * (x * u + y * v)
        equilibrium = WEIGHTS[i] * density * (1 + along + 0.5 * along**2 - square)
        collided[i] = f[i] - 1.2 * (f[i] - equilibrium)
    for i, (x, y) in enumerate(VELOCITIES):
        collided[i, obstacle] = f[8 - i, obstacle]
        f[i] = np.roll(np.roll(collided[i], x, axis=0), y, axis=1)


def jobs(args):
    """Each job's name, function and calls in one timing; its arguments, with their split axes."""
    rng = np.random.default_rng(0)

    def field(*shape, axis=0):
        return 1 + 0.1 * rng.random(shape), axis

    for n in args.sizes or ():
        yield f"A 7-point heat step at {n}³", heat, 1, [field(n, n, n)]
    if args.sizes:
        return
    yield "a + b at 256²", lambda a, b: a + b, 200, [field(256, 256), field(256, 256)]
    yield "a.sum() at 256²", lambda a: a.sum(), 200, [field(256, 256)]
    yield "np.roll at 256²", lambda a: np.roll(a, 1, 0), 200, [field(256, 256)]
    yield "A 7-point heat step at 64³", heat, 10, [field(64, 64, 64)]
    yield "A red-black V-cycle at 257²", v_cycle, 5, [field(257, 257), field(257, 257)]
    x, y = np.ogrid[:420, :180]
    disc = (x - 105) ** 2 + (y - 90) ** 2 < 400
    yield "A D2Q9 step at 420 x 180", lattice_boltzmann, 2, [field(9, 420, 180, axis=1), (disc, 0)]


def _repeatedly(function, arguments, calls):
    for _ in range(calls):
        function(*arguments)


def run(args):
    """NumPy's side runs on rank 0 alone, with the whole arrays."""
    for name, function, calls, arguments in jobs(args):
        plain = [a for a, _ in arguments]
        ours = [mb.scatter(a, mb.slab(a.shape, axis), device="cpu") for a, axis in arguments]
        results = function(*ours), function(*plain)
        mb.testing.assert_allclose(*(results if results[0] is not None else (ours[0], plain[0])))
        comm = ours[0].layout.comm
        runs = {
            side: (lambda: None, functools.partial(_repeatedly, function, given, count))
            for side, given, count in [
                ("ours", ours, calls),
                ("NumPy", plain, calls * (not comm.rank)),
            ]
        }
        times = medians(runs, comm, args.repeats)
        ratio = times["ours"] / times["NumPy"]
        mb.print(f"{name:30}{times['ours'] / calls * 1e3:9.3f} ms, {ratio:.2f} times NumPy's")
