"""The symbols that stand for arrays while a function is traced."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from .. import _device
from .._array import DistArray
from .._array.base import refuse
from .._array.dispatch import misfit
from .._geometry.boxes import Shape
from . import drafting
from .drafting import CannotCompile
from .formula import DType, Primitive
from .handles import Handle, cannot, current_trace, holder, values_of
from .trace import Trace

FUNCTIONS: dict[Callable[..., object], Callable[..., object]] = {}
"""What stands in for each of NumPy's functions that is no ufunc."""

_METHODS = ("all", "any", "clip", "max", "mean", "min", "round", "sum")
"""The methods that are NumPy's functions of the same name."""

_ASSIGN = "Assign to an argument, or to an array from numpy.zeros_like."


def recorded(operation: Callable[..., object], operands: Sequence[object], *options: object) -> Any:
    """The symbol for a function of `drafting`, which takes values and then options."""
    trace, values = values_of(operands)
    return Symbol._new(trace, trace.tape.record(operation, *values, *options))


def by_itself(name: str, function: Callable[..., object], *args: Any, **options: Any) -> Any:
    """Make a call that cannot be compiled on real arrays, and give symbols for its results."""
    trace, given = current_trace(), dict[int, object]()
    trace.catch_up(f"{name} is not compiled")
    args, options = _real(args, given), {key: _real(x, given) for key, x in options.items()}
    return _traced(function(*args, **options), given, trace)


def like(sequence: Any, items: list[object]) -> object:
    """A list, tuple or named tuple of the same type as `sequence`."""
    return getattr(sequence, "_make", type(sequence))(items)


def _real(value: Any, given: dict[int, object]) -> Any:
    """`value` without symbols. `given` gets what each of its arrays was given as, by its id."""
    if isinstance(value, tuple | list):
        return like(value, [_real(item, given) for item in value])
    if type(value) is slice:
        return slice(*_real((value.start, value.stop, value.step), given))
    array = value._real() if isinstance(value, Symbol) else value
    given[id(array)] = value
    return array


def _traced(result: Any, given: Mapping[int, object], trace: Trace) -> Any:
    if isinstance(result, tuple | list):
        return like(result, [_traced(x, given, trace) for x in result])
    if not (isinstance(result, DistArray | np.generic) or _device.is_array(result)):
        return result
    if id(result) in given:
        return given[id(result)]
    is_view = _device.is_array(result) and result.base is not None
    return Symbol._of(result, trace, may_change=is_view and trace.may_change_plain)


def _operator(ufunc: np.ufunc, is_reflected: bool = False) -> Callable[[Symbol, Any], Any]:
    """As the mixin's method, but without the detour through NumPy."""

    def method(self: Symbol, other: Any) -> Any:
        trace = self._trace
        if type(other) is Symbol and other._tape is self._tape is trace.tape and holder() is trace:
            x, y = (other._value, self._value) if is_reflected else (self._value, other._value)
        else:
            trace, (x, y) = values_of((other, self) if is_reflected else (self, other))
        try:
            return self._new(trace, trace.tape.record(drafting.call, ufunc, None, x, y))
        except CannotCompile:
            return ufunc(other, self) if is_reflected else ufunc(self, other)

    return method


class Symbol(Handle, NDArrayOperatorsMixin):
    """An array whose values are not there yet. Operations on it are recorded."""

    __slots__ = ()

    xp = np
    _is_traced = True

    __add__, __radd__ = _operator(np.add), _operator(np.add, True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, True)

    @property
    def dtype(self) -> DType:
        self._check_alive()
        return self._value.dtype

    @property
    def shape(self) -> Shape:
        self._check_alive()
        if self._value.mask:
            self._trace.catch_up("the number of the elements that a mask chooses is needed")
        return self._value.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def device(self) -> str:
        return "cpu" if self._value.home.gpu is None else "gpu"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<a traced array of dtype {self._value.dtype}>"

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        outs, dtype = options.get("out", ()), options.get("dtype")
        if len(outs) == 1 and isinstance(outs[0], Symbol) and outs[0]._value.is_scalar:
            outs = options["out"] = ()  # A number is not changed in place.
        try:
            if method != "__call__" or ufunc.signature or options.keys() - {"out", "dtype"}:
                raise CannotCompile
            trace, values = values_of(inputs, is_power=ufunc is np.power)
            kind = None if dtype is None else np.dtype(dtype)
            made = trace.tape.record(drafting.call, ufunc, kind, *values)
            results = [self._new(trace, x) for x in (made if ufunc.nout > 1 else [made])]
            for number, out in enumerate(outs):
                if out is not None:
                    self._standing_for(out)._assign(results[number], is_out=True)
                    results[number] = out
            return tuple(results) if ufunc.nout > 1 else results[0]
        except CannotCompile:
            name = f"numpy.{ufunc.__name__}" + f".{method}" * (method != "__call__")
            options = {key: x for key, x in options.items() if key != "out" or outs}
            return by_itself(name, getattr(ufunc, method), *inputs, **options)

    def __array_function__(
        self,
        function: Callable[..., object],
        types: Collection[type],
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        try:
            ours = FUNCTIONS.get(function)
            if ours is None or misfit(ours, len(args), tuple(kwargs)):
                raise CannotCompile
            return ours(*args, **kwargs)
        except CannotCompile:
            return by_itself(
                f"{function.__module__}.{function.__name__}", function, *args, **kwargs
            )

    def _part(self, which: Primitive) -> Any:
        try:
            return self._view(drafting.part, which)
        except CannotCompile:
            return by_itself(f".{which}", getattr, self, which.value)

    @property
    def real(self) -> Any:
        return self._part(Primitive.REAL) if self.dtype.kind == "c" else self

    @real.setter
    def real(self, values: object) -> None:
        self.real[...] = values

    @property
    def imag(self) -> Any:
        return self._part(Primitive.IMAG) if self.dtype.kind == "c" else np.zeros_like(self)

    @imag.setter
    def imag(self, values: object) -> None:
        if self.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        self.imag[...] = values

    def conj(self) -> Any:
        return np.conjugate(self) if self.dtype.kind == "c" else self

    conjugate = conj

    def copy(self, order: str = "C") -> Symbol:
        return recorded(drafting.converted, [self], self.dtype)

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Symbol:
        return self.copy()

    def astype(self, dtype: DTypeLike, *, casting: Any = "unsafe", copy: bool = True) -> Symbol:
        dtype = np.empty(0, self.dtype).astype(dtype, casting=casting).dtype  # NumPy may object.
        if dtype == self.dtype and not copy:
            return self
        return recorded(drafting.converted, [self], dtype)

    def fill(self, value: object) -> None:
        self[...] = value

    def _indexed(self, index: object) -> tuple[Symbol, object | None]:
        """The view that an index gives, and the mask that it ends with, if it does."""
        if type(index) is int:
            return self._view(drafting.indexed, (index,)), None
        entries = index if type(index) is tuple else (index,)
        key = tuple(
            [(x.start, x.stop, x.step) if type(x) is slice else _other_entry(x) for x in entries]
        )
        try:
            hash(key)
        except TypeError:  # An end of a slice is an array.
            raise CannotCompile from None
        if _ARRAY not in key:
            return self._view(drafting.indexed, key), None
        # With both integers and slices before a mask, NumPy may put the mask's axis first.
        kinds = {type(entry) for entry in key[:-1]}
        if _ARRAY in key[:-1] or len(kinds) > 1 or None in key or not hasattr(entries[-1], "ndim"):
            raise CannotCompile
        if ... not in key and len(key) - 1 + entries[-1].ndim != self.ndim:
            raise CannotCompile
        return self._view(drafting.indexed, key[:-1]), entries[-1]

    def __getitem__(self, index: object) -> Any:
        try:
            view, mask = self._indexed(index)
            if mask is not None:
                return recorded(drafting.masked, [view, mask])
            if view._value.shape or _has_ellipsis(index):
                return view
            return recorded(drafting.element, [view])
        except CannotCompile:
            return by_itself("an index with arrays", operator.getitem, self, index)

    def __setitem__(self, index: object, value: object) -> None:
        try:
            view, mask = self._indexed(index)
            if type(value) in (int, float, complex):  # NumPy's errors depend on its value.
                value = np.array(value, self.dtype)[()]
            chosen = None if mask is None else recorded(drafting.masked, [view, mask])
            view._assign(value, chosen=chosen)
        except CannotCompile:
            by_itself("an assignment with index arrays", operator.setitem, self, index, value)

    def __iter__(self) -> Iterator[Any]:
        length, layout = len(self), self._value.home.layout
        if layout and 0 in layout._partition.split:
            refuse("iterated over along a split axis")
        return map(self.__getitem__, range(length))

    def __bool__(self) -> NoReturn:
        raise cannot("a branch on an array's values (if, while, and, or, not)", "Use numpy.where.")

    def _refuse_number(self, *_: object) -> NoReturn:
        advice = "Use NumPy's functions in place of math's, and return what you want to print."
        raise cannot("an array as one number", advice)

    __float__ = __int__ = __complex__ = __index__ = __round__ = __format__ = _refuse_number

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        self._check_alive()
        raise cannot("a conversion to a NumPy array, or a write into one that it made", _ASSIGN)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not (hasattr(np.ndarray, name) or hasattr(DistArray, name)):
            raise AttributeError(f"a traced array has no attribute {name!r}")
        self._check_alive()
        if name == "layout" and self._value.home.layout and not self._value.mask:
            return self._value.home.layout
        if name in _METHODS:
            return lambda *args, **options: getattr(np, name)(self, *args, **options)
        if name in ("item", "tolist", "gather", "local", "padded", "flat"):
            raise cannot(f".{name}, which would give it the array's values")
        if not callable(getattr(np.ndarray, name, None) or getattr(DistArray, name)):
            return by_itself(f".{name}", getattr, self, name)

        def method(array: object, *args: object, **options: object) -> object:
            return getattr(array, name)(*args, **options)

        return lambda *args, **options: by_itself(f".{name}", method, self, *args, **options)


_ARRAY = object()


def _other_entry(entry: object) -> object:
    """An entry of an index that is no slice, or `_ARRAY` if it is not basic."""
    if entry is None or entry is ... or type(entry) is int:
        return entry
    return int(entry) if isinstance(entry, np.integer) else _ARRAY


def _has_ellipsis(index: object) -> bool:
    return any(entry is ... for entry in (index if isinstance(index, tuple) else [index]))
