"""A sum of products over labelled axes, which is what every product here comes down to.

Think of ``"ij,jk->ik"`` as three nested loops, over i, k and j. The ranks share out those loops
along which the largest distributed operand is split. Each rank fetches the parts of the operands
that its share reads, and multiplies them. Ranks that share a summed loop then add their results.
"""

from __future__ import annotations

import math
import string
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .. import _device, _geometry
from .._array import AnyArray, DistArray, combine
from .._array.base import Outcome
from .._array.layout import check_same_particles
from .._device import Array
from .._geometry.boxes import Box, Boxes, Partition, Shape
from .._numpy.placing import partition_of, read_boxes, slabs, wrapped

LETTERS = string.ascii_uppercase + string.ascii_lowercase
"""The labels, in the order in which `numpy.einsum` numbers them."""

LARGEST_SUMMARY = 2**20
"""A result with more elements is distributed, however large its operands are."""

Multiply = Callable[..., Array]
"""The same product for plain arrays, which have one dtype and are never empty."""


class Term(NamedTuple):
    """An operand, distributed or plain, with a letter for each of its axes."""

    array: AnyArray
    labels: str

    @property
    def distributed(self) -> DistArray:
        """The array of a term that is known to be distributed."""
        assert isinstance(self.array, DistArray)
        return self.array

    @property
    def split_labels(self) -> list[str]:
        return [
            self.labels[axis] for axis in partition_of(self.distributed).axes if axis is not None
        ]


def is_summary(shape: Shape, of: DistArray) -> bool:
    """Whether a result of this shape is small enough for every rank to hold it."""
    size = math.prod(shape)
    return size <= 1 or (size < of.size and size <= LARGEST_SUMMARY)


def label_lengths(name: str, terms: Sequence[Term]) -> dict[str, int]:
    """The length of each label. An axis of length 1 is broadcast, unless it is in a diagonal."""
    lengths: dict[str, int] = {}
    for array, labels in terms:
        for label, length in zip(labels, array.shape, strict=True):
            if lengths.get(label, 1) == 1:
                lengths[label] = length
            if length not in (1, lengths[label]) or length != array.shape[labels.index(label)]:
                shapes = " and ".join(str(term.array.shape) for term in terms)
                raise ValueError(
                    f"{name}: shapes {shapes} do not fit the axes "
                    f"{','.join(term.labels for term in terms)!r}: the lengths of {label!r} differ."
                )
    return lengths


def contract(
    name: str, terms: Sequence[Term], output: str, multiply: Multiply, dtype: np.dtype[np.generic]
) -> Outcome:
    """The product of `terms` with the axes `output`, for the call `name`. Collective.

    A label that only `output` has stands for a new axis of length 1.
    """
    if any(isinstance(term.array, DistArray) for term in terms):
        return Contraction(name, terms, output).run(multiply, dtype)
    lengths = label_lengths(name, terms)  # Only ``out`` is distributed.
    shape = tuple(lengths.get(label, 1) for label in output)
    blocks = [_device.put(term.array, "cpu") for term in terms]
    return _multiplied(multiply, blocks, shape, dtype).astype(dtype, copy=False)


class Contraction:
    """How the ranks share out a product. Making this plan does not communicate.

    The *leader* is the largest distributed operand, whose splits the loops follow.
    """

    def __init__(self, name: str, terms: Sequence[Term], output: str) -> None:
        self._name, self._terms, self._output = name, terms, output
        self._lengths = dict.fromkeys(output, 1) | label_lengths(name, terms)
        self._labels = list(self._lengths)  # The output's labels come first.
        self._distributed = [term for term in terms if isinstance(term.array, DistArray)]
        for label in self._lengths:
            spanning = (term for term in self._distributed if label in self._spanned(term))
            check_same_particles(term.distributed._layout for term in spanning)
        self._leader = max(self._distributed, key=lambda term: term.array.size)
        self._loops = self._shared_loops()
        self._split_labels = {self._labels[axis] for axis in self._loops.split}
        self._summed = tuple(range(len(output), len(self._labels)))
        self.shape = self._loops.shape[: len(output)]

    def _shared_loops(self) -> Partition:
        """A partition with an axis for each label, cut as the leader is."""
        u = self._leader.distributed
        labels = self._leader.labels
        split, old = self._leader.split_labels, u._layout._balanced
        if len(set(split)) < len(split):  # A label can be cut only once, also in a diagonal.
            old = slabs(u, u.shape, min(old.split))
        # Where the leader's split axis is broadcast, the cuts become even.
        full = old.resplit(tuple(self._lengths[label] for label in labels), old.axes)
        places = {axis: self._labels.index(label) for axis, label in enumerate(labels)}
        return full.renumber(tuple(self._lengths.values()), places)

    @property
    def needs_slabs(self) -> bool:
        """Whether the result keeps no split axis, but is too large for every rank to hold it."""
        keeps_split = not self._split_labels.isdisjoint(self._output)
        return not keeps_split and not is_summary(self.shape, self._leader.distributed)

    @property
    def would_gather(self) -> bool:
        """Whether several ranks would have to fetch the same part of a large operand."""
        return not all(map(self._fits, self._distributed))

    def _fits(self, term: Term) -> bool:
        """Whether the ranks can read their parts of `term` without gathering a large array."""
        u = term.distributed
        if term is self._leader or self._split_labels <= self._spanned(term):
            return True
        largest = max(self._leader.distributed.size, math.prod(self.shape))
        is_small = u.size <= 1 or max(u.shape) == u.size < largest  # A vector beside a matrix.
        is_in_place = set(term.split_labels) == self._split_labels & self._spanned(term)
        return is_small or (is_in_place and self._boxes(term) == partition_of(u).boxes)

    def _spanned(self, term: Term) -> set[str]:
        """The labels of the axes that are not broadcast."""
        axes = zip(term.labels, term.array.shape, strict=True)
        return {label for label, length in axes if length == self._lengths[label]}

    def _box(self, term: Term, loops: Box) -> Box:
        """The part of an operand that this part of the loops reads."""
        ranges, spanned = dict(zip(self._labels, loops, strict=True)), self._spanned(term)
        return tuple(ranges[label] if label in spanned else (0, 1) for label in term.labels)

    def _boxes(self, term: Term) -> Boxes:
        return tuple(self._box(term, share) for share in self._loops.boxes)

    def run(self, multiply: Multiply, dtype: np.dtype[np.generic]) -> Outcome:
        """The result, which is distributed unless it is a summary. Collective."""
        if self.would_gather:
            raise self._refusal()
        u = self._leader.distributed
        blocks = [self._fetch(term) for term in self._terms]
        if self.needs_slabs:
            partition = slabs(u, self.shape, self.shape.index(max(self.shape)))
            block = self._slab_by_slab(partition, multiply, blocks, dtype)
        else:
            partition = self._loops.collapse(self._summed, keepdims=False)
            shape = _geometry.extent(partition.box(u._layout._group.rank))
            block = self._added_up(_multiplied(multiply, blocks, shape, dtype))
        block = block.astype(dtype, copy=False)
        if partition.shape:
            block = u._layout._with(partition)._arrange(block, u.xp.ascontiguousarray)
        return u._result(block, partition)

    def _fetch(self, term: Term) -> Array:
        """What this rank reads of an operand. Collective."""
        if isinstance(term.array, DistArray):
            return read_boxes(term.array, self._boxes(term))
        u = self._leader.distributed
        box = self._box(term, self._loops.box(u._layout._group.rank))
        return _device.put(term.array[_geometry.view_index(box)], u.device)

    def _slab_by_slab(
        self,
        partition: Partition,
        multiply: Multiply,
        blocks: Sequence[Array],
        dtype: np.dtype[np.generic],
    ) -> Array:
        """This rank's slab of the result. All ranks work on one slab at a time. Collective."""
        unlimited = _geometry.whole(self._loops.shape)[len(self.shape) :]
        for rank in range(partition.ranks):
            slab = partition.box(rank)
            parts = [
                block[_geometry.view_index(self._box(term, slab + unlimited))]
                for term, block in zip(self._terms, blocks, strict=True)
            ]
            total = self._added_up(_multiplied(multiply, parts, _geometry.extent(slab), dtype))
            if rank == self._leader.distributed._layout._group.rank:
                ours = total
        return ours

    def _added_up(self, partial: Array) -> Array:
        """The sum over the ranks that share the summed loops with this one. Collective."""
        if self._loops.split.isdisjoint(self._summed):
            return partial
        block = partial.reshape(partial.shape + (1,) * len(self._summed))
        partials = wrapped(self._leader.distributed, block, self._loops)
        total = combine.reduce(partials, block, "sum", self._summed, block.dtype, fetch=True)
        return total.reshape(partial.shape)

    def _refusal(self) -> TypeError:
        numbered = [(n, t) for n, t in enumerate(self._terms, 1) if isinstance(t.array, DistArray)]
        misfit = next(n for n, term in numbered if not self._fits(term))
        leader = next(n for n, term in numbered if term is self._leader)
        common = set.intersection(*map(self._spanned, self._distributed))
        if shared := [label for label in self._labels if label in common]:
            label = max(shared, key=lambda label: self._lengths[label])
            axes = (f"axis {term.labels.index(label)} of operand {n}" for n, term in numbered)
            remedy = f"Use .redistribute to split only {' and '.join(axes)}."
        else:
            remedy = "Multiply two operands at a time with numpy.tensordot."
        return TypeError(
            f"{self._name} would have to gather operand {misfit}, since it lacks an axis along "
            f"which operand {leader} is split. {remedy} If operand {misfit} is small, "
            "pass its .gather(root=None)."
        )


def _multiplied(
    multiply: Multiply, blocks: Sequence[Array], shape: Shape, dtype: np.dtype[np.generic]
) -> Array:
    """One rank's result, in the dtype in which sums of `dtype` are taken."""
    xp, working = _device.xp_of(blocks[0]), combine.summing_dtype(dtype)
    if not all(block.size for block in blocks):
        return xp.zeros(shape, working)
    factors = (block.astype(dtype, copy=False).astype(working, copy=False) for block in blocks)
    return xp.asarray(multiply(*factors)).reshape(shape)
