"""The loops of a tape, planned once for this rank, and run on the arrays of each call."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from .. import _device, _transport
from .._array import AnyArray, DistArray, held
from .._array.elementwise import compare_operands
from .._array.links import after_write, before_write
from .._array.planes import Plane
from .._base.memo import Memo
from .._device import Array
from .._geometry.boxes import volume
from .._geometry.pieces import c_strides
from .._geometry.places import Place
from .._runtime import Collective, Group, fingerprint
from . import cpu, gpu, graph, lowering, scheduling, stepwise
from .drafting import Draft, Value
from .fetching import Fetches
from .graph import Contents, Mapped, Memory, Store
from .jobs import nests_of
from .pieces import Blocks, Scratch
from .scheduling import Kernel, Loop, Output
from .tape import Tape
from .tiling import Drain, Job, Order

MOST_KEPT_BYTES = 2**26
"""Scratch memory on the host of up to this size is kept for the next loop."""

_spare: list[Array] = []


class Jobs(Protocol):
    def on(self, blocks: Blocks, numbers: Sequence[object]) -> Callable[[slice], None]: ...


def obstacle(kernel: Kernel, loop: Loop) -> str:
    """Why a kernel runs step by step, if it does."""
    return (cpu if loop.gpu is None else gpu).obstacle(kernel)


class PlannedLoop:
    """What this rank does in a loop."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.scratch = loop, Scratch()
        self.fetches = Fetches(loop, self.scratch)
        self.order = Order(loop, self.fetches, self.scratch)
        self.reductions = {x: k for k in loop.kernels for x in k.outputs if x.reduction}
        self._agrees = any(kernel.boxes for kernel in self.reductions.values())
        self._buffers = [(x, c_strides(x.shape, x.dtype.itemsize)) for x in self.scratch.buffers]
        self._jobs: dict[int, Jobs] | None = None
        shared = [x for k in loop.kernels for x in k.arrays if x.memory.partition]
        self._fingerprint = fingerprint(
            [(x.memory.partition, x.memory.dtype, x.at) for x in shared]
        )

    def run(self, blocks: Blocks, numbers: Sequence[object]) -> None:
        """Collective if any rank has messages, or if it reduces a distributed array."""
        if (group := self.loop.group) is None or not (self.fetches.traffic or self._agrees):
            self._run(blocks, numbers)
            return
        with Collective("a fused function", group, hot=not self._agrees) as call:
            group.digest.add(self._fingerprint)
            call.agree()
            self._run(blocks, numbers)

    def _run(self, blocks: Blocks, numbers: Sequence[object]) -> None:
        if not (self._buffers or self.fetches.traffic):
            self._take_turns(blocks, numbers, None)
            return
        size, on_host = self.scratch.nbytes, self.loop.gpu is None
        scratch = _host_scratch(size) if on_host else _device.aligned((size,), np.uint8, "gpu")
        for buffer, strides in self._buffers:
            blocks[buffer] = _device.view(
                scratch, buffer.shape, buffer.dtype, buffer.offset, strides
            )
        self._take_turns(blocks, numbers, self.fetches.start(blocks, scratch))
        for buffer, _ in self._buffers:
            del blocks[buffer]
        if on_host and scratch.size <= MOST_KEPT_BYTES:
            _spare.append(scratch)

    def _take_turns(
        self, blocks: Blocks, numbers: Sequence[object], mover: _transport.Mover | None
    ) -> None:
        partials: dict[Memory, list[Array]] = {}
        try:
            if self._jobs is None:
                jobs = enumerate(self.order.jobs)
                self._jobs = {n: self._prepared(n, its, blocks) for n, its in jobs if its}
            runs = {number: jobs.on(blocks, numbers) for number, jobs in self._jobs.items()}
            for turn in self.order.turns:
                if turn.waits and mover:
                    arriving, mover = mover, None
                    arriving.finish()
                runs[turn.kernel](turn.jobs)
                if turn.drains:
                    _drain(turn.drains, blocks, partials)
        finally:
            if mover:
                mover.finish()
        for output, kernel in self.reductions.items():
            total = self._combined(output, kernel, partials.get(output.memory, []))
            blocks[output.memory] = total.reshape(())

    def _prepared(self, number: int, jobs: list[Job], blocks: Blocks) -> Jobs:
        kernel = self.loop.kernels[number]
        if obstacle(kernel, self.loop):
            return stepwise.StepwiseJobs(kernel, jobs)
        compiled = cpu.CompiledJobs if self.loop.gpu is None else gpu.LaunchedJobs
        return compiled(kernel, nests_of(kernel, jobs, blocks))

    def _combined(self, output: Output, kernel: Kernel, partials: list[Array]) -> Array:
        """A reduction's result from those of the tiles. The ranks' are combined in rank order."""
        mine = partials[0] if partials else np.zeros((), output.memory.dtype)
        mine = _reduced(output, np.stack(partials)) if len(partials) > 1 else mine
        if not (kernel.boxes and self.loop.group and self.loop.group.size > 1):
            return mine
        stack = _transport.allgather(_device.put(mine, "cpu").reshape(1), self.loop.group)
        return _reduced(output, stack[[volume(box) > 0 for box in kernel.boxes]])


@np.errstate(all="ignore")
def _reduced(output: Output, values: Array) -> Array:
    options = {"dtype": values.dtype} if output.reduction == "sum" else {}
    values = values.reshape(1) if values.ndim == 0 else values
    return _device.reduce(output.reduction, values, tuple(range(values.ndim)), **options).reshape(1)


def _drain(drains: Sequence[Drain], blocks: Blocks, partials: dict[Memory, list[Array]]) -> None:
    copies = []
    for output, buffer, target in drains:
        if target is None:
            partials.setdefault(output.memory, []).append(_reduced(output, buffer.of(blocks)))
        else:
            copies.append((buffer.of(blocks), target.of(blocks)))
    _device.copying(copies)()


def _host_scratch(size: int) -> Array:
    with contextlib.suppress(IndexError):  # Another thread may have taken the last one.
        if (spare := _spare.pop()).size >= size:
            return spare
    return _device.aligned((size,), np.uint8)


class Program:
    """All that a tape has recorded, with these values as its results."""

    def __init__(self, tape: Tape, results: Sequence[Value]) -> None:
        self.results, stores = _memories_for(tape, results)
        self.loops = [PlannedLoop(loop) for loop in scheduling.loops_of(tape.stores, stores)]
        used = [
            dict.fromkeys(x.memory for k in one.loop.kernels for x in k.arrays)
            for one in self.loops
        ]
        self._inputs = [
            (x, x.slot) for x in {x: 0 for its in used for x in its} if x.slot is not None
        ]
        firsts = {x: n for n, its in reversed(list(enumerate(used))) for x in its}
        lasts = {x: n for n, its in enumerate(used) for x in its}
        self.intermediates = [x for x in firsts if x.reason and x not in self.results]
        self._flags: Blocks = {
            x: _flags_on(x.home.gpu) for x in firsts if x is graph.flags(x.home.gpu)
        }
        made = [x for x in firsts if x.reason]
        self._made = [[x for x in made if firsts[x] == n] for n in range(len(used))]
        self._freed = [[x for x in self.intermediates if lasts[x] == n] for n in range(len(used))]
        self._empty = [x for x in self.results if x not in firsts]
        self._writes = [(x.memory.slot, x.place) for x in tape.stores if x.memory.slot is not None]
        self._cut_writes = _cut_writes(tape.stores)
        groups = (x.home.group for x in firsts if x.slot is not None)
        self._is_checked = any(group and group.checks for group in groups)

    def run(self, tape: Tape) -> list[AnyArray]:
        """Nothing is written if an array refuses that."""
        if self._is_checked:
            first = next(x for x in tape.arrays if isinstance(x, DistArray))
            compare_operands(first, "a fused function", [*tape.arrays, *tape.numbers])
        for slot, place in self._writes:
            _check_write(tape.arrays[slot], tape.blocks[slot], place)
        for group, step in self._cut_writes:
            group.digest.add(step)
        blocks: Blocks = {memory: tape.blocks[slot] for memory, slot in self._inputs}
        blocks |= self._flags
        for loop, made, freed in zip(self.loops, self._made, self._freed, strict=True):
            with _on(loop.loop.gpu):
                for memory in made:
                    blocks[memory] = _allocated(memory)
                loop.run(blocks, tape.numbers)
            for memory in freed:
                del blocks[memory]
        for memory in self._empty:
            with _on(memory.home.gpu):
                blocks[memory] = _allocated(memory)
        for slot, place in self._writes:
            if isinstance(array := tape.arrays[slot], DistArray):
                after_write(array, place)
            elif isinstance(array, Plane):
                array._written()
        return [
            DistArray._wrap(blocks[x], x.home.layout) if x.home.layout else blocks[x]
            for x in self.results
        ]


_programs = Memo[tuple[object, ...], Program](256)


def program_of(tape: Tape, results: Sequence[Value]) -> Program:
    key = tape.last, *results
    return _programs.get(key) or _programs.keep(key, Program(tape, results))


def _memories_for(tape: Tape, results: Sequence[Value]) -> tuple[list[Memory], list[Store]]:
    """A memory of its own for each result, and the stores that fill those that have none yet."""
    draft, memories, stores = Draft(tape.current), list[Memory](), dict[graph.Node, Store]()
    for value in results:
        node = draft.read(value, may_be_masked=True)
        if isinstance(node, Contents) and node.memory.slot is None and node.memory not in memories:
            memories.append(node.memory)
            continue
        if node.home is None or node in stores:
            node = Mapped(node, node.shape)
            node.home = value.home
        stores[node] = lowering.store_of(node, "it is a result")
        memories.append(stores[node].memory)
    return memories, list(stores.values())


def _cut_writes(stores: Sequence[Store]) -> list[tuple[Group, int]]:
    """What the writes into slices of split axes add to the digest."""
    return [
        (layout._group, fingerprint(layout, store.place.ranges))
        for store in stores
        if (layout := store.memory.home.layout) and store.memory.slot is not None
        if any(len(store.place.ranges[a]) < layout.shape[a] for a in layout._partition.split)
    ]


def _check_write(array: AnyArray, block: Array, place: Place) -> None:
    if isinstance(array, DistArray):
        before_write(array, place)
        return
    if not _device.writeable(block):
        raise ValueError("the array is read-only.")
    held.release(block)
    if isinstance(array, Plane) and array._link:
        array._link.check_write()


def _on(gpu: int | None) -> contextlib.AbstractContextManager[object]:
    return _ON_THE_HOST if gpu is None else _device.cupy().cuda.Device(gpu)


_ON_THE_HOST = contextlib.nullcontext()


def _allocated(memory: Memory) -> Array:
    layout, gpu, _ = memory.home
    empty = np.empty if gpu is None else _device.cupy().empty
    if layout is None:
        return empty(memory.shape, memory.dtype)
    return layout._allocate(empty, memory.local_shape, memory.dtype)


@functools.cache
def _flags_on(gpu: int | None) -> Array:
    with _on(gpu):
        return _device.put(np.array([False, True]), "cpu" if gpu is None else "gpu")
