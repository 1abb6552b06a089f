"""Planes: the plain arrays that an index gives when it leaves no split axis.

A plane is a linked copy. Its class is a subclass of NumPy's or CuPy's array that passes every call
on to a plain view, after a check that it is not stale, and then reports a write to its link.
"""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NoReturn

import numpy as np

from .. import _device
from .._device import Array
from .._geometry import places
from .._geometry.boxes import Shape
from .._geometry.places import Place
from .._geometry.reshaping import has_no_gaps, is_view_in_numpy
from .links import STALE, Link

_ARITHMETIC = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift divmod"
_OTHER_READS = (
    "lt le eq ne gt ge neg pos abs invert contains getitem bool int float complex repr str format "
    "copy deepcopy reduce reduce_ex"
)
_READING_METHODS = [
    *(f"__{side}{name}__" for name in _ARITHMETIC.split() for side in ("", "r")),
    *(f"__{name}__" for name in _OTHER_READS.split()),
]
_WRITING_METHODS = [
    *("partition", "put", "set", "setfield", "sort"),
    *(f"__i{name}__" for name in _ARITHMETIC.split()),
]
_WRITING_FUNCTIONS = {np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask}
"""The functions that write into their first argument."""


class _StaleValue:
    """What NumPy finds in a stale plane when it reads the memory, as in ``a[...] = plane``."""

    def __repr__(self) -> str:
        return "stale"


def _refuse(*_: object) -> NoReturn:
    raise RuntimeError(STALE)


for _name in {*_READING_METHODS, "__index__"}:
    if not _name.startswith(("__re", "__str", "__format", "__getitem")):
        setattr(_StaleValue, _name, _refuse)


class Plane:
    """The part of a plane's class that NumPy's and CuPy's share."""

    _array_class: ClassVar[type[Any]]
    _link: Link | None = None
    """None for an instance that NumPy has made by itself, which is an ordinary array."""
    _values: Array
    _whole: Array
    """Plain arrays: this one's elements, and the whole copy that they are a view of."""

    def _mpibridge_plain(self, is_written_unseen: bool = False) -> Array:
        if self._link is None:
            return self._array_class.view(self, type=self._array_class)
        if self._link.is_stale:
            raise RuntimeError(STALE)
        if is_written_unseen and self._link.is_live:
            raise ValueError(
                "this array is a plane of a split axis, and this write would not reach its source. "
                "Write into a .copy() of it, and assign that on every rank."
            )
        return self._values.view()

    def _written(self) -> None:
        if self._link is not None:
            self._link.write_back(self._whole)

    def _go_stale(self) -> None:
        if _device.of(self) == "cpu":  # The one way to give an array other contents in place.
            contents = [_StaleValue()] * self._values.size
            state = 1, self._values.shape, np.dtype(object), False, contents
            self._array_class.__setstate__(self, state)

    def _place(self) -> Place | None:
        """Of this view within the whole copy."""
        view, whole, size = self._values, self._whole, self._whole.itemsize
        if view.dtype != whole.dtype or not view.size or not whole.ndim:
            return None
        offset = (_device.address(view) - _device.address(whole)) // size
        return places.of_memory(
            whole.shape, view.shape, offset, tuple(s // size for s in view.strides)
        )

    def _numpy_would_copy(self, function: object, shape: Shape) -> bool:
        """Whether NumPy's view, which may have gaps, cannot take the shape that ours has taken."""
        name, view = getattr(function, "__name__", ""), self._values
        if name not in ("ravel", "reshape") or self._link is None:
            return False
        outer, place = self._link.strides_in_numpy(view.itemsize), self._place()
        if not (outer and place):
            return False
        if name == "ravel":
            return not has_no_gaps(view.shape, place.strides(outer), view.itemsize)
        return not is_view_in_numpy(view.shape, place.strides(outer), shape)

    def __setitem__(self, key: object, value: object) -> None:
        if self._link is None or not self._link.is_stale:
            _passed_on(operator.setitem, (self, key, value), {}, True)
            return
        index = key if isinstance(key, tuple) else (key,)
        part = self._values[index if any(x is ... for x in index) else (*index, ...)]
        is_view = _device.xp_of(part).may_share_memory(part, self._whole)
        if not is_view or (place := plane(part, self._link, self._whole)._place()) is None:
            raise RuntimeError(STALE)
        self._link.assign_past(place, value)

    def fill(self, value: complex) -> None:
        self[...] = np.reshape(value, ()) if np.ndim(value) else value

    def __cupy_override_elementwise_kernel__(
        self, kernel: Callable[..., object], *args: object, **options: object
    ) -> object:
        return _passed_on(kernel, args, options, False)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **options: object
    ) -> object:
        return _passed_on(getattr(ufunc, method), inputs, options, method == "at")

    def __array_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object],
        options: Mapping[str, object],
    ) -> object:
        writes = function in _WRITING_FUNCTIONS
        writes |= function is np.nan_to_num and not options.get("copy", (*args, True)[1])
        return _passed_on(function, args, options, writes)

    @property
    def flat(self) -> object:
        """The flat iterator, which is read-only while linked, since its writes would go unseen."""
        plain = self._mpibridge_plain()
        if isinstance(plain, np.ndarray) and self._link and self._link.is_live:
            plain.flags.writeable = False
        return plain.flat


def plane(values: Any, link: Link, whole: Array) -> Any:
    """`values`, which are the `whole` copy or a view of it, as a plane."""
    linked = values.view(type=_class_for(_device.xp_of(values).ndarray))
    linked._link, linked._values, linked._whole = link, values, whole
    link.adopt(linked)
    return linked


def link_of_whole(value: Any) -> Link | None:
    """The link of a plane that is no view of another."""
    if (
        isinstance(value, Plane)
        and value._link
        and _device.same_elements(value._values, value._whole)
    ):
        return value._link
    return None


def _passed_on(
    function: Callable[..., object],
    args: Sequence[object],
    options: Mapping[str, object],
    writes_first: bool,
) -> object:
    """Call `function` with plain views for planes. Give planes for their views in its result."""
    planes: list[tuple[Plane, Array]] = []

    def plain(value: object) -> object:
        if isinstance(value, Plane):
            planes.append((value, value._mpibridge_plain()))
            return planes[-1][1]
        if isinstance(value, list | tuple | collections.deque):
            items = [plain(item) for item in value]
            if any(new is not old for new, old in zip(items, value, strict=True)):
                return tuple(items) if isinstance(value, tuple) else items
        return value

    def linked(result: Any) -> object:
        if type(result) in (list, tuple) and result and _device.of(result[0]):
            return type(result)(map(linked, result))
        for given, view in planes:
            if result is view:
                return given
        for given, view in planes:
            is_linked = given._link is not None and type(result) is type(view)
            if is_linked and given._link and _device.xp_of(view).may_share_memory(result, view):
                if given._numpy_would_copy(function, result.shape):
                    return result.copy()
                return plane(result, given._link, given._whole)
        return result

    out, first = options.get("out"), args[0] if args else next(iter(options.values()), None)
    targets = [*(out if type(out) is tuple else [out]), *[first] * writes_first]
    for target in targets:
        if isinstance(target, Plane) and target._link is not None:
            target._link.check_write()
    result = linked(function(*map(plain, args), **{name: plain(x) for name, x in options.items()}))
    # NumPy's functions return their `out`, which may have been given by its position.
    for target in [*targets, *(x for x in args[1:] if x is result)]:
        if isinstance(target, Plane):
            target._written()
    return result


@functools.cache
def _class_for(array_class: type[Any]) -> type[Plane]:
    def method(name: str, writes: bool) -> Callable[..., object]:
        function = getattr(array_class, name)
        return lambda *args, **options: _passed_on(function, args, options, writes)

    def attribute(name: str) -> property:
        def set_to(self: Plane, values: object) -> None:
            _passed_on(setattr, (self, name, values), {}, True)

        return property(lambda self: _passed_on(getattr, (self, name), {}, False), set_to)

    public = [name for name in dir(array_class) if not name.startswith("_")]
    methods = [name for name in public if callable(getattr(array_class, name, None))]
    members: dict[str, object] = {
        name: method(name, name in _WRITING_METHODS)
        for name in {*methods, *_READING_METHODS, *_WRITING_METHODS}
        - {"fill", "resize", "setflags"}
        if hasattr(array_class, name)
    }
    members |= {
        name: attribute(name) for name in ("T", "mT", "dtype", "real", "imag") if name in public
    }
    return type("Plane", (Plane, array_class), {**members, "_array_class": array_class})
