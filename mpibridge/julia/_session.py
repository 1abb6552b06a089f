"""Starting Julia inside this process, on the MPI that mpi4py has started."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import cast

from .. import _runtime
from . import _environment
from ._bridge import Bridge, Functions, Value
from ._environment import SET_UP, Environment

_REMEDIES = {
    "must be unpermuted": (
        "An array from Python is permuted, so that its first index is axis 0. "
        "Give PencilFFTs MPIBridge.unpermuted(u), which is the same memory."
    ),
    "decomposed dimensions of input data": (
        "PencilFFTs takes a slab on axis 0 or a pencil on the axes (0, 1). Use .redistribute."
    ),
    "arrays are not compatible": (
        "PencilArrays wants both arrays on one pencil. In Python, use .redistribute(other.layout)."
    ),
    "cannot construct a similar PencilArray": (
        "PencilArrays copies no slices of an unpermuted array v. Take a view, or index parent(v)."
    ),
    "wrong-strides array": (
        "A plan takes only arrays with the strides that it was made for. "
        "In Julia, copy(v) makes a view or an array with a halo dense."
    ),
}
"""What a Python user can do about an error of PencilFFTs, by a part of its message."""

# A site's preferences may give a bare name, such as libmpi, for Julia to look up.
_LIBRARY_OF_MPI_JL = """let system = MPIPreferences.System
    system.libmpi_handle == C_NULL ? system.libmpi : Libc.Libdl.dlpath(system.libmpi_handle)
end"""
_PYTHONS_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGUSR1)

_bridge: Bridge | None = None


def bridge() -> Bridge:
    """The module MPIBridge. It does not communicate: Julia's locks let just one rank compile."""
    check_thread()
    return _bridge or _start()


def check_thread() -> None:
    if threading.current_thread() is not threading.main_thread():
        raise RuntimeError("Julia can be called only from Python's main thread.")


@contextlib.contextmanager
def julia_errors() -> Iterator[None]:
    """Raise a Julia exception as a RuntimeError, with its backtrace in the message."""
    try:
        yield
    except getattr(sys.modules.get("juliacall"), "JuliaError", ()) as error:
        text = str(error)
        remedies = [remedy for part, remedy in _REMEDIES.items() if part in text]
        raise RuntimeError("\n".join([f"Julia raised {text}", *remedies])) from None


def use(module: Value) -> Bridge:
    """From now on, work with this MPIBridge, in a Julia that is running."""
    global _bridge
    _bridge = cast(Bridge, Functions(module))
    _bridge.attach()
    return _bridge


def _start() -> Bridge:
    environment = _environment.load()
    _runtime.mpi()  # First, so that Julia's signal handlers replace UCX's and not the reverse.
    if "juliacall" not in sys.modules:
        _configure(environment)
    try:
        with _keeping_pythons_signals():
            import juliacall
    except Exception as error:  # juliacall raises plain Exceptions.
        raise RuntimeError(
            f"Julia did not start ({error}); see its message above. {SET_UP}"
        ) from error
    main, project = juliacall.Main, juliacall.CONFIG.get("project")
    if project and not os.path.samefile(project, environment.project):
        raise RuntimeError(
            f"juliacall was imported first, and has started Julia in {project}, so the project "
            f"{environment.project} comes too late. Use mpibridge.julia before importing juliacall."
        )
    with julia_errors():
        if main.Threads.nthreads() > 1:
            _check_signals()
        main.seval("import MPIPreferences")
        preferences = main.MPIPreferences
        is_system = preferences.binary == "system"
        check_library(str(main.seval(_LIBRARY_OF_MPI_JL) if is_system else preferences.binary))
        main.seval("import MPIBridge")
        return use(main.MPIBridge)


def _configure(environment: Environment) -> None:
    for name, value in (("EXE", environment.executable), ("PROJECT", environment.project)):
        given = os.environ.setdefault("PYTHON_JULIACALL_" + name, value)
        if os.path.realpath(given) != os.path.realpath(value):
            raise RuntimeError(
                f"PYTHON_JULIACALL_{name} is {given}, but set-up chose {value}. "
                "Unset it, or adopt it with `mpibridge julia setup --project`."
            )
    os.environ.update(environment.variables())
    # Also with one thread of Julia's: a library's own thread that runs Julia code is another.
    os.environ.setdefault("PYTHON_JULIACALL_HANDLE_SIGNALS", "yes")


def _check_signals() -> None:
    """Julia's threads stop for its garbage collector by a fault, which only Julia may handle."""
    action = (ctypes.c_void_p * 32)()  # A struct sigaction, whose first field is the handler.
    ctypes.CDLL(None).sigaction(signal.SIGSEGV, None, action)
    owner = _runtime.path_of(ctypes.c_void_p(action[0]))
    if "julia" not in os.path.basename(owner):
        raise RuntimeError(
            f"Julia has several threads, but SIGSEGV goes to {owner or 'the system'}, which would "
            "crash it. Set PYTHON_JULIACALL_HANDLE_SIGNALS=yes and "
            "UCX_ERROR_SIGNALS=SIGILL,SIGBUS,SIGFPE before Python starts: now they come too late."
        )


@contextlib.contextmanager
def _keeping_pythons_signals() -> Iterator[None]:
    """Julia takes over the signals that stop a job too, and blocks them in this thread."""
    handlers = {number: signal.getsignal(number) for number in _PYTHONS_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            if handler is not None:
                signal.signal(number, handler)
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])


def check_library(theirs: str) -> None:
    """A handle from one MPI library means nothing, or something else, to another."""
    ours = _runtime.library()[1]
    if os.path.realpath(theirs) != os.path.realpath(ours):
        raise RuntimeError(f"MPI.jl is set to {theirs}, but mpi4py has loaded {ours}. {SET_UP}")
