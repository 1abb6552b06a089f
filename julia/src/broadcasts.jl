# Broadcasts with C-ordered arrays. They run on the blocks in memory order, as PencilArrays' own do.
#
# PencilArrays takes a plain operand to be in memory order, and Base takes it to have the logical
# axes. On a cube both fit. So a plain operand is refused, whatever its size.

struct COrderStyle <: AbstractArrayStyle{Any} end

Broadcast.broadcastable(u::CArray) = u
Broadcast.broadcastable(u::PencilArray{T,N,<:Stretchable,<:Any,<:Any,<:CPencil}) where {T,N} = u
Broadcast.BroadcastStyle(::Type{<:Union{CArray,LogicalArray}}) = COrderStyle()
Broadcast.BroadcastStyle(style::COrderStyle, ::AbstractArrayStyle) = style
Broadcast.BroadcastStyle(style::COrderStyle, ::DefaultArrayStyle) = style
Broadcast.BroadcastStyle(style::COrderStyle, ::COrderStyle) = style
Broadcast.BroadcastStyle(::PencilArrayStyle, style::COrderStyle) = style

# `operands` and `map_operands` are generated, since inference gives up on a recursion through a broadcast.

"The code that reaches each argument of a broadcast of type `B`, with that argument's type."
function arguments_of(B, code)
    return [(T, :($code.args[$i])) for (i, T) in enumerate(fieldtypes(fieldtype(B, :args)))]
end

function code_of_operands(T, code)
    T <: Broadcasted || return [:(unwrapped($code))]
    return Expr[found for argument in arguments_of(T, code) for found in code_of_operands(argument...)]
end

function code_of_mapped(T, code)
    T <: Broadcasted || return :(f(unwrapped($code)))
    return :(Broadcasted($code.f, ($((code_of_mapped(x...) for x in arguments_of(T, code))...),)))
end

"The operands of a broadcast, at any depth."
@generated operands(bc::Broadcasted) = :(@inline; ($(code_of_operands(bc, :bc)...),))

"The same broadcast, with `f` of each operand."
@generated map_operands(f::F, bc::Broadcasted) where {F} = :(@inline; $(code_of_mapped(bc, :bc)))

unwrapped(x::PencilArrayBroadcastable) = x.data
unwrapped(s::Stretchable) = PencilArray(s.pencil, s)
unwrapped(x) = x

"The first of the values for which `test` holds, or `nothing`."
@inline first_of(test::F, x, rest...) where {F} = test(x) ? x : first_of(test, rest...)
@inline first_of(test) = nothing

is_field(x) = x isa PencilArray && !(parent(x) isa Stretchable)

"The permutation that the first C-ordered operand has on its spatial axes."
@inline order_of(values::Tuple) = order_of(first_of(x -> x isa Union{CArray,LogicalArray}, values...))
order_of(u::PencilArray) = permutation(pencil(u))
order_of(a::LogicalArray) = permutation(a)

"`order` for an array of `N` dimensions, whose further ones stay in their places."
@inline extended(order, N::Int) = PencilArrays.append(order, Val(N - length(order)))

"The broadcast with all operands in the memory `order`."
@inline on_blocks(bc::Broadcasted, order) = map_operands(x -> in_memory(x, order), bc)

"An operand with its dimensions in the memory `order`."
@inline function in_memory(u::Union{PencilArray,LogicalArray}, order)
    order_of(u) === order || refuse_order(order_of(u), order)
    return PencilArrays._unwrap_pa(parent(u))
end

"A view of a C-ordered array can only mean the logical axes."
function in_memory(v::SubArray{<:Any,<:Any,<:LogicalArray}, order)
    N = max(ndims(v), length(order))
    reordered = LogicalArray(reshape(v, Val(N)), inv(extended(order, N)))
    return view(reordered, axes(reordered)...)
end

@inline function in_memory(x, order)
    all(axis -> length(axis) == 1, axes(x)) || refuse_plain(x, length(order))
    return x
end

@noinline function refuse_plain(x, N)
    all_of = join(fill(':', N), ", ")
    throw(ArgumentError(
        "a broadcast mixes an array from Python with a plain $(summary(x)), whose axes could be " *
        "those of u or of parent(u), which are reversed. Say which: for the axes of u, write " *
        "u[$all_of] or view(u, $all_of) in the place of each such array; for the others, parent(u).",
    ))
end

@noinline function refuse_order(theirs, ours)
    throw(ArgumentError(
        "a broadcast mixes arrays whose axes lie in different orders in memory, $ours and $theirs. " *
        "In Python, move one with .redistribute(other.layout). Beside MPIBridge.unpermuted(u), " *
        "use unpermuted of the others too.",
    ))
end

"Blocks of one size can still be different parts of their arrays."
@inline function check_splits(values::Tuple)
    u = first_of(is_field, values...)
    u === nothing || map(v -> v isa PencilArray && check_split(pencil(u), pencil(v)), values)
    return nothing
end

function check_split(p::Pencil, q::Pencil)
    is_alike = map(size_global(p), size_global(q), range_local(p), range_local(q)) do m, n, r, s
        m != n || n == 1 || r == s
    end
    return all(is_alike) || throw(ArgumentError(
        "a broadcast mixes arrays that are split differently. In Python, use .redistribute(other.layout).",
    ))
end

Base.axes(bc::Broadcasted{COrderStyle,Nothing}) = axes_of(bc, order_of(operands(bc)))

function axes_of(bc, order)
    found = axes(on_blocks(bc, order))
    return extended(order, length(found)) \ found
end

function Broadcast.instantiate(bc::Broadcasted{COrderStyle,Nothing})
    return Broadcasted{COrderStyle}(bc.f, bc.args, axes(bc))
end

"The result lies on the pencil of the first field. Without one, `sin.(x)` is like `x`."
@inline function Base.copy(bc::Broadcasted{COrderStyle})
    values = operands(bc)
    order = order_of(values)
    block = computed(Broadcast.instantiate(on_blocks(bc, order)))
    check_splits(values)
    u = first_of(is_field, values...)
    u === nothing || return PencilArray(pencil(u), block)
    x = first_of(v -> v isa PencilArray, values...)
    is_alike(v) = v isa PencilArray ? pencil(v) === pencil(x) : !(v isa AbstractArray)
    x !== nothing && all(map(is_alike, values)) && return stretchable(pencil(x), block)
    return LogicalArray(block, order)
end

"As `copy`, but never a `BitArray`, which no pencil takes and Python cannot share."
@inline function computed(bc::Broadcasted)
    is_packed = bc isa Broadcasted{<:DefaultArrayStyle} && Broadcast.combine_eltypes(bc.f, bc.args) === Bool
    return is_packed ? copyto!(Array{Bool}(undef, size(bc)), bc) : copy(bc)
end

@inline function assign!(target, bc::Broadcasted)
    values = (target, operands(bc)...)
    order = order_of(values)
    block, source = in_memory(target, order), on_blocks(bc, order)
    check_splits(values)
    Broadcast.materialize!(block, map_operands(x -> unshared(block, x), source))
    return target
end

"The operand, or a copy if it overlaps `block` where Base would not see it."
@inline function unshared(block, x)
    is_hidden = x isa AbstractArray && (x isa PermutedDimsArray || block isa PermutedDimsArray)
    return is_hidden && x !== block && memory_ids(x) == memory_ids(block) ? copy(x) : x
end

for (Target, Source) in (
    (Any, Broadcasted{COrderStyle}), (PencilArray, Broadcasted{COrderStyle}),
    (CArray, Broadcasted), (CArray, Broadcasted{COrderStyle}),
    (LogicalArray, Broadcasted), (LogicalArray, Broadcasted{COrderStyle}),
)
    @eval @inline Broadcast.materialize!(target::$Target, bc::$Source) = assign!(target, bc)
end

# Base would give the source the target's axes first.
@inline function Broadcast.materialize!(target::Union{CArray,LogicalArray}, x)
    return assign!(target, Broadcast.broadcasted(identity, x))
end

Base.copyto!(u::CArray, bc::Broadcasted) = assign!(u, bc)
Base.copyto!(u::CArray, bc::Broadcasted{Nothing}) = assign!(u, bc)
Base.copyto!(u::CArray, bc::Broadcasted{<:AbstractArrayStyle{0}}) = assign!(u, bc)

function Base.map(f, u::CArray, others::CArray...)
    eachindex(u, others...)  # It compares the axes, which a broadcast would stretch.
    return f.(u, others...)
end
