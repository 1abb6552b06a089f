"""The process grids and devices that both calls and the transform engine take to Julia."""

from __future__ import annotations

import functools
import itertools

from .. import _device, _runtime
from .._base.choices import Device
from .._base.warnings import warn
from .._device import Array
from .._geometry.boxes import Shape
from ._bridge import Value
from ._session import bridge

_GRIDS_BETWEEN_COLLECTIONS = 50
"""Only Julia's collector frees the communicators of a grid, and MPICH has just 2048 of them."""

_grids: dict[tuple[_runtime.Group, Shape, bool], Value] = {}
_forgotten = itertools.count(1)


def grid_of(group: _runtime.Group, grid: Shape, *, reverse: bool = False) -> Value:
    """An MPITopology. It holds communicators, so each is made once; that time it is collective."""
    key = group, grid, reverse
    if key not in _grids:
        _forget_freed_grids()
        make = bridge().reversed_grid_of if reverse else bridge().grid_of
        _grids[key] = make(group.comm.py2f(), grid)
    return _grids[key]


def _forget_freed_grids() -> None:
    for key in [key for key in _grids if key[0].is_closed]:
        bridge().forget(_grids.pop(key))
        if next(_forgotten) % _GRIDS_BETWEEN_COLLECTIONS == 0:
            bridge().collect_garbage(True)


def has_grid(group: _runtime.Group, grid: Shape, *, reverse: bool = False) -> bool:
    """Whether `grid_of` has made this one. All ranks of `group` get the same answer."""
    return (group, grid, reverse) in _grids


@functools.cache
def _cuda_obstacle() -> str:
    return bridge().cuda_obstacle()


def device_in_julia(device: Device, group: _runtime.Group | None, obstacle: str = "") -> Device:
    """Where Julia works on blocks of `device`. `obstacle` is a reason against the GPU.

    PencilArrays gives MPI what it has, unstaged. A plain array has no `group`, and meets no MPI.
    """
    if device == "cpu":
        return device
    if group is not None and not group.direct:
        obstacle = "MPI is not CUDA-aware"
    if not (obstacle := obstacle or _cuda_obstacle()):
        return device
    warn(f"Julia works on a host copy of the GPU array, because {obstacle.rstrip('.')}.")
    return "cpu"


def gpu_of(block: Array) -> int:
    gpu = _device.gpu_of(block)
    return -1 if gpu is None else gpu


def plain(block: Array, device: Device, alignment: int) -> Array:
    """`block` if it is dense, aligned and on `device`, or else a copy that is."""
    block = _device.put(block, device)
    usable = block.flags.c_contiguous and block.dtype.isnative and _device.writeable(block)
    if usable and _device.address(block) % alignment == 0:
        return block
    return block.astype(block.dtype.newbyteorder("="), order="C")
