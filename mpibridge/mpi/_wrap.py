"""`wrap`: a subclass of mpi4py's communicator, with methods made from the table."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, overload

from numpy import ndarray

from .. import _device, _runtime
from .._device import choosing
from .._runtime import blocking
from . import _dispatch, _host, _memory_order
from ._matching import check_dtypes, dtypes_differ
from ._table import CALLS, MAKERS, OBJECT_CALLS

if TYPE_CHECKING:
    from mpi4py.MPI import Comm, Intracomm

Method = Callable[..., Any]
Wrappable = TypeVar("Wrappable")
CommType = TypeVar("CommType", bound="Comm")

_LISTS = frozenset({list, tuple})
_HOLD_NO_GPU_ARRAY = frozenset({type(None), bool, int, float, complex, str, bytes, ndarray})


@overload
def wrap(comm: None = None) -> Intracomm: ...
@overload
def wrap(comm: CommType) -> CommType: ...
def wrap(comm: Comm | None = None) -> Comm:
    """The communicator, with methods that also take CuPy arrays on any MPI. Not collective.

    What mpi4py accepts means what it means there, memory order included. A call waits for the GPU,
    and stages its buffers through the host unless MPI is known to take them. A call with a GPU
    buffer gives a request that only its own methods, `Waitall` and its kin complete.

    Parameters
    ----------
    comm : mpi4py.MPI.Comm, optional
        The world by default.

    Returns
    -------
    mpi4py.MPI.Comm
        An instance of the class of `comm`. Communicators made from it are wrapped too.

    Examples
    --------
    >>> comm = mb.mpi.wrap()
    >>> total = np.zeros(2)
    >>> comm.Allreduce(np.ones(2), total)
    >>> bool(total[0] == comm.size)
    True
    """
    mpi = _runtime.mpi()
    if not isinstance(comm, mpi.Comm | None):
        raise TypeError(f"comm must be an mpi4py communicator or None, not {comm!r}.")
    return _wrapped(mpi.COMM_WORLD if comm is None else comm)


def _wrapped(plain: Wrappable) -> Wrappable:
    """A communicator or a matched message, as the same MPI object with our methods."""
    if plain is None or hasattr(plain, "_unwrapped_class"):
        return plain
    return _runtime.recast(plain, _subclass(type(plain)))  # type: ignore[arg-type]


@functools.cache
def _subclass(plain: type) -> type:
    members: dict[str, object] = {"__module__": "mpibridge.mpi", "_unwrapped_class": plain}
    members["__reduce__"] = _reduce
    for names, make in ((CALLS, _for_buffers), (OBJECT_CALLS, _for_objects), (MAKERS, _for_makers)):
        for name in filter(functools.partial(hasattr, plain), names):
            method = functools.wraps(getattr(plain, name))(make(plain, name))
            # Tracebacks and MPIBRIDGE_TIMEOUT show the name that the user called.
            method.__code__ = method.__code__.replace(co_name=name, co_qualname=name)  # type: ignore[attr-defined]
            members[name] = blocking(method)
    return type(plain)(plain.__name__, (plain,), members)


def _reduce(self: Any) -> tuple[Any, ...]:
    """Pickle cannot find a generated class. As in mpi4py, only MPI's constants can be pickled."""
    for name in ("COMM_WORLD", "COMM_SELF", "COMM_NULL"):
        if self == getattr(_runtime.mpi(), name):
            return _constant, (name, self._unwrapped_class), vars(self)
    return self._unwrapped_class.__reduce__(self)


def _constant(name: str, plain: type) -> Comm:
    return _runtime.recast(getattr(_runtime.mpi(), name), _subclass(plain))


def _signature(plain: type, name: str) -> inspect.Signature:
    """The signature of mpi4py's own method, which a subclass may hide behind ``*args``."""
    own = next(base for base in plain.__mro__ if base.__module__ == "mpi4py.MPI")
    return inspect.signature(getattr(own, name))


def _for_buffers(plain: type, name: str) -> Method:
    function, signature, call = getattr(plain, name), _signature(plain, name), CALLS[name]
    names = list(signature.parameters)  # The first is self.
    first, last = call.roles[0], call.roles[-1]
    first_is_safe, last_is_safe = (_host.check_for(role, plain) for role in (first, last))
    first_name, last_name, last_position = first.argument, last.argument, names.index(last.argument)

    def method(*args: Any, **options: Any) -> Any:
        # Host buffers must cost next to nothing, so they are told apart before anything is parsed.
        given = len(args)
        buffer: Any = args[1] if given > 1 else options.get(first_name)
        if type(buffer) is ndarray or first_is_safe(buffer, args[0]):
            if last_position == 1:
                return function(*args, **options)
            other: Any = args[last_position] if given > last_position else options.get(last_name)
            if type(other) is ndarray or last_is_safe(other, args[0]):
                sent = buffer[0] if type(buffer) in _LISTS else buffer
                received = other[0] if type(other) in _LISTS else other
                are_arrays = type(sent) is type(received) is ndarray
                if not are_arrays or sent.dtype == received.dtype:
                    return function(*args, **options)
        bound = signature.bind(*args, **options)
        bound.apply_defaults()
        comm, arguments = args[0], dict(zip(names[1:], bound.args[1:], strict=True))
        if dtypes_differ(arguments.get("sendbuf"), arguments.get("recvbuf")):
            check_dtypes(name, comm, arguments)
        buffers = _memory_order.prepare(name, comm, arguments)
        if buffers is None:
            return function(*args, **options)
        return _dispatch.perform(call, functools.partial(function, comm), arguments, buffers)

    return method


def _for_objects(plain: type, name: str) -> Method:
    """CuPy pickles an array by way of the host, and unpickles it onto the current GPU."""
    function = getattr(plain, name)
    sent = None if name in ("recv", "irecv") else list(_signature(plain, name).parameters)[1]
    blocks = not name.startswith("i")

    def method(*args: Any, **options: Any) -> Any:
        if choosing.is_chosen():
            choosing.choose()  # In case this is a new thread.
        if sent:
            _wait_for(args[1] if len(args) > 1 else options.get(sent))
        result = function(*args, **options)
        if blocks:
            _wait_for(result)
        return result

    return method


def _wait_for(thing: Any) -> None:
    """Wait for the GPU of an array, or for the current one if `thing` could hold an array."""
    if type(thing) in _HOLD_NO_GPU_ARRAY:
        return
    if _device.of(thing) == "gpu":
        thing.device.synchronize()
    elif choosing.is_chosen():
        _device.cupy().cuda.Device().synchronize()


def _for_makers(plain: type, name: str) -> Method:
    function = getattr(plain, name)

    def method(self: Comm, /, *args: Any, **options: Any) -> Any:
        return _wrapped(function(self, *args, **options))

    return method
