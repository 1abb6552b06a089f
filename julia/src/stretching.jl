# Arrays such as coordinates, whose axes of length 1 stretch to those of a field in a broadcast.
#
# PencilArrays gives the result of `kx .* u` the pencil of its first `PencilArray`, and so refuses
# it. An array whose block is `Stretchable` takes part as that block, and leaves the choice to `u`.

struct Stretchable{T,N,A<:AbstractArray{T,N},P<:Pencil} <: AbstractArray{T,N}
    block::A
    pencil::P
end

stretchable(pen::Pencil, block::AbstractArray) = PencilArray(pen, Stretchable(block, pen))

Base.parent(s::Stretchable) = s.block
Base.size(s::Stretchable) = size(s.block)
Base.strides(s::Stretchable) = strides(s.block)
Base.elsize(::Type{<:Stretchable{T,N,A}}) where {T,N,A} = Base.elsize(A)
Base.pointer(s::Stretchable) = pointer(s.block)
Base.unsafe_convert(::Type{Ptr{T}}, s::Stretchable{T}) where {T} = pointer(s.block)
Base.dataids(s::Stretchable) = Base.dataids(s.block)
Base.IndexStyle(::Type{<:Stretchable{T,N,A}}) where {T,N,A} = IndexStyle(A)
@propagate_inbounds Base.getindex(s::Stretchable, index::Int...) = s.block[index...]
@propagate_inbounds Base.setindex!(s::Stretchable, value, index::Int...) = s.block[index...] = value
Base.similar(s::Stretchable, ::Type{T}, dims::Dims) where {T} = similar(s.block, T, dims)
dense_parent(s::Stretchable) = dense_parent(s.block)

struct StretchStyle{N} <: AbstractArrayStyle{N} end
StretchStyle{M}(::Val{N}) where {M,N} = StretchStyle{N}()

Broadcast.broadcastable(u::PencilArray{T,N,<:Stretchable}) where {T,N} = parent(u)
Broadcast.BroadcastStyle(::Type{<:Stretchable{T,N}}) where {T,N} = StretchStyle{N}()

# PencilArrays strips its wrappers before it runs a broadcast, so that a GPU sees its own arrays.
PencilArrays._unwrap_pa(s::Stretchable) = s.block

pencils_in(s::Stretchable) = (s.pencil,)
pencils_in(bc::Broadcasted) = foldl((found, x) -> (found..., pencils_in(x)...), bc.args; init=())
pencils_in(_) = ()

"With no field among the operands, `sin.(x)` is like `x`, and `x .+ y` is a plain block."
function Base.copy(bc::Broadcasted{<:StretchStyle})
    block = Broadcast.materialize(PencilArrays._unwrap_pa(bc))
    pen, others... = pencils_in(bc)
    is_alike = all(other -> other === pen, others) && size(block) == size_local(pen, MemoryOrder())
    return is_alike ? stretchable(pen, block) : block
end
