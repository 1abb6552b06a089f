"""Putting a new version of a file in the place of the earlier one, in one step."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import shutil
from collections.abc import Iterator

from ._versions import Seen

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)
"""What a file system answers if it is mounted without locks, as Lustre and NFS can be.

524 is the Linux kernel's own ENOTSUPP, which has no name in `errno`.
"""


class Replacement:
    """The hidden file `partial`, which is to become `path`. One rank looks after it."""

    def __init__(self, path: str) -> None:
        if os.path.exists(path) and not os.path.isfile(path):
            raise OSError(f"{path} exists, and is no regular file.")
        self._hidden = os.path.join(os.path.dirname(path), f".{os.path.basename(path)[:50]}")
        self.path, self.partial = path, f"{self._hidden}.{os.urandom(4).hex()}.partial"
        self._earlier: Seen | None = None
        self._held = contextlib.ExitStack()

    def copy_earlier(self) -> bool:
        """Start from the file as it is now, if it holds anything. `commit` replaces no other."""
        try:
            # While it is open, no later version can be given the same inode.
            descriptor = os.open(self.path, os.O_RDONLY)
        except FileNotFoundError:
            self._earlier = Seen(self.path, None, self.path)
            return False
        self._held.callback(os.close, descriptor)
        try:
            _lock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)  # HDF5's writers lock the file.
        except BlockingIOError as error:
            raise BlockingIOError(
                error.errno,
                f"{self.path} is open for writing, and what is written there would be lost. "
                "Close it first.",
            ) from None
        self._earlier = Seen.open(self.path, descriptor)
        if not os.fstat(descriptor).st_size:
            return False
        shutil.copyfile(self.path, self.partial)
        return True

    def commit(self) -> bool:
        """Rename the new file, unless the version that it started from has been superseded."""
        with taking_turns(f"{self._hidden}.lock"):
            if self._earlier is not None and not self._earlier.is_current():
                return False
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(self.path, self.partial)
            os.replace(self.partial, self.path)
        flush(os.path.dirname(self.path))
        return True

    def close(self) -> None:
        self._held.close()
        with contextlib.suppress(OSError):
            os.unlink(self.partial)


def _lock(descriptor: int, how: int) -> None:
    try:
        fcntl.flock(descriptor, how)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise


@contextlib.contextmanager
def taking_turns(path: str) -> Iterator[None]:
    """Keep other saves out, by a lock on the file `path`, which exists only meanwhile."""
    while True:
        with open(path, "ab") as file:
            _lock(file.fileno(), fcntl.LOCK_EX)
            # The save that we waited for deletes its file, and a lock on that excludes nobody.
            if Seen.open(path, file.fileno()).is_current():
                try:
                    yield
                finally:
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(path)
                return


def flush(path: str) -> None:
    """Wait until a file, or a folder's list of names, is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL or not os.path.isdir(path):  # Some systems sync no folders.
            raise
    finally:
        os.close(descriptor)
