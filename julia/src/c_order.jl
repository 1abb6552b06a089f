# Arrays in Python's memory order, which go by their logical axes in everything.
#
# On a permuted pencil, PencilArrays counts linear indices and iterates in memory order. Base assumes
# that both go column by column, so its views, copies and masks reach other elements. The pencils
# that we make have a type of their own, and so the methods here leave Julia's own arrays alone.

"The permutation that reverses `N` axes, as the mark of a pencil from Python."
struct COrder{N} <: AbstractPermutation end

Base.isperm(::COrder) = true
Base.:*(::COrder, values::Tuple) = reverse(values)

const CPencil{N} = Pencil{N,<:Any,COrder{N}}
const CArray{T,N} = PencilArray{T,N,<:AbstractArray{T,N},<:Any,<:Any,<:CPencil}
const GlobalCArray{T,N} = PencilArrays.OffsetArray{T,N,<:CArray{T,N}}

"To everything but dispatch, the pencil has an ordinary permutation."
PencilArrays.permutation(::Type{<:CPencil{N}}) where {N} = Permutation(ntuple(d -> N + 1 - d, Val(N)))

function PencilArrays.Pencil(pen::CPencil{N}; permute=COrder{N}(), keywords...) where {N}
    return invoke(Pencil, Tuple{Pencil}, pen; permute, keywords...)
end

"""
A block that is indexed by its logical axes. `P` is the permutation that gives its `parent`'s.

Base's `PermutedDimsArray` would not do, since users make those of arrays in either order.
"""
struct LogicalArray{T,N,P,A<:AbstractArray{T,N}} <: AbstractArray{T,N}
    parent::A
    permutation::P
end

Base.parent(a::LogicalArray) = a.parent
PencilArrays.permutation(a::LogicalArray) = a.permutation
Base.size(a::LogicalArray) = a.permutation \ size(a.parent)
Base.strides(a::LogicalArray) = a.permutation \ strides(a.parent)
Base.elsize(::Type{<:LogicalArray{T,N,P,A}}) where {T,N,P,A} = Base.elsize(A)
Base.unsafe_convert(::Type{Ptr{T}}, a::LogicalArray{T}) where {T} = pointer(a.parent)
Base.similar(a::LogicalArray, ::Type{T}, dims::Dims) where {T} = similar(a.parent, T, dims)
Base.dataids(a::LogicalArray) = memory_ids(a.parent)
Base.unaliascopy(a::LogicalArray) = LogicalArray(Base.unaliascopy(a.parent), a.permutation)

@propagate_inbounds function Base.getindex(a::LogicalArray{T,N}, index::Vararg{Int,N}) where {T,N}
    return a.parent[(a.permutation * index)...]
end

@propagate_inbounds function Base.setindex!(a::LogicalArray{T,N}, x, index::Vararg{Int,N}) where {T,N}
    return a.parent[(a.permutation * index)...] = x
end

"As `Base.dataids`, which does not look into a `PermutedDimsArray` in every Julia."
memory_ids(block::AbstractArray) = Base.dataids(something(dense_parent(block), block))

logical(u::PencilArray) = LogicalArray(parent(u), permutation(u))

"The block as an array that has no methods but Base's."
whole_view(u::PencilArray{T,N}) where {T,N} = view(logical(u), ntuple(_ -> :, Val(N))...)
whole_view(a::AbstractArray) = a

# Indexing

Base.IndexStyle(::Type{<:PencilArray{T,N,A,<:Any,<:Any,<:CPencil}}) where {T,N,A} = IndexCartesian()
Base.LinearIndices(u::CArray) = LinearIndices(axes(u))
Base.LinearIndices(g::GlobalCArray) = LinearIndices(axes(g))
Base.strides(u::CArray) = strides(logical(u))
Base.dataids(u::CArray) = memory_ids(parent(u))
Base.unaliascopy(u::CArray) = PencilArray(pencil(u), Base.unaliascopy(parent(u)))

@propagate_inbounds Base.getindex(u::CArray, index...) = logical(u)[index...]
@propagate_inbounds Base.getindex(u::CArray, i::Integer) = logical(u)[i]
@propagate_inbounds Base.getindex(u::CArray{T,N}, index::Vararg{Int,N}) where {T,N} = logical(u)[index...]
@propagate_inbounds Base.setindex!(u::CArray, x, i::Integer) = logical(u)[i] = x
@propagate_inbounds Base.view(u::CArray, index...) = view(logical(u), index...)
Base.iterate(u::CArray, state...) = iterate(logical(u), state...)

# Base would count the elements of these masks, and so those of all ranks.
Base.to_index(mask::CArray{Bool}) = Base.to_index(logical(mask))
Base.findall(mask::CArray{Bool}) = findall(whole_view(mask))

# Results of another shape are plain arrays, also where a cube would fit the pencil.

function Base.similar(u::CArray, ::Type{T}, dims::Dims) where {T}
    return dims == size(u) ? similar(u, T) : similar(parent(u), T, dims)
end

Base.similar(g::GlobalCArray, ::Type{T}, dims::Dims) where {T} = similar(parent(parent(g)), T, dims)
Base.reshape(u::CArray, dims::Dims) = reshape(logical(u), dims)
Base.permutedims(u::CArray, order) = permutedims(whole_view(u), order)

# Copying and comparing

function copy_between!(target, source)
    for (u, a) in ((target, source), (source, target))
        if u isa CArray && size(a) != size(u) && size(a) == size(parent(u))
            throw(DimensionMismatch(
                "an array of size $(size(a)) has the axes of parent(u), and not those of u, " *
                "$(size(u)). Copy to or from parent(u).",
            ))
        end
    end
    copyto!(whole_view(target), whole_view(source))
    return target
end

Base.copyto!(u::CArray, a::AbstractArray) = copy_between!(u, a)
Base.copyto!(a::AbstractArray, u::CArray) = copy_between!(a, u)
Base.copyto!(u::CArray, items) = (copyto!(whole_view(u), items); u)
Base.copyto!(g::GlobalCArray, items::Union{Tuple,Base.Generator}) = (copyto!(parent(g), items); g)
Base.copyto!(g::GlobalCArray, a::AbstractArray) = (copyto!(parent(g), a); g)
Base.copyto!(g::GlobalCArray, u::CArray) = (copy_between!(parent(g), u); g)
Base.copyto!(a::PermutedDimsArray, u::CArray) = copy_between!(a, u)
Base.copyto!(a::PermutedDimsArray{T,N}, u::CArray{T,N}) where {T,N} = copy_between!(a, u)
Base.isapprox(u::CArray, a::AbstractArray; keywords...) = isapprox(whole_view(u), a; keywords...)
Base.isapprox(a::AbstractArray, u::CArray; keywords...) = isapprox(a, whole_view(u); keywords...)

# Between two `PencilArray`s, PencilArrays' own methods insist on one pencil, and so are right.
for f in (:copyto!, :isapprox), (U, V) in ((CArray, PencilArray), (PencilArray, CArray), (CArray, CArray))
    @eval function Base.$f(u::$U, v::$V; keywords...)
        return invoke($f, Tuple{PencilArray,PencilArray}, u, v; keywords...)
    end
end

function Base.mapreduce(f::F, op::OP, u::CArray, others::PencilArray...; dims=:, keywords...) where {F,OP}
    dims === (:) || throw(ArgumentError(
        "a PencilArray cannot be reduced along some dimensions. " *
        "For this rank's block, reduce view(u, $(colons(u))); for all ranks, reduce it in Python.",
    ))
    return invoke(mapreduce, Tuple{F,OP,PencilArray,Vararg{PencilArray}}, f, op, u, others...; keywords...)
end

colons(u) = join(fill(':', ndims(u)), ", ")
