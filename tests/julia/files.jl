using MPI, MPIBridge, PencilArrays, PencilArrays.PencilIO

function write_file(driver, path, u; chunks=false)
    open(file -> file["u", chunks=chunks] = u, driver, path, get_comm(u); write=true)
    return nothing
end

"An array as a Julia program has them, with the `order` of its axes in memory."
function julias_array(comm, x, dims, order, extra...)
    permute = issorted(order) ? NoPermutation() : Permutation(order)
    return fill!(PencilArray{typeof(x)}(undef, Pencil(dims, comm; permute), extra...), x)
end
