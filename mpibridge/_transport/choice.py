"""Choosing between shared memory and messages, alike on all ranks."""

from __future__ import annotations

from typing import NamedTuple

from .. import _runtime
from .._base import settings
from .._base.choices import Device
from .ipc import GpuWorkSpace
from .shared import SharedWorkSpace, work_space_of
from .window import CpuWorkSpace

SHARED_FROM = 2**18
"""For a smaller block, ``auto`` takes messages, which need no setting up."""


class Choice(NamedTuple):
    shared: SharedWorkSpace | None
    reason: str


def takes_all_ranks(group: _runtime.Group, wanted: str, block: int) -> bool:
    """Whether `choose` may communicate."""
    return not _reason_for_messages(group, wanted, block)


def choose(
    group: _runtime.Group,
    wanted: str,
    device: Device,
    block: int,
    room: int,
    *,
    any_gpu: bool = False,
) -> Choice:
    """How to move a `block` of so many bytes, with so much `room` in each rank's work space.

    It is collective, and depends on nothing but its arguments and the group. Unless the caller can
    do with a work space on `any_gpu`, that must lie on the current one on every rank.
    """
    if reason := _reason_for_messages(group, wanted, block):
        return Choice(None, reason)
    try:
        shared = work_space_of(group, GpuWorkSpace if device == "gpu" else CpuWorkSpace)
        if shared.most_on_a_node == 1:
            return Choice(None, "each rank is alone on its node")
        if isinstance(shared, GpuWorkSpace) and not any_gpu:
            shared.require_current_gpu()
        shared.reserve(room)
    except OSError as obstacle:
        if wanted == "auto":
            return Choice(None, str(obstacle))
        message = f"MPIBRIDGE_TRANSPORT is 'shared', but {obstacle}. 'auto' would use messages."
        raise RuntimeError(message) from None
    return Choice(shared, f"this node has {len(shared.node)} of the {group.size} ranks")


def obstacle(group: _runtime.Group, device: Device) -> str:
    """Why large blocks on a device would travel as messages within a node, if they would."""
    shared, reason = choose(
        group, "mpi" if settings.transport() == "mpi" else "auto", device, SHARED_FROM, 0
    )
    return reason if shared is None else ""


def _reason_for_messages(group: _runtime.Group, wanted: str, block: int) -> str:
    """A reason to use messages that needs no communication to find, or else an empty string."""
    if group.size == 1 or not block:
        return "no data moves between ranks"
    if wanted == "mpi":
        return "MPIBRIDGE_TRANSPORT is 'mpi'"
    if wanted == "auto" and block < SHARED_FROM:
        return f"a block has less than {SHARED_FROM // 2**10} KiB"
    return ""
