"The HDF5 files that `MPIBridge.load!` reads."
module MPIBridgeHDF5Ext

using HDF5
using MPIBridge: MPIBridge
using PencilArrays.PencilIO: JSON3

const NEWEST_SNAPSHOT_FORMAT = 2

"With these attributes, the stored numbers are not the values, or not in their order."
const ENCODINGS = ("MATLAB_class", "scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")

"A dataset. `axes` is the array's dimension for each of the dataset's, as HDF5.jl counts them."
struct Stored
    dataset::HDF5.Dataset
    axes::Vector{Int}
    "Whether the dataset has the real and imaginary parts in a dimension before those."
    has_parts::Bool
    "The element type, if the dataset has another in its place."
    eltype::Union{DataType,Nothing}
end

function snapshot_field(file, name)
    read_attribute(file, "mpibridge_series") <= NEWEST_SNAPSHOT_FORMAT ||
        throw(ArgumentError("$(HDF5.filename(file)) is from a newer mpibridge. Use that one."))
    fields = JSON3.read(read_attribute(file["mpibridge"], "contents")).fields
    found = findfirst(field -> name in (field.name, field.dataset), fields)
    found === nothing && return nothing
    field = fields[found]
    T = MPIBridge.ELTYPES[field.dtype]
    return Stored(file[field.dataset], reverse(collect(Int, field.axes)) .+ 1, T <: Complex, T)
end

function plain_dataset(file, name)
    subject = "\"$name\" in $(HDF5.filename(file))"
    haskey(file, name) && file[name] isa HDF5.Dataset ||
        throw(ArgumentError("there is no dataset $subject, which holds $(keys(file)). Give its name."))
    dataset = file[name]
    marks = keys(attributes(dataset))
    is_foreign = haskey(attributes(file), "_NCProperties") || "MATLAB_class" in marks
    is_foreign && !isdisjoint(marks, ENCODINGS) && throw(ArgumentError(
        "$subject is encoded for MATLAB or NetCDF. Use call_python(\"mpibridge.load\", ...).",
    ))
    axes = collect(ndims(dataset):-1:1)
    if ("permutation", "extra_dims", "decomposed_dims", "process_dims") ⊆ marks  # PencilArrays wrote it.
        order = read_attribute(dataset, "permutation")
        axes = order isa Vector ? [order; (length(order) + 1):ndims(dataset)] : reverse(axes)
    end
    return Stored(dataset, axes, false, is_h5pys_bool(datatype(dataset)) ? Bool : nothing)
end

function is_h5pys_bool(type)
    HDF5.API.h5t_get_class(type) == HDF5.API.H5T_ENUM || return false
    names = [HDF5.API.h5t_get_member_name(type, i - 1) for i in 1:HDF5.API.h5t_get_nmembers(type)]
    return names == ["FALSE", "TRUE"]
end

function MPIBridge.read_hdf5(path::AbstractString, name::AbstractString, dims::Dims, ranges::Tuple)
    return h5open(path) do file
        field = haskey(attributes(file), "mpibridge_series") ? snapshot_field(file, name) : nothing
        (; dataset, axes, has_parts, eltype) = field === nothing ? plain_dataset(file, name) : field
        MPIBridge.check_size("\"$name\" in $path", size(dataset)[(1 + has_parts):end][invperm(axes)], dims)
        box = (ntuple(_ -> 1:2, has_parts)..., ranges[axes]...)
        values = any(isempty, box) ? Array{Base.eltype(dataset)}(undef, length.(box)) : dataset[box...]
        has_parts && (values = complex.(selectdim(values, 1, 1), selectdim(values, 1, 2)))
        T = something(eltype, Base.eltype(values))
        return PermutedDimsArray(convert(Array{T}, values), invperm(axes))
    end
end

end
