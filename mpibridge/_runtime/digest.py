"""Noticing ranks that disagree on a hot path, where they make no reduction.

Every rank adds each such call to a running sum, the digest. It tags all messages, so ranks that
disagree never get each other's data, and the next agreement compares it. A rank that has waited
long tells its peers where it stands, and one that is waiting too can then prove a mismatch.
"""

from __future__ import annotations

import collections
import threading
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from .._base.warnings import users_line

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm, Request

NOTICE_TAG = 0

_TAGS = 32767
"""The largest tag that every MPI takes."""

_REMEMBERED = 2**12


def fingerprint(*notes: object) -> int:
    """What a call adds to the digest. The ``repr`` of the notes must be the same on all ranks."""
    return zlib.crc32(repr(by_value(notes)).encode())


def by_value(note: object) -> object:
    """Notes are compared by their ``repr``, which for equal dtypes can differ."""
    if type(note) is tuple or type(note) is list:
        return type(note)(map(by_value, note))
    if type(note).__module__ == "numpy.dtypes":  # A native byte order may be spelt out or not.
        return str(note.newbyteorder("=") if note.isnative else note)  # type: ignore[attr-defined]
    return note


class Notice(NamedTuple):
    """Where a rank stands that has waited long for its peers."""

    communicator: bytes
    """MPI may deliver what is left of a freed communicator to a new one."""
    agreements: int
    steps: int
    value: int
    rank: int
    whereabouts: str


def whereabouts(call: str) -> str:
    line = users_line()
    return f"in {call} at {line.path}, line {line.number}"


class Digest:
    """The calls since the last agreement. It is a sum, as threads may write in any order."""

    def __init__(self) -> None:
        self.communicator = b""
        self.value = self.steps = self.agreements = 0
        self._earlier = collections.deque([0], _REMEMBERED)
        self._local_writes, self._threads = 0, set[int]()
        self._notices: dict[int, Notice] = {}
        self._sending: list[Request] = []

    def add(self, step: int) -> None:
        self.steps += 1
        self.value += step
        self._earlier.append(self.value)

    def add_local_write(self, step: int) -> None:
        """An assignment that spans the split axes, which may run beside another thread's call."""
        self._local_writes += step
        self._threads.add(threading.get_ident())

    def ballot(self) -> list[int]:
        """What an agreement takes the maxima of, for `differs`."""
        value, writes = self.value % 2**62, self._local_writes % 2**62
        return [value, -value, writes, -writes, bool(self._threads - {threading.get_ident()})]

    @staticmethod
    def differs(maxima: Sequence[int]) -> bool:
        *_, highest, lowest, most, fewest, has_other_threads = maxima
        return highest != -lowest or (most != -fewest and not has_other_threads)

    @property
    def tag(self) -> int:
        return 1 + self.value % _TAGS

    def restart(self) -> None:
        """After an agreement, which has left the ranks in step or has told them all."""
        self.agreements += 1
        self._local_writes, self._threads = 0, {threading.get_ident()}
        if self.steps:
            self.value = self.steps = 0
            self._earlier = collections.deque([0], _REMEMBERED)

    def tell(self, comm: Intracomm, peers: set[int], call: str) -> None:
        state = self.agreements, self.steps, self.value
        notice = Notice(self.communicator, *state, comm.rank, whereabouts(call))
        self._sending = [request for request in self._sending if not request.Test()]
        self._sending += [comm.isend(notice, peer, NOTICE_TAG) for peer in peers]

    def listen(self, comm: Intracomm) -> None:
        while message := comm.improbe(tag=NOTICE_TAG):
            if (notice := message.recv()).communicator == self.communicator:
                self._notices[notice.rank] = notice

    def contradiction(self, is_agreeing: bool) -> Notice | None:
        """The notice of a rank that has made other calls than this one, and not just fewer."""
        for notice in self._notices.values():
            behind = self.steps - notice.steps
            if notice.agreements != self.agreements or behind >= len(self._earlier):
                continue
            if is_agreeing if behind < 0 else self._earlier[-1 - behind] != notice.value:
                return notice
        return None
