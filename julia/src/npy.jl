# NumPy's .npy files. This needs only Julia's standard library.

"The element type of a dtype's code, such as `f8`."
function npy_eltype(path, code)
    kinds = Dict('b' => "bool", 'i' => "int", 'u' => "uint", 'f' => "float", 'c' => "complex")
    kind = get(kinds, code[1], "")
    name = code == "b1" ? kind : kind * string(8 * parse(Int, code[2:end]))
    haskey(ELTYPES, name) || throw(ArgumentError("Julia has no type for the dtype $code of $path."))
    return ELTYPES[name]
end

"The text of the header, after which `io` stands at the data."
function npy_header(io, path)
    seek(io, 6)
    start = read(io, 2)
    width = start == [1, 0] ? 2 : start in ([2, 0], [3, 0]) ? 4 : 0
    bytes = sum(Int(byte) << 8(i - 1) for (i, byte) in enumerate(read(io, width)); init=0)
    0 < bytes <= min(2^20, filesize(io) - position(io)) ||
        throw(ArgumentError("$path has a damaged header."))
    return String(read(io, bytes))
end

swapped(x::Complex) = complex(bswap(real(x)), bswap(imag(x)))
swapped(x::Real) = sizeof(x) == 1 ? x : bswap(x)

"The part `ranges` of the array in a `.npy` file, which must have the size `dims`."
function read_npy(path, dims::Dims, ranges::Tuple)
    return open(path) do io
        header = npy_header(io, path)
        dtype = match(r"'descr': *'([<>|])(\w\d{1,2})'", header)
        order = match(r"'fortran_order': *(True|False)", header)
        shape = match(r"'shape': *\(([\d, ]*)\)", header)
        nothing in (dtype, order, shape) && throw(ArgumentError("$path holds no array of numbers."))
        check_size(path, Tuple(parse(Int, n.match) for n in eachmatch(r"\d+", shape[1])), dims)
        T = npy_eltype(path, dtype[2])
        filesize(io) - position(io) >= prod(dims) * sizeof(T) || throw(ArgumentError("$path is cut off."))
        stored_axes = order[1] == "True" ? Tuple(eachindex(dims)) : Tuple(reverse(eachindex(dims)))
        values = read_box(io, T, dims[collect(stored_axes)], ranges[collect(stored_axes)])
        is_foreign = dtype[1] == (ENDIAN_BOM == 0x04030201 ? ">" : "<")
        is_foreign && map!(swapped, values, values)
        return PermutedDimsArray(values, invperm(stored_axes))
    end
end

"The part `ranges` of a column-major array that starts where `io` stands."
function read_box(io, ::Type{T}, dims::Dims, ranges::Tuple) where {T}
    start, values = position(io), Array{T}(undef, length.(ranges))
    isempty(values) && return values
    # A run is what lies together in the file: the whole first dimensions, and a part of the next.
    inner = something(findfirst(map((r, n) -> length(r) < n, ranges, dims)), length(dims))
    runs = reshape(values, prod(size(values)[1:inner]), :)
    corners = CartesianIndices(ntuple(d -> d <= inner ? ranges[d][1:1] : ranges[d], length(dims)))
    for (run, corner) in zip(eachcol(runs), corners)
        seek(io, start + (LinearIndices(dims)[corner] - 1) * sizeof(T))
        GC.@preserve values unsafe_read(io, pointer(run), sizeof(T) * length(run))
    end
    return values
end

function check_size(subject, found::Tuple, wanted::Tuple)
    found == wanted || throw(DimensionMismatch("$subject has the size $found, but the array has $wanted."))
end
