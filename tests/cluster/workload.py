"""A job for test nodes: all that moves data, against NumPy. Its folder is shared."""

import numpy as np
from support import sample

import mpibridge as mb
from mpibridge import _device
from mpibridge._cli import checks
from mpibridge.testing import assert_allclose

comm, device = mb.slab(1).comm, _device.resolve(None)
# The emulator is slow. On the CPU the blocks are large enough for shared memory and for rounds.
shape = (120, 112, 114) if device == "cpu" else (24, 20, 18)
a = sample(shape)
spectrum = np.fft.rfftn(a)

for layout in (mb.slab(shape), mb.pencil(shape)):
    u, plan = mb.scatter(a, layout), mb.fft.Plan(layout)
    uh = plan.forward(u)
    assert_allclose(uh, spectrum, atol=1e-10)
    assert_allclose(plan.inverse(uh), a, atol=1e-13)
    assert_allclose(u.redistribute(mb.slab(shape, 2)), a, rtol=0)
    assert_allclose(np.roll(u, (7, -3), (0, 1)), np.roll(a, (7, -3), (0, 1)), rtol=0)
    assert_allclose(u[2:, 1:] - u[:-2, :-1], a[2:, 1:] - a[:-2, :-1], rtol=0)
    mb.save("u.h5", {"u": u})
    assert_allclose(mb.load("u.h5", mb.slab(shape, 1)), a, rtol=0)

    padded = mb.zeros(layout, halo=1)
    padded[...] = u
    with padded.exchanging_halo():
        padded.local[...] *= 1
    around = tuple(slice(part.start, part.stop + 2) for part in layout.slices)
    assert_allclose(padded.padded, np.pad(a, 1, "wrap")[around], rtol=0)


@mb.fuse
def difference(u):
    return np.roll(u, 1, 0) - np.roll(u, -1, 1)


assert_allclose(difference(u), np.roll(a, 1, 0) - np.roll(a, -1, 1), rtol=0)

for check in (checks.halos, checks.windows, checks.wrapped):
    check(comm, device)

# Particles on mesh points, so that a deposit counts them and a read-out picks values.
mesh = mb.pencil((8, 6, 4))
cells = np.random.default_rng(0).integers(0, mesh.shape, (500, 3))
counts = np.zeros(mesh.shape)
np.add.at(counts, tuple(cells.T), 1)
positions = mb.scatter(cells.T.astype(float), mb.slab(cells.T.shape, 1))
density = mb.particles.deposit(mesh, positions, lengths=mesh.shape)
assert_allclose(density, counts, atol=1e-12)
found = mb.particles.interpolate(density, positions, lengths=mesh.shape)
assert_allclose(found, counts[tuple(cells.T)], atol=1e-12)
(moved,) = mb.particles.migrate(mesh, positions, lengths=mesh.shape)
assert_allclose(mb.particles.deposit(mesh, moved, lengths=mesh.shape), counts, atol=1e-12)

mb.print(*mesh._group.nodes, mesh._partition.grid)
