"""Making sure that the node's shared memory has room. A rank that runs out dies by SIGBUS."""

from __future__ import annotations

import contextlib
import os
import shutil

import numpy as np
from numpy.typing import NDArray

FOLDER = "/dev/shm"
"""Where MPI libraries on Linux keep their windows."""

LEFT_FOR_MPI = 2**25
"""Bytes of it that stay free, since MPI's own buffers lie there too, and fill as they are used."""


def check_room(size: int) -> None:
    if os.path.isdir(FOLDER):
        free = shutil.disk_usage(FOLDER).free
        if free < size + LEFT_FOR_MPI:
            raise OSError(
                f"{FOLDER} has {free / 2**20:.0f} MiB free, and the node needs "
                f"{size / 2**20:.0f} MiB beside {LEFT_FOR_MPI / 2**20:.0f} MiB for MPI"
            )


def claim(segment: NDArray[np.uint8]) -> None:
    """Get the pages now. If there are none, a read into them fails, but a store gets SIGBUS."""
    filled = 0
    with contextlib.suppress(OSError), open("/dev/zero", "rb", buffering=0) as zeros:
        while filled < segment.size:
            filled += zeros.readinto(segment[filled:].data)
    if filled < segment.size:
        raise OSError(f"shared memory ran out after {filled / 2**20:.0f} MiB")
