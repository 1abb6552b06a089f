"""The functions that get compiled: sweeps, and the driver that calls them."""

from __future__ import annotations

import numpy as np
from llvmlite import ir

from ..._kinds import AxisTransform, real_dtype
from . import lines
from .code import I64, Code, Record
from .columns import Columns, Staging
from .passes import Passes
from .records import JOB, TASK, Driver, Function, Sweep, Target
from .rows import Rows
from .segments import End
from .vectors import Vector


def text(function: Function, name: str, target: Target) -> str:
    """The LLVM module that defines `function`."""
    if isinstance(function, Driver):
        code = Code(name, 6, target, np.dtype(np.float64))
        _driver(code)
    else:
        code = Code(name, 4, target, real_dtype(function.dtype))
        (_along_rows if function.along_rows else _along_columns)(code, function)
    return code.finish()


def _driver(code: Code) -> None:
    """``driver(jobs, job_count, start, stop, buffers, scratch)`` runs the repeats in that range."""
    jobs, job_count, start, stop, buffers, scratch = code.arguments
    sweep = ir.PointerType(ir.FunctionType(ir.VoidType(), [I64] * 4))
    with code.loop(job_count) as i:
        job = Record(jobs, JOB, i)
        first, end = (
            (start - job["first"]).at_least(0),
            (stop - job["first"]).at_most(job["repeats"]),
        )
        with code.loop(end, first) as repeat, code.loop(job["task_count"]) as j:
            task = Record(job["tasks"], TASK, j)
            function = code.builder.inttoptr(task["function"].value, sweep)
            code.builder.call(function, [x.value for x in (task.address, repeat, buffers, scratch)])
    code.builder.fence("seq_cst")  # Stores past the cache are not ordered without one.


def _ends(code: Code, sweep: Sweep) -> tuple[Record, End, End, Vector | None]:
    """The arguments of ``sweep(task, repeat, buffers, scratch)``, and the factor to scale by."""
    address, repeat, buffers, _ = code.arguments
    task, transform = Record(address, TASK), AxisTransform(0, sweep.points, sweep.kind)
    reals = [
        1 + (dtype.kind == "c") for dtype in (sweep.dtype, transform.output_dtype(sweep.dtype))
    ]
    return (
        task,
        End(
            task,
            repeat,
            buffers,
            "source",
            transform.input_length,
            reals[0],
            "source" in sweep.prefetched,
        ),
        End(
            task,
            repeat,
            buffers,
            "sink",
            transform.output_length,
            reals[1],
            "sink" in sweep.prefetched,
        ),
        Vector.broadcast(task.place("scale"), double=True) if sweep.scales else None,
    )


def _prefetching(code: Code, *ends: Rows | Columns) -> Passes:
    def prefetch(share: float) -> None:
        for end in ends:
            end.prefetch(share)

    return Passes(code, prefetch)


def _along_rows(code: Code, sweep: Sweep) -> None:
    task, start, end, scale = _ends(code, sweep)
    source, sink = Rows(code, start), Rows(code, end, task["streams"] if sweep.streams else None)
    line, count = lines.spare_line(code, sweep), task["lines"]
    passes = _prefetching(code, source, sink)

    with code.loop((count + (code.lanes - 1)) // code.lanes) as bundle:
        source.aim(bundle * code.lanes, count)
        sink.aim(bundle * code.lanes, count)
        source.read(line)
        lines.transform(passes, sweep, line, line, line)
        sink.write(line, scale)


def _along_columns(code: Code, sweep: Sweep) -> None:
    task, start, end, scale = _ends(code, sweep)
    staging = Staging(code, max(start.length, end.length))
    source, sink = (Columns(code, e, staging, start.reals == end.reals) for e in (start, end))
    spare, count, lanes = lines.spare_line(code, sweep), task["lines"], code.lanes
    sink.scale, passes = scale, _prefetching(code, source, sink)

    # To stream, a short first bundle brings the others onto cache lines.
    is_aligned, head = sink.alignment()
    can_stream = task["streams"].differs(0) & is_aligned
    lead = can_stream.choose((lanes - head) % lanes, 0)
    with code.loop((count + lead + (lanes - 1)) // lanes) as bundle:
        first = (bundle * lanes - lead).at_least(0)
        width = ((bundle + 1) * lanes - lead).at_most(count) - first
        source.aim(first, width)
        sink.aim(first, width, can_stream)
        source.stage()
        ways = code.branches(can_stream & width.equals(lanes)) if sweep.streams else [False]
        for sink.streams in ways:
            lines.transform(passes, sweep, source, sink, spare)
        sink.unstage()
