# PencilFFTs in a pure Julia job. Each line on a rank's pipe orders one pair, and gets its time.
using LinearAlgebra, MPI, PencilArrays, PencilFFTs

MPI.Init()
comm = MPI.COMM_WORLD
types = Dict(
    "float32" => Float32, "float64" => Float64, "complex64" => ComplexF32, "complex128" => ComplexF64
)
folder, T = ARGS[1], types[ARGS[2]]
shape, grid = (Tuple(reverse(parse.(Int, split(numbers, ",")))) for numbers in ARGS[3:4])

function contender(permute)
    flags = PencilFFTs.FFTW.MEASURE
    split_axes = Tuple(length(shape)-length(grid)+1:length(shape))
    u = PencilArray{T}(undef, Pencil(MPITopology(comm, grid), shape, split_axes))
    kind = T <: Real ? Transforms.RFFT() : Transforms.FFT()
    plan = PencilFFTPlan(u, kind; fftw_flags=flags, permute_dims=Val(permute))
    uh = allocate_output(plan)
    field = randn(T, size(parent(u)))
    return function ()
        parent(u) .= field
        MPI.Barrier(comm)
        seconds = @elapsed ldiv!(u, plan, mul!(uh, plan, u))
        parent(u) ≈ field || error("PencilFFTs does not return its input")
        return seconds
    end
end

rank = MPI.Comm_rank(comm)
orders, answers = open("$folder/orders$rank"), open("$folder/answers$rank"; write=true)
contenders = Dict(string(permute) => contender(permute) for permute in (false, true))
for order in eachline(orders)
    println(answers, contenders[order]())
    flush(answers)
end
