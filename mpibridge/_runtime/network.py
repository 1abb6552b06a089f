"""What lies between the nodes."""

from __future__ import annotations

import functools
import glob
import sys

_OPEN_MPI_EAGER = 63 * 2**10
"""Its limit over TCP is 64 KiB, with its own header."""


@functools.cache
def is_tcp() -> bool:
    """Whether this node lacks a device for InfiniBand, RoCE, Omni-Path, EFA or Slingshot."""
    return not (glob.glob("/sys/class/infiniband/*") or glob.glob("/sys/class/cxi/*"))


def eager_bytes() -> int:
    """The longest message that goes to another node with no handshake, if that matters; else 0.

    It matters to Open MPI over TCP. There a handshake waits behind the data that is under way, and
    the two directions of a link end up taking turns.
    """
    vendor, _ = sys.modules["mpi4py.MPI"].get_vendor()
    return _OPEN_MPI_EAGER if vendor == "Open MPI" and is_tcp() else 0


def driven_from() -> int:
    """So many bytes to and from other nodes need MPI's calls to move. Sockets take fewer whole."""
    return 3 * 2**19 if is_tcp() else 2**15
