"""A vector or tensor field, by an engine that takes one component at a time."""

from __future__ import annotations

import numpy as np

from ... import _device
from ..._array import DistArray
from .. import _transform
from .._transform import Transform


class ComponentwiseEngine:
    """`transform` is that of the whole field. The `inner` engine is prepared and connected."""

    def __init__(self, transform: Transform, inner: _transform.Transformer) -> None:
        self._transform, self._inner = transform, inner

    def prepare(self, forward: bool) -> None:
        pass

    def connect(self) -> None:
        pass

    def explain(self) -> list[str]:
        return ["The components are transformed one after another."]

    def run(self, forward: bool, u: DistArray, out: DistArray | None) -> DistArray:
        layout, dtype = self._transform.result(forward)
        with _device.current(u.local):
            if out is None:
                out = DistArray._wrap(u.xp.empty(layout.local_shape, dtype), layout)
            source, target = u.local, out.local
            if _device.overlap(source, target):
                source = source.copy()
            stack = self._transform.stack
            given, wanted = u.layout, layout
            for _ in stack:
                given, wanted = given._of_component, wanted._of_component
            for index in np.ndindex(stack):
                parts = (
                    DistArray._wrap(source[index], given),
                    DistArray._wrap(target[index], wanted),
                )
                self._inner.run(forward, *parts)
        return out
