"""Running a user's own Julia code."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from .. import _runtime
from .._array import DistArray
from . import _proxies
from ._arguments import Arguments, Form
from ._bridge import Value
from ._memory import wait_for_gpus
from ._results import Results
from ._session import bridge, check_thread, julia_errors

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

PATIENCE = 10.0
"""Seconds that the other ranks get to come out of Julia, once it has raised on this one."""


def include(path: str | os.PathLike[str]) -> None:
    """Run a Julia file in ``Main``, starting Julia if need be. Not collective.

    Parameters
    ----------
    path : path-like
    """
    path = os.path.abspath(path)
    os.stat(path)  # Python's own error for a missing file, and before Julia's slow start.
    with _in_julia():
        bridge().run_file(path)


def eval(code: str) -> Any:
    """Run Julia code in ``Main``, starting Julia if need be. Not collective.

    Parameters
    ----------
    code : str
        One or more expressions.

    Returns
    -------
    object
        The value of the last one, converted as `call` converts its result.

    Raises
    ------
    RuntimeError
        With the backtrace, if Julia raises.
    """
    if not isinstance(code, str):
        raise TypeError(f"code must be a string, not {type(code).__name__}.")
    with _in_julia():
        result = bridge().evaluate(code)
    return receive(result, (), "the result")


def call(name: str, /, *args: object, **keywords: object) -> Any:
    """Call a Julia function. Collective over the communicator of its first argument that has one.

    A kept Julia value has that of the arrays, plans or communicators which it holds.

    Parameters
    ----------
    name : str
        A name in ``Main``, such as ``"step!"`` or ``"Solver.step!"``.
    *args, **keywords
        A `DistArray` arrives as a ``PencilArray`` over the same memory, whose first index is
        axis 0, and a communicator as an ``MPI.Comm``, at any depth of tuples, lists, dicts and
        named tuples. juliacall converts the rest. If no method takes that, NumPy arrays arrive as
        ``Array``, and Python functions as ``Function``. What Julia changes in an array, a list or
        a dict is changed in Python's too.

    Returns
    -------
    object
        The same conversion, backwards. An array of numbers comes back as a NumPy array. What has
        no counterpart in Python is kept as juliacall's wrapper, whose fields are converted too.

    Raises
    ------
    RuntimeError
        On every rank, with the backtrace, if Julia raises on any.
    TypeError, ValueError
        On every rank, if a value cannot cross. The message names its place.
    """
    return invoke(name, args, keywords)


class _JuliaObject(_proxies.Proxy):
    """Whatever goes into or comes out of it is converted as in `call`."""

    __slots__ = ()

    def _jl_callmethod(self, method: int, *arguments: object) -> object:
        """Every method of juliacall's classes goes to Julia through this one."""
        check_thread()
        result = super()._jl_callmethod(method, *arguments)  # type: ignore[misc]
        return receive(result, self._mpibridge_comms, "a part of a Julia value")

    def __call__(self, /, *args: object, **keywords: object) -> object:
        return invoke(self, args, keywords)

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, send(value, self._mpibridge_comms, f"the field {name}"))

    def __setitem__(self, key: object, value: object) -> None:
        item = send(value, self._mpibridge_comms, f"the item {key!r}")
        super().__setitem__(key, item)  # type: ignore[misc]


class _PythonFunction(_proxies.Callback):
    __slots__ = ()

    def __call__(self, /, *args: object, **keywords: object) -> object:
        return answer(self.__wrapped__, args, keywords, self._mpibridge_comms)


def invoke(
    function: str | _proxies.Proxy, args: Sequence[object], keywords: Mapping[str, object]
) -> object:
    """`call`, of a name or of a kept Julia function."""
    check_thread()
    is_name = not isinstance(function, _proxies.Proxy)
    places = {} if is_name else {"the function": cast(object, function)}
    arguments = Arguments(_PythonFunction, places | places_of(args, keywords))
    comm = arguments.communicator()
    group = None if comm is None else _runtime.group_of(comm)
    what = f"mpibridge.julia.call({function!r})" if is_name else "a Julia function"
    with _agreeing(group, what) as notes:
        if is_name and not isinstance(function, str):
            raise TypeError(f"name must be a string, not {type(function).__name__}.")
        bridge()
        notes["the list of arrays"] = arguments.check(may_copy=True)
    arguments.views.fill()
    try:
        with together(group, what):
            result = _perform(cast(Value, function), args, keywords, arguments)
    finally:  # Only here is every rank known to have left Julia.
        arguments.views.write_back(group)
    return arguments.views.original_of(result) if isinstance(result, DistArray) else result


def _perform(
    function: Value, args: Sequence[object], keywords: Mapping[str, object], arguments: Arguments
) -> object:
    prepared = _prepare(function, args, keywords, arguments)
    device = arguments.arrays[0].device if arguments.arrays else "cpu"
    results = Results(_JuliaObject, arguments.comms, device)
    wait_for_gpus()
    try:
        with arguments.blocks.overlaps_known():
            result = bridge().perform(prepared)
    finally:
        wait_for_gpus()
        arguments.write_back(results.convert)
    return results.convert(result, "the result")


def places_of(args: Sequence[object], keywords: Mapping[str, object]) -> dict[str, object]:
    places = {f"argument {number}": value for number, value in enumerate(args, 1)}
    return places | {f"the keyword {name}": value for name, value in keywords.items()}


def _prepare(
    function: Value, args: Sequence[object], keywords: Mapping[str, object], arguments: Arguments
) -> Value:
    """The call in Julia, with as few values in their native form as a method needs."""
    julia, values = bridge(), [*args, *keywords.values()]

    def prepared(converted: Sequence[object]) -> Value:
        return julia.prepare(function, len(args), *converted, *keywords)

    wrapped = prepared([arguments.convert(value) for value in values])
    if not arguments.has_native_form or julia.has_method(wrapped):
        return wrapped
    stand_ins = prepared([arguments.convert(value, Form.STAND_IN) for value in values])
    native = julia.must_be_native(wrapped, stand_ins)
    arguments.start_again([values[index] for index in native])
    forms = [Form.NATIVE if index in native else Form.WRAPPED for index in range(len(values))]
    return prepared(list(map(arguments.convert, values, forms)))


def send(value: object, comms: Sequence[Intracomm], place: str) -> object:
    """Convert a value that Julia gets outside a call, and may keep."""
    arguments = Arguments(_PythonFunction, {place: value}, comms)
    arguments.check()
    return arguments.convert(value)


def receive(value: object, comms: Sequence[Intracomm], place: str) -> object:
    """Convert a value that Python gets outside a call."""
    return Results(_JuliaObject, comms).convert(value, place)


def answer(
    function: Callable[..., object],
    args: Sequence[object],
    keywords: Mapping[str, object],
    comms: Sequence[Intracomm],
) -> object:
    """Call a Python function with Julia's arguments, and give Julia its result."""
    wait_for_gpus()
    values = [receive(value, comms, place) for place, value in places_of(args, keywords).items()]
    result = function(*values[: len(args)], **dict(zip(keywords, values[len(args) :], strict=True)))
    result = send(result, comms, "the result of a Python function")
    wait_for_gpus()
    return result


@contextlib.contextmanager
def _in_julia() -> Iterator[None]:
    wait_for_gpus()
    with julia_errors():
        yield
    wait_for_gpus()


def _agreeing(
    group: _runtime.Group | None, what: str
) -> contextlib.AbstractContextManager[dict[str, object]]:
    return group.agreeing(what) if group else contextlib.nullcontext({})


def together(group: _runtime.Group | None, what: str) -> contextlib.AbstractContextManager[None]:
    """Run Julia code that may communicate, and then raise its error on every rank.

    The others may be stuck in Julia, waiting for the rank that has raised. Then the job is ended.
    """
    return _sharing_errors(group, what) if group and group.size > 1 else julia_errors()


@contextlib.contextmanager
def _sharing_errors(group: _runtime.Group, what: str) -> Iterator[None]:
    timer = None
    try:
        # On a duplicate, since a Python function that Julia calls may be agreeing on the group.
        with _runtime.group_of(group.comm).agreeing(what):
            try:
                with julia_errors():
                    yield
            except Exception as error:
                cause = f"{type(error).__name__}: {error}"
                reason = f"failed in {what}, from which others have not returned. {cause}"
                timer = threading.Timer(PATIENCE, _runtime.abort, [reason])
                timer.start()
                raise
    finally:
        if timer:
            timer.cancel()
