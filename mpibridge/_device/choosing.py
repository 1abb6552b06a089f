"""Finding the GPUs, and choosing this rank's."""

from __future__ import annotations

import collections
import functools
import importlib
import os
import socket
import sys
import threading
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

from .._base import settings
from .._base.warnings import UsageWarning, warn

_chosen: int | None = None
_chosen_after_mpi = False
_thread = threading.local()


def cupy(module: str = "cupy") -> ModuleType:
    """CuPy, or another of its modules. Nothing else in the package imports them."""
    return sys.modules.get(module) or importlib.import_module(module)


class Gpus(NamedTuple):
    """How many GPUs this process can use; if none, why."""

    visible: int
    reason: str = ""


@functools.cache
def gpus() -> Gpus:
    try:
        count = cupy().cuda.runtime.getDeviceCount()
    except ImportError as error:
        if error.name == "cupy":
            return Gpus(0, "CuPy is not installed: install mpibridge's extra cuda12 or cuda13")
        return Gpus(0, f"CuPy fails to load: {error.__cause__ or error}")
    except RuntimeError as error:
        return Gpus(0, f"CuPy finds no GPU ({error}): check nvidia-smi and CUDA_VISIBLE_DEVICES")
    if tuple(map(int, (version := cupy().__version__).split(".")[:2])) < (14, 1):
        return Gpus(0, f"CuPy {version} is too old: install 14.1 or later")
    return Gpus(count, "" if count else "CuPy finds no GPU: check CUDA_VISIBLE_DEVICES")


def own_gpu() -> int:
    """This rank's GPU: its rank on the node, modulo the number of visible GPUs."""
    launch = settings.launch()
    return launch.local_rank % gpus().visible if launch else 0


def choose() -> None:
    """Make this rank's GPU the current one, with a context, unless the user has chosen another.

    It acts once in each thread, because CUDA starts every thread on GPU 0. After that the current
    GPU is the user's to change.
    """
    global _chosen, _chosen_after_mpi
    if getattr(_thread, "has_chosen", False):
        return
    cuda = cupy().cuda
    current = cuda.runtime.getDevice()
    if _chosen is not None:
        cuda.Device(current or _chosen).use()
        _thread.has_chosen = True
        return
    # Arrays that the program has already made would not mix with arrays on another GPU.
    stuck = not current and own_gpu() and cupy().get_default_memory_pool().used_bytes()
    device = cuda.Device(current if current or stuck else own_gpu())
    device.use()
    device.synchronize()  # Any call that needs the context makes it.
    mpi = sys.modules.get("mpi4py.MPI")
    _chosen, _chosen_after_mpi = device.id, bool(mpi and mpi.Is_initialized())
    _thread.has_chosen = True
    if stuck:
        warn(
            f"this rank stays on GPU 0 and leaves its own, GPU {own_gpu()}, because the program "
            "has made CuPy arrays there. Import cupy and then mpibridge before you make any."
        )


def choose_early() -> None:
    """`choose`, before anything has asked for a GPU. A failure shows when something does."""
    if os.environ.get("MPIBRIDGE_DEVICE") != "cpu":
        try:
            if gpus().visible:
                choose()
        except UsageWarning:
            raise
        except Exception:  # CuPy has no common class for all that can fail.
            return


def is_chosen() -> bool:
    """Whether this process has a GPU."""
    return _chosen is not None


def chosen_after_mpi() -> bool:
    return _chosen_after_mpi


class RankGpu(NamedTuple):
    """A rank's node and GPUs. These go by PCI address, since ranks may number them differently."""

    node: str
    gpu: str
    visible: frozenset[str]


def rank_gpu() -> RankGpu:
    cuda = cupy().cuda
    addresses = [cuda.Device(gpu).pci_bus_id for gpu in range(gpus().visible)]
    return RankGpu(socket.gethostname(), addresses[cuda.runtime.getDevice()], frozenset(addresses))


def crowding(ranks: Sequence[RankGpu]) -> str:
    """A complaint if ranks of a node share one GPU while another is idle, or else nothing."""
    users = collections.defaultdict(list)
    idle = collections.defaultdict[str, set[str]](set)
    for rank, (node, gpu, visible) in enumerate(ranks):
        users[node, gpu].append(rank)
        idle[node] |= visible
    for node, gpu in users:
        idle[node].remove(gpu)
    for (node, gpu), sharing in users.items():
        if len(sharing) > 1 and idle[node]:
            return (
                f"ranks {sharing} share one GPU, at {gpu} on {node}, while the one at "
                f"{min(idle[node])} is idle. Import cupy and then mpibridge before you make any "
                "array, and each rank gets its own. Under a launcher that does not number the "
                "ranks of a node, show each rank one GPU through CUDA_VISIBLE_DEVICES."
            )
    return ""
