"""Putting a new version of a file in the place of the earlier one, in one step."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import shutil

from .claims import claiming, lock, remove_if_abandoned, taking_turns
from .versions import Seen

_CLAIM = ".mpibridge-claim"
"""The suffix of the claim that a save holds for as long as its partial file exists."""

_LONGEST_SILENCE = 24 * 3600
"""For so many seconds, a save whose lock we cannot see may write nothing and count as alive."""

_NAMES_PER_SAVE = 1000
_saves_until_sweep: dict[str, int] = {}
"""A large folder is listed only now and then, so that filling one does not take quadratic time."""


class Replacement:
    """The hidden file `partial`, which is to become `path`. One rank looks after it."""

    def __init__(self, path: str) -> None:
        if os.path.exists(path) and not os.path.isfile(path):
            raise OSError(f"{path} exists, and is no regular file.")
        folder, name = os.path.split(path)
        _sweep(folder)
        self._hidden = os.path.join(folder, f".{name[:50]}")
        stem = f"{self._hidden}.{os.urandom(4).hex()}"
        self.path, self.partial = path, f"{stem}.partial"
        self._earlier: Seen | None = None
        self._held = contextlib.ExitStack()
        self._held.enter_context(claiming(stem + _CLAIM))

    def copy_earlier(self) -> bool:
        """Start from the file as it is now, if it holds anything. `commit` replaces no other."""
        try:
            # While the file is open, no later version can be given the same inode.
            descriptor = os.open(self.path, os.O_RDONLY)
        except FileNotFoundError:
            self._earlier = Seen(self.path, None, self.path)
            return False
        self._held.callback(os.close, descriptor)
        try:
            lock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)  # HDF5's writers lock the file.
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
        with self._held, contextlib.suppress(OSError):
            os.unlink(self.partial)


def _sweep(folder: str) -> None:
    """Remove the partial files of the saves that were killed in `folder`."""
    if left := _saves_until_sweep.pop(folder, 0):
        _saves_until_sweep[folder] = left - 1
        return
    names = os.listdir(folder)
    if len(names) >= _NAMES_PER_SAVE:
        _saves_until_sweep[folder] = len(names) // _NAMES_PER_SAVE
    for name in names:
        if name.startswith(".") and name.endswith(_CLAIM):
            stem = os.path.join(folder, name.removesuffix(_CLAIM))
            with contextlib.suppress(OSError):  # Another user's files may not be ours to remove.
                remove_if_abandoned(stem + _CLAIM, _LONGEST_SILENCE, f"{stem}.partial")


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
