"""The kernel for GPUs.

`layouts` tells cuFFT where lines lie, and `resources` holds its plans and our scratch. `fourier`,
`trig` and `mixed` compute a round of a stage, and `kernel` chooses between them.
"""
