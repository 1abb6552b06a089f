"Calling Python from Julia, and NumPy's arrays in Julia."
module MPIBridgePythonCallExt

using MPI: MPI
using MPIBridge: MPIBridge
using PythonCall

MPIBridge.from_python(x::Py) = pyconvert(Any, x)

include("numpy.jl")

const GUEST = Ref{Py}()

"mpibridge's module for being called from Julia."
function guest()
    if !isassigned(GUEST)
        MPI.Initialized() || MPI.Init()  # First, or mpi4py would start MPI without MPI.jl's set-up.
        GUEST[] = pyimport("mpibridge.julia._guest")
        GUEST[].join(MPIBridge, string(MPI.libmpi))
        # This runs before Python ends, which would wait for the other ranks.
        atexit(status -> status == 0 || GUEST[].fail(status))
    end
    return GUEST[]
end

function MPIBridge.call_python(f, arguments...; keywords...)
    named = pydict(String(name) => value for (name, value) in keywords)
    return MPIBridge.from_python(guest().serve(f, arguments, named))
end

end
