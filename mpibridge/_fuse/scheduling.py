"""Joining statements into loops, so that the result is that of running them one after another.

All statements of a loop read the memory as it was before the loop, and a value that one of them
passes to another at the same point stays in a register. A store that could spoil another's load is
*delayed*. Within a loop, the statements that go over the same points make one *kernel*.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._geometry import access
from .._geometry.access import Access
from .._geometry.boxes import Box, Boxes, Shape, whole
from .._runtime import Group
from . import graph, lowering, source
from .formula import Formula, Step
from .graph import Contents, Memory, Node, Store
from .lowering import Apply, Load, Slot, Statement, Term


class Output(NamedTuple):
    memory: Memory
    at: Access
    reduction: str
    has_aliases: bool
    is_delayed: bool = False

    @property
    def is_buffered(self) -> bool:
        return self.is_delayed or bool(self.reduction)


class Kernel(NamedTuple):
    """A formula, with what its inputs and its results are."""

    shape: Shape
    boxes: Boxes | None
    formula: Formula
    inputs: tuple[Load | Slot, ...]
    outputs: tuple[Output, ...]

    @property
    def loads(self) -> list[Load]:
        return [x for x in self.inputs if isinstance(x, Load)]

    @property
    def arrays(self) -> list[Output | Load]:
        return [*self.outputs, *self.loads]

    @property
    def is_stencil(self) -> bool:
        """Whether it reads one field at several offsets, or around a roll or a pad."""
        fields = [(load.memory, access.fixed_part(load.at)) for load in self.loads]
        is_cut = any(len(along.runs) > 1 for load in self.loads for along in load.at)
        return is_cut or len(set(fields)) < len(fields)

    def box_of(self, rank: int) -> Box:
        return whole(self.shape) if self.boxes is None else self.boxes[rank]


class Loop(NamedTuple):
    kernels: list[Kernel]
    gpu: int | None
    group: Group | None


def loops_of(stores: Sequence[Store], results: Sequence[Store]) -> list[Loop]:
    """The loops for the `stores` of a tape, and for those of the nodes that are its `results`."""
    stored = {store.node: store for store in results}
    while True:
        stored |= lowering.worth_storing(stores, stored)
        loops, overwritten = _joined(lowering.statements(stores, stored))
        if not overwritten:
            return loops
        reason = "what it is computed from is overwritten before its last use"
        stored |= {node: lowering.store_of(node, reason) for node in overwritten}


def _joined(statements: Sequence[Statement]) -> tuple[list[Loop], list[Node]]:
    """The loops. They are right only if no nodes come with them, which must be stored first."""
    loops, overwritten, joined = list[Loop](), list[Node](), _Joined()
    done = collections.defaultdict[Memory, list[Statement]](list)
    for statement in statements:
        if not joined.can_take(statement):
            loops.append(joined.loop())
            for earlier in joined.statements:
                for memory in (earlier.store.memory, *earlier.store.aliases):
                    done[memory].append(earlier)
            joined = _Joined()
        for load in statement.loads:
            if spoiler := _first_after(load, done[load.memory]):
                overwritten += _made_before(spoiler.store, statement.store.node, load.memory)
        joined.take(statement)
    return ([*loops, joined.loop()] if statements else []), overwritten


def _changes(statement: Statement, memory: Memory, at: Access) -> bool:
    store = statement.store
    if store.memory is not memory:
        return memory in store.aliases
    return any(access.meet(target, at) for target in statement.terms)


def _first_after(load: Load, done: Sequence[Statement]) -> Statement | None:
    """The first statement that has overwritten what `load` is to read."""
    found = None
    for statement in reversed(done):
        if statement.store.serial <= load.time:
            break
        found = statement if _changes(statement, load.memory, load.at) else found
    return found


def _made_before(store: Store, result: Node, memory: Memory) -> Iterator[Node]:
    """The last nodes on the way to `result` that have read `memory` before the `store`."""
    for node in graph.ancestry([result], lambda node: node.serial > store.serial):
        if node.serial < store.serial and node.home is not None:
            sources = graph.ancestry([node])
            if any(isinstance(x, Contents) and x.memory is memory for x in sources):
                yield node


def _group_of(statement: Statement) -> Group | None:
    memories = statement.store.memory, *(load.memory for load in statement.loads)
    layouts = [memory.home.layout for memory in memories]
    layouts += [statement.store.node.home and statement.store.node.home.layout]
    return next((layout._group for layout in layouts if layout), None)


def _gpu_of(statement: Statement) -> int | None:
    store = statement.store
    return (store.node.home if store.reduction and store.node.home else store.memory.home).gpu


def _spoils(writer: Statement, reader: Statement) -> bool:
    """Whether one writes an element that the other reads, but not at the same point."""
    return any(
        _changes(writer, load.memory, load.at) and not _is_in_step(writer, reader, load)
        for load in reader.loads
    )


def _is_in_step(writer: Statement, reader: Statement, load: Load) -> bool:
    is_same_place = writer.store.memory is load.memory and load.at in writer.terms
    is_same_loop = (writer.shape, writer.boxes) == (reader.shape, reader.boxes)
    return is_same_place and is_same_loop and not writer.store.reduction


class _Joined:
    """The statements of one loop."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self._terms: set[Term] = set()
        self._group: Group | None = None

    def can_take(self, new: Statement) -> bool:
        if not self.statements:
            return True
        groups = {self._group, _group_of(new)} - {None}
        if len(groups) > 1 or _gpu_of(new) != _gpu_of(self.statements[0]):
            return False
        needs_old_values = False
        for old in self.statements:
            for target in new.terms:
                is_replaced = _is_in_step(old, new, Load(new.store.memory, target))
                if _changes(old, new.store.memory, target) and not is_replaced:
                    return False
            for load in (load for load in new.loads if _changes(old, load.memory, load.at)):
                if old.store.serial > load.time:
                    needs_old_values = True
                elif not _is_in_step(old, new, load):
                    return False
        if needs_old_values:  # Another loop would need them stored.
            return True
        is_short = len(self._terms.union(new.all_terms)) <= source.MOST_JOINED_TERMS
        adds_delay = any(_spoils(new, old) for old in self.statements) and not _spoils(new, new)
        return is_short and not adds_delay

    def take(self, statement: Statement) -> None:
        self.statements.append(statement)
        self._terms.update(statement.all_terms)
        self._group = self._group or _group_of(statement)

    def loop(self) -> Loop:
        drafts: dict[tuple[Shape, Boxes | None], _KernelDraft] = {}
        for statement in self.statements:
            drafts.setdefault((statement.shape, statement.boxes), _KernelDraft()).add(statement)
        kernels = [draft.kernel(*points) for points, draft in drafts.items()]
        aliases = {x.store.memory: x.store.aliases for x in self.statements}  # The same for all.

        def is_delayed(writer: Kernel, output: Output) -> bool:
            return any(
                access.meet(load.at, output.at) and (reader is not writer or load.at != output.at)
                if load.memory is output.memory
                else load.memory in aliases[output.memory]
                for reader in kernels
                for load in reader.loads
            )

        kernels = [
            k._replace(outputs=tuple(x._replace(is_delayed=is_delayed(k, x)) for x in k.outputs))
            for k in kernels
        ]
        return Loop(kernels, _gpu_of(self.statements[0]), self._group)


class _KernelDraft:
    """What is loaded twice is one input, and what is computed twice is one step."""

    def __init__(self) -> None:
        self._terms: dict[Term, Term] = {}
        """The one that stands for each of the statements' terms."""
        self._steps: dict[object, Term] = {}
        self._stored: dict[tuple[Memory, Access], list[tuple[Store, Term]]] = {}

    def add(self, statement: Statement) -> None:
        for term in (term for term in statement.all_terms if term not in self._terms):
            self._terms[term] = self._shared(term)
        for at, term in statement.terms.items():
            stores = self._stored.setdefault((statement.store.memory, at), [])
            stores.append((statement.store, self._terms[term]))

    def _shared(self, term: Term) -> Term:
        if isinstance(term, Apply):
            key = term.operation, tuple(self._terms[x] for x in term.operands)
            return self._steps.setdefault(key, Apply(*key))
        if isinstance(term, Load):
            stores = reversed(self._stored.get((term.memory, term.at), []))
            passed_on = (value for store, value in stores if store.serial <= term.time)
            return next(passed_on, Load(term.memory, term.at))
        return term

    def kernel(self, shape: Shape, boxes: Boxes | None) -> Kernel:
        last = {place: stores[-1] for place, stores in self._stored.items()}
        terms = lowering.in_order(term for _, term in last.values())
        inputs = tuple(x for x in terms if not isinstance(x, Apply))
        steps = [x for x in terms if isinstance(x, Apply)]
        numbers = {term: number for number, term in enumerate([*inputs, *steps])}
        formula = Formula(
            tuple(x.memory.dtype if isinstance(x, Load) else x.dtype for x in inputs),
            tuple(Step(x.operation, tuple(numbers[y] for y in x.operands)) for x in steps),
            tuple(numbers[term] for _, term in last.values()),
        )
        outputs = (Output(*at, x.reduction, bool(x.aliases)) for at, (x, _) in last.items())
        return Kernel(shape, boxes, formula, inputs, tuple(outputs))
