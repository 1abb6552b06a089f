# Memory that one language owns and the other uses.

"Julia's type for each of NumPy's dtypes."
const ELTYPES = Dict{String,DataType}(
    "bool" => Bool, "int8" => Int8, "int16" => Int16, "int32" => Int32, "int64" => Int64,
    "uint8" => UInt8, "uint16" => UInt16, "uint32" => UInt32, "uint64" => UInt64,
    "float16" => Float16, "float32" => Float32, "float64" => Float64,
    "complex64" => ComplexF32, "complex128" => ComplexF64,
)

"The array type for blocks on the GPU of this number, or with -1 on the host."
storage(gpu::Int) = gpu < 0 ? Array : gpu_storage(gpu)

"Select a GPU and give its array type. The CUDA extension defines it."
function gpu_storage end

"Wait until the work that Julia has queued on arrays of this type is done."
finish(::Type) = nothing

function view_of(::Type{Array}, ::Type{T}, address::Int, dims::Dims) where {T}
    return unsafe_wrap(Array, Ptr{T}(address), dims)
end

"The arrays over Python's memory, each with the number by which Python knows that memory."
const LOANS = Tuple{WeakRef,Int}[]

"A dense array over Python's memory. Python keeps that alive while `loans` lists its number."
function borrow(loan::Int, dtype::String, gpu::Int, address::Int, dims::Int...)
    array = view_of(storage(gpu), ELTYPES[dtype], address, dims)
    push!(LOANS, (WeakRef(memory_of(array)), loan))
    return array
end

"The numbers of the loans whose arrays the garbage collector has not found dead."
loans() = unique!(last.(filter!(loan -> first(loan).value !== nothing, LOANS)))

"The addresses of the allocations in which arguments of the present call overlap."
const OVERLAPS = UnitRange{Int}[]

"Set `OVERLAPS`, from each allocation's first address and the one after its last."
function overlapping(bounds::Int...)
    copy!(OVERLAPS, UnitRange{Int}[bounds[i]:(bounds[i + 1] - 1) for i in 1:2:length(bounds)])
    return nothing
end

collect_garbage(full::Bool) = GC.gc(full)

# From Julia 1.11 on, a reshaped array refers to the `Memory`, and not to the first array.
memory_of(array::Array) = isdefined(Core, :Memory) && !isempty(array) ? array.ref.mem : array

"A view of `array`. Each dimension has three numbers: its start from 0, its step and its length."
function slice(array::AbstractArray, numbers::Int...)
    ranges = map(Iterators.partition(numbers, 3)) do (start, step, length)
        step == 1 ? range(start + 1; length) : range(start + 1; step, length)
    end
    return view(array, ranges...)
end

"A view of `array` whose dimensions are its `axes`."
reorder(array::AbstractArray, axes::Int...) = PermutedDimsArray(array, axes .+ 1)

"""
What Python needs to use the memory of `block`: the dense array that holds it, and its offset, size
and strides in that, counted in elements. A block that has no strides is copied.
"""
function exported(block::AbstractArray)
    dense = dense_parent(block)
    dense === nothing && return exported(Array(block))
    return exported_dense(dense), offset_in_memory(block), size(block), strides(block)
end

"The dense array of which `block` is a strided view, or `nothing`."
dense_parent(block::DenseArray) = block
dense_parent(block::PermutedDimsArray) = dense_parent(parent(block))
dense_parent(block::SubArray) = block isa StridedArray ? dense_parent(parent(block)) : nothing
dense_parent(::AbstractArray) = nothing

offset_in_memory(::DenseArray) = 0
offset_in_memory(block::AbstractArray) = offset_in_memory(parent(block))
function offset_in_memory(block::SubArray)
    isempty(block) && return 0
    return sum((first.(parentindices(block)) .- 1) .* strides(parent(block)))
end

"A dense array as Python takes it: itself on the host, its address on a GPU."
exported_dense(array::DenseArray) = array
