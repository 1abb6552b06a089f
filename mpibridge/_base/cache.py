"""The one cache of compiled code, in the user's cache folder.

An entry is one file: a checksum, and then the code. A file that is damaged or half written fails
its checksum, and counts as missing. The file is also the entry's lock, so that one process compiles
while the others wait. The kernel frees a lock when its holder dies. No MPI message is involved.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Callable
from pathlib import Path

import platformdirs

MOST_WAIT_SECONDS = 30
"""Compiling takes a few seconds. A process that holds a lock for longer may have been stopped."""

_POLL_SECONDS = 0.05
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_NO_FILE = (OSError, RuntimeError, KeyError)  # The last two: a user with no home folder.


def code(name: str, compile: Callable[[], bytes]) -> bytes:
    """The code of the entry `name`. If no process has made it yet, `compile` makes it.

    `name` must contain a hash of everything that the code depends on.
    """
    with contextlib.ExitStack() as lock:
        file = None
        with contextlib.suppress(*_NO_FILE):
            path = platformdirs.user_cache_path("mpibridge") / name
            if found := _read(path, name):
                return found
            path.parent.mkdir(parents=True, exist_ok=True)
            file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            lock.callback(os.close, file)
            _lock_or_wait(file)
            if found := _read(path, name):
                return found
        made = compile()
        if file is not None:
            with contextlib.suppress(OSError):
                os.ftruncate(file, os.pwrite(file, _checksum(name, made) + made, 0))
                os.fsync(file)  # Else a reader on another node could miss it.
        return made


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _read(path: Path, name: str) -> bytes | None:
    contents = path.read_bytes() if path.is_file() else b""
    checksum, code = contents[:_CHECKSUM_BYTES], contents[_CHECKSUM_BYTES:]
    return code if checksum == _checksum(name, code) else None


def _lock_or_wait(file: int) -> None:
    """Take the lock on `file`, or else wait until its holder is done.

    The processes that wait share the lock afterwards. So if the holder could not write the entry,
    as on a full disk, they compile side by side and not one after another.
    """
    kind, deadline = fcntl.LOCK_EX, time.monotonic() + MOST_WAIT_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(file, kind | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            kind = fcntl.LOCK_SH
            time.sleep(_POLL_SECONDS)
