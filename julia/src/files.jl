# Reading files by their indices. PencilArrays' own `read!` goes by the order in memory.

"""
    MPIBridge.load!(u::PencilArray, path; name=nothing)

Fill `u` from a `.npy` or HDF5 file, so that element `[i, j, k]` of `mpibridge.load(path, name=name)`
is `[i+1, j+1, k+1]` of `u`, whatever its permutation. Each rank reads its own block, with no messages.

HDF5 needs `using HDF5`, of any build. `name` is a dataset, by default `data`, or a field of a snapshot.

    u = PencilArray{Float64}(undef, Pencil((64, 64, 64), MPI.COMM_WORLD))
    MPIBridge.load!(u, "run.h5"; name="u")
"""
function load!(u::PencilArray, path::AbstractString; name=nothing)
    dims, ranges = size_global(u), map(UnitRange, range_local(u))
    values = if open(io -> read(io, 6), path) == b"\x93NUMPY"
        name === nothing || throw(ArgumentError("$path is a .npy file, which has no names. Omit name."))
        read_npy(path, dims, ranges)
    elseif applicable(read_hdf5, path, "", dims, ranges)
        read_hdf5(path, something(name, "data"), dims, ranges)
    else
        throw(ArgumentError("$path is no .npy file. For HDF5, write `using HDF5` first."))
    end
    promote_type(eltype(values), eltype(u)) === eltype(u) || throw(ArgumentError(
        "$path holds $(eltype(values)), which an array of $(eltype(u)) would change. " *
        "Use an array of that type.",
    ))
    in_memory_order = permutedims(values, permutation(u) * ntuple(identity, ndims(u)))
    copyto!(parent(u), in_memory_order)
    return u
end

"As `read_npy`, for a name in an HDF5 file. The HDF5 extension defines it."
function read_hdf5 end
