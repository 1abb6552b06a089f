import numpy as np
import pytest
from support import every_backend, on_device, refused, same, sample, world

import mpibridge as mb
from mpibridge import _runtime
from mpibridge.mpi import _counts

pytestmark = [every_backend, pytest.mark.ranks(1, 3)]


@pytest.fixture(params=["C", "Fortran", "huge"])
def buffer(request, monkeypatch):
    if request.param == "huge":
        monkeypatch.setattr(_counts, "LIMIT", 5)
    if request.param == "Fortran":
        return lambda a: on_device(a.T.copy()).T
    return lambda a: on_device(a.copy())


def test_moving(buffer):
    rank, size, IN_PLACE = world().rank, world().size, _runtime.mpi().IN_PLACE
    root = size - 1
    table = sample((size, size, 2, 3))  # What each rank has for each other.
    nothing = 0 * table[0]
    mb.mpi.Bcast(got := buffer(table[rank]), root)
    same(got, table[root])
    mb.mpi.Gather(buffer(table[0, rank]), got := buffer(nothing), root)
    same(got, table[0] if rank == root else nothing)
    mb.mpi.Scatter(buffer(table[0]) if rank == root else None, got := buffer(nothing[0]), root)
    same(got, table[0, rank])
    mb.mpi.Allgather(buffer(table[0, rank]), got := buffer(nothing))
    same(got, table[0])
    mb.mpi.Alltoall(buffer(table[rank]), got := buffer(nothing))
    same(got, table[:, rank])

    mb.mpi.Allgather(IN_PLACE, got := buffer(table[rank]))
    same(got, table[range(size), range(size)])
    mb.mpi.Alltoall(IN_PLACE, got := buffer(table[rank]))
    same(got, table[:, rank])
    got = buffer(table[root])
    mb.mpi.Gather(IN_PLACE if rank == root else buffer(table[rank, rank]), got, root)
    same(got, table[range(size), range(size)] if rank == root else table[root])


def test_reducing(buffer):
    MPI, rank = _runtime.mpi(), world().rank
    table = sample((world().size, 3, 5), np.int64)
    mb.mpi.Allreduce(buffer(table[rank]), got := buffer(0 * table[0]))
    same(got, table.sum(axis=0))
    mb.mpi.Allreduce(MPI.IN_PLACE, got := buffer(table[rank]), op=MPI.MAX)
    same(got, table.max(axis=0))
    got = buffer(table[rank])
    mb.mpi.Reduce(got if rank else MPI.IN_PLACE, None if rank else got, MPI.MIN, root=0)
    same(got, table[rank] if rank else table.min(axis=0))

    def exclusive_or(source, target, _):
        np.frombuffer(target, np.int64)[...] ^= np.frombuffer(source, np.int64)

    op = MPI.Op.Create(exclusive_or, commute=True)
    mb.mpi.Allreduce(buffer(table[rank]), got, op)
    op.Free()
    same(got, np.bitwise_xor.reduce(table))


def test_alltoallv(buffer):
    rank, size = world().rank, world().size
    # Rank i sends 6 * (j > 0) values to rank j, which leaves a gap after each message.
    counts = [6 * (j > 0) for j in range(size)]
    sent = buffer(np.repeat(10.0 * rank + np.arange(size), counts).reshape(-1, 2))
    got = buffer(np.full((size, 6 * (rank > 0) + 6), -1.0))
    step = 6 * (rank > 0) + 6
    mb.mpi.Alltoallv([sent, counts], [got, ([step - 6] * size, range(0, size * step, step))])
    expected = np.full((size, step), -1.0)
    expected[:, :-6] = 10.0 * np.arange(size)[:, None] + rank
    same(got, expected)


@pytest.mark.backends("cpu")
def test_float16_which_some_mpis_lack():
    rank, size = world().rank, world().size
    mb.mpi.Allgather(np.full(2, rank, "f2"), got := np.zeros((size, 2), "f2"))
    same(got[:, 1], np.arange(size, dtype="f2"))
    if _runtime.mpi().FLOAT16_T and _runtime.mpi().FLOAT16_T.handle:
        mb.mpi.Allreduce(np.ones(2, "f2"), got[0])
        same(got[0], np.full(2, size, "f2"))
    else:
        with refused(TypeError, "no datatype for float16.*astype"):
            mb.mpi.Allreduce(np.ones(2, "f2"), got[0])


@pytest.mark.ranks(1, 2, 3)
@pytest.mark.parametrize("way", ["functions", "wrapped"])
def test_bytes_are_not_taken_for_another_dtype(way):
    calls, rank, size = mb.mpi if way == "functions" else mb.mpi.wrap(), world().rank, world().size
    mpi, counts = _runtime.mpi(), [1] * size

    def ones(count, dtype):
        return on_device(np.ones(count, dtype))

    for sent, received in [(int, float), ("i4", int), ("u1", float), (complex, float)]:
        for name, sends, receives in [
            ("Allgather", 1, size),
            ("Gather", 1, size),
            ("Scatter", size, 1),
            ("Alltoall", size, size),
            ("Allreduce", 1, 1),
        ]:
            with refused(TypeError, f"{name} would copy the bytes of .* .astype"):
                getattr(calls, name)(ones(sends, sent), target := ones(receives, received))
            same(target, np.ones(receives, received))
    with refused(TypeError, "int64 into float64"):
        calls.Alltoallv([ones(size, int), counts, mpi.DOUBLE], [ones(size, float), counts])
    with refused(TypeError, "int64 into float64"):
        calls.Sendrecv(ones(1, int), rank, 0, ones(1, float), rank)

    calls.Allgather(ones(1, int), raw := ones(8 * size, "u1"))
    same(raw.view(int), np.ones(size, int))
    calls.Allgather(ones(1, complex), pairs := ones(2 * size, float))
    same(pairs, np.tile([1.0, 0], size))
    calls.Allgather([ones(1, int), mpi.BYTE], [bits := ones(size, float), mpi.BYTE])
    same(bits.view(int), np.ones(size, int))
    calls.Gather(ones(1, int), ones(1, float) if rank else ones(size, int))


def test_on_the_users_own_communicator():
    alone = type(world())(world().Split(world().rank))
    mb.mpi.Allreduce(on_device(np.ones(2)), got := on_device(np.zeros(2)), comm=alone)
    same(got, np.ones(2))
    alone.Free()
    with pytest.raises(TypeError, match="only numbers"):
        mb.mpi.Allreduce(np.zeros(2, "M8[s]"), np.zeros(2, "M8[s]"))
