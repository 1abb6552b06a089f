"""Sending each item to the rank that owns it. An item is a row of a C-contiguous array."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _device, _runtime
from .._device import Array
from .messages import Transfer

Counts = NDArray[np.int64]
"""One number for each rank."""

Rows = dict[int, slice]
"""For each peer, a range of items."""


def by_owner(owners: Array, ranks: int) -> tuple[Array, Counts]:
    """The stable order that sorts items by their `owners`, and how many go to each rank."""
    xp = _device.xp_of(owners)
    if not owners.size:
        return xp.empty(0, np.intp), np.zeros(ranks, np.int64)
    counts = _device.put(xp.bincount(owners, minlength=ranks), "cpu").astype(np.int64)
    # NumPy sorts integers of up to 16 bits in linear time.
    return _device.argsort(owners.astype(np.min_scalar_type(ranks))), counts


class Delivery(NamedTuple):
    """Who sends which items to whom in one round. It serves any array with a row per item."""

    group: _runtime.Group
    outgoing: Rows
    incoming: Rows

    @property
    def arrivals(self) -> int:
        """The number of items that arrive."""
        return max((rows.stop for rows in self.incoming.values()), default=0)

    def send(self, items: Array) -> Array:
        """The items that this rank owns, in the order of the ranks that held them."""
        owned = _device.xp_of(items).empty((self.arrivals, *items.shape[1:]), items.dtype)
        self._carry(items, self.outgoing, owned, self.incoming)
        return owned

    def reply(self, answers: Array, into: Array) -> None:
        """Bring an answer for each owned item back, `into` the row that the item came from."""
        self._carry(answers, self.incoming, into, self.outgoing)

    def _carry(self, source: Array, sent: Rows, target: Array, received: Rows) -> None:
        rank = self.group.rank
        sends = [(peer, source[rows]) for peer, rows in sent.items() if peer != rank]
        receives = [(peer, target[rows]) for peer, rows in received.items() if peer != rank]
        transfer = Transfer(self.group, sends, receives).start()
        if rank in sent:
            _device.assign(target[received[rank]], source[sent[rank]])
        transfer.finish()


def delivery(group: _runtime.Group, counts: Counts) -> Delivery:
    """For items that are sorted by owner, `counts` for each rank. Collective."""
    arriving = _transposed(group, counts)
    return Delivery(group, _rows(_starts(counts), counts), _rows(_starts(arriving), arriving))


def deliveries(group: _runtime.Group, counts: Counts, most: int) -> Iterator[Delivery]:
    """As `delivery`, in rounds that each bring a rank at `most` so many items.

    Otherwise a rank that owns all items would hold them all at once. The items arrive in the same
    order. Ranks need not have the same number of rounds, so do nothing collective between them.
    """
    arriving = _transposed(group, counts)
    # Picture all that an owner gets as one queue. Round k carries the kth stretch of each queue.
    in_our_queue = _starts(arriving)
    in_their_queues = _transposed(group, in_our_queue)
    ends = np.concatenate([in_our_queue + arriving, (in_their_queues + counts)[counts > 0]])
    for first in range(0, ends.max(), max(most, 1)):
        limits = np.array([[first], [first + most]])
        sent, due = np.clip(limits - in_their_queues, 0, counts)
        arrived, expected = np.clip(limits - in_our_queue, 0, arriving)
        outgoing = _rows(_starts(counts) + sent, due - sent)
        yield Delivery(group, outgoing, _rows(_starts(expected - arrived), expected - arrived))


def _transposed(group: _runtime.Group, numbers: Counts) -> Counts:
    """An all-to-all: send ``numbers[r]`` to rank ``r``, and get one number from each."""
    ours, theirs = np.ascontiguousarray(numbers, np.int64), np.empty(group.size, np.int64)
    _runtime.wait([group.comm.Ialltoall(ours, theirs)])
    return theirs


def _starts(counts: Counts) -> Counts:
    return np.cumsum(counts) - counts


def _rows(starts: Counts, counts: Counts) -> Rows:
    peers = np.flatnonzero(counts).tolist()
    return {peer: slice(int(starts[peer]), int(starts[peer] + counts[peer])) for peer in peers}
