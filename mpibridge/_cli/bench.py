"""Time the transform of a shape on each engine, device, layout and transport; say which to use."""

from __future__ import annotations

import argparse
import contextlib
import gc
import math
import os
from collections.abc import Iterator
from statistics import median
from typing import Any, NamedTuple, get_args

import numpy as np

from .. import _runtime, _transport, fft, julia
from .._array import DistArray, coordinates, ones
from .._array.layout import Layout, pencil, slab
from .._base import settings
from .._base.choices import Device, EngineName
from .._base.cores import cores_per_rank
from .._geometry.boxes import Shape
from .._launcher import launch
from .timing import finished, medians

TURNS = 5
"""Of two equally fast candidates, `report` then finds one to be ahead in under 5 runs of 100."""

WRONG = "WRONG RESULT"
_ENGINES, _DEVICES = get_args(EngineName), get_args(Device)


class Candidate(NamedTuple):
    engine: EngineName
    device: Device
    axis: int = 0
    grid: Shape | None = None
    """With a grid it is a pencil; without, a slab on `axis`."""
    transport: str | None = None
    """None leaves ``MPIBRIDGE_TRANSPORT`` as it is."""

    def __str__(self) -> str:
        split = f"pencil {self.grid}" if self.grid else f"slab on axis {self.axis}"
        return f"{self.engine}, {self.device}, {split}" + f", {self.transport}" * bool(
            self.transport
        )

    def layout(self, shape: Shape) -> Layout:
        if self.grid and len(shape) == 1:
            raise ValueError("a pencil splits two axes, and the shape has one.")
        return pencil(shape, grid=self.grid) if self.grid else slab(shape, self.axis)

    def code(self, shape: Shape, dtype: np.dtype[Any]) -> list[str]:
        call = f"pencil({shape}, grid={self.grid})" if self.grid else f"slab({shape}, {self.axis})"
        choices = f'device="{self.device}", engine="{self.engine}"'
        return [f"layout = mb.{call}", f'plan = mb.fft.Plan(layout, "{dtype}", {choices})']


Outcomes = dict[Candidate, list[float] | str]
"""The seconds of each turn, or why there are none."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shape", type=int, nargs="+", metavar="N")
    parser.add_argument(
        "-n", "--ranks", type=int, help="ranks to start (default: use the job that this is in)"
    )
    parser.add_argument(
        "--dtype",
        type=np.dtype,
        default="float64",
        choices=("float32", "float64", "complex64", "complex128"),
        help="of the array to transform (float64)",
    )
    parser.add_argument("--engine", choices=_ENGINES, help="try this engine only")
    parser.add_argument("--device", choices=_DEVICES, help="try this device only")
    parser.add_argument("--repeats", type=int, default=5, help="pairs to time in each turn (5)")


def run(arguments: argparse.Namespace) -> int:
    shape, repeats, ranks = tuple(arguments.shape), arguments.repeats, arguments.ranks
    if min(*shape, repeats) < 1:
        raise ValueError(f"the lengths {shape} and the {repeats} repeats must all be positive.")
    if ranks is None:
        return _bench(arguments)
    if ranks < 1 or _runtime.communicator(None).size > 1:
        raise ValueError("--ranks takes a positive number, and only without a launcher.")
    return launch(_bench, ranks, arguments)[0]


def _bench(arguments: argparse.Namespace) -> int:
    """Run on this job's ranks, and give the exit status. Collective."""
    shape, dtype = tuple(arguments.shape), arguments.dtype
    group = _runtime.group_of(_runtime.communicator(None))
    ranks = f"{group.size} rank{'s' * (group.size > 1)}"
    _runtime.print(f"A forward and an inverse transform of {dtype} {shape} on {ranks}")
    if min(group.allgather(cores_per_rank())) < 1:
        _runtime.print("warning: ranks outnumber cores, so these times say little of a real job.")
    outcomes: Outcomes = {c: [] for c in _candidates(arguments, group.size)}
    for turn in range(TURNS):
        _runtime.print(f"Turn {turn + 1} of {TURNS} ...")
        for candidate, times in outcomes.items():
            if isinstance(times, list):
                # Each turn plans anew, because a large shape leaves no room for a second plan.
                with _transport_set_to(candidate.transport):
                    result = _turn(candidate, shape, dtype, arguments.repeats)
                outcomes[candidate] = result if isinstance(result, str) else [*times, result]
                gc.collect()
                if candidate.engine == "julia" and isinstance(result, float):
                    julia.call("GC.gc")
    _runtime.print("", *report(outcomes, shape, dtype), sep="\n")
    reasons = [outcome for outcome in outcomes.values() if isinstance(outcome, str)]
    return int(len(reasons) == len(outcomes) or any(r.startswith(WRONG) for r in reasons))


def _candidates(arguments: argparse.Namespace, ranks: int) -> Iterator[Candidate]:
    axes = sorted({0, arguments.shape.index(max(arguments.shape))})
    grids = [(ranks // n, n) for n in range(1, ranks + 1) if ranks % n == 0]
    block = math.prod(arguments.shape) * arguments.dtype.itemsize / ranks
    can_share = ranks > 1 and block >= _transport.SHARED_FROM and settings.transport() == "auto"
    for engine in [arguments.engine] if arguments.engine else _ENGINES:
        for device in [arguments.device] if arguments.device else _DEVICES:
            for transport in ("shared", "mpi") if can_share and engine == "native" else (None,):
                yield from (Candidate(engine, device, axis, None, transport) for axis in axes)
                yield from (Candidate(engine, device, 0, grid, transport) for grid in grids)


@contextlib.contextmanager
def _transport_set_to(transport: str | None) -> Iterator[None]:
    before = settings.transport()
    os.environ["MPIBRIDGE_TRANSPORT"] = transport or before
    try:
        yield
    finally:
        os.environ["MPIBRIDGE_TRANSPORT"] = before


def _turn(candidate: Candidate, shape: Shape, dtype: np.dtype[Any], repeats: int) -> float | str:
    """The seconds of one checked pair of transforms, or why there are none. Collective."""
    device = candidate.device
    try:  # Only these calls fail on every rank or on none.
        u = ones(candidate.layout(shape), dtype, device=device)
        plan = fft.Plan(u.layout, dtype, device=device, engine=candidate.engine)
        uh = ones(plan.spectral_layout, plan.spectral_dtype, device=device)
    except Exception as error:  # CuPy has no common class for all that can be missing.
        return f"out of memory: {error}" if isinstance(error, MemoryError) else str(error)
    for what, error_of in (("forward transform", _forward_error), ("round trip", _round_error)):
        if not (size := error_of(plan, u, uh)) < 100 * np.finfo(dtype).eps:
            return f"{WRONG}: the {what} has a relative error of {size:.1e}."
    _fill(u)
    pair = (lambda: finished(u), lambda: finished(plan.inverse(plan.forward(u, out=uh), out=u)))
    return medians({"pair": pair}, u.layout.comm, repeats)["pair"]


def _forward_error(plan: fft.Plan, u: DistArray, uh: DistArray) -> float:
    """A single 1 has a plane wave for its spectrum, so each rank can check every mode it holds."""
    point = tuple((axis + 1) % n for axis, n in enumerate(u.shape))
    u[...] = 0
    u[point] = 1
    plan.forward(u, out=uh)
    for k, j, n in zip(coordinates(uh.layout, device=u.device), point, u.shape, strict=True):
        uh *= np.exp(2j * math.pi * j / n * k)
    return _distance_from_one(uh)


def _round_error(plan: fft.Plan, u: DistArray, uh: DistArray) -> float:
    factors = _fill(u)
    plan.forward(u, out=uh)
    u[...] = 0
    plan.inverse(uh, out=u)
    for factor in factors:
        u /= factor
    return _distance_from_one(u)


def _fill(u: DistArray) -> list[Any]:
    """Make `u` a product of one rough factor per axis, which needs no copy to compare it with."""
    factors = [1 + np.cos(i * i) / 4 for i in coordinates(u.layout, device=u.device)]
    u[...] = 1
    for factor in factors:
        u *= factor
    return factors


def _distance_from_one(u: Any) -> float:
    u -= 1
    return math.sqrt(np.vdot(u, u).real / u.size)


def report(outcomes: Outcomes, shape: Shape, dtype: np.dtype[Any]) -> Iterator[str]:
    """The lines of the table, and of the advice."""
    timed = {c: times for c, times in outcomes.items() if isinstance(times, list)}
    order = sorted(timed, key=lambda candidate: median(timed[candidate]))
    width = max(len(str(candidate)) for candidate in outcomes)
    yield f"{'engine, device, layout':{width}}{'median':>13}  range of the turns"
    for candidate in order:
        ms = [seconds * 1e3 for seconds in timed[candidate]]
        yield f"{candidate!s:{width}}{median(ms):10.3f} ms  {min(ms):.3f} to {max(ms):.3f}"
    reasons: dict[str, int] = {}
    for candidate, reason in outcomes.items():
        if isinstance(reason, str):
            note = reasons.setdefault(reason, len(reasons) + 1)
            yield f"{candidate!s:{width}}{'not timed':>13}  [{note}]"
    yield from (f"[{note}] {reason}" for reason, note in reasons.items())
    if not order:
        yield "\nNothing could be timed."
        return
    best, *others = order
    yield f"\nUse {best}:\n"
    yield from (f"    {line}" for line in best.code(shape, dtype))
    yield "\nOr, for a script that names no device and no engine:\n"
    yield f"    export MPIBRIDGE_DEVICE={best.device} MPIBRIDGE_FFT_ENGINE={best.engine}"
    if best.transport == "mpi":
        yield "\nIn either case:\n\n    export MPIBRIDGE_TRANSPORT=mpi"
    usual = sorted(timed[best])[-2:][0]  # One disturbed turn should not hide a clear lead.
    if close := [str(c) for c in others if min(timed[c]) <= usual]:
        yield f"\nIts lead is within noise, so these may do as well: {'; '.join(close)}."
    elif others:
        ratio = median(timed[others[0]]) / median(timed[best])
        yield f"\nThe next takes {ratio:.2f} times as long."
