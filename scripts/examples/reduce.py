"""Add up the GPU buffers of all ranks.

mpiexec -n 4 python scripts/examples/reduce.py
"""

import mpibridge as mb

# CuPy, on this rank's own GPU; or NumPy where there is none.
here = mb.empty(mb.slab(1), device="auto")
xp, comm = here.xp, here.layout.comm

mine = xp.full(1000, comm.rank + 1.0)
total = xp.empty(1000)
mb.mpi.Allreduce(mine, total)
mb.print(f"on the {here.device}: 1 + ... + {comm.size} = {float(total[0]):g}")
