"""Broadcast a GPU buffer from rank 0.

mpiexec -n 4 python scripts/examples/broadcast.py
"""

import mpibridge as mb

# CuPy, on this rank's own GPU; or NumPy where there is none.
here = mb.empty(mb.slab(1), device="auto")
xp, comm = here.xp, here.layout.comm

data = xp.arange(1000.0) if comm.rank == 0 else xp.empty(1000)
mb.mpi.Bcast(data, root=0)
print(f"rank {comm.rank} on the {here.device}: the sum is {float(data.sum()):g}\n", end="")
