# Copies that stand in for Python's views during one call.

"Python ends it once it has written the copies back."
mutable struct Lease
    is_over::Bool
end

new_lease() = Lease(false)
end_lease(lease::Lease) = (lease.is_over = true; nothing)

"The indices from 1 to `stop`. Every use of a view asks for its indices, and so checks the lease."
struct LeasedRange <: AbstractUnitRange{Int}
    stop::Int
    lease::Lease
end

Base.first(range::LeasedRange) = range.lease.is_over ? refuse_kept_copy() : 1
Base.last(range::LeasedRange) = range.lease.is_over ? refuse_kept_copy() : range.stop

@noinline function refuse_kept_copy()
    throw(ArgumentError(
        "this array was kept from an earlier call. Its blocks in Python are not cut evenly, so " *
        "Julia got a copy, which ended with that call. Keep copy(u) in Julia, or pass an array " *
        "that lies on a plain slab or pencil.",
    ))
end

"All of `block`, until the lease is over."
function leased(block::AbstractArray{T,N}, lease::Lease) where {T,N}
    return view(block, ntuple(_ -> :, Val(N - 1))..., LeasedRange(size(block, N), lease))
end
