# The Julia half of julia_gradient.py.
using AbstractFFTs: fftfreq, rfftfreq
using MPIBridge, PencilArrays, PencilFFTs

"The gradient of a real field in a periodic box, as one array for each axis."
function gradient(field; lengths)
    u = MPIBridge.unpermuted(field)  # The same memory, with the axes in the order z, y, x
    plan = PencilFFTPlan(u, Transforms.RFFT())
    uh = plan * u

    (nz, ny, nx), (lx, ly, lz) = size_global(u), lengths
    modes = (rfftfreq(nz, 2π * nz / lz), fftfreq(ny, 2π * ny / ly), fftfreq(nx, 2π * nx / lx))
    k = localgrid(uh, modes)
    return [plan \ (im .* k[dimension] .* uh) for dimension in (3, 2, 1)]
end
