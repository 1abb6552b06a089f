"""What the work spaces that a node's ranks share have in common, on the CPU and on GPUs."""

from __future__ import annotations

import abc
import collections
import contextlib
import math
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

from .. import _runtime
from .._device import Array
from .._geometry.pieces import Buffer

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class SharedWorkSpace(abc.ABC):
    """A segment for each rank of a node. A group's plans use it in turn, and it only grows."""

    place: str

    def __init__(self, group: _runtime.Group) -> None:
        self._group, self._comm = group, _node_of(group.comm)
        self._ranks = self._comm.group.Translate_ranks(None, group.comm.group)
        self.node = frozenset(self._ranks)
        names, sizes = zip(*group.allgather((uuid.uuid4().hex, len(self.node))), strict=True)
        self.name: str = names[min(self.node)]
        self.most_on_a_node: int = max(sizes)
        self.buffers: dict[Buffer, Array] = {}
        self._size = -1
        self._refused_from, self._refusal = math.inf, ""

    def reserve(self, size: int) -> None:
        """Grow each segment to `size`, or raise `OSError` on all ranks. Collective if it grows."""
        if size >= self._refused_from:
            raise OSError(self._refusal)
        if size > self._size:
            try:
                self._grow(size)
            except OSError as obstacle:
                self._refused_from, self._refusal = size, str(obstacle)
                raise

    @abc.abstractmethod
    def _grow(self, size: int) -> None:
        """Make new segments of at least `size`, and set `_size` to theirs."""

    @abc.abstractmethod
    def meet(self, peers: Sequence[int], words: Sequence[bytes] = ()) -> list[bytearray]:
        """`greet` the peers, and from then on see what they wrote before they greeted us."""

    def reaches(self, block: Array) -> bool:
        """Whether this rank can copy between `block` and the segments."""
        return True

    @abc.abstractmethod
    def _free_segments(self) -> None: ...

    def in_use(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def free(self) -> None:
        """Collective on the node."""
        self._free_segments()
        self._comm.Free()

    def greet(self, peers: Sequence[int], words: Sequence[bytes]) -> list[bytearray]:
        """Swap a word with each peer. As these are messages, a rank that has left is noticed."""
        comm, tag = self._group.comm, self._group.digest.tag
        answers, requests = [], []
        for i, peer in enumerate(peers):
            answers.append(answer := bytearray(word := words[i] if words else b""))
            requests += [comm.Irecv(answer, peer, tag), comm.Isend(word, peer, tag)]
        _runtime.wait(requests, self._group.on_delay(set(peers)))
        return answers


Space = TypeVar("Space", bound=SharedWorkSpace)

_work_spaces: dict[tuple[_runtime.Group, type[SharedWorkSpace]], SharedWorkSpace] = {}


def work_space_of(group: _runtime.Group, kind: type[Space]) -> Space:
    """The first call for each group and kind is collective."""
    if (group, kind) not in _work_spaces:
        # A hot path may have led here, so the other ranks are not known to follow.
        group.agree("the first large move", {}, None)
        _free_those_of_closed_groups(group)
        _work_spaces[group, kind] = kind(group)
    space = _work_spaces[group, kind]
    assert isinstance(space, kind)
    return space


def _free_those_of_closed_groups(group: _runtime.Group) -> None:
    """Freeing a work space is collective, so it waits for a call that all its ranks make."""
    closed = {space.name: key for key, space in list(_work_spaces.items()) if key[0].is_closed}
    present = collections.Counter(name for names in group.allgather(list(closed)) for name in names)
    for name, key in sorted(closed.items()):
        if present[name] == len(_work_spaces[key].node):
            _work_spaces.pop(key).free()


def _node_of(comm: Intracomm) -> Intracomm:
    return comm.Split_type(_runtime.mpi().COMM_TYPE_SHARED)  # type: ignore[return-value]
