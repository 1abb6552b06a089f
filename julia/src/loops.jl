# Loops over `eachindex(u)` and `CartesianIndices(u)` that walk through memory, for C-ordered arrays.

"""
A linear index that knows where its element lies in memory, which spares a division for each axis.
As a number it counts column by column, like any other.
"""
struct MemoryIndex{N,P} <: Integer
    offset::Int
    "The size of the block in memory order."
    size::Dims{N}
    permutation::P
end

cartesian(i::MemoryIndex) = i.permutation \ CartesianIndices(i.size)[i.offset]

Base.Int(i::MemoryIndex) = LinearIndices(i.permutation \ i.size)[cartesian(i)]
(::Type{T})(i::MemoryIndex) where {T<:Union{Base.BitInteger,Base.IEEEFloat}} = T(Int(i))
Base.AbstractFloat(i::MemoryIndex) = Float64(i)
Base.promote_rule(::Type{<:MemoryIndex}, ::Type{T}) where {T<:Number} = promote_type(Int, T)
Base.hash(i::MemoryIndex, seed::UInt) = hash(Int(i), seed)
Base.show(io::IO, i::MemoryIndex) = show(io, Int(i))
Base.:-(i::MemoryIndex) = -Int(i)
for f in (:+, :-, :*, :<, :<=, :(==))
    @eval Base.$f(i::MemoryIndex, j::MemoryIndex) = $f(Int(i), Int(j))
end

"The array and the index with which to reach element `i` of `u`."
@propagate_inbounds function locate(u::PencilArray, i::MemoryIndex)
    permutation(u) === i.permutation || return logical(u), Int(i)
    @boundscheck size(parent(u)) == i.size || refuse_index()
    return parent(u), i.offset
end

@noinline refuse_index() = throw(DimensionMismatch("i is an index of a block of another size. Use Int(i)."))

for U in (PencilArray, CArray)
    @eval @propagate_inbounds Base.getindex(u::$U, i::MemoryIndex) = getindex(locate(u, i)...)
    @eval @propagate_inbounds function Base.setindex!(u::$U, x, i::MemoryIndex)
        array, index = locate(u, i)
        return array[index] = x
    end
end

"""
All indices of an array. A `for` loop gets them in memory order. Whatever pairs them with other
values or collects them gets `ordered`, which are Base's.
"""
struct LoopIndices{T,N,I<:AbstractArray{<:Any,N},M,F} <: AbstractArray{T,N}
    ordered::I
    in_memory::M
    "It makes an index from an item of `in_memory`."
    index::F
end

function LoopIndices{T}(ordered::AbstractArray{<:Any,N}, in_memory::M, index::F) where {T,N,M,F}
    return LoopIndices{T,N,typeof(ordered),M,F}(ordered, in_memory, index)
end

Base.size(indices::LoopIndices) = size(indices.ordered)
Base.axes(indices::LoopIndices) = axes(indices.ordered)
@propagate_inbounds Base.getindex(indices::LoopIndices, i::Int...) = indices.ordered[i...]

# `Threads.@threads` takes its items by their numbers.
@propagate_inbounds function Base.getindex(indices::LoopIndices{<:MemoryIndex}, i::Int)
    return indices.index(indices.in_memory[i])
end

@inline function Base.iterate(indices::LoopIndices, state...)
    next = iterate(indices.in_memory, state...)
    return next === nothing ? nothing : (indices.index(next[1]), next[2])
end

SimdLoop.simd_outer_range(indices::LoopIndices) = SimdLoop.simd_outer_range(indices.in_memory)
SimdLoop.simd_inner_length(indices::LoopIndices, j) = SimdLoop.simd_inner_length(indices.in_memory, j)
@propagate_inbounds function SimdLoop.simd_index(indices::LoopIndices, j, i)
    return indices.index(SimdLoop.simd_index(indices.in_memory, j, i))
end

ordered(indices::LoopIndices) = indices.ordered
ordered(x) = x

Base.collect(indices::LoopIndices) = collect(indices.ordered)
Base.copyto!(a::Array, indices::LoopIndices) = copyto!(a, indices.ordered)
Base.getindex(indices::LoopIndices, part::AbstractArray) = indices.ordered[part]
Base.Generator(f, indices::LoopIndices) = Base.Generator(f, indices.ordered)
Base.Generator(::Type{T}, indices::LoopIndices) where {T} = Base.Generator(T, indices.ordered)
Base.Broadcast.broadcastable(indices::LoopIndices) = indices.ordered
Base.to_index(indices::LoopIndices) = indices.ordered
Base.enumerate(indices::LoopIndices) = enumerate(indices.ordered)
Iterators.reverse(indices::LoopIndices) = Iterators.reverse(indices.ordered)
Iterators.filter(f, indices::LoopIndices) = Iterators.filter(f, indices.ordered)
Base.reverse(indices::LoopIndices) = reverse(indices.ordered)
Base.:(==)(a::LoopIndices, b::LoopIndices) = a.ordered == b.ordered

# Base's own loops zip the indices of up to three arrays.
for count in 2:3, types in Iterators.product(fill((Any, LoopIndices), count)...)
    LoopIndices in types || continue
    names = (:a, :b, :c)[1:count]
    typed = [:($name::$T) for (name, T) in zip(names, types)]
    rest = count == 3 ? [:(rest...)] : []
    @eval Base.zip($(typed...), $(rest...)) = zip(map(ordered, ($(names...), $(rest...)))...)
end

function loop_over(axes::Tuple, permutation)
    ordered = CartesianIndices(axes)
    return LoopIndices{eltype(ordered)}(ordered, CartesianIndices(permutation * axes), I -> permutation \ I)
end

Base.CartesianIndices(u::CArray) = loop_over(axes(u), permutation(u))
Base.CartesianIndices(g::GlobalCArray) = loop_over(axes(g), permutation(g))

function Base.eachindex(u::CArray, others::PencilArray...)
    indices = eachindex(IndexCartesian(), u, others...)  # It compares the axes.
    is_linear(v) = permutation(v) === permutation(u) && IndexStyle(parent(v)) === IndexLinear()
    all(map(is_linear, (u, others...))) || return indices
    dims, order, numbers = size(parent(u)), permutation(u), Base.OneTo(length(u))
    Index = MemoryIndex{ndims(u),typeof(order)}
    return LoopIndices{Index}(numbers, numbers, i -> MemoryIndex(i, dims, order))
end

Base.eachindex(u::CArray, v::PencilArray) = invoke(eachindex, Tuple{CArray,Vararg{PencilArray}}, u, v)

# A global view has the linear indices of its array.
function Base.eachindex(g::GlobalCArray)
    is_linear = IndexStyle(parent(parent(g))) === IndexLinear()
    return is_linear ? eachindex(parent(g)) : eachindex(IndexCartesian(), g)
end

@propagate_inbounds Base.getindex(g::GlobalCArray, i::MemoryIndex) = parent(g)[i]
@propagate_inbounds Base.setindex!(g::GlobalCArray, x, i::MemoryIndex) = parent(g)[i] = x

# PencilArrays' grids of coordinates

const CGrid{N} = LocalRectilinearGrid{N,COrder{N}}

function PencilArrays.localgrid(pen::CPencil{N}, coordinates::Tuple{Vararg{AbstractVector}}) where {N}
    return localgrid(map(view, coordinates, range_local(pen)), COrder{N}())
end

PencilArrays.permutation(::CGrid{N}) where {N} = permutation(CPencil{N})
Base.CartesianIndices(grid::CGrid) = loop_over(axes(grid), permutation(grid))
Base.iterate(grid::CGrid) = iterate(Iterators.product(components(grid)...))
Base.iterate(grid::CGrid, state) = iterate(Iterators.product(components(grid)...), state)

function Broadcast.broadcastable(line::RectilinearGridComponent{d,<:Any,<:CGrid{N}}) where {d,N}
    dims = ntuple(axis -> axis == d ? length(line) : 1, Val(N))
    return LogicalArray(reshape(parent(line), reverse(dims)), permutation(line.grid))
end
