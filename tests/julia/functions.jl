using LinearAlgebra: mul!
using MPI, MPIBridge, PencilArrays, PencilFFTs, PythonCall

include("operations.jl")

const KEPT = Ref{Any}()

keep(u) = (KEPT[] = reshape(parent(u), :); nothing)
keep_whole(u) = (KEPT[] = u; nothing)
kept_sum() = (GC.gc(); sum(KEPT[]))
add_one_to_kept() = (KEPT[] .+= 1; nothing)
scale!(u, factor) = (u .*= factor; nothing)
add(u, v) = u .+ v
assign!(u, v) = (u .= v; u == v)
passed_on(a, comm) = MPI.Sendrecv!(
    a, similar(a), comm;
    dest=mod(MPI.Comm_rank(comm) + 1, MPI.Comm_size(comm)),
    source=mod(MPI.Comm_rank(comm) - 1, MPI.Comm_size(comm)),
)
assign_unchecked!(u, v) = (u .= v; nothing)
add_to_both!(u, v) = (u .+= 1; v .+= 10; nothing)
add_to_typed!(a, b::Matrix) = add_to_both!(a, b)
total(u) = sum(u)
address(u) = Int(pointer(u))
type_of(x) = string(typeof(x))
ranks(comm) = (MPI.Comm_rank(comm), MPI.Comm_size(comm))
collect_garbage() = GC.gc()
fail_on(comm, rank) = MPI.Comm_rank(comm) == rank ? error("only on rank $rank") : nothing
fail_before_a_barrier(comm) = (fail_on(comm, 1); MPI.Barrier(comm))

"Set each element to the number whose digits are its global indices, counted from 0."
function number!(u)
    g = global_view(u)
    for index in CartesianIndices(g)
        g[index] = foldl((sum, i) -> 10sum + i - 1, Tuple(index); init=0)
    end
    return u
end

"An array that Julia has laid out: in its own memory order, with an extra dimension."
julias_own(comm) = number!(PencilArray{Float32}(undef, Pencil((4, 6, 5), (3,), comm), 2)), [1 2; 3 4]

function spectrum(u)
    v = MPIBridge.unpermuted(u)
    return PencilFFTPlan(v, Transforms.RFFT()) * v
end

plan_for(u) = PencilFFTPlan(MPIBridge.unpermuted(u), Transforms.RFFT())
forward(plan, u) = plan * MPIBridge.unpermuted(u)
plan_as_it_is(u) = PencilFFTPlan(u, Transforms.RFFT())

mutable struct State
    plan::Any
    u::Any
    history::Vector{Float64}
end

"A cube in Julia's own order, with its plan."
function State(comm::MPI.Comm)
    plan = PencilFFTPlan(Pencil((4, 4, 4), (3,), comm), Transforms.RFFT())
    return State(plan, number!(allocate_input(plan)), [1.0, 2.0])
end

step!(state) = fail_on(get_comm(state.u), MPI.Comm_size(get_comm(state.u)) - 1)

wave(u, x, y, z) = x .* y .* sin.(z) .* u
in_two_steps(u, x, y, z) = (s = 2 .* x; r = x .+ y .+ z; s .* u .+ r)
fill_wave!(u, x, y, z) = (u .= x .* y .+ z; nothing)
sums(u, lines...) = map(sum, lines)

"The sum of each point's two neighbours along the first index."
function stencil!(out, padded)
    for k in axes(out, 3), j in axes(out, 2), i in axes(out, 1)
        out[i, j, k] = padded[i, j + 1, k + 1] + padded[i + 2, j + 1, k + 1]
    end
end
typed_stencil!(out, padded::Array{Float64,3}) = stencil!(out, padded)

mark!(a::Matrix{Float64}) = (a[1, 2] = -1; Int(pointer(a)))
which_type(::PyArray) = "PyArray"
which_type(::Array) = "Array"
two_types(a::AbstractArray, b::Array) = nameof(typeof(a)), nameof(typeof(b))
weighted(u, factor=1; weights::Vector{Float64}, name="") = name, factor * sum(u) * sum(weights)
dot_of(pair::Tuple{Vector,Vector}) = sum(pair[1] .* pair[2])

visit(f, u) = (f(u, [u], comm=get_comm(u)); nothing)
apply(f, u) = pyconvert(PencilArray, f(u)) .+ 1
apply_function(f::Function, x) = f(x) .+ 1

collect_often(_) = (foreach(_ -> GC.gc(false), 1:20); nothing)

"Allocate while a thread that Julia has not started runs Julia code, as CUDA.jl's do."
function beside_a_foreign_thread()
    thread, work = Ref{UInt}(), @cfunction(collect_often, Cvoid, (Ptr{Cvoid},))
    @ccall uv_thread_create(thread::Ptr{UInt}, work::Ptr{Cvoid}, C_NULL::Ptr{Cvoid})::Cint
    collections = Base.gc_num().pause
    while Base.gc_num().pause < collections + 20
        GC.safepoint()
    end
    return "survived"
end

function churn()
    Threads.@threads :static for _ in 1:Threads.nthreads()
        for i in 1:3000
            sum(rand(1000))
            i % 500 == 0 && GC.gc(false)
        end
    end
    return Threads.nthreads()
end
