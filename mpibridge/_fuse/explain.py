"""What a call of a fused function would do, as text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from .._array import AnyArray
from .._geometry.boxes import Shape
from .drafting import Value
from .fetching import Message
from .graph import Memory
from .program import PlannedLoop, Program, obstacle, program_of
from .scheduling import Kernel
from .tape import Tape, root_of


class Explained(BaseException):
    """Ends the function where its arrays would first be touched. It holds the text."""


def instead_of_running(
    names: Mapping[int, str], tape: Tape, results: Sequence[Value], reason: str
) -> list[AnyArray]:
    """`names` are those of the arguments, by the id of the array that owns their memory."""
    program = program_of(tape, results)
    inputs = [names.get(id(root_of(array)), "another array") for array in tape.arrays]
    lines = list(_Text(program, inputs).lines()) or ["No loop runs."]
    if reason:
        lines.append(
            f"Then {reason}, so the function goes on with real arrays for those that it still "
            "uses. The rest is planned when a call gets there."
        )
    raise Explained("\n".join(lines))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _shape(shape: Shape) -> str:
    return " x ".join(map(str, shape)) or "1"


class _Text:
    def __init__(self, program: Program, inputs: Sequence[str]) -> None:
        self._program, self._inputs = program, inputs
        self._names = {x: f"result {n}" for n, x in enumerate(program.results, 1)}
        self._names |= {x: f"intermediate {n}" for n, x in enumerate(program.intermediates, 1)}

    def lines(self) -> Iterator[str]:
        for number, loop in enumerate(self._program.loops, 1):
            yield f"Loop {number}, on the {'CPU' if loop.loop.gpu is None else 'GPU'}:"
            yield from (f"  {line}" for line in self._loop(loop))
        for memory in self._program.intermediates:
            what = f"{memory.dtype} of {_shape(memory.shape)}"
            yield f"Stored {self._names[memory]}, {what}, since {memory.reason}."

    def _name(self, memory: Memory) -> str:
        return self._names.get(memory, "") if memory.slot is None else self._inputs[memory.slot]

    def _listed(self, memories: Sequence[Memory]) -> str:
        return ", ".join(dict.fromkeys(filter(None, map(self._name, memories)))) or "numbers"

    def _loop(self, planned: PlannedLoop) -> Iterator[str]:
        for kernel in planned.loop.kernels:
            reason = obstacle(kernel, planned.loop)
            how = f"Step by step, since {reason}." if reason else "Compiled."
            yield f"{self._kernel(kernel)} {how}"
        for way, messages in [("to", planned.fetches.sends), ("from", planned.fetches.receives)]:
            for peer, message in messages.items():
                yield f"A message {way} rank {peer}: {self._message(message)}."
        if buffers := planned.order.buffers:
            size = sum(buffer.nbytes for buffer in buffers)
            are_whole = planned.loop.gpu is not None
            kind = "stored intermediate" if are_whole else "buffer"
            taken = _counted(len(buffers), kind)
            yield f"Updates in place and reductions take {taken}, of {size:,} bytes together."

    def _kernel(self, kernel: Kernel) -> str:
        assigned = [x.memory for x in kernel.outputs if not x.reduction]
        made = [self._listed(assigned)] * bool(assigned)
        made += [f"the {x.reduction}" for x in kernel.outputs if x.reduction]
        read = self._listed([load.memory for load in kernel.loads])
        return (
            f"Computes {', '.join(made)} from {read}, at {_shape(kernel.shape)} points, by "
            f"{_counted(len(kernel.loads), 'load')} and "
            f"{_counted(len(kernel.formula.steps), 'operation')}."
        )

    def _message(self, message: Message) -> str:
        parts = (
            f"{_shape(buffer.shape)} of {self._name(part.memory)}"
            for part, buffer in zip(*message, strict=True)
        )
        return f"{', '.join(parts)}, in {message.span[1] - message.span[0]:,} bytes"
