# The Julia ranks of the job that mixed.py describes.
using MPI

MPI.Init()
comm = MPI.COMM_WORLD
partner = MPI.Comm_rank(comm) - MPI.Comm_size(comm) ÷ 2

a = Matrix{Float64}(undef, 3, 2)
MPI.Recv!(a, comm; source=partner)
sums = vec(sum(a; dims=1))
MPI.Send(sums, comm; dest=partner)
MPI.Allreduce(sums, +, comm)
