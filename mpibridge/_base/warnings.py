"""Our warnings, which point at the user's own line."""

from __future__ import annotations

import os
import sys
import warnings
from types import FrameType
from typing import NamedTuple

_LIBRARIES = ("mpibridge", "numpy", "contextlib", "importlib", "_frozen_importlib")


class UsageWarning(UserWarning):
    """The category of all of mpibridge's warnings. ``MPIBRIDGE_CHECK=1`` makes them errors."""

    __module__ = "mpibridge"


class Line(NamedTuple):
    """A place in the user's program. Unlike a frame, it keeps no local variable alive."""

    path: str
    number: int
    module: str
    registry: dict[str | tuple[str, type[Warning], int], int]


def users_line() -> Line:
    frame: FrameType = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    module = frame.f_globals.get("__name__", "<unknown>")
    registry = frame.f_globals.setdefault("__warningregistry__", {})
    return Line(frame.f_code.co_filename, frame.f_lineno, module, registry)


def are_errors() -> bool:
    return os.environ.get("MPIBRIDGE_CHECK") == "1"


def warn(message: str, line: Line | None = None) -> None:
    """Warn about `line`, by default the one that called us."""
    if are_errors():
        raise UsageWarning(message)
    warnings.warn_explicit(message, UsageWarning, *(line or users_line()))
