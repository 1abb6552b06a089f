"""Hidden files by which a job shows that it is at work, and others tell whether it has died.

A claim is a file that only one job can create, which works on any file system. The holder also
locks it, and the kernel ends that lock with the process. But a lock may not reach other nodes, as
on GPFS or on Lustre with `localflock`. So a claim from another node has to be old as well.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import functools
import os
import pathlib
import platform
import time
from collections.abc import Iterator

from .versions import Seen

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)
"""What a file system answers if it is mounted without locks, as Lustre and NFS can be.

524 is the Linux kernel's own ENOTSUPP, which has no name in `errno`.
"""

_LONGEST_TURN = 60
"""In seconds. A turn lasts for a few renames."""


def lock(descriptor: int, how: int) -> bool:
    """Take a lock by `flock`, and say whether the file system has locks."""
    try:
        fcntl.flock(descriptor, how)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return False
    return True


@functools.cache
def _kernel() -> bytes:
    """A name for all processes that see our locks. Containers share one, whatever their hosts."""
    boot = pathlib.Path("/proc/sys/kernel/random/boot_id")
    return boot.read_bytes() if boot.exists() else platform.node().encode()


@contextlib.contextmanager
def claiming(path: str) -> Iterator[None]:
    """Hold the claim `path`, or raise `FileExistsError` if another job has it."""
    with open(path, "xb", buffering=0) as file:
        try:
            if lock(file.fileno(), fcntl.LOCK_EX):
                with contextlib.suppress(OSError):  # A full disk must not keep us from deleting.
                    file.write(_kernel())
            yield
        finally:
            with contextlib.suppress(OSError):
                os.unlink(path)


def remove_if_abandoned(path: str, patience: float, *work: str) -> None:
    """Remove the claim `path` and its holder's files `work`, if the holder is gone.

    Where locks cannot tell, it is gone if none of the files has changed for `patience` seconds.
    """
    with contextlib.suppress(FileNotFoundError, BlockingIOError), open(path, "r+b") as file:
        has_locks = lock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
        files = [*filter(os.path.exists, work), path]
        is_old = abs(time.time() - max(map(os.path.getmtime, files))) > patience
        is_gone = is_old or (has_locks and file.read(100) == _kernel())
        # A holder that has just finished has removed its claim, and the name may be another's.
        if is_gone and Seen.open(path, file.fileno()).is_current():
            for name in files:
                os.unlink(name)


@contextlib.contextmanager
def taking_turns(path: str) -> Iterator[None]:
    """Wait for the claim `path`, and hold it."""
    with contextlib.ExitStack() as stack:
        while True:
            try:
                stack.enter_context(claiming(path))
                break
            except FileExistsError:
                remove_if_abandoned(path, _LONGEST_TURN)
                time.sleep(0.002)
        yield
