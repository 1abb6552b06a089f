"""Keywords, containers, plain arrays, kept values and callbacks."""

import collections
import copy
import sys

import numpy as np
import pytest
import scipy.sparse
from support import everyones, refused, same, sample, spread, world

import mpibridge as mb
from mpibridge.julia import call, eval

pytestmark = [pytest.mark.usefixtures("functions"), pytest.mark.ranks(1, 2, 3, 4, timeout=900)]
Fields = collections.namedtuple("Fields", "u comm")


def test_eval():
    assert eval("a_number = 3\n(a_number, 'x')") == (3, "x")
    same(eval("[1 2; 3 4]"), np.array([[1, 2], [3, 4]]))
    assert eval("MPI.COMM_WORLD") is world()
    u = eval("fill!(PencilArray{Float64}(undef, Pencil((4, 6), MPI.COMM_WORLD)), 2)")
    same(u, np.full((4, 6), 2.0))
    with refused(RuntimeError, "ParseError"):
        eval("x = (1,")
    with refused(TypeError, "must be a string"):
        eval(b"1")


def test_keywords():
    u = mb.ones(mb.slab((4, 3)))
    assert call("weighted", u, weights=np.ones(2), name="x") == ("x", 24)
    assert call("round", 1.26, digits=1) == 1.3
    with refused(RuntimeError, "unsupported keyword"):
        call("total", u, other=1)


def test_containers_cross_both_ways_at_any_depth():
    a = sample((4, 3))
    u, numbers = spread(a), [1, 2]
    given = {"list": [u, (1, u)], "named": Fields(u, world()), "numbers": numbers}
    assert call("type_of", [u, u]).startswith("Vector{PencilArray{Float64, 2")
    assert eval('d -> d["named"].u isa PencilArray && d["named"].comm isa MPI.Comm')(given)
    back = call("identity", given)
    assert back.keys() == given.keys()
    assert back["named"]._fields == Fields._fields
    assert back["named"].comm is world()
    assert back["numbers"] is numbers
    for v in (back["list"][0], back["list"][1][1], back["named"].u):
        assert v.local.ctypes.data == u.local.ctypes.data
        same(v, a)
    same(eval("u -> Dict(:twice => (; u = 2u .+ 0))")(u)["twice"].u, 2 * a)


def test_what_julia_changes_in_a_container_reaches_python():
    u = mb.ones(mb.slab((4, 3)))
    state = {"u": u, "t": 0.0, "old": 1, "past": [u]}
    eval('s -> (s["t"] += 1; delete!(s, "old"); push!(s["past"], s["u"] .+ 1); nothing)')(state)
    assert (list(state), state["t"]) == (["u", "t", "past"], 1)
    assert state["u"] is state["past"][0] is u
    same(state["past"][1], np.full((4, 3), 2.0))
    call("popfirst!", state["past"])
    assert [v.sum() for v in state["past"]] == [24]
    assert call("===", state, state)


def test_julias_container_goes_back_as_it_was():
    make = eval("u -> KEPT[] = Dict(:t => 0f0, :work => (; u, buffer = zeros(2)), :all => [u])")
    advance = eval("s -> (s[:t] += 1; push!(s[:all], s[:work].u); s === KEPT[])")
    state = make(mb.ones(mb.slab((4, 3))))
    assert advance(state) and advance(state)
    assert (state["t"], len(state["all"])) == (2, 3)
    assert eval("s -> s[:t] isa Float32 && s[:work].buffer isa Vector")(state)
    assert not advance(copy.copy(state))
    state["t"] = 10  # Now it is Python's, but its keys are still symbols.
    assert not advance(state)
    assert (state["t"], len(state["all"])) == (11, 5)


def test_other_containers_cross_by_reference():
    numbers, table = [1], {"a": 1}
    numbers.append(numbers)
    call("push!", numbers, 3)
    call("setindex!", table, 2, "b")
    assert (numbers[2], table) == (3, {"a": 1, "b": 2})
    theirs = eval('Dict("a" => Any[1])')
    theirs["a"].append(2)
    assert isinstance(theirs, sys.modules["juliacall"].DictValue)
    assert eval('d -> length(d["a"])')(theirs) == 2


def test_a_communicator_that_julia_has_made():
    comm = call("MPI.Comm_dup", world())
    call("collect_garbage")
    assert mb.ones(mb.slab(5, comm=comm)).sum() == 5
    assert call("ranks", comm) == (world().rank, world().size)
    comm.Free()
    del comm
    call("collect_garbage")
    assert eval("MPI.COMM_NULL") == mb._runtime.mpi().COMM_NULL


def test_numpy_arrays_become_arrays_only_where_a_method_needs_it():
    a = np.zeros((2, 3))
    assert call("which_type", a) == "PyArray"
    assert list(map(str, call("two_types", a, a.copy()))) == ["PyArray", "Array"]
    assert call("dot_of", (np.arange(3), np.arange(3.0))) == 5
    for order in "CF":
        a = np.zeros((2, 3), order=order)
        assert (call("mark!", a) == a.ctypes.data) == (order == "F")
        same(a, np.array([[0.0, -1, 0], [0, 0, 0]]))
    with refused(RuntimeError, "MethodError"):
        call("mark!", np.zeros(3))


@pytest.mark.parametrize("order", ["C", "F", "strided"])
def test_a_numpy_array_is_a_buffer_for_mpi_jl(order):
    def array(values):
        if order != "strided":
            return np.array(values, order=order)
        return np.repeat(values, 2, axis=-1)[..., ::2]

    rank, size = world().rank, world().size
    for values in (sample((3,)), sample((3, 3))):
        a, total = array(values * (rank + 1)), values * sum(range(size + 1))
        same(eval("(a, comm) -> MPI.Allreduce(a, +, comm)")(a, world()), total)
        same(call("passed_on", a, world()), values * ((rank - 1) % size + 1))
        eval("(a, comm) -> (MPI.Allreduce!(a, +, comm); nothing)")(a, world())
        same(a, total)
        a[...] = values + rank
        eval("(a, comm) -> (MPI.Bcast!(a, comm); nothing)")(a, world())
        same(a, values)


def test_a_gather_takes_a_numpy_array_in_fortran_order():
    gather = eval("(a, all, comm) -> (MPI.Allgather!(a, all, comm); nothing)")
    mine, everyone = np.arange(4.0).reshape(2, 2), np.zeros((2, 2, world().size), order="F")
    gather(mine + world().rank, everyone, world())
    same(everyone, mine[..., None] + np.arange(world().size))
    with refused(RuntimeError, "Fortran order"):
        gather(mine, everyone.copy(order="C"), world())


def test_the_fields_of_a_kept_struct_are_converted():
    state = call("State", world())
    state.u[...] = 3
    state.history[1] = 5
    assert eval("s -> (sum(s.u), s.history[2])")(state) == (3 * 64, 5)
    state.u = state.u + 1
    assert eval("s -> sum(s.plan \\ (s.plan * s.u))")(state) == pytest.approx(4 * 64)
    assert isinstance(state, sys.modules["juliacall"].AnyValue)


def test_a_kept_value_remembers_its_communicator():
    last = f"only on rank {world().size - 1}"
    with refused(RuntimeError, last):
        call("step!", call("State", world()))
    with refused(RuntimeError, last):
        eval("state -> () -> step!(state)")(call("State", world()))()
    half = world().Split(world().rank % 2)
    with refused(RuntimeError, f"only on rank {half.size - 1}"):
        call("step!", call("State", half))


def test_a_kept_value_with_no_communicator_is_one_ranks_affair():
    summary = eval("u -> Ref(sum(u))")(mb.ones(mb.slab(4)))
    assert everyones(world().rank == 0 and call("getindex", summary))[0] == 4


def test_callbacks():
    a, seen = sample((4, 3)), []
    u = spread(a)

    def look(v, vector, comm):
        seen.append((v.local.ctypes.data, vector[0].sum(), comm.size))

    call("visit", look, u)
    assert seen == [(u.local.ctypes.data, pytest.approx(a.sum()), world().size)]
    same(call("apply", lambda v: 2 * v, u), 2 * a + 1)
    same(call("apply_function", np.negative, u), 1 - a)
    assert call("apply_function", lambda x: 2 * x, 4) == 9
    assert call("identity", look) is look


def test_an_error_in_a_callback_reaches_every_rank():
    def fail_on_one(v):
        if world().rank == world().size - 1:
            raise KeyError("mine")
        return v

    with refused(KeyError, "mine"):
        call("apply", fail_on_one, mb.ones(mb.slab(4)))


def test_what_cannot_cross_is_named_with_its_place():
    u = mb.ones(mb.slab(4))
    with refused(TypeError, r"argument 2\['t'\]\[1\]\.u, DistArray.*datetime64.*astype"):
        call("tuple", 1, {"t": [0, Fields(mb.zeros(u.layout, "M8[s]"), None)]})
    with refused(TypeError, r"the keyword v, DistArray.*no type"):
        call("tuple", u, v=u.astype("g"))
    with refused(ValueError, r"argument 2\[0\], a Comm.*COMM_NULL"):
        call("tuple", u, [world() if world().rank else mb._runtime.mpi().COMM_NULL])
    layout = mb.slab((4, 4))
    matrix = mb.DistArray(scipy.sparse.csr_array(layout.local_shape), layout)
    with refused(TypeError, "argument 1, .*sparse"):
        call("total", matrix)
    loop = [u]
    loop.append(loop)
    with refused(ValueError, r"argument 1\[1\], a list.*contains itself"):
        call("total", loop)
    with refused(TypeError, r"the result\[1\], a PencilArray.*no dtype"):
        eval("u -> (1, string.(u))")(u)
