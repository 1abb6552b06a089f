"""The symbols that stand for arrays while a function is traced."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from .. import _device
from .._array import DistArray, held
from .._array.dispatch import misfit
from .._device import Array
from .._geometry.boxes import Shape
from . import graph, promotion, trace
from .graph import DType, Input, Node, Primitive
from .promotion import Operand

FUNCTIONS: dict[Callable[..., object], Callable[..., object]] = {}
"""What stands in for each of NumPy's functions that is no ufunc."""

MOST_COMPONENTS = 32
"""A longer axis is taken for one of the grid, even if it is not split."""

_REDUCTIONS = frozenset(
    "all any argmax argmin cumprod cumsum max mean min prod std sum trace var".split()  # noqa: SIM905
)
_OUTSIDE = "Do that outside of the function, and pass the result in."
_IN_PLACE = "Return the new values, and name their place with out= in the call."


def cannot(what: str, advice: str = _OUTSIDE) -> TypeError:
    return TypeError(f"mpibridge.fuse cannot fuse {what}. {advice}")


def operand_of(value: object) -> Operand:
    """What a symbol, a scalar or an array is in the graph.

    The function may go on to change an array that it has captured or made. We see a write into a
    distributed array, and refuse it. A plain one must be copied.
    """
    if isinstance(value, Symbol):
        return value.node
    if type(value) in (int, float, complex):
        return value  # type: ignore[return-value]
    if isinstance(value, np.generic):
        return Input(value)
    if isinstance(value, DistArray):
        held.hold(value._local)
        return Input(value)
    return Input(_current_trace().snapshot(plain_array(value)))


def plain_array(value: object) -> Array:
    """`value` as a NumPy or CuPy array of numbers."""
    if _device.has_own_arithmetic(value):
        raise cannot(
            f"a {type(value).__name__}, which has arithmetic of its own",
            "Pass numpy.asarray of it if you mean its bare values.",
        )
    _device.refuse_mask(value)
    array = _device.admit(value)
    if array.dtype.hasobject:
        raise cannot(f"an operand of the type {type(value).__name__}", "Use numbers and arrays.")
    return array


def node_of(value: object) -> Node:
    operand = operand_of(value)
    return operand if isinstance(operand, Node) else Input(np.array(operand)[()])


def _current_trace() -> trace.Trace:
    if (current := trace.current.get()) is None:
        raise cannot("work that the function hands to another thread", "Do it in the same thread.")
    return current


class Symbol(NDArrayOperatorsMixin):
    """An array whose values are not there yet. Operations on it add to the graph."""

    xp = np
    _is_traced = True
    _views: Sequence[Symbol] = ()

    def __init__(self, node: Node) -> None:
        self._node, self._trace = node, _current_trace()

    def check_alive(self) -> None:
        """After its call, a symbol would be computed anew from what the arrays hold by then."""
        if not self._trace.is_open:
            raise cannot(
                "an array that a fused function has kept from a call, which has no values",
                "Return it from that call, and pass it to the next one as an argument.",
            )

    @property
    def node(self) -> Node:
        """The symbol's present value in the graph. An operator such as ``+=`` changes it."""
        self.check_alive()
        return self._node

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<a traced array of shape {self.shape} and dtype {self.dtype}>"

    def __array_ufunc__(
        self,
        ufunc: np.ufunc,
        method: str,
        *inputs: object,
        out: Sequence[object] = (),
        dtype: DTypeLike | None = None,
        **options: object,
    ) -> Symbol | tuple[Symbol, ...]:
        name = ufunc.__name__
        if method != "__call__":
            kind = "an operation" if method in ("at", "outer") else "a reduction"
            raise cannot(f"{name}.{method}, which is {kind} across points")
        if ufunc.signature:
            raise cannot(f"{name}, which is a reduction across points")
        if options:
            raise cannot(f"{name} with {next(iter(options))}=", "Use numpy.where, or .astype.")
        operands = [operand_of(value) for value in inputs]
        nodes = promotion.call(ufunc, operands, None if dtype is None else np.dtype(dtype))
        results = list(map(_assign, out, nodes) if out else map(Symbol, nodes))
        return tuple(results) if ufunc.nout > 1 else results[0]

    def __array_function__(
        self,
        function: Callable[..., object],
        types: Collection[type],
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        name = f"{function.__module__}.{function.__name__}"
        if function.__name__ in _REDUCTIONS:
            raise cannot(f"{name}, which is a reduction across points")
        if function is np.stack:
            raise cannot(name, "Return a tuple, and pass a stacked array as out= in the call.")
        if function not in FUNCTIONS:
            raise cannot(f"{name}, which is not among its elementwise functions")
        if problem := misfit(FUNCTIONS[function], len(args), tuple(kwargs)):
            raise cannot(f"{name} with {problem}")
        return FUNCTIONS[function](*args, **kwargs)

    @property
    def real(self) -> Symbol:
        if self.dtype.kind != "c":
            return self
        return _View(self, lambda node: promotion.part(Primitive.REAL, node))

    @property
    def imag(self) -> Symbol:
        if self.dtype.kind != "c":
            return self.filled(0, self.dtype)
        return _View(self, lambda node: promotion.part(Primitive.IMAG, node))

    def conj(self) -> Symbol:
        return (
            Symbol(*promotion.call(np.conjugate, [self.node])) if self.dtype.kind == "c" else self
        )

    conjugate = conj

    def copy(self) -> Symbol:
        return Symbol(self.node)

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Symbol:
        return self.copy()

    def astype(self, dtype: DTypeLike, *, casting: Any = "unsafe", copy: bool = True) -> Symbol:
        dtype = np.empty(0, self.dtype).astype(dtype, casting=casting).dtype  # NumPy may object.
        if dtype == self.dtype and not copy:
            return self
        return Symbol(promotion.cast(self.node, dtype))

    def filled(self, value: object, dtype: DType) -> Symbol:
        """`value` in this array's shape."""
        choices = (promotion.cast(operand, dtype) for operand in (operand_of(value), self.node))
        return Symbol(promotion.where(Input(np.True_), *choices))

    def __getitem__(self, index: object) -> Symbol:
        if index is Ellipsis:
            return self
        first, *rest = index if isinstance(index, tuple) and index else [index]
        if type(first) is bool or not isinstance(first, int | np.integer):
            raise cannot(f"the index {index!r}, which reaches across points")
        view = self._components(f"the index {index!r}")[int(first)]
        return view[tuple(rest) if len(rest) > 1 else rest[0]] if rest else view

    def __iter__(self) -> Iterator[Symbol]:
        return iter(self._components("iteration"))

    def _components(self, what: str) -> Sequence[Symbol]:
        """Only a layout can tell the components of a field from the points of its grid."""
        if self._views:
            return self._views
        fields = [
            (x.value.layout._partition, len(x.component))
            for x in graph.sources(self.node)
            if isinstance(x.value, DistArray) and len(x.shape) == self.ndim
        ]
        is_split = (axis in partition.split for partition, axis in fields)
        if not fields or any(is_split) or self.ndim < 2 or len(self) > MOST_COMPONENTS:
            raise cannot(
                f"{what}, which reaches across points",
                f"It can pick among {MOST_COMPONENTS} components of a DistArray on a stacked "
                "layout. Pass more, or those of any other array, as a tuple.",
            )
        picks = (functools.partial(graph.component, index=i) for i in range(len(self)))
        self._views = [_View(self, pick) for pick in picks]
        return self._views

    def __setitem__(self, index: object, value: object) -> NoReturn:
        raise cannot("an assignment to an index", "Use numpy.where, and return the new values.")

    def __bool__(self) -> NoReturn:
        raise cannot("a branch on an array's values (if, while, and, or, not)", "Use numpy.where.")

    def _refuse_number(self) -> NoReturn:
        raise cannot("an array as one number", "Use NumPy's functions in place of those of math.")

    __float__ = __int__ = __complex__ = __index__ = _refuse_number

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        self.check_alive()
        raise cannot("a conversion to a NumPy array, or a write into one", _IN_PLACE)

    def __getattr__(self, name: str) -> Callable[..., object]:
        if name in ("clip", "round"):
            return lambda *args, **options: getattr(np, name)(self, *args, **options)
        if not name.startswith("_"):
            self.check_alive()
        if name in _REDUCTIONS:
            raise cannot(f".{name}, which is a reduction across points")
        if not name.startswith("_") and (hasattr(np.ndarray, name) or hasattr(DistArray, name)):
            raise cannot(f".{name}, which is not elementwise")
        raise AttributeError(f"a traced array has no attribute {name!r}")


class Argument(Symbol):
    """One of the caller's arrays, which must stay as it is."""


class ChangingArgument(Argument):
    """A plain argument that the function could change under another name. A use copies it."""

    @property
    def node(self) -> Node:
        self.check_alive()
        assert isinstance(self._node, Input)
        return node_of(self._node.value)

    @property
    def dtype(self) -> DType:
        return self._node.dtype

    @property
    def shape(self) -> Shape:
        return self._node.shape


class _View(Symbol):
    """A part of another symbol, which follows its changes as a view does."""

    def __init__(self, whole: Symbol, pick: Callable[[Node], Node]) -> None:
        self._whole, self._pick, self._trace = whole, pick, whole._trace
        self._source: Node | None = None

    @property
    def node(self) -> Node:
        if (source := self._whole.node) is not self._source:
            self._source, self._node = source, self._pick(source)
        return self._node


def _assign(target: object, node: Node) -> Symbol:
    """Write into an array that the function has made itself."""
    if type(target) is not Symbol or target._trace is not trace.current.get():
        raise cannot("a write into an argument, a view or a captured array", _IN_PLACE)
    if not np.can_cast(node.dtype, target.dtype, "same_kind"):
        raise TypeError(f"cannot cast a result of {node.dtype} to {target.dtype} in place.")
    if node.shape != target.shape:
        if graph.broadcast(node.shape, target.shape) != target.shape:
            raise ValueError(f"a result of shape {node.shape} does not fit into {target.shape}.")
        node = target.filled(Symbol(node), target.dtype).node
    target._node = promotion.cast(node, target.dtype)
    return target
