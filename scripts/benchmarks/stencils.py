"""Fused time steps beside loops written by hand, Devito, JAX on one rank, and the floor."""

import importlib.util

import numpy as np

import mpibridge as mb

from . import stencil_loops as by_hand
from .formulas import peak_bytes
from .timing import medians, show

C = 0.1
INNER = (slice(1, -1),) * 3
VELOCITIES, WEIGHTS = by_hand.VELOCITIES.tolist(), by_hand.WEIGHTS.tolist()


def laplacian(u):
    around = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
    return around + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2] - 6 * u[INNER]


@mb.fuse
def wave_by_slices(u, old):
    old[INNER] = 2 * u[INNER] - old[INNER] + C * laplacian(u)


@mb.fuse
def wave_by_rolls(u, old):
    around = sum(np.roll(u, 1, axis) + np.roll(u, -1, axis) for axis in range(3))
    old[...] = 2 * u - old + C * (around - 6 * u)


@mb.fuse
def heat(u):
    u[INNER] += C * laplacian(u)


@mb.fuse
def staggered_wave(p, vx, vy, vz):
    vx[1:-1] -= C * np.diff(p, axis=0)
    vy[:, 1:-1] -= C * np.diff(p, axis=1)
    vz[:, :, 1:-1] -= C * np.diff(p, axis=2)
    p -= C * (np.diff(vx, axis=0) + np.diff(vy, axis=1) + np.diff(vz, axis=2))


@mb.fuse
def lattice_boltzmann(f, new):
    arrived = [np.roll(part, c, (0, 1)) for part, c in zip(f, VELOCITIES, strict=True)]
    density = sum(arrived)
    u = (sum(arrived[:3]) - sum(arrived[6:])) / density
    v = (sum(arrived[::3]) - sum(arrived[2::3])) / density
    rest = 1 - 1.5 * (u**2 + v**2)
    for q, (x, y) in enumerate(VELOCITIES):
        along = 3 * x * u + 3 * y * v
        equilibrium = WEIGHTS[q] * density * (rest + along + 0.5 * along**2)
        new[q] = arrived[q] + 1.2 * (equilibrium - arrived[q])


class Case:
    """Our step and the hand-written one, with a view of the latter's counterpart of `field`."""

    def __init__(self, field, ours, theirs, their_field):
        self.field, self.their_field = field, their_field
        self.steps = {"mpibridge": ours, "numba and mpi4py": theirs}


def in_turn(step, *arrays):
    """A function that calls `step` with two arrays, and then with the two swapped."""
    return lambda: [step(*pair) for pair in (arrays, arrays[::-1])]


def field(layout, seed=0):
    return 1 + 0.1 * mb.random.uniform(layout, seed=seed, device="cpu")


def wave(n, periodic):
    layout, axes = mb.slab((n, n, n)), (0, 1, 2) if periodic else (0,)
    u, old, comm = field(layout), field(layout, 1), layout.comm
    a, b = by_hand.with_ghosts(u, axes), by_hand.with_ghosts(old, axes)

    def theirs(a, b):
        if periodic:
            a[:, :, 0], a[:, :, -1], a[:, 0], a[:, -1] = a[:, :, -2], a[:, :, 1], a[:, -2], a[:, 1]
        by_hand.exchange(comm, a, periodic=periodic)
        by_hand.wave(*(x if periodic else by_hand.inside_walls(comm, x) for x in (a, b)), C)

    ours = in_turn(wave_by_rolls if periodic else wave_by_slices, u, old)
    case = Case(u, ours, in_turn(theirs, a, b), a[INNER] if periodic else a[1:-1])
    if not periodic:
        case.steps |= devito_wave(n) | jax_wave(u, old)
    case.steps["the floor"] = in_turn(
        lambda x, y: by_hand.floor(x, y, 1.0), u.local + 0, old.local + 0
    )
    return case


def devito_wave(n):
    """With its defaults and MPI. One call makes both steps, since a call costs it milliseconds."""
    if not importlib.util.find_spec("devito"):
        mb.print("Devito is not installed, and is left out.")
        return {}
    import devito

    devito.configuration["mpi"], devito.configuration["log-level"] = "basic", "ERROR"
    grid = devito.Grid((n, n, n), (n - 1,) * 3, dtype=np.float64, topology=("*", 1, 1))
    u = devito.TimeFunction(name="u", grid=grid, time_order=2, space_order=2)
    u.data[:] = 1
    update = devito.Eq(u.forward, 2 * u - u.backward + C * u.laplace, subdomain=grid.interior)
    operator = devito.Operator(update)
    arguments = operator.arguments(time_m=1, time_M=2)
    values = [arguments[parameter.name] for parameter in operator.parameters]
    return {"Devito": lambda: operator.cfunction(*values)}


def jax_wave(u, old):
    if u.layout.comm.size > 1 or not importlib.util.find_spec("jax"):
        return {}
    import jax

    jax.config.update("jax_enable_x64", True)

    def step(u, old):
        return old.at[INNER].set(2 * u[INNER] - old[INNER] + C * laplacian(u)), u

    step, state = jax.jit(step, donate_argnums=(0, 1)), [jax.numpy.array(x.local) for x in (u, old)]

    def two_steps():
        state[:] = jax.block_until_ready(step(*step(*state)))

    return {"jax.jit": two_steps}


def heat_in_place(n):
    u = field(mb.slab((n, n, n)))
    a, b, comm = by_hand.with_ghosts(u), by_hand.with_ghosts(u), u.layout.comm

    def theirs(a, b):
        by_hand.exchange(comm, a)
        by_hand.heat(by_hand.inside_walls(comm, a), by_hand.inside_walls(comm, b), C)

    return Case(u, in_turn(lambda *_: heat(u)), in_turn(theirs, a, b), a[1:-1])


def staggered(n):
    cells = mb.slab((n, n, n))
    p, v, comm = (
        field(cells),
        [mb.zeros(cells.staggered(a), device="cpu") for a in range(3)],
        cells.comm,
    )
    q, vy, vz = by_hand.with_ghosts(p), v[1].local.copy(), v[2].local.copy()
    vx = np.zeros_like(q)

    def theirs():
        by_hand.exchange(comm, q)
        by_hand.velocities(q, vx, vy, vz, C, int(comm.rank == 0))
        by_hand.exchange(comm, vx)
        by_hand.pressure(q, vx, vy, vz, C)

    return Case(p, in_turn(lambda: staggered_wave(p, *v)), in_turn(theirs), q[1:-1])


def d2q9(n):
    side = round(n**1.5 / 2)
    f = field(mb.slab((side, side)).stacked(9))
    a, comm = by_hand.with_ghosts(f, (1, 2)), f.layout.comm

    def theirs(a, b):
        a[:, :, 0], a[:, :, -1] = a[:, :, -2], a[:, :, 1]
        by_hand.exchange(comm, *a, periodic=True)
        by_hand.lattice_boltzmann(a, b, 1.2)

    ours = in_turn(lattice_boltzmann, f, np.empty_like(f))
    return Case(f, ours, in_turn(theirs, a, a.copy()), a[:, 1:-1, 1:-1])


CASES = {
    "A wave by slices": lambda n: wave(n, periodic=False),
    "A wave by np.roll": lambda n: wave(n, periodic=True),
    "Heat in place": heat_in_place,
    "A staggered wave": staggered,
    "D2Q9": d2q9,
}


def compare(title, case, repeats):
    for step in case.steps.values():
        step()
    np.testing.assert_allclose(case.field.local, case.their_field, rtol=1e-12)
    mb.print(f"{title}, float64 {case.field.shape}, {case.field.layout.comm.size} ranks, one step")
    runs = {name: (lambda: None, step) for name, step in case.steps.items()}
    times = medians(runs, case.field.layout.comm, repeats)
    show({name: seconds / 2 for name, seconds in times.items()})
    blocks = peak_bytes(case.steps["mpibridge"]) / case.field.local.nbytes
    mb.print(f"  allocated at most: {blocks:.4f} blocks")


def run(args):
    for n in args.sizes or [256]:
        for title, make in CASES.items():
            compare(title, make(n), args.repeats)
