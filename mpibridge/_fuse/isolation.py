"""Telling whether a function can reach any array besides its symbols.

A function that cannot, cannot change its plain arguments either, so they need no copies.
"""

from __future__ import annotations

import builtins
import dis
import functools
import math
import operator
from collections.abc import Iterator
from types import CodeType, FunctionType

import numpy as np

_LEAVES = (int, float, complex, str, type(None), np.number, np.bool_, np.dtype)
_BUILTINS = (abs, complex, enumerate, float, int, len, list, max, min, pow, range, sum, tuple, zip)
_NUMPY = [value for value in vars(np).values() if isinstance(value, np.ufunc)]
_HARMLESS = {id(value) for value in (np, math, operator, np.where, *_BUILTINS, *_NUMPY)}

_UNKNOWN = object()


def is_isolated(*values: object) -> bool:
    """Whether `values` lead only to numbers, NumPy, and functions of such things.

    A symbol is no such thing: its own function could change an array after this one has returned.
    """
    seen, pending = set(_HARMLESS), list(values)
    while pending:
        value = pending.pop()
        if id(value) in seen or isinstance(value, _LEAVES):
            continue
        seen.add(id(value))
        if isinstance(value, FunctionType):
            pending += _reached_by(value)
        elif type(value) is dict:
            pending += [*value, *value.values()]
        elif type(value) is tuple or type(value) is list:
            pending += value
        else:
            return False
    return True


def _reached_by(function: FunctionType) -> Iterator[object]:
    yield from (function.__defaults__, function.__kwdefaults__, vars(function))
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The variable has no value yet.
            continue
    for name in _outside_names(function.__code__):
        yield function.__globals__.get(name, vars(builtins).get(name, _UNKNOWN))


@functools.lru_cache(maxsize=256)
def _outside_names(code: CodeType) -> frozenset[str]:
    """The globals that `code` reads. An import statement counts as a call of ``__import__``."""
    names = {
        "__import__" if step.opname == "IMPORT_NAME" else step.argval
        for step in dis.get_instructions(code)
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "IMPORT_NAME")
    }
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return frozenset(names.union(*map(_outside_names, inner)))
