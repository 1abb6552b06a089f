"""
The Julia side of mpibridge: Python's communicators, layouts and blocks as `MPI.Comm`, `Pencil` and
`PencilArray`, and transforms of them by PencilFFTs.

[`unpermuted`](@ref), [`load!`](@ref) and [`call_python`](@ref) are for users. Python calls the
rest, so there shapes, grids and axes are in Python's order, and axes count from 0. A C-ordered block
is a Julia array of the reversed shape.
"""
module MPIBridge

using Base: @propagate_inbounds, SimdLoop
using Base.Broadcast: AbstractArrayStyle, Broadcasted, DefaultArrayStyle
using FFTW: FFTW
using LinearAlgebra: mul!
using MPI: MPI
using PencilArrays
using PencilArrays: PencilArrayBroadcastable, PencilArrayStyle
using PencilArrays.LocalGrids: LocalRectilinearGrid, RectilinearGridComponent, components
using PencilArrays.StaticPermutations: AbstractPermutation
using PencilFFTs
using PrecompileTools: @compile_workload, @setup_workload

export call_python, unpermuted

include("cuda.jl")
include("memory.jl")
include("leases.jl")
include("grids.jl")
include("stretching.jl")
include("c_order.jl")
include("loops.jl")
include("broadcasts.jl")
include("arrays.jl")
include("values.jl")
include("calls.jl")
include("npy.jl")
include("files.jl")
include("transforms.jl")
include("precompile.jl")

end
