import gc
import itertools

import numpy as np
import pytest
from support import every_backend, on_device, same, sample, world

import mpibridge as mb
from mpibridge import _runtime
from mpibridge.mpi import _counts

pytestmark = [every_backend, pytest.mark.ranks(2)]

ORDERS = {
    "C": lambda a: on_device(a.copy()),
    "Fortran": lambda a: on_device(a.T.copy()).T,
    "strided": lambda a: on_device(np.repeat(a[::-1], 2, axis=-1))[::-1, ::2],
}


def test_every_pairing_of_memory_orders():
    a = sample((3, 5), np.int64)
    for sender, receiver in itertools.product(ORDERS.values(), repeat=2):
        if world().rank == 0:
            mb.mpi.Send(sender(a), 1)
        else:
            mb.mpi.Recv(got := receiver(0 * a), 0)
            same(got, a)


def test_the_peer_can_be_plain_mpi4py():
    for dtype in "?bHlfdFD":
        a = sample((3, 5), dtype)
        if world().rank == 0:
            mb.mpi.Send(ORDERS["Fortran"](a), 1, tag=4)
            mb.mpi.Recv(got := ORDERS["Fortran"](np.zeros_like(a)))
        else:
            world().Recv(got := np.zeros_like(a), 0, 4)
            world().Send(got, 0)
        same(got, a)


@pytest.mark.backends("cpu")
def test_byte_orders_and_dtypes_that_mpi_lacks():
    stated = [np.dtype("f8").newbyteorder(order) for order in "<>="]
    pairs = [*itertools.product(stated, stated), ("M8[s]",) * 2, ("U3", ">U3"), ("i1,f8",) * 2]
    for sent, received in pairs:
        got = np.zeros(10, received)
        other = 1 - world().rank
        mb.mpi.Sendrecv(np.arange(10).astype(sent), other, recvbuf=got)
        same(got, np.arange(10).astype(received), 0)


@pytest.mark.parametrize("order", ORDERS)
def test_wildcards_status_and_a_short_message(order):
    MPI = _runtime.mpi()
    if world().rank == 0:
        mb.mpi.Send(on_device(np.ones(4)), 1, tag=9)
        return
    got, status = ORDERS[order](np.full((2, 3), 7.0)), MPI.Status()
    mb.mpi.Recv(got, MPI.ANY_SOURCE, MPI.ANY_TAG, status)
    assert (status.source, status.tag, status.Get_count(MPI.DOUBLE)) == (0, 9, 4)
    mb.mpi.Recv(got, MPI.PROC_NULL)
    same(got, np.array([[1.0, 1, 1], [1, 7, 7]]))


@pytest.mark.parametrize("order", ORDERS)
def test_two_messages_into_parts_of_one_array(order):
    MPI, other = _runtime.mpi(), 1 - world().rank
    mine, got = ORDERS[order](np.arange(6.0).reshape(2, 3)), ORDERS[order](np.zeros((2, 3)))
    requests = [
        mb.mpi.Irecv([got, (2, 4), MPI.DOUBLE], other, 1),
        mb.mpi.Irecv([got, 3], other, 2),
        mb.mpi.Isend([mine, 2, 1, "d"], other, 1),
        mb.mpi.Isend([mine, (3, 3)], other, 2),
    ]
    statuses = []
    mb.mpi.Waitall(requests, statuses)
    assert [status.tag for status in statuses[:2]] == [1, 2]
    assert not any(requests)
    same(got, np.array([[3.0, 4, 5], [0, 1, 2]]))


def test_a_datatype_with_holes():
    alternate = _runtime.mpi().DOUBLE.Create_vector(3, 1, 2).Commit()
    got, other = on_device(np.full(6, 7.0)), 1 - world().rank
    mb.mpi.Sendrecv(on_device(np.arange(3.0)), other, recvbuf=[got, 1, alternate])
    same(got, np.array([0.0, 7, 1, 7, 2, 7]))
    alternate.Free()


def test_a_request_keeps_its_buffer_and_finishes_when_tested():
    a, other = sample((300, 400)), 1 - world().rank
    mb.mpi.Isend(ORDERS["strided"](a), other)  # Both the request and its buffer are dropped.
    gc.collect()
    litter = [on_device(np.zeros_like(a)) for _ in range(3)]
    request = mb.mpi.Irecv(got := ORDERS["Fortran"](0 * a), other)
    while not request.Test():
        pass
    same(got, a, 0)
    same(litter[0], 0 * a)
    world().Barrier()


def test_a_cancelled_receive_changes_nothing():
    request = mb.mpi.Irecv(got := ORDERS["strided"](np.ones((2, 2))), tag=77)
    request.Cancel()
    request.Wait()
    same(got, np.ones((2, 2)))


def test_a_count_over_the_limit_is_still_one_message(monkeypatch):
    monkeypatch.setattr(_counts, "LIMIT", 7)
    a = sample((5, 6))
    if world().rank == 0:
        mb.mpi.Send(on_device(a), 1)
        mb.mpi.Recv(got := on_device(np.zeros(40)))
        same(got, np.append(a, np.zeros(10)))
    else:
        world().Recv(got := np.zeros_like(a))
        same(got, a)
        world().Send(got, 0)


@pytest.mark.sweep
@pytest.mark.backends("cpu")
def test_more_than_2_to_the_31_elements():
    data = np.zeros(2**31 + 8, np.uint8)
    marks = [0, 2**31 - 2, 2**31 - 1, 2**31 + 7]
    if world().rank == 0:
        data[marks] = 1
        mb.mpi.Send(data, 1)
    else:
        data[:] = 2
        mb.mpi.Recv(data, 0)
        assert (np.count_nonzero(data), data[marks].tolist()) == (4, [1] * 4)


def test_bad_buffers():
    for kind, match, buffer in [
        (TypeError, r"\.local", mb.ones(mb.slab(2))),
        (TypeError, "not float", [1.0, 2.0]),
        (TypeError, "objects", np.array([None])),
        (ValueError, "do not fit", [on_device(np.ones(2)), 3]),
        (ValueError, "read-only", np.broadcast_to(1.0, 3)),
    ]:
        with pytest.raises(kind, match=match):
            mb.mpi.Recv(buffer, 1 - world().rank)
