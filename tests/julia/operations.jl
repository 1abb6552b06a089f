"Operations of Base, which must do the same to an array from Python as to an `Array`."
module Operations

using LinearAlgebra: dot
using PencilArrays
using PencilArrays.OffsetArrays: OffsetArray

"The indices that take `index` along dimension `d`, and all of the others."
along(u, d, index) = ntuple(k -> k == d ? index : Colon(), ndims(u))
ends(u, d) = 1:min(1, size(u, d))
globally(u::PencilArray, _) = global_view(u)
globally(a::Array, ranges) = OffsetArray(a, ranges)

function looped(indices, u, a)
    out = similar(a)
    for i in indices
        out[i] = u[i]
        u[i] = a[i]
    end
    return out
end

# Each gets the array, a plain array of its size, a dimension, and the block's global ranges.
const OPERATIONS = Dict{String,Any}()

macro operations(block)
    for code in filter(line -> line isa Expr, block.args)
        name = string(Base.remove_linenums!(deepcopy(code)))
        @eval OPERATIONS[$name] = (u, a, d, ranges) -> $code
    end
end

@operations begin
    u[along(u, d, ends(u, d))...] .= 0
    isempty(u) || (selectdim(u, d, size(u, d)) .= 0)
    isempty(u) || u[along(u, d, 1)...]
    u[along(u, d, ends(u, d))...] = a[along(u, d, ends(u, d))...]
    u[along(u, d, 2:size(u, d))...] .= view(u, along(u, d, 1:size(u, d) - 1)...)
    view(u, axes(u)...) .= a
    u[axes(u)...] .*= 1:size(u, 1)
    u[axes(u)...] .= u .+ 1
    u .= view(u, along(u, d, size(u, d):-1:1)...)
    map(collect, eachslice(u; dims=d))
    u[a .> 0] .= 0
    u[u .> 0] .= 0
    u[a .> 0]
    a[u .> 0]
    u[2:2:end]
    u[1:2:end] = a[1:2:end]
    [u[i] for i in 1:length(u)]
    [u[i] for i in eachindex(u)][:]
    [u[I] for I in CartesianIndices(u)]
    collect(LinearIndices(u))
    looped(eachindex(u), u, a)
    looped(eachindex(u, u), u, a)
    looped(CartesianIndices(u), u, a)
    for i in eachindex(u); u[i] = LinearIndices(u)[i]; end
    @simd for i in eachindex(u); u[i] += a[i]; end
    Threads.@threads for i in eachindex(u); u[i] += a[i]; end
    for (i, x) in zip(eachindex(u), a); u[i] = x; end
    [x - y for (x, y) in zip(u, a)]
    collect(Iterators.reverse(u))
    vec(u)
    reshape(u, reverse(size(u)))
    Array(u)
    collect(u)
    copy(u)
    copyto!(u, a)
    copyto!(u, vec(a))
    copyto!(u, (x for x in a))
    copyto!(a, u)
    copy!(u, a)
    copyto!(u, 1, a, 1, length(a) ÷ 2)
    (u == a, copyto!(a, u) == u, isequal(u, a), u ≈ a, a ≈ u, u ≈ copy(u))
    map(-, u, a)
    map(abs, u)
    map!(abs, u, a)
    map!(abs, a, u)
    map!(-, a, copy(a), u)
    permutedims(u, ndims(u):-1:1)
    reverse(u; dims=d)
    circshift(u, d)
    cumsum(u; dims=d)
    cat(u, a; dims=d)
    findall(>(0), u)
    filter(>(0), u)
    isempty(u) || sort(u; dims=d)
    isempty(u) || findmax(u)
    dot(u, a)
    2u - u
    u .= 2 .* u .+ 1
    (g = globally(u, ranges); g[along(g, d, first(ranges[d], 1))...] .= 0)
    (g = globally(u, ranges); g[ranges...])
    (g = globally(u, ranges); g .= 2 .* g)
    (g = globally(u, ranges); collect(g))
    (g = globally(u, ranges); copyto!(g, a))
    (g = globally(u, ranges); g .= globally(a, ranges))
    (g = globally(u, ranges); g[g .> 0] .= 0)
    (g = globally(u, ranges); for I in CartesianIndices(g); g[I] = I[d]; end)
    (g = globally(u, ranges); for i in eachindex(g); g[i] += 1; end)
end

listed() = Tuple(sort(collect(keys(OPERATIONS))))

"The values by their Cartesian indices, which is the one way that needs no test."
values_of(@nospecialize(x)) = x
values_of(@nospecialize(x::AbstractArray)) = size(x), Any[x[I] for I in CartesianIndices(axes(x))]

"What differs if the operation gets `u` in the place of an `Array`, or nothing."
function difference(name, @nospecialize(u), @nospecialize(other), d)
    function outcome(@nospecialize(array))
        a = Array(other)
        result = OPERATIONS[name](array, a, d, range_local(u))
        return values_of(result), values_of(array), a
    end
    plain = convert(Array{eltype(u)}, values_of(u)[2])
    expected = outcome(plain)
    found = try
        outcome(u)
    catch error
        return first(sprint(showerror, error), 300)
    end
    return isequal(found, expected) ? nothing : "other values"
end

end
