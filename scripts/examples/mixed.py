"""The Python ranks of a job whose other ranks are Julia's.

    cd scripts/examples
    mpiexec -n 2 python mixed.py : -n 2 julia --project=PROJECT mixed.jl

`mpibridge doctor` shows the Julia and the project to use.
"""

import numpy as np
from mpi4py import MPI

import mpibridge as mb

rank, size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
partner = rank + size // 2

# Julia sees these (2, 3) values as a (3, 2) matrix, and answers with the sums of our rows.
sums, total = np.empty(2), np.empty(2)
mb.mpi.Send(np.arange(6.0).reshape(2, 3), partner)
mb.mpi.Recv(sums, partner)
mb.mpi.Allreduce(sums, total)
mb.print(f"Julia says {sums}, and all {size} ranks together {total}")
