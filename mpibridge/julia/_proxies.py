"""Julia objects that Python keeps, and Python functions that Julia calls.

Using either is a call across the languages, so `_calls` adds that part in subclasses.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeGuard, cast

from .. import _runtime
from . import _comms
from ._bridge import Value
from ._session import bridge

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class Proxy:
    """Mixed into juliacall's classes, so that a kept value still is all that it was there."""

    __slots__ = ()
    _mpibridge_comms: tuple[Intracomm, ...]
    """The communicators of the call that it came from."""

    @classmethod
    def around(cls, value: Value, comms: tuple[Intracomm, ...]) -> Proxy:
        bases: tuple[type, type] = cls, type(value)
        proxy = _wrap_as()(_mixed(*bases), value)
        object.__setattr__(proxy, "_mpibridge_comms", comms)
        return proxy


@functools.cache
def _mixed(ours: type, juliacalls: type) -> type:
    return type(juliacalls.__name__, (ours, juliacalls), {"__slots__": ("_mpibridge_comms",)})


@functools.cache
def _wrap_as() -> Callable[[type, Value], Proxy]:
    return cast(Callable[[type, Value], Proxy], sys.modules["juliacall"].PythonCall.pyjl)


def communicator_of(value: Proxy) -> Intracomm | None:
    """The communicator of the arrays, plans or communicators in a kept value, if it holds any."""
    comms = value._mpibridge_comms
    if not all(comms):  # One has been freed, and Julia's handle of it means nothing any more.
        return None
    if (found := bridge().communicator_in(value)) is None:
        return None
    _, handle = found
    return _comms.congruent(handle, [*comms, _runtime.communicator(None)])


def is_python_function(value: object) -> TypeGuard[Callable[..., object]]:
    """A class, or something that Julia would take for a collection, is more than a function."""
    return callable(value) and not isinstance(
        value, type | Iterable | sys.modules["juliacall"].ValueBase
    )


class Callback:
    """A Python function as Julia gets it. Its attributes are the function's."""

    __slots__ = ("__wrapped__", "_mpibridge_comms")
    __wrapped__: Callable[..., object]
    _mpibridge_comms: Sequence[Intracomm]

    def __init__(self, function: Callable[..., object], comms: Sequence[Intracomm]) -> None:
        object.__setattr__(self, "__wrapped__", function)
        object.__setattr__(self, "_mpibridge_comms", comms)

    def __getattr__(self, name: str) -> object:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.__wrapped__, name, value)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)
