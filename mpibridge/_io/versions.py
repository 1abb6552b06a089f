"""Telling whether a file is still the one that was read."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple

from .. import _runtime

ATTEMPTS = 200
"""How often a load or a save starts again, because the file changed, before it gives up."""


class Version(NamedTuple):
    """A save gives the name a new inode. Writing in place changes the time, or the size."""

    inode: int
    size: int
    modified: int


def version_of(file: str | int) -> Version | None:
    """The version of a path or a descriptor, or None if there is no such file."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    return Version(status.st_ino, status.st_size, status.st_mtime_ns)


class Seen(NamedTuple):
    """A file as it was at one time."""

    path: str
    version: Version | None
    handle: str | int
    """What the file is read through: a descriptor if held open, else its path."""

    @classmethod
    def open(cls, path: str, descriptor: int) -> Seen:
        return cls(path, version_of(descriptor), descriptor)

    @classmethod
    def closed(cls, path: str) -> Seen:
        return cls(path, version_of(path), path)

    def is_current(self) -> bool:
        """Whether the path still leads to this version."""
        return version_of(self.path) == self.version

    def check_unchanged(self) -> None:
        """After reading: raise if what was read may be a mix of two versions."""
        if version_of(self.handle) != self.version:
            raise OSError(
                f"{self.path} was changed while it was being read. "
                "Load it once its writer has finished."
            )


def disputed(group: _runtime.Group, seen: Iterable[Seen]) -> str | None:
    """A path of which ranks may have seen different versions. Collective, once all have looked.

    Versions also differ if each rank has its own copy on a local disk. So a difference counts only
    if the file has changed since some rank looked at it.
    """
    versions: dict[str, set[Version | None]] = {}
    changed = set()
    for theirs in group.allgather([(file.path, file.version, file.is_current()) for file in seen]):
        for path, version, is_current in theirs:
            versions.setdefault(path, set()).add(version)
            if not is_current:
                changed.add(path)
    return min((path for path in changed if len(versions[path]) > 1), default=None)
