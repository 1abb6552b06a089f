"""Python's values on their way to Julia."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeGuard

from .. import _device, _runtime
from .._array import DistArray
from .._array.planes import Plane
from .._device import Array
from . import _comms, _pencils, _proxies
from ._bridge import Value
from ._containers import Container, Counterpart, FromJulia, counterparts_in, key_in_julia
from ._crossing import device_in_julia, gpu_of
from ._exports import Block, Exports
from ._memory import type_name
from ._session import bridge
from ._views import Views

if TYPE_CHECKING:
    from mpi4py.MPI import Comm, Intracomm

_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})


class Form(enum.Enum):
    """How NumPy arrays and Python functions cross."""

    WRAPPED = "as PythonCall's PyArray and Py"
    NATIVE = "as Array and Function"
    STAND_IN = "with the types of NATIVE, but no contents"


def cannot_cross(place: str, value: object, error: Exception) -> Exception:
    kind = ValueError if isinstance(error, ValueError) else TypeError
    what = repr(value) if isinstance(value, DistArray) else f"a {type(value).__name__}"
    return kind(f"{place}, {what}, cannot cross to Julia: {error}")


class Arguments:
    """The values of one call, by the name of their place, such as "argument 2".

    Making it only looks at them. `check` comes before the ranks agree, and `convert` after.
    """

    def __init__(
        self,
        callback: type[_proxies.Callback],
        values: Mapping[str, object],
        comms: Sequence[Intracomm] = (),
    ) -> None:
        self._callback = callback
        self._comm_class: type[Comm] = _runtime.mpi().Comm
        self.comms = list(comms)
        """The communicators on which results may lie."""
        self._found: list[tuple[str, object]] = []
        """The arrays, communicators and kept Julia values, with their places."""
        self._holds: dict[int, bool | None] = {}
        """By a container's id: whether it holds a DistArray or a communicator, once known."""
        self._loops: dict[int, tuple[str, object]] = {}
        """By id: the containers that contain themselves, with their places."""
        self._counterparts: dict[int, tuple[Container, Counterpart]] = {}
        """By id: the containers that Julia gets a counterpart of."""
        self.blocks = Exports()
        self._stand_ins: list[Array] = []
        """The NumPy arrays that `convert` has met in the form STAND_IN."""
        self.has_native_form = False
        """Whether `convert` has met a value that depends on the `Form`."""
        for place, value in values.items():
            self._search(value, place)
        self.arrays = [value for _, value in self._found if isinstance(value, DistArray)]
        self.views = Views({})

    def _search(self, value: object, place: str) -> bool:
        """Note what is in `value`. Say whether that makes a container around it be rebuilt."""
        if type(value) in _SCALARS:
            return False
        if isinstance(value, DistArray | self._comm_class):
            self._found.append((place, value))
            return True
        if isinstance(value, _proxies.Proxy) or _device.of(value):
            self._found.append((place, value))
        if not isinstance(value, tuple | list | dict):
            return False
        if id(value) in self._holds:
            if self._holds[id(value)] is None:
                self._loops[id(value)] = place, value
            return bool(self._holds[id(value)])
        self._holds[id(value)], start = None, len(self._found)
        found = [self._search(item, place + step) for step, item in _steps_into(value)]
        self._holds[id(value)] = any(found)
        # Any other container is passed by reference, so the plain arrays in it are not converted.
        if not (any(found) or isinstance(value, tuple | FromJulia)):
            self._found[start:] = [x for x in self._found[start:] if not _device.of(x[1])]
        return any(found)

    def communicator(self) -> Intracomm | None:
        """The first one that a value has, over which the call is collective."""
        own = []
        for _, value in self._found:
            if isinstance(value, DistArray):
                own.append(value.layout.comm)
            elif isinstance(value, _proxies.Proxy):
                own += filter(None, [_proxies.communicator_of(value)])
                self.comms += value._mpibridge_comms
            elif isinstance(value, self._comm_class) and value and not value.Is_inter():
                own.append(value)  # type: ignore[arg-type]
        self.comms = list({id(comm): comm for comm in (*own, *self.comms)}.values())
        return next(filter(None, own), None)

    def check(self, *, may_copy: bool = False) -> list[object]:
        """Refuse what cannot cross. Give what has to be the same on all ranks.

        Only a call `may_copy` an array that is not cut evenly, since it writes the copy back.
        """
        if may_copy:
            self.views = Views({at: x for at, x in self._found if _is_dense_or_plane(x)})
        for place, container in self._loops.values():
            if self._holds[id(container)]:
                raise cannot_cross(place, container, ValueError("it contains itself."))
        for place, value in self._found:
            try:
                if isinstance(value, DistArray):
                    self._prepare(value, place)
                elif isinstance(value, self._comm_class):
                    _runtime.communicator(value)  # type: ignore[arg-type]
                elif _device.is_array(value):
                    self._prepare_plain(value, place)
            except (TypeError, ValueError) as error:
                raise cannot_cross(place, value, error) from None
        self.blocks.find_overlaps()
        return [(u.layout, u.dtype, self.blocks.device_of(u)) for u in self.arrays]

    def _prepare(self, u: DistArray, place: str) -> None:
        crossing = self.views.copies.get(id(u), u)
        block, layout = crossing.local, crossing.layout
        if _device.of(block) is None:
            raise TypeError("a PencilArray is dense, and its blocks are sparse. Pass .local.")
        if not _pencils.follows_split_rule(layout._partition):
            raise ValueError(
                "PencilArrays cuts its arrays evenly, and Julia could not keep a copy up to date. "
                "Use .redistribute to bring the array onto a plain slab or pencil."
            )
        _check_dtype(block)
        _ = layout._group.comm  # It raises if the communicator has been freed.
        # One of our calls may have filled the layout in C order, which no plan of Julia's takes.
        dense = _pencils.has_julias_pencil(layout) and block.flags.c_contiguous
        block = block if layout._order is None else block.transpose(layout._order)
        device = device_in_julia(u.device, layout._group)
        self.blocks.add(u, Block(block, place, device, "dense" if dense else "strided"))

    def _prepare_plain(self, array: Array, place: str) -> None:
        block = _device.bare(array).T
        if _device.of(array) == "gpu":
            _check_dtype(array)
            device = device_in_julia("gpu", None)
            self.blocks.add(array, Block(block, place, device, "strided"))
        elif type_name(array.dtype):
            self.blocks.add(array, Block(block, place, "cpu", "wrapped"))

    def start_again(self, native: Iterable[object]) -> None:
        """Forget what `convert` has made. The `native` values are to cross in the form NATIVE.

        A NumPy array among them may then need a copy, which concerns all that share its memory.
        """
        self._stand_ins.clear()
        for value in native:
            self.convert(value, Form.STAND_IN)
        for array in self._stand_ins:
            self.blocks.make_dense(array)
        self._counterparts.clear()

    def convert(self, value: object, form: Form = Form.WRAPPED) -> object:
        """What juliacall is to get for `value`. Collective if a process grid is new to Julia."""
        if type(value) in _SCALARS:
            return value
        if isinstance(value, DistArray):
            return self._distributed(value)
        if isinstance(value, self._comm_class):
            return _comms.to_julia(value)
        if isinstance(value, FromJulia) and (counterparts := counterparts_in(value)):
            self._counterparts |= {
                id(container): (container, counterpart) for container, counterpart in counterparts
            }
            return counterparts[0][1].in_julia
        if isinstance(value, tuple):  # juliacall never passes one by reference.
            items = [self.convert(item, form) for item in value]
            return value._make(items) if hasattr(value, "_make") else tuple(items)
        if isinstance(value, list | dict) and (
            self._holds[id(value)] or isinstance(value, FromJulia)
        ):
            return self._container(value, form)
        if _device.is_array(value):
            return self._plain(value, form)
        if _proxies.is_python_function(value):
            self.has_native_form = True
            callback = self._callback(value, self.comms)
            return callback if form is Form.WRAPPED else bridge().PythonFunction(callback)
        return value

    def _container(self, container: list[object] | dict[object, object], form: Form) -> Value:
        if form is Form.WRAPPED and id(container) in self._counterparts:  # It is passed twice.
            return self._counterparts[id(container)][1].in_julia
        if isinstance(container, list):
            value = bridge().vector(*(self.convert(item, form) for item in container))
        else:
            pairs = ((key_in_julia(k), self.convert(item, form)) for k, item in container.items())
            value = bridge().dictionary(*itertools.chain.from_iterable(pairs))
        if form is not Form.STAND_IN:
            self._counterparts[id(container)] = container, Counterpart(container, value)
        return value

    def _distributed(self, u: DistArray) -> Value:
        export, copy = self.blocks[u], self.views.copies.get(id(u))
        pencil = _pencils.pencil_of((u if copy is None else copy).layout, gpu_of(export.array))
        block = export.in_julia
        block = block if copy is None else bridge().leased(block, self.views.lease)
        return bridge().distribute(pencil, block, 1 in u.shape and self._stretches(u))

    def _stretches(self, u: DistArray) -> bool:
        """Whether `u` is, like a coordinate, to be broadcast against a larger field."""
        if None in u.layout._partition.axes:
            return True
        if any(v.ndim == u.ndim and v.size > u.size for v in self.arrays):
            return True
        # A kept value may hold the field.
        is_line = u.ndim > 1 and u.size == max(u.shape)
        return is_line and any(isinstance(value, _proxies.Proxy) for _, value in self._found)

    def _plain(self, array: Array, form: Form) -> object:
        """A NumPy or CuPy array. In every form, its first index is axis 0."""
        name = type_name(array.dtype)
        if name is None:
            return array
        if array not in self.blocks:  # Its tuple was first met in a list that goes by reference.
            self._prepare_plain(array, "an array in a tuple")
        if self.blocks.device_of(array) == "gpu":
            return self.blocks[array].in_julia
        self.has_native_form = True
        if form is Form.STAND_IN:
            self._stand_ins.append(array)
            return bridge().array_like(name, array.ndim)
        export = self.blocks[array]
        if form is Form.NATIVE:
            return export.in_julia
        return export.array.T if export.is_copy else _device.bare(array)

    def write_back(self, from_julia: Callable[[object, str], object]) -> None:
        """Give Python's values what Julia has written into copies and counterparts of them."""
        self.blocks.write_back()
        for container, counterpart in self._counterparts.values():
            counterpart.update(container, from_julia)


def _is_dense_or_plane(value: object) -> TypeGuard[DistArray | Plane]:
    return (
        bool(_device.of(value.local)) if isinstance(value, DistArray) else isinstance(value, Plane)
    )


def _check_dtype(block: Array) -> None:
    if type_name(block.dtype) is None:
        raise TypeError(f"Julia has no type for the dtype {block.dtype}. Use .astype.")


def _steps_into(
    container: tuple[object, ...] | list[object] | dict[object, object],
) -> Iterable[tuple[str, object]]:
    """The items that may matter, each with the index that leads to it."""
    items = container.values() if isinstance(container, dict) else container
    if _SCALARS.issuperset(map(type, items)):  # A long list of numbers needs no loop of ours.
        return ()
    if isinstance(container, dict):
        return ((f"[{key!r}]", item) for key, item in container.items())
    if names := getattr(container, "_fields", None):
        return ((f".{name}", item) for name, item in zip(names, container, strict=True))
    return ((f"[{index}]", item) for index, item in enumerate(container))
