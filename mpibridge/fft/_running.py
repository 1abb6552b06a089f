"""Running a plan: checking the arguments, and finding the engine for their components."""

from __future__ import annotations

import functools
from typing import NamedTuple, TypeGuard

import numpy as np

from .. import _device
from .._array import DistArray, check_array, check_out
from .._array.aligning import recut
from .._array.layout import Layout
from .._array.links import after_write, before_write
from .._array.outputs import computed_into
from .._base.choices import Device
from .._geometry.boxes import Shape
from .._runtime import Collective, fingerprint
from ._engines import choosing
from ._kinds import Inexact
from ._planner.bands import Bands
from ._transform import Transform, Transformer

CACHED_STACKS = 4
"""For so many shapes of stacked fields a plan keeps its schedules and work spaces."""


class _Ends(NamedTuple):
    """The layout and the dtype of a field, and those of its spectrum."""

    physical: tuple[Layout, Inexact]
    spectral: tuple[Layout, Inexact]
    device: Device

    @classmethod
    def of(cls, transform: Transform) -> _Ends:
        return cls(transform.result(False), transform.result(True), transform.device)

    def check(self, forward: bool, u: DistArray, out: DistArray | None) -> None:
        physical, spectral, device = self
        check_array(u, "u" if forward else "uh", *(physical if forward else spectral), device)
        if out is not None:
            check_out(out, *(spectral if forward else physical), device)


def _is_exactly(u: object, layout: Layout, dtype: Inexact) -> TypeGuard[DistArray]:
    """Whether `u` is on the CPU, and needs no further check or move."""
    if type(u) is not DistArray or u._layout is not layout:
        return False
    return type(u._local) is np.ndarray and u._local.dtype == dtype


def _prepared(engine: Transformer) -> Transformer:
    engine.prepare(forward=True)
    engine.prepare(forward=False)
    return engine


class Runner:
    """Making one does not communicate. Its `engine` must be connected before it runs."""

    def __init__(self, name: str, transform: Transform, bands: Bands | None, notes: object) -> None:
        self._transform, self._bands, self._notes = transform, bands, notes
        self._group, self._ndim = transform.physical._group, len(transform.physical.shape)
        self.on_its_gpu = _device.here(transform.device)
        self.engine = _prepared(choosing.make(name, transform, bands))
        self._fingerprints = fingerprint(notes, False), fingerprint(notes, True)
        self._single = self.engine, _Ends.of(transform)
        self._stacked: dict[Shape, tuple[Transformer, _Ends]] = {}

    def stack_of(self, u: object) -> Shape:
        """The lengths of the axes that `u` has in front of the plan's."""
        return u._layout._partition.shape[: -self._ndim] if isinstance(u, DistArray) else ()

    def run(self, forward: bool, u: DistArray, out: DistArray | None) -> DistArray:
        stack = self.stack_of(u)
        known = self._stacked.get(stack) if stack else self._single
        name = "a plan's forward" if forward else "a plan's inverse"
        with Collective(name, self._group, hot=known is not None) as call:
            if call.compares:
                _Ends.of(self._transform.stacked(stack)).check(forward, u, out)
                call.notes.update({"the plan": self._notes, "the shape of the components": stack})
                call.agree(u=u._origin)
            engine, ends = known or self._add(stack)
            start, end = ends[:2] if forward else ends[1::-1]
            step = self._fingerprints[forward] + sum(stack)
            # A time loop's call takes a short way, since Python is most of a small transform.
            if ends.device == "cpu" and _is_exactly(u, *start) and _is_exactly(out, *end):
                before_write(out)
                self._group.digest.add(step)
                engine.run(forward, u, out)
                after_write(out)
                return out
            ends.check(forward, u, out)
            self._group.digest.add(step)
            compute = functools.partial(engine.run, forward, recut(u, start[0]))
            result: DistArray = computed_into(out, end[0], compute)
            return result

    def _add(self, stack: Shape) -> tuple[Transformer, _Ends]:
        """Collective. All ranks have made the same calls, so they keep the same engines."""
        if len(self._stacked) == CACHED_STACKS:
            del self._stacked[next(iter(self._stacked))]
        with self.on_its_gpu():
            with self._group.agreeing("planning the transform of a stacked field"):
                made = choosing.stacked(self.engine, self._transform, self._bands, stack)
                engine = _prepared(made)
            engine.connect()
        self._stacked[stack] = engine, _Ends.of(self._transform.stacked(stack))
        return self._stacked[stack]

    def explain(self) -> list[str]:
        lines = self.engine.explain()
        for stack, (engine, _) in self._stacked.items():
            lines.append(f"For fields with components of shape {stack}:")
            lines += ["  " + line for line in engine.explain()]
        return lines
