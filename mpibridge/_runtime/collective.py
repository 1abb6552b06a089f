"""The one way to open and close a collective call."""

from __future__ import annotations

import threading
from types import TracebackType
from typing import Self

from .. import _device
from .._device import Array
from .group import Group


class Collective:
    """The context of a collective call: it holds the group's lock, and makes a block's GPU current.

    The body checks the arguments without communicating, and then calls `agree`. An error before
    that is raised on every rank. After it, the arguments are known to be the same everywhere, so a
    plain ``raise`` will do, and the calls that the body makes need no agreement of their own. A
    body that does not call `agree` agrees at its end.

    A call on a `hot` path agrees only under ``MPIBRIDGE_CHECK=1``.
    """

    __slots__ = ("_gpu", "_group", "_is_outermost", "compares", "name", "notes", "thread")

    def __init__(
        self, name: str, group: Group, block: Array | None = None, *, hot: bool = False
    ) -> None:
        self.name, self._group = name, group
        self._gpu = _device.current(block) if _device.of(block) == "gpu" else None
        self.notes: dict[str, object] = {}
        """What has to be the same on all ranks, by the name that an error gives it."""
        self.compares = not hot
        """Whether an agreement is still to come. Notes that are costly can wait for this."""

    def __enter__(self) -> Self:
        group = self._group
        if self.compares:
            group.comm  # noqa: B018  It raises if the communicator cannot be used.
        group.lock.__enter__()
        if self._gpu:
            self._gpu.__enter__()
        self._is_outermost = group.call is None
        if self._is_outermost:
            group.call, self.thread = self, threading.get_ident()
        is_due = group.checks or (self.compares and not group.has_agreed)
        self.compares = is_due and group.size > 1
        return self

    def agree(self, /, **notes: object) -> None:
        """Compare the notes, and raise on every rank if they differ or a rank has failed."""
        if self.compares:
            self.compares = False
            self._group.agree(self.name, self.notes | notes, None)
            self._group.has_agreed |= self._is_outermost

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        group = self._group
        try:
            if self.compares and (error is None or isinstance(error, Exception)):
                group.agree(self.name, self.notes, error)
        finally:
            if self._is_outermost:
                group.call, group.has_agreed = None, False
            if self._gpu:
                self._gpu.__exit__(None, None, None)
            group.lock.__exit__()
