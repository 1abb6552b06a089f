import gc
import sys

import numpy as np
import pytest
from support import refused, same, sample, spread, world

import mpibridge as mb
from mpibridge._runtime.group import groups


@pytest.mark.sweep
@pytest.mark.ranks(1, 2, 4)
def test_a_loop_leaks_nothing():
    def work(count):
        for i in range(count):
            layout = mb.slab((2 + i % 3, 4))
            mb.zeros(layout)
            mb.fft.Plan(layout, effort="estimate")
        gc.collect()

    work(100)
    communicators, objects = len(groups), sys.getallocatedblocks()
    work(400)
    assert len(groups) == communicators
    assert sys.getallocatedblocks() < objects + 350  # A leak takes at least one in each turn.


@pytest.mark.sweep
@pytest.mark.ranks(1, 2)
def test_a_freed_communicator_takes_its_duplicate_along():
    before = len(groups)
    for _ in range(2100):  # MPICH has room for 2,048 communicators.
        comm = world().Dup()
        u = mb.ones(mb.slab(4, comm=comm))
        comm.Free()
    assert len(groups) < before + 10
    with pytest.raises(RuntimeError, match="has been freed"):
        u.sum()


@pytest.mark.ranks(4)
def test_halves_of_a_job_work_apart():
    colour = world().rank % 2
    half = world().Split(colour)
    a = sample((5, 4 + colour))
    u = spread(a, mb.slab(a.shape, comm=half))
    for _ in range(1 + colour):
        same(mb.fft.rfftn(u), np.fft.rfftn(a))
    with refused(ValueError, "different communicators"):
        u + mb.ones(mb.slab((5, 1)))
    half.Free()


@pytest.mark.ranks(2)
def test_a_users_wildcard_receive_gets_none_of_our_messages():
    inbox, other = np.zeros(1), 1 - world().rank
    pending = world().Irecv(inbox)
    a = sample((4, 4))
    same(mb.fft.rfftn(spread(a)), np.fft.rfftn(a))
    world().Send(np.array([7.0]), other)
    pending.Wait()
    assert inbox[0] == 7
