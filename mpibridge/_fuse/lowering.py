"""From the graph to statements, in which each slice, roll and pad has become part of a load.

Nodes that are not stored are computed where they are used, for each offset anew.
"""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._geometry import access, places
from .._geometry.access import Access
from .._geometry.boxes import Boxes, Partition, Shape
from . import graph, source
from .formula import DType, Operation, Primitive
from .graph import Computed, Contents, Memory, Node, Patched, Scalar, Store

MOST_REPEATED_COST = 40
"""An intermediate is stored if computing it for each offset would add more simple operations."""

COST_OF_A_CALL = 20
"""Of a function such as ``exp``."""


class Load(NamedTuple):
    """An element of a memory, as it is after the store whose serial is `time`."""

    memory: Memory
    at: Access
    time: int = 0


class Slot(NamedTuple):
    """One of the tape's numbers, converted to a dtype."""

    number: int
    dtype: DType


@dataclass(eq=False)
class Apply:
    operation: Operation
    operands: tuple[Term, ...]


Term = Load | Slot | Apply


@dataclass(eq=False)
class Statement:
    """A store as a loop. If that goes over components, there is a term for each."""

    store: Store
    shape: Shape
    boxes: Boxes | None
    """Each rank's part of the loop. None if each runs all of it."""
    terms: dict[Access, Term]
    """By the elements that get them."""

    @functools.cached_property
    def all_terms(self) -> list[Term]:
        return in_order(self.terms.values())

    @functools.cached_property
    def loads(self) -> list[Load]:
        return [term for term in self.all_terms if isinstance(term, Load)]


def in_order(results: Iterable[Term]) -> list[Term]:
    """These terms and all that they are made of, with operands first."""
    done: dict[Term, None] = {}
    pending = list(results)[::-1]
    while pending:
        term = pending[-1]
        missing = [x for x in term.operands if x not in done] if isinstance(term, Apply) else []
        if missing:
            pending += reversed(missing)
        else:
            done[pending.pop()] = None
    return list(done)


def store_of(node: Node, reason: str) -> Store:
    """The store of a node into a memory of its own."""
    assert node.home is not None
    memory = Memory(node.shape, node.dtype, node.home, reason=reason)
    return Store(memory, places.whole(node.shape), node, serial=node.serial)


def _loops_over(store: Store) -> tuple[Shape, list[Access]]:
    """The shape of a store's loop, and how that reaches the node for each component."""
    node = store.node
    assert node.home is not None
    mixed = 0 if store.reduction else max(len(node.shape) - node.grid_axes, 0)
    count = min(graph.components(node.shape, node.home), mixed)
    picks = itertools.product(*map(range, node.shape[:count])) if all(node.shape) else ()
    return node.shape[count:], [access.identity(node.shape, leading) for leading in picks]


def worth_storing(stores: Sequence[Store], stored: Mapping[Node, Store]) -> dict[Node, Store]:
    """The nodes that would be computed too often, besides those that are `stored` already."""
    nodes = graph.ancestry(store.node for store in (*stores, *stored.values()))
    costs: dict[Node, int] = {}
    for node in nodes:
        own = int(isinstance(node, Computed | Contents | Patched)) + COST_OF_A_CALL * _is_call(node)
        costs[node] = min(own + sum(costs[x] for x in node.operands), MOST_REPEATED_COST + 1)
    uses = collections.defaultdict[Node, set[tuple[Access, Shape]]](set)
    for store in stores:
        shape, accesses = _loops_over(store)
        uses[store.node].update((at, shape) for at in accesses)
    found = {}
    for node in reversed(nodes):
        if node not in stored and (reason := _reason_to_store(node, uses[node], costs[node])):
            found[node] = store_of(node, reason)
        if own_store := stored.get(node) or found.get(node):
            shape, accesses = _loops_over(own_store)
            uses[node] = {(at, shape) for at in accesses}
        for at, shape in uses.pop(node):
            for operand, its in node.reads(at):
                uses[operand].add((its, shape))
    return found


def _is_call(node: Node) -> bool:
    return isinstance(node, Computed) and not source.is_simple(node.operation)


def _reason_to_store(node: Node, uses: set[tuple[Access, Shape]], cost: int) -> str:
    if node.home is None or not isinstance(node, Computed | Patched) or not uses:
        return ""
    offsets = max(collections.Counter(access.fixed_part(at) for at, _ in uses).values())
    if (offsets - 1) * cost > MOST_REPEATED_COST:
        return f"it is read at {offsets} offsets"
    is_broadcast = any(math.prod(shape) > math.prod(node.shape) for _, shape in uses)
    if is_broadcast and _is_call(node) and node.home.gpu is None:
        return "it is costly and is broadcast"
    return ""


def statements(stores: Sequence[Store], stored: Mapping[Node, Store]) -> list[Statement]:
    """All statements in a valid order. A node is stored as early as it can be."""
    terms = _Terms(stored)
    keys: dict[Statement, tuple[int, int, int]] = {}
    depths: dict[Memory, int] = {}
    for node in sorted(stored, key=lambda node: node.serial):
        statement = _statement(store := stored[node], terms, stores)
        depth = 1 + max((depths.get(load.memory, 0) for load in statement.loads), default=0)
        depths[store.memory], keys[statement] = depth, (node.time, depth, node.serial)
    keys |= {_statement(store, terms, stores): (store.serial, 0, 0) for store in stores}
    return sorted((statement for statement in keys if statement.terms), key=keys.__getitem__)


def _statement(store: Store, terms: _Terms, others: Sequence[Store]) -> Statement:
    shape, accesses = _loops_over(store)
    target = access.of_place(store.place)
    found = {access.composed(at, target): terms.stored_by(store, at) for at in accesses}
    if store.reduction:
        return Statement(store, shape, _boxes_of_reduction(store, others), found)
    partition = store.memory.partition
    boxes = _boxes(next(iter(found)), shape, partition) if partition and found else None
    return Statement(store, shape, boxes, found)


@functools.lru_cache(maxsize=256)
def _boxes(target: Access, shape: Shape, partition: Partition) -> Boxes:
    return tuple(access.reaching(target, shape, block) for block in partition.boxes)


def _boxes_of_reduction(store: Store, others: Sequence[Store]) -> Boxes | None:
    """Any cuts will do. With those of an assignment, the two can share their arithmetic."""
    assert store.node.home is not None
    if (layout := store.node.home.layout) is None:
        return None
    assigned = (x.node.home and x.node.home.layout for x in others if not x.reduction)
    alike = (x for x in assigned if x and x._is_like_but_for_cuts(layout))
    partition = next(alike, layout)._partition
    boxes = _boxes(access.identity(partition.shape), partition.shape, partition)
    return tuple(
        box if partition.holds_first_copy(rank) else access.NOWHERE
        for rank, box in enumerate(boxes)
    )


class _Terms:
    """The term of each node, for each way in which a loop reaches it."""

    def __init__(self, stored: Mapping[Node, Store]) -> None:
        self._stored = stored
        self._known: dict[tuple[Node, Access], Term] = {}

    def stored_by(self, store: Store, at: Access) -> Term:
        node, known = store.node, self._known
        is_own = self._stored.get(node) is store
        pending = node.reads(at) if is_own else [(node, at)]
        while pending:  # A formula can be deeper than Python's recursion goes.
            use = part, its = pending[-1]
            if part in self._stored:
                known[use] = Load(self._stored[part].memory, its, part.serial)
            if use in known:
                pending.pop()
            elif missing := [read for read in part.reads(its) if read not in known]:
                pending += missing
            else:
                known[use] = self._term(*use)
        return self._term(node, at) if is_own else known[node, at]

    def _term(self, node: Node, at: Access) -> Term:
        operands = tuple(self._known[read] for read in node.reads(at))
        if isinstance(node, Scalar):
            return Slot(node.slot, node.dtype)
        if isinstance(node, Contents):
            return Load(node.memory, at, node.time)
        if isinstance(node, Computed):
            return Apply(node.operation, operands)
        if isinstance(node, Patched) and len(operands) > 1:
            return _chosen(node, at, *operands)
        return operands[0]


def _chosen(node: Patched, at: Access, inside: Term, outside: Term) -> Term:
    flags = graph.flags(node.home and node.home.gpu)
    where = Operation(Primitive.WHERE, (flags.dtype, node.dtype, node.dtype), node.dtype)
    for test in access.composed(at, node.box):
        if test.axis is not None:
            inside = Apply(where, (Load(flags, (test,)), inside, outside))
    return inside
