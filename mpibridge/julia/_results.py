"""Julia's values on their way to Python."""

from __future__ import annotations

import keyword
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from .. import _device, _runtime
from .._array import DistArray
from . import _comms, _containers, _memory, _pencils, _proxies
from ._bridge import PencilArrayInfo, Value
from ._session import bridge

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class Results:
    """Converts what juliacall gives. Its arrays lie on one of `comms`, or else on the world.

    With the `device` "gpu", blocks that Julia has on the host are copied there. A value that has no
    counterpart in Python becomes a `proxy`.
    """

    def __init__(
        self, proxy: type[_proxies.Proxy], comms: Sequence[Intracomm], device: str = "cpu"
    ) -> None:
        self._proxy, self._comms, self._device = proxy, tuple(comms), device

    def convert(self, value: object, place: str) -> object:
        if type(value) is tuple:
            return tuple(self.convert(item, f"{place}[{i}]") for i, item in enumerate(value))
        if isinstance(value, _proxies.Callback):
            return value.__wrapped__
        juliacall = sys.modules["juliacall"]
        if not isinstance(value, juliacall.AnyValue):
            return value
        kind, details = bridge().describe(value)
        comms = (*self._comms, _runtime.mpi().COMM_WORLD)
        if kind == "distributed":
            return self._distributed(PencilArrayInfo(*details), comms, place)
        if kind == "communicator":
            return _comms.from_julia(value, details, comms)
        if kind == "list":
            items = self._items(value, lambda index: f"{place}[{index}]")
            return self._with_counterpart(_containers.List(items), value)
        if kind == "dict":
            keys = [_containers.key_in_python(key) for key in details]
            items = self._items(value, lambda index: f"{place}[{keys[index]!r}]")
            return self._with_counterpart(_containers.Dict(zip(keys, items, strict=True)), value)
        if kind == "named tuple" and all(map(_is_field_name, details)):
            items = self._items(value, lambda index: f"{place}.{details[index]}")
            return self._with_counterpart(_containers.named_tuple(details)(*items), value)
        if isinstance(value, juliacall.ArrayValue) and hasattr(value, "__array_interface__"):
            return np.asarray(value)
        return self._proxy.around(value, self._comms)

    def _with_counterpart(self, container: _containers.Container, value: Value) -> object:
        # Arrays that have been copied to the GPU are no longer those in Julia's container.
        if isinstance(container, _containers.FromJulia) and self._device == "cpu":
            container._counterpart = _containers.Counterpart(container, value)
        return container

    def _items(self, container: Value, place_of: Callable[[int], str]) -> list[object]:
        items = bridge().items(container)
        return [self.convert(item, place_of(index)) for index, item in enumerate(items)]

    def _distributed(
        self, array: PencilArrayInfo, comms: Sequence[Intracomm], place: str
    ) -> DistArray:
        try:
            block, layout = _memory.borrow(array), _pencils.layout_of(array, comms)
        except (TypeError, ValueError) as error:
            what = f"{place}, a PencilArray of size {array.shape}"
            raise type(error)(f"{what}, cannot cross to Python: {error}") from None
        if self._device == "gpu":
            block = _device.put(block, "gpu")
        return DistArray._wrap(block, layout)


def _is_field_name(name: str) -> bool:
    return name.isidentifier() and not name.startswith("_") and not keyword.iskeyword(name)
