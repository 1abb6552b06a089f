# Runs on any number of ranks, alone or in a process whose MPI Python has started.
using MPI
using MPIBridge
using PencilArrays
using Test

MPI.Init()
MPIBridge.attach()

@testset "MPIBridge" begin
    comm = MPI.Comm_dup(MPI.COMM_WORLD)
    handle, rank, ranks = MPIBridge.handle_of(comm), MPI.Comm_rank(comm), MPI.Comm_size(comm)
    grid = iseven(ranks) ? (ranks ÷ 2, 2) : (ranks, 1)
    @test MPIBridge.communicator(handle) == comm

    @testset "a reversed grid keeps every rank in its place" begin
        @test coords_local(MPIBridge.grid_of(handle, grid)) == divrem(rank, grid[2]) .+ 1
        @test coords_local(MPIBridge.reversed_grid_of(handle, grid)) == reverse(divrem(rank, grid[2])) .+ 1
    end

    @testset "a block is shared, in C order" begin
        pen = MPIBridge.layout(MPIBridge.grid_of(handle, (ranks,)), (2ranks, 3), (0,), (), -1)
        memory = collect(1.0:6.0)
        block = MPIBridge.borrow(0, "float64", -1, Int(pointer(memory)), 3, 2)
        u = MPIBridge.distribute(pen, block, false)
        @test (u[1, 2], u[2, 1]) == (2, 4)
        @test MPIBridge.unpermuted(u)[1, 2] == 4
        u[2, 3] = 0
        @test memory[6] == 0
        @test MPIBridge.describe_array(u)[2:5] == ((0, 1), (2ranks, 3), (ranks,), (0,))
    end

    @testset "a constant has only a zero mode" begin
        topo = MPIBridge.reversed_grid_of(handle, (ranks,))
        p = MPIBridge.plan(topo, (ranks, ranks, 4), "fft,fft,rfft", "float64", "estimate", -1)
        u, uh = ones(4ranks), zeros(ComplexF64, 3ranks)
        GC.@preserve u uh MPIBridge.execute(p, true, Int(pointer(u)), Int(pointer(uh)))
        @test uh ≈ [rank == 0 ? 4ranks^2 : 0; zeros(3ranks - 1)] atol = 1e-12
    end
end
