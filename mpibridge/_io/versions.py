"""Telling whether a file is still the one that was read."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .. import _runtime
from .._base.memo import Memo

ATTEMPTS = 200
"""How often a load or a save starts again, because the file changed, before it gives up."""


class Version(NamedTuple):
    """A save gives the name a new inode. Writing in place changes the time, or the size."""

    inode: int
    size: int
    modified: int
    file_system: int
    """Files on the disks of two nodes may agree in all the rest."""


_file_systems: dict[int, int] = {}
"""By device, whose number only this node knows. A parallel file system is slow to ask."""


def version_of(file: str | int) -> Version | None:
    """The version of a path or a descriptor, or None if there is no such file."""
    try:
        status = os.stat(file)
        if status.st_dev not in _file_systems:
            _file_systems[status.st_dev] = os.statvfs(file).f_fsid
    except OSError:
        return None
    return Version(status.st_ino, status.st_size, status.st_mtime_ns, _file_systems[status.st_dev])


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

    Versions also differ if each node has its own copy on a local disk. So a difference counts only
    if the file has changed since some rank looked at it. Copies with other contents are refused.
    """
    files = {(file.path, file.version): file for file in seen}
    readers: dict[str, dict[Version | None, int]] = {}
    changed = set()
    mine = [(*key, file.is_current()) for key, file in files.items()]
    for rank, theirs in enumerate(group.allgather(mine)):
        for path, version, is_current in theirs:
            readers.setdefault(path, {}).setdefault(version, rank)
            if not is_current:
                changed.add(path)
    copied = {path: ranks for path, ranks in readers.items() if len(ranks) > 1}
    if copied and changed.isdisjoint(copied):
        _compare_copies(group, copied, files)
    return min(changed.intersection(copied), default=None)


def _compare_copies(
    group: _runtime.Group,
    copied: Mapping[str, Mapping[Version | None, int]],
    files: Mapping[tuple[str, Version | None], Seen],
) -> None:
    """For each copy of a path, the one rank that is given reads it whole. Collective."""
    with group.agreeing("comparing the copies of a file"):
        checksums = {
            path: _checksum(files[path, version])
            for path, ranks in copied.items()
            for version, rank in ranks.items()
            if rank == group.rank
        }
    everyones = group.allgather(checksums)
    for path, ranks in copied.items():
        first, *others = ranks.values()
        for rank in others:
            if everyones[rank][path] != everyones[first][path]:
                raise ValueError(
                    f"{path} is another file for rank {rank} than for rank {first}, with other "
                    "contents. Put it into a folder that all nodes share, or copy one file to all."
                )


_checksums = Memo[tuple[str, Version], bytes](1024)


def _checksum(file: Seen) -> bytes:
    if file.version is None:
        return b""
    if known := _checksums.get(key := (file.path, file.version)):
        return known
    with open(file.path, "rb") as copy:
        checksum = hashlib.file_digest(copy, "sha256").digest()
        Seen(file.path, file.version, copy.fileno()).check_unchanged()
    return _checksums.keep(key, checksum)
