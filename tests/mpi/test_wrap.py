"""A wrapped communicator on any device, against plain mpi4py on NumPy arrays."""

import functools
import inspect
import pickle
import threading

import emulator
import numpy as np
import pytest
from support import every_backend, host, on_device, on_gpus, same, sample, world

import mpibridge as mb
from mpibridge import _device, _runtime
from mpibridge.mpi import _dispatch, _memory_order

pytestmark = every_backend


def pending(a):
    """`a` on the device, in its memory order. A stream that nobody waits for still computes it."""
    if _device.resolve(None) == "cpu":
        return a.copy("K")
    if not a.flags.c_contiguous:
        return pending(a.T).T
    array = on_device(a - 1)
    with _device.cupy().cuda.Stream(non_blocking=True):
        array += 1
    return array


def wait_for_gpu():
    if _device.resolve(None) == "gpu":
        _device.cupy().cuda.Device().synchronize()


def arrived(array):
    """The values, as a stream that has waited for nothing sees them."""
    if _device.of(array) == "cpu":
        return array
    with _device.cupy().cuda.Stream(non_blocking=True):
        return host(array)


def calls(comm, ours, theirs, alternate):
    """Each blocking call with arguments, which use the two (4, 6) buffers only in part."""
    MPI, size, rank = _runtime.mpi(), comm.size, comm.rank
    LONG, root, right, left = MPI.INT64_T, size - 1, (rank + 1) % size, (rank - 1) % size
    uneven, gaps = [1 + i for i in range(size)], [6 * i + 1 for i in range(size)]
    in_place = MPI.IN_PLACE if rank == root else [ours, 2]
    yield "Sendrecv", [ours, 5], right, 3, [theirs, (7, 2), LONG], left, 3
    yield "Sendrecv", ours, right, 3, theirs, left, 3
    yield "Sendrecv", [ours, 3], right, 3, [theirs, 2, alternate], left, 3
    yield "Sendrecv", ours, MPI.PROC_NULL, 3, theirs, MPI.PROC_NULL
    yield "Sendrecv_replace", [theirs, (3, 1), alternate], right, 3, left, 3
    yield "Bcast", theirs, root
    yield "Gather", [ours, 2], [theirs, 2], root
    yield "Gather", in_place, [theirs, 2], root
    yield "Gatherv", [ours, rank + 1], [theirs, uneven, gaps, LONG], root
    yield "Scatter", ours, [theirs, 24 // size], root
    yield "Scatterv", [ours, (uneven, gaps)], [theirs, rank + 1], root
    yield "Allgather", [ours, 24 // size], theirs
    yield "Allgather", MPI.IN_PLACE, theirs
    yield "Allgatherv", [ours, rank + 1], [theirs, uneven]
    yield "Alltoall", ours, theirs
    yield "Alltoall", [ours, 2, "q"], [theirs, 1, alternate]
    yield "Alltoallv", [ours, (uneven, gaps)], [theirs, (rank + 1, 5), LONG]
    bytes_ = [8 * gap for gap in gaps]
    yield (
        "Alltoallw",
        [ours, [2] * size, bytes_, [LONG] * size],
        [theirs, ([1] * size, bytes_), [alternate] * size],
    )
    yield "Reduce", ours, theirs, MPI.MAX, root
    yield "Allreduce", ours, theirs
    yield "Allreduce", MPI.IN_PLACE, [theirs, 5], MPI.MIN
    yield "Reduce_scatter", [ours, sum(uneven)], [theirs, rank + 1], uneven
    yield "Reduce_scatter_block", ours, [theirs, 24 // size]
    yield "Scan", ours, theirs
    yield "Exscan", ours, theirs
    yield "Neighbor_allgather", [ours, 3], [theirs, 3]
    yield "Neighbor_allgatherv", [ours, 3], [theirs, ([3, 3], [9, 1])]
    yield "Neighbor_alltoall", ours, theirs
    yield "Neighbor_alltoallv", [ours, ([2, 2], [5, 0])], [theirs, ([2, 2], [1, 7])]
    typed = [1, 1], [8, 80], [alternate] * 2
    yield "Neighbor_alltoallw", [ours, *typed], [theirs, *typed]


def run(comm, mode, name, *arguments):
    """Make the call in this mode, if mpi4py and this MPI have it."""
    name = {"blocking": name, "nonblocking": f"I{name.lower()}", "persistent": f"{name}_init"}[mode]
    # MPICH's Isendrecv mishandles derived datatypes and PROC_NULL, with or without us.
    fragile = isinstance(arguments[0], list) or arguments[1] == _runtime.mpi().PROC_NULL
    if not hasattr(comm, name) or (name.startswith("Isendrecv") and fragile):
        return
    try:
        request = getattr(comm, name)(*arguments)
    except NotImplementedError:
        assert _runtime.mpi().Get_version() < (4, 0)
        return
    if mode == "persistent":
        for _ in range(2):
            mb.mpi.Startall([request])
            request.Wait()
        request.Free()
    elif mode == "nonblocking":
        mb.mpi.Waitall([request])


@pytest.mark.ranks(1, 2, 3)
@pytest.mark.parametrize(
    ("mode", "order"),
    [("blocking", "C"), ("blocking", "F"), ("nonblocking", "C"), ("persistent", "F")],
)
def test_every_call_does_what_it_does_in_mpi4py(mode, order):
    plain = world().Create_cart([world().size])
    wrapped = mb.mpi.wrap(world()).Create_cart([world().size])
    alternate = _runtime.mpi().INT64_T.Create_vector(2, 1, 2).Commit()
    a, b = (sample((4, 6), np.int64, 2 * plain.rank + i).copy(order) for i in (0, 1))
    for index in range(len(list(calls(plain, a, b, alternate)))):
        expected = b.copy("K")
        run(plain, mode, *list(calls(plain, a, expected, alternate))[index])
        ours, theirs = pending(a), pending(b)
        name, *arguments = list(calls(wrapped, ours, theirs, alternate))[index]
        run(wrapped, mode, name, *arguments)
        if (expected == b).all():  # A buffer that the call ignores is not waited for.
            wait_for_gpu()
        np.testing.assert_array_equal(arrived(theirs), expected, f"{name}, call {index}")
        wait_for_gpu()
        same(ours, a)
    for made in (plain, wrapped, alternate):
        made.Free()


@pytest.mark.backends("cpu")
@pytest.mark.ranks(1)
def test_no_method_that_takes_a_buffer_or_gives_a_communicator_is_left_out():
    MPI, comm = _runtime.mpi(), mb.mpi.wrap()
    cart = comm.Create_cart([1])
    for wrapped in (comm, cart, mb.mpi.wrap(MPI.Intercomm())):
        plain = type(wrapped).__base__
        for name, method in inspect.getmembers(plain, inspect.isroutine):
            if name[0] == "_" or inspect.ismethod(method) or name.endswith("_buffer"):
                continue
            text = str(inspect.signature(method))
            gives = text.partition("->")[2].strip(" '")
            if "BufSpec" in text or "obj:" in text or gives.endswith(("comm", "Comm", "Message")):
                assert name in vars(type(wrapped)), name
    cart.Free()


@pytest.mark.ranks(4)
def test_communicators_made_from_it_are_wrapped():
    MPI, comm = _runtime.mpi(), mb.mpi.wrap()
    later, request = comm.Idup()
    request.Wait()
    cart, half = comm.Create_cart([2, 2]), comm.Split(comm.rank % 2)
    inter = half.Create_intercomm(0, comm, 1 - comm.rank % 2)
    made = [later, comm.Dup(), half, cart, cart.Sub([True, False]), inter, inter.Merge()]
    kinds = [*[MPI.Intracomm] * 3, MPI.Cartcomm, MPI.Cartcomm, MPI.Intercomm, MPI.Intracomm]
    if comm.rank % 2:
        inter.Gather(pending(np.full(2, comm.rank)), None, 0)
    else:
        got = pending(np.zeros(4, int))
        inter.Gather(None, got, MPI.PROC_NULL if comm.rank else MPI.ROOT)
        assert comm.rank or arrived(got).tolist() == [1, 1, 3, 3]
    for other, kind in zip(made, kinds, strict=True):
        assert isinstance(other, kind)
        other.Allreduce(pending(np.ones(2)), got := pending(np.zeros(2)))
        same(arrived(got), np.full(2, float(other.size)))
        other.Free()
    assert mb.mpi.wrap(comm) is comm
    assert comm == world()
    assert not comm.Split(MPI.UNDEFINED)


@pytest.mark.ranks(2)
def test_layouts_and_functions_take_a_wrapped_communicator():
    comm, a = mb.mpi.wrap().Dup(), sample((4, 6))
    u = mb.scatter(a, mb.slab(a.shape, comm=comm))
    assert u.layout.comm is comm
    same(mb.fft.rfftn(u), np.fft.rfftn(a))
    got = on_device(np.zeros((6, 4))).T
    requests = [mb.mpi.Irecv(got, comm=comm), mb.mpi.Isend(on_device(a), 1 - comm.rank, comm=comm)]
    mb.mpi.Waitall(requests)
    same(got, a)
    comm.Free()


@pytest.mark.ranks(2)
def test_a_users_subclass_keeps_its_methods_and_state():
    class Counting(_runtime.mpi().Intracomm):
        def Bcast(self, *arguments):
            self.log.append(len(arguments))
            super().Bcast(*arguments)

    own = Counting(world())
    own.log = []
    comm = mb.mpi.wrap(own)
    comm.Bcast(got := pending(np.full(2, comm.rank)), 1)
    assert (isinstance(comm, Counting), own.log, arrived(got).tolist()) == (True, [2], [1, 1])


@pytest.mark.ranks(2)
def test_halos_by_datatypes_leave_the_rest_of_the_array_to_the_program():
    MPI, comm = _runtime.mpi(), mb.mpi.wrap()
    other, column = 1 - comm.rank, MPI.DOUBLE.Create_vector(4, 1, 5).Commit()
    grid = pending(np.arange(20.0).reshape(4, 5) + 100 * comm.rank)
    requests = [
        comm.Irecv([grid[0, 0:], 1, column], other, 0),
        comm.Irecv([grid[0, 4:], 1, column], source=other, tag=1),
        comm.Isend([grid[0, 3:], 1, column], other, 0),
        comm.Isend(buf=[grid, (1, 0), column], dest=MPI.PROC_NULL),
        comm.Isend([grid[0, 1:], 1, column], other, 1),
    ]
    column.Free()
    grid[:, 2] = -1
    wait_for_gpu()
    mb.mpi.Waitall(requests)
    expected = np.arange(20.0).reshape(4, 5) + 100 * comm.rank
    expected[:, [0, 4]] = expected[:, [3, 1]] + 100 * (other - comm.rank)
    expected[:, 2] = -1
    same(arrived(grid), expected)


def until(test):
    while not (result := test()):
        pass
    return result


@pytest.mark.ranks(2)
@pytest.mark.parametrize(
    "complete",
    [
        mb.mpi.Waitall,
        lambda rs: [mb.mpi.Waitany(rs) for _ in rs],
        lambda rs: until(lambda: mb.mpi.Waitsome(rs) is None),
        lambda rs: until(lambda: mb.mpi.Testall(rs)),
        lambda rs: until(lambda: mb.mpi.Testany(rs) == (_runtime.mpi().UNDEFINED, True)),
        lambda rs: until(lambda: mb.mpi.Testsome(rs) is None),
        lambda rs: [r.wait() for r in rs],
        lambda rs: [until(lambda r=r: r.test()[0]) for r in rs],
        lambda rs: [until(r.Get_status) and r.Wait() for r in rs],
    ],
    ids="Waitall Waitany Waitsome Testall Testany Testsome wait test Get_status".split(),  # noqa: SIM905
)
def test_every_way_to_complete_requests(complete):
    comm = mb.mpi.wrap()
    other, got, plain = 1 - comm.rank, [pending(np.zeros(5)) for _ in range(2)], np.zeros(2)
    requests = [comm.Irecv(got[0], other, 0), comm.Irecv(plain, other, 2)]
    requests += [comm.Irecv(got[1], other, 1), comm.Isend(np.ones(2), other, 2)]
    requests += [comm.Issend(pending(np.ones(2 + tag)), other, tag) for tag in (1, 0)]
    complete(requests)
    assert all(request == _runtime.mpi().REQUEST_NULL for request in requests)
    assert [arrived(x).sum() for x in (*got, plain)] == [2, 3, 2]


@pytest.mark.ranks(1)
def test_only_host_buffers_give_mpi4pys_requests(backend):
    MPI, comm = _runtime.mpi(), mb.mpi.wrap()
    assert type(comm.Isend(np.ones(1), MPI.PROC_NULL)) is MPI.Request
    request = comm.Iallreduce(np.ones(1), got := pending(np.zeros(1)))
    if backend != "cpu":
        for name in ("Waitall", "Waitany", "Testsome", "waitall"):
            with pytest.raises(TypeError):
                getattr(MPI.Request, name)([request])
        if not _dispatch._is_open_mpi():  # That one does not check its handles.
            with pytest.raises((TypeError, MPI.Exception)):
                MPI.Request.Wait(request)
    request.Wait()
    assert arrived(got) == 1


@pytest.mark.ranks(2)
def test_persistent_requests_carry_the_values_of_each_start():
    comm, sent, got = mb.mpi.wrap(), on_device(np.zeros(3)), on_device(np.zeros(4))
    requests = [comm.Recv_init(got, 1 - comm.rank), comm.Send_init(sent, 1 - comm.rank)]
    for step in range(1, 4):
        sent += 1
        got[3] = -step
        for request in requests:
            request.Start()
        mb.mpi.Waitall(requests)
        assert arrived(got).tolist() == [step, step, step, -step]
        got[0] = 9
        requests[0].Wait()  # It is not active, so nothing arrives again.
        assert got[0] == 9
    for request in requests:
        request.Free()
    assert not any(requests)


@pytest.mark.ranks(2)
def test_partitions_go_as_they_are_ready():
    comm, data = mb.mpi.wrap(), on_device(np.zeros((3, 2)))
    try:
        request = comm.Precv_init(data, 3, 0, 0) if comm.rank else comm.Psend_init(data, 3, 1, 0)
    except NotImplementedError:
        pytest.skip("this MPI has no partitioned messages")
    for step in (1, 2):
        request.Start()
        if comm.rank == 0:
            data[1] = step
            request.Pready(1)
            data[::2] = 10 * step
            request.Pready_list([0, 2])
        else:
            until(lambda: request.Parrived(1))
            assert arrived(data)[1].tolist() == [step, step]
            data[1] += 5
        request.Wait()
        assert host(data)[:, 0].tolist() == [10 * step, step + 5 * comm.rank, 10 * step]
    request.Free()


@pytest.mark.ranks(2)
def test_a_freed_send_still_arrives_and_a_matched_message_is_wrapped():
    comm, a = mb.mpi.wrap(), sample(2**16)
    request = comm.Isend(sent := pending(a), 1 - comm.rank)
    request.Free()
    litter = comm.Irecv(pending(0 * a), tag=99)
    comm.Mprobe(1 - comm.rank).Recv(got := pending(0 * a))
    same(arrived(got), host(sent))
    litter.Cancel()
    litter.Wait()
    comm.Barrier()
    assert not request


@pytest.mark.ranks(2)
def test_a_failed_receive_does_not_lose_the_one_beside_it():
    MPI, comm = _runtime.mpi(), mb.mpi.wrap()
    got = pending(np.zeros(3))
    peer = 1 - comm.rank  # Open MPI cuts a rank's message to itself short without an error.
    requests = [comm.Irecv(got, peer, 0), comm.Irecv(pending(np.zeros(1)), peer, 1)]
    for tag in (0, 1):
        comm.Send(np.ones(3), peer, tag)
    with pytest.raises(MPI.Exception):
        mb.mpi.Waitall(requests)
    assert arrived(got).tolist() == [1, 1, 1]


@pytest.mark.ranks(2)
def test_pickled_arrays_are_waited_for_and_arrive_on_the_receivers_gpu():
    comm, results = mb.mpi.wrap(), []
    other, mine = 1 - comm.rank, np.arange(3.0) + comm.rank
    request = comm.isend({"field": [pending(mine)]}, other)
    thread = threading.Thread(target=lambda: results.append(comm.recv(source=other)["field"][0]))
    thread.start()
    thread.join()
    request.wait()
    results += [comm.allreduce(sendobj=pending(mine)), comm.allgather(pending(mine))[other]]
    assert [arrived(x).tolist() for x in results[::2]] == [[other, other + 1, other + 2]] * 2
    assert arrived(results[1]).tolist() == [1, 3, 5]
    assert {_device.gpu_of(x) for x in results} == {_device.gpu_of(on_device(mine))}


@on_gpus
@pytest.mark.ranks(2)
def test_other_libraries_arrays_and_operations_written_in_python(emulated):
    class Tensor:
        def __init__(self, array):
            self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__

    def exclusive_or(source, target, _):
        np.frombuffer(target, np.int64)[...] ^= np.frombuffer(source, np.int64)

    MPI, comm = _runtime.mpi(), mb.mpi.wrap()
    op, got = MPI.Op.Create(exclusive_or, commute=True), pending(np.zeros(2, int))
    with emulator.counting() as activity:
        comm.Allreduce(Tensor(pending(np.array([3, 4 + comm.rank]))), [MPI.buffer(got), "l"], op)
    op.Free()
    assert arrived(got).tolist() == [0, 1]
    assert activity.copies[-2:] == [("download", 16), ("upload", 16)]


@pytest.mark.ranks(2)
def test_bad_buffers_are_refused_before_anything_is_sent():
    MPI, comm = _runtime.mpi(), mb.mpi.wrap()
    other, a = 1 - comm.rank, on_device(np.ones(6))
    wide = MPI.DOUBLE.Create_vector(2, 1, 2**30).Commit()
    for kind, buffer in [
        (ValueError, [a, 7]),
        (ValueError, [a, 7, MPI.DOUBLE]),
        (ValueError, [a[:2], 3, "d"]),
        (ValueError, [a, (3, 4)]),
        (ValueError, [a, -1]),
        (ValueError, [a, 1, wide]),
        (ValueError, [a[:3], MPI.DOUBLE_COMPLEX]),
        (ValueError, [a, 1, 2, 3, 4]),
        (ValueError, [bytearray(4), 5, MPI.BYTE]),
        (TypeError, [a, 1.5]),
        (TypeError, mb.ones(mb.slab(2))),
        (TypeError, 3),
        (KeyError, [a, "nonsense"]),
        (BufferError, a[::2]),
    ]:
        with pytest.raises(kind):
            comm.Send(buffer, other)
    for buffer in ([a, [3, 4]], [a, ([1, 1], [0, 6])], [a, [1, 1], [-1, 0], "d"], [a, [1, 1, 1]]):
        with pytest.raises(ValueError, match=r"do not fit|entries|expecting 2 items"):
            comm.Alltoallv(buffer, on_device(np.ones(6)))
    with pytest.raises(ValueError, match="do not fit"):
        comm.Allgather([a, 4], [on_device(np.ones(6)), 4])
    with pytest.raises(ValueError, match="mismatch"):
        comm.Allreduce(a, on_device(np.ones(5)))
    with pytest.raises(TypeError, match="communicator"):
        mb.mpi.wrap("world")
    wide.Free()
    comm.Barrier()
    assert not comm.Iprobe()
    comm.Barrier()


@pytest.mark.ranks(1, 2)
def test_what_a_gather_or_scatter_does_not_fill_stays_as_it_is():
    comm = mb.mpi.wrap()
    part, whole = pending(np.full(5, -1)), pending(np.full((comm.size, 3), -1))
    comm.Scatterv([pending(np.full(2 * comm.size, 7)), [2] * comm.size], part)
    assert arrived(part).tolist() == [7, 7, -1, -1, -1]
    comm.Gatherv(part[:2], whole)
    assert arrived(whole).tolist() == [[-1, -1, -1] if comm.rank else [7, 7, -1]] * comm.size


@pytest.mark.ranks(1)
def test_it_is_pickled_where_mpi4pys_is():
    comm = mb.mpi.wrap(_runtime.mpi().COMM_SELF)
    again = pickle.loads(pickle.dumps(comm))
    assert (again, type(again)) == (comm, type(comm))
    with pytest.raises(ValueError, match="serialize"):
        pickle.dumps(duplicate := comm.Dup())
    duplicate.Free()


@pytest.mark.backends("cpu")
@pytest.mark.ranks(1)
def test_usual_host_buffers_are_checked_to_the_byte_without_being_parsed(monkeypatch):
    MPI, comm, a = _runtime.mpi(), mb.mpi.wrap(), np.ones(6)
    pair = MPI.DOUBLE.Create_vector(2, 1, 2).Commit()  # It spans 3 values.
    for name, buffer in [
        ("Bcast", lambda more: [a, np.int64(6 + more)]),
        ("Bcast", lambda more: [a, (4, 2 + more), MPI.DOUBLE]),
        ("Bcast", lambda more: [a, 4 + more, 2, MPI.DOUBLE]),
        ("Bcast", lambda more: [a, 2 + more, pair]),
        ("Allgather", lambda more: [a, (1, 1 + more), pair]),
        ("Allgatherv", lambda more: [a, [1], [1 + more], pair]),
        ("Alltoallw", lambda more: [a, [1], [24 + more], [pair]]),
        ("Alltoallw", lambda more: [a, ([6 + more], [0]), [MPI.DOUBLE]]),
    ]:
        call = functools.partial(getattr(comm, name), *([] if name == "Bcast" else [MPI.IN_PLACE]))
        with pytest.raises(ValueError, match="do not fit"):
            call(buffer(1))
        with monkeypatch.context() as patch:
            patch.delattr(_memory_order, "prepare")
            call(buffer(0))
    pair.Free()


@on_gpus
@pytest.mark.ranks(2)
def test_what_is_copied(emulated, backend, monkeypatch):
    comm, a, b = mb.mpi.wrap(), on_device(np.ones(1000)), on_device(np.ones(1000))
    with emulator.counting() as activity:
        comm.Sendrecv([a, (10, 500)], 1 - comm.rank, recvbuf=b)
    assert activity.copies == ([] if backend == "direct" else [("download", 80), ("upload", 80)])
    assert not activity.launches
    # Open MPI's manual lists its non-blocking reductions as taking no GPU memory.
    monkeypatch.setattr(_dispatch, "_is_open_mpi", lambda: True)
    with emulator.counting() as activity:
        comm.Iallreduce(a, b).Wait()
    assert activity.copies == [("download", 8000), ("upload", 8000)]
