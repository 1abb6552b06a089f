# What a `PyArray` lacks beside an `Array`: being a buffer for MPI, and being seen to overlap.
#
# MPI gets the elements in Julia's order, whatever their strides, so both ends of a message agree on
# the indices.

const NumPyArray{T,N} = PyArray{T,N,<:Any,<:Any,T}

function is_column_major(a::PyArray{T}) where {T}
    wanted = Base.size_to_strides(sizeof(T), size(a)...)
    return isempty(a) || all(d -> size(a, d) == 1 || a.strides[d] == wanted[d], 1:ndims(a))
end

function check_order(a::PyArray)
    is_column_major(a) && return a
    throw(ArgumentError("this MPI call needs a NumPy array in Fortran order. Pass it Array(a)."))
end

Base.cconvert(::Type{MPI.MPIPtr}, a::NumPyArray) = FirstElement(check_order(a))

function MPI.UBuffer(a::NumPyArray{T}, count::Integer) where {T}
    return MPI.UBuffer(check_order(a), count, length(a) ÷ count, MPI.Datatype(T))
end

MPI.VBuffer(a::NumPyArray, counts) = MPI.VBuffer(check_order(a), counts, cumsum(counts) .- counts)

"The address of an array for a datatype that knows its strides. It keeps the array alive."
struct FirstElement{A<:PyArray}
    array::A
end

Base.cconvert(::Type{MPI.MPIPtr}, x::FirstElement) = x
Base.unsafe_convert(::Type{MPI.MPIPtr}, x::FirstElement) = reinterpret(MPI.MPIPtr, x.array.ptr)

function MPI.Buffer(a::NumPyArray{T}) where {T}
    datatype = MPI.Datatype(T)
    is_column_major(a) && return MPI.Buffer(a, length(a), datatype)
    for (count, bytes) in zip(size(a), a.strides)
        datatype = MPI.Types.create_hvector(count, 1, bytes, datatype)
    end
    return MPI.Buffer(FirstElement(a), 1, MPI.Types.commit!(datatype))
end

# A reduction takes no derived datatype, so it works on a copy.
dense(a::NumPyArray) = ndims(a) > 0 && is_column_major(a) && stride(a, 1) == 1 ? a : Array(a)
dense(x) = x

function reduce_into(reduction, send, receive, arguments...)
    target = dense(receive)
    types = Tuple{Any,Any,Any,map(typeof, Base.tail(arguments))...}
    invoke(reduction, types, dense(send), target, arguments...)
    target === receive || copyto!(receive, target)
    return receive
end

for (Send, Receive) in ((NumPyArray, Any), (Any, NumPyArray), (NumPyArray, NumPyArray))
    for f in (:Allreduce!, :Scan!, :Exscan!)
        @eval MPI.$f(a::$Send, b::$Receive, op, comm::MPI.Comm) = reduce_into(MPI.$f, a, b, op, comm)
    end
    @eval function MPI.Reduce!(a::$Send, b::$Receive, op, root::Integer, comm::MPI.Comm)
        return reduce_into(MPI.Reduce!, a, b, op, root, comm)
    end
end

# Before a broadcast or a copy writes, Julia copies each source that shares an id with the target.
function Base.dataids(a::PyArray)
    found = findfirst(addresses -> Int(a.ptr) in addresses, MPIBridge.OVERLAPS)
    return (found === nothing ? objectid(a) : UInt(first(MPIBridge.OVERLAPS[found])),)
end

Base.unaliascopy(a::PyArray) = Array(a)
Base.unaliascopy(v::SubArray{T,N,<:PyArray}) where {T,N} = Array(v)
