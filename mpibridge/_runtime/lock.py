"""Which thread may use a communicator, and with it the work spaces of its plans."""

from __future__ import annotations

import threading
from collections.abc import Callable

RACE = (
    "two threads made collective calls on one communicator at once, so the ranks may have paired "
    "them in different ways. The communicator cannot be used any more. Give each thread layouts "
    "on a comm.Dup() of its own."
)


class CallLock:
    """A reentrant lock that a thread holds for the whole of a collective call.

    On one rank, other threads wait for it. On more, threads could get it in a different order on
    each rank. So contention is an error: the calls fail, and `on_race` is called once.
    """

    def __init__(self, alone: bool, on_race: Callable[[], None]) -> None:
        self._lock, self._alone, self._on_race = threading.RLock(), alone, on_race
        self._raced = self._reported = False

    def __enter__(self) -> None:
        if not self._lock.acquire(blocking=self._alone):
            self._raced = True
            raise RuntimeError(RACE)

    def __exit__(self, *_: object) -> None:
        self._lock.release()
        # The outermost call has let go, and has sent all that its peers wait for.
        if self._raced and not self._lock._is_owned():  # type: ignore[attr-defined]
            if not self._reported:
                self._reported = True
                self._on_race()
            raise RuntimeError(RACE)
