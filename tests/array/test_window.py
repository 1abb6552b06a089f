import shutil

import numpy as np
import pytest
from support import (
    draw_layout,
    every_backend,
    every_count,
    everyones,
    refused,
    same,
    sample,
    spread,
    world,
)

import mpibridge as mb


@every_backend
@pytest.mark.backends("cpu", "staged")
@every_count
@pytest.mark.parametrize("dtype", ["i8", "c16"])
def test_any_rank_gets_puts_and_adds(dtype):
    a, rank = sample((7, 5, 4), dtype), world().rank
    u = spread(a, draw_layout(np.random.default_rng(len(dtype)), a.shape))
    with u.window() as w:
        same(w.get(np.s_[rank:, 1:4, -1]), a[rank:, 1:4, -1])
        assert w[6, 4, 3] == a[6, 4, 3]
        everyones(None)
        w.put(rank, rank)
        for _ in range(20):
            w.add(np.s_[6, :, 1:], [1, 2, 3])
    a[: world().size] = np.arange(world().size)[:, None, None]
    a[6, :, 1:] += 20 * world().size * np.array([1, 2, 3])
    same(u, a)


@pytest.mark.ranks(2)
def test_the_owner_takes_no_part(folder):
    u = mb.ones(mb.slab((4, 3)), device="cpu")
    with u.window() as w:
        if world().rank == 0:
            w.add(3, w.get(2))
            (folder / "done").touch()
        while not (folder / "done").exists():  # Rank 1 makes no MPI call until then.
            pass
    assert u[3].tolist() == [2, 2, 2]


@pytest.mark.ranks(2)
def test_bad_use():
    u = mb.zeros(mb.slab(4), device="cpu")
    with refused(IndexError, "out of bounds"), u.window() as w:
        w.get(4 * world().rank)
    with refused(ValueError, "read-only"), u.window():
        u[0] = 1
    with refused(RuntimeError, "closed"):
        w.get(0)


@every_backend
@pytest.mark.ranks(1, 2, 3)
def test_a_write_that_passes_the_window_by_is_refused():
    u = mb.zeros(mb.slab((2, 4)), halo=1)
    view, padded = u[:, 1:], u.padded
    for write in (view.fill, view.__iadd__, u.T.fill, lambda value: np.copyto(view, value)):
        with refused(ValueError, "read-only"), u.window():
            write(1)
    with refused(RuntimeError, "written inside its window"), u.window():
        padded += 1
    same(u, np.zeros((2, 4)))


@pytest.mark.ranks(2, 3)
def test_a_window_without_room_in_shared_memory_is_refused(monkeypatch):
    u, usage = mb.ones(mb.slab((2, 2**20)), device="cpu"), shutil.disk_usage("/")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=40 * 2**20))
    with refused(OSError, "40 MiB free, and the node needs 16 MiB.*shm-size"), u.window():
        pass
    u += 1
    assert u.min() == 2
