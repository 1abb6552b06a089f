"""The compiled functions of a transform, from this process's memory or from the cache."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from .... import _runtime
from ...._base import cache
from .records import Function, Target

if TYPE_CHECKING:
    from .compiler import Loaded

_loaded: dict[str, Loaded] = {}


class Library:
    """Some functions, compiled for this rank's CPU. Making one is collective.

    If any rank cannot make or run code, `failure` says why on all, so that all compute alike.
    """

    def __init__(self, functions: Iterable[Function], group: _runtime.Group) -> None:
        self._functions: dict[Function, Loaded] = {}
        self.target: Target | None = None
        self.failure = ""
        self.compiled = 0
        """How many functions this rank had to compile."""
        wanted = list(dict.fromkeys(functions))
        first = group.rank % len(wanted)  # So that the ranks compile different ones side by side.
        try:
            with group.agreeing("compiling transforms"):
                for function in wanted[first:] + wanted[:first]:
                    self._functions[function] = self._load(function)
        except (ImportError, OSError) as error:
            self.failure = f"{type(error).__name__}: {error}"

    def __getitem__(self, function: Function) -> Loaded:
        return self._functions[function]

    def _load(self, function: Function) -> Loaded:
        from . import compiler  # It loads LLVM.

        self.target = target = compiler.host()

        def compile_function() -> bytes:
            self.compiled += 1
            return compiler.compile_function(function, target)

        if (name := compiler.name_of(function, target)) not in _loaded:
            _loaded[name] = compiler.load(name, cache.code(f"kernels/{name}", compile_function))
        return _loaded[name]
