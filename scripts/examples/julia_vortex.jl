# The Julia half of julia_vortex.py: the right-hand side of the Navier-Stokes equations.
# A vector field is a vector of its x, y and z components. Each has its axes in the order z, y, x.
using AbstractFFTs: fftfreq, rfftfreq
using MPIBridge, PencilArrays, PencilFFTs

struct Flow{Plan,Wavenumbers}
    plan::Plan
    k::Wavenumbers
    viscosity::Float64
    cutoff::Float64
end

"The equations in a cube of side 2π, for fields with the layout of `u`."
function Flow(u; viscosity)
    plan = PencilFFTPlan(MPIBridge.unpermuted(u), Transforms.RFFT())
    n = size_global(u)[1]
    k = localgrid(allocate_output(plan), (rfftfreq(n, n), fftfreq(n, n), fftfreq(n, n)))
    return Flow(plan, (k[3], k[2], k[1]), viscosity, n / 3)
end

cross(a, b) = [a[j] .* b[k] .- a[k] .* b[j] for (j, k) in ((2, 3), (3, 1), (1, 2))]

spectrum(flow, u) = flow.plan * MPIBridge.unpermuted.(u)
velocity(flow, uh) = flow.plan \ uh
vorticity(flow, uh) = flow.plan \ [im .* part for part in cross(flow.k, uh)]

"The time derivative of the spectrum `uh`, dealiased by the 2/3 rule."
function slope(flow, uh)
    (; plan, k, viscosity, cutoff) = flow
    kx, ky, kz = k
    force = plan * cross(velocity(flow, uh), vorticity(flow, uh))
    k² = @. kx^2 + ky^2 + kz^2
    is_kept = @. max(abs(kx), abs(ky), abs(kz)) < cutoff
    pressure = @. (kx * force[1] + ky * force[2] + kz * force[3]) / max(k², 1)
    for i in 1:3
        @. force[i] = is_kept * (force[i] - k[i] * pressure) - viscosity * k² * uh[i]
    end
    return force
end
