"""Pass GPU buffers once around a ring of ranks.

mpiexec -n 4 python scripts/examples/ring.py
"""

import mpibridge as mb

# CuPy, on this rank's own GPU; or NumPy where there is none.
here = mb.empty(mb.slab(1), device="auto")
xp, comm = here.xp, here.layout.comm

left, right = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
token, received = xp.zeros(1000), xp.empty(1000)
for _ in range(comm.size):
    token += comm.rank  # A GPU may still be at this when the next line starts; Sendrecv waits.
    mb.mpi.Sendrecv(token, right, recvbuf=received, source=left)
    token, received = received, token
mb.print(f"on the {here.device}: the token is back, and has collected {float(token[0]):g}")
