"""The native engine: it has a schedule planned, and runs it through a kernel and a transport."""

from __future__ import annotations

import contextlib
import weakref
from typing import NamedTuple

import numpy as np

from ... import _device, _transport
from ..._array import DistArray
from ..._device import Array
from ..._geometry.boxes import Shape
from ..._geometry.pieces import INPUT, RESULT, Post
from ..._transport import Memory, Transport
from .._kernels import Prepared
from .._kernels.choice import Kernels
from .._kinds import Inexact
from .._planner import placement, route, steps
from .._planner.bands import Bands
from .._planner.schedule import Clear, Compute, Meet, Problem, Schedule, Wait
from .._transform import Transform
from . import explain as _explain

CACHED_PROGRAMS = 8

Strides = tuple[Shape | None, Shape | None]
"""The strides of the input and of the result. None stands for C order."""


class Program(NamedTuple):
    schedule: Schedule
    prepared: dict[Compute, Prepared]


def run(program: Program, transport: Transport, memory: Memory) -> None:
    for step in program.schedule.steps:
        match step:
            case Compute():
                program.prepared[step](memory)
            case Meet():
                transport.work_space.meet(step.peers)
            case Post():
                transport.post(step)
            case Wait():
                transport.wait(step.post)
            case Clear():
                _device.clear(memory.view(step.piece, step.dtype))


class NativeEngine:
    """Both directions of one transform. With `bands`, the other modes are dropped."""

    def __init__(self, transform: Transform, bands: Bands | None = None) -> None:
        self._transform, self._group = transform, transform.physical._group
        partitions = transform.physical._partition, transform.spectral._partition
        along = tuple(map(transform.along, transform.axes))
        self._problem = Problem(
            *partitions, transform.dtype, along, bands or {}, len(transform.stack)
        )
        self._kernels = Kernels(transform)
        hides_messages = self._group.spans_nodes and transform.device == "cpu"
        self._limits = limits = self._kernels.limits._replace(hides_messages=hides_messages)
        self._stages = {
            forward: route.route(self._problem, limits, forward, transform.scale(forward))
            for forward in (True, False)
        }
        rests = [placement.place(stages, limits) for stages in self._stages.values()]
        self._work_bytes = max(map(placement.work_bytes, rests))
        moves = any(rest.link is not placement.Link.STAY for rest in rests[0])
        # Compiled kernels are for many calls, and then shared memory pays at any size.
        least = self._kernels.are_compiled * _transport.SHARED_FROM
        self._moved_bytes = moves * max(least, *(stage.bytes for stage in self._stages[True]))
        self._ends = {forward: transform.result(forward) for forward in (True, False)}
        self._gpu = _device.namespace("gpu").cuda.Device() if transform.device == "gpu" else None
        self._order = _device.StreamOrder()
        # CuPy's pool does not know which streams still use the work space.
        weakref.finalize(self, self._order.wait).atexit = False
        self._programs: dict[tuple[bool, Strides], Program] = {}
        self._wanted: list[bool] = []
        self._is_connected = False
        self._plans_together = self._kernels.are_compiled or _transport.takes_all_ranks(
            self._group, transform.transport, self._moved_bytes
        )
        self._transport: Transport | None = None

    def prepare(self, forward: bool) -> None:
        if forward not in self._wanted:
            if not self._plans_together:
                self._transport = self._transport or self._new_transport()
                self._program(forward, (None, None))
            self._wanted.append(forward)
            self._is_connected = False

    def connect(self) -> None:
        if not self._plans_together:
            return
        # The functions' caches of engines can differ between ranks, so all plan anew if any must.
        states = self._group.allgather((self._is_connected, self._wanted))
        if all(is_connected for is_connected, _ in states):
            return
        self._is_connected = False
        self._wanted = sorted({f for _, wanted in states for f in wanted}, reverse=True)
        self._programs.clear()
        self._kernels.compile(
            [stage for forward in self._wanted for stage in self._stages[forward]]
        )
        self._transport = None  # Free its memory before the new one allocates.
        choice = self._choose()
        with self._group.agreeing("planning a transform"):
            self._transport = self._new_transport(choice)
            for forward in self._wanted:
                self._program(forward, (None, None))
        self._is_connected = True

    def _choose(self) -> _transport.Choice:
        wanted, device = self._transform.transport, self._transform.device
        return _transport.choose(self._group, wanted, device, self._moved_bytes, self._work_bytes)

    def _new_transport(self, choice: _transport.Choice | None = None) -> Transport:
        choice = choice or self._choose()
        return Transport(self._group, self._transform.device, choice, self._work_bytes)

    def _program(self, forward: bool, strides: Strides) -> Program:
        if (program := self._programs.get((forward, strides))) is not None:
            return program
        assert self._transport is not None
        stages, node = self._stages[forward], self._transport.work_space.node
        limits, rank = self._limits, self._group.rank
        schedule = steps.schedule(self._problem, stages, forward, limits, rank, node, strides)
        self._transport.reserve(schedule.message_bytes)
        rounds = [step for step in schedule.steps if isinstance(step, Compute)]
        program = Program(schedule, self._kernels.prepare(rounds))
        if len(self._programs) == CACHED_PROGRAMS:
            del self._programs[next(iter(self._programs))]
        self._programs[forward, strides] = program
        return program

    def run(self, forward: bool, u: DistArray, out: DistArray | None) -> DistArray:
        if self._gpu is None:
            return self._run(forward, u, out)
        gpus = {_device.gpu_of(x.local) for x in (u, out) if x is not None}
        if gpus != {self._gpu.id}:
            raise ValueError(f"the plan is for GPU {self._gpu.id}, the arrays on {gpus}.")
        assert self._transport is not None
        name = f"mpibridge: {'forward' if forward else 'inverse'}"
        with self._gpu, _device.profiled(name), self._order, self._transport.work_space.in_use():
            return self._run(forward, u, out)

    def _run(self, forward: bool, u: DistArray, out: DistArray | None) -> DistArray:
        assert self._transport is not None
        (layout, dtype), stages, block = self._ends[forward], self._stages[forward], u.local
        if not _lies_in_rows(block, stages[0].dtype):
            block = block.astype(stages[0].dtype, order="C")
        # Of several stages, the first has read all of the input before the last writes.
        writes_into_out = (
            out is not None
            and _lies_in_rows(out.local, dtype)
            and (len(stages) > 1 or not _device.may_overlap(block, out.local))
        )
        device = self._transform.device
        result = (
            out.local
            if out is not None and writes_into_out
            else _device.aligned(layout.local_shape, dtype, device)
        )
        program = self._program(forward, (_strides(block), _strides(result)))
        memory = self._transport.memory
        memory.arrays[INPUT], memory.arrays[RESULT] = (
            _device.spanned(block),
            _device.spanned(result),
        )
        try:
            run(program, self._transport, memory)
        finally:
            del memory.arrays[INPUT], memory.arrays[RESULT]
        if out is None:
            return DistArray._wrap(result, layout)
        if not writes_into_out:
            out.local[...] = result
        return out

    def explain(self) -> list[str]:
        assert self._transport is not None
        with self._gpu or contextlib.nullcontext():
            schedules = {f: self._program(f, (None, None)).schedule for f in self._wanted}
        return _explain.native(
            self._transform, self._stages, schedules, self._kernels, self._transport
        )


def _lies_in_rows(block: Array, dtype: Inexact) -> bool:
    """Whether kernels can use `block` without a copy: its rows must be contiguous."""
    if block.dtype != dtype or (isinstance(block, np.ndarray) and not block.flags.aligned):
        return False
    strides = block.strides
    return block.flags.c_contiguous or (
        strides[-1] == dtype.itemsize and all(s > 0 and s % dtype.itemsize == 0 for s in strides)
    )


def _strides(block: Array) -> Shape | None:
    return None if block.flags.c_contiguous else block.strides
