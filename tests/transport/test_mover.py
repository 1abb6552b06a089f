import numpy as np
import pytest
from support import (
    draw_layout,
    draw_shape,
    every_backend,
    every_count,
    refused,
    same,
    sample,
    spread,
    world,
)

import mpibridge as mb
from mpibridge import _transport
from mpibridge._geometry import moves
from mpibridge._geometry.boxes import Partition
from mpibridge._transport import messages


@every_backend
@every_count
@pytest.mark.parametrize("limit", [2**30, 13], ids=["whole", "in-parts"])
def test_moves_keep_every_value(monkeypatch, limit):
    monkeypatch.setattr(messages, "MESSAGE_BYTES", limit)
    rng = np.random.default_rng(limit)
    for _ in range(12):
        shape = draw_shape(rng)
        a = sample(shape, rng.choice(["?", "i2", "f4", "c16"]))
        root = int(rng.integers(world().size))
        mine = np.asfortranarray(a) if world().rank == root else None
        u = mb.scatter(mine, draw_layout(rng, shape), root=root)
        same(u, a, 0)
        v = u.redistribute(draw_layout(rng, shape))
        same(v, a, 0)
        assert v.local.flags.c_contiguous
        same(v.gather(root=None), a, 0)
        whole = v.gather(root)
        assert whole is None if mine is None else np.array_equal(whole, a)


@pytest.mark.ranks(3)
@pytest.mark.parametrize("dtype", [">f8", "<f8", "M8[s]", "U3", "i1,f8"])
def test_any_plain_dtype_moves(dtype):
    a = np.arange(20).reshape(5, 4).astype(dtype)
    u = mb.scatter(a, mb.slab(a.shape), device="cpu").redistribute(mb.slab(a.shape, 1))
    same(u.gather(None), a, 0)


@every_backend
@pytest.mark.ranks(4)
def test_copies_move_once():
    layout = mb.pencil((6, 5, 4))
    _, y, z = mb.coordinates(layout)
    same(y.redistribute(mb.slab(y.shape, 1)), np.arange(5).reshape(1, 5, 1))
    same(z.gather(None), np.arange(4).reshape(1, 1, 4))
    y[...] = 0
    spread(sample(y.shape, int), mb.slab(y.shape, 1)).redistribute(y.layout, out=y)
    same(y, sample(y.shape, int))


@every_backend
@pytest.mark.ranks(2)
def test_out_may_be_strided_or_share_memory_with_the_input():
    a = sample((4, 4))
    u, columns = spread(a), mb.slab(a.shape, 1)
    pair = mb.zeros(mb.slab((4, 4, 2), 1))
    u.redistribute(columns, out=pair[..., 1])
    same(pair, np.stack([0 * a, a], -1))
    alias = mb.DistArray(u.local.reshape(columns.local_shape), columns)
    assert u.redistribute(columns, out=alias) is alias
    same(alias, a)


@pytest.mark.sweep
@pytest.mark.ranks(2)
def test_more_than_2_to_the_31_elements():
    n = 2**31 + 8
    u = mb.zeros(mb.slab(n, sizes=[n, 0]), np.uint8, device="cpu")
    marks = {0: 1, 2**30: 2, 2**31 - 1: 3, 2**31: 4, n - 1: 5}
    for index, value in marks.items():
        u[index] = value
    v = u.redistribute(mb.slab(n, sizes=[0, n]))
    assert {index: v[index] for index in marks} == marks
    assert v.argmax() == n - 1
    assert np.count_nonzero(v.local) == len(marks) * world().rank


def test_a_move_among_thousands_of_ranks_is_planned_alone_and_once():
    rows, columns = (Partition.even((8192,) * 3, (64, 64), axes) for axes in [(0, 1), (0, 2)])
    move = moves.from_blocks(rows, columns, 70)
    assert sorted(peer for peer, _ in move.sends) == [r for r in range(64, 128) if r != 70]
    assert moves.from_blocks(rows, columns, 70) is move


@every_backend
@pytest.mark.ranks(1, 3)
def test_bad_arguments():
    layout, last = mb.slab((4, 3)), world().rank == world().size - 1
    u = mb.zeros(layout)
    other, narrow = mb.slab((4, 3), 1), mb.zeros(layout, np.float32)
    for kind, match, call in [
        (
            ValueError,
            r"shape \(4, 3\), the layout \(3, 4\)",
            lambda: u.redistribute(mb.slab((3, 4))),
        ),
        (TypeError, "expected a Layout", lambda: u.redistribute((4, 3) if last else layout)),
        (ValueError, "out lies on", lambda: u.redistribute(other, out=u if last else None)),
        (TypeError, "dtype", lambda: u.redistribute(layout, out=narrow)),
        (ValueError, "root is 7", lambda: u.gather(7 if last else 0)),
        (ValueError, r"shape \(3, 3\)", lambda: mb.scatter(np.ones((3, 3)), layout)),
        (TypeError, "None on the root", lambda: mb.scatter(None, layout)),
        (TypeError, "dtype object", lambda: mb.scatter(np.empty((4, 3), object), layout)),
    ]:
        with refused(kind, match):
            call()


@every_backend
@pytest.mark.ranks(1, 3)
@pytest.mark.parametrize("transport", ["mpi", "shared"])
def test_several_arrays_move_together_and_may_change_after_the_start(
    monkeypatch, new_world, transport
):
    monkeypatch.setenv("MPIBRIDGE_TRANSPORT", transport)
    new_world()
    arrays, tasks = [sample((7, 5), "i1"), sample((4, 3, 6), "c16")], []
    for a in arrays:
        u, v = spread(a), mb.empty(mb.slab(a.shape, 1), a.dtype)
        move = moves.from_blocks(u.layout._partition, v.layout._partition, world().rank)
        tasks.append(_transport.Task(move, u.local, v.local))
    mover = _transport.Mover(u.layout._group, tasks, snapshot=True).start()
    for task in tasks:
        task.source[...] = 0
    mover.finish()
    for a, task in zip(arrays, tasks, strict=True):
        same(task.target, a[mb.slab(a.shape, 1).slices])
