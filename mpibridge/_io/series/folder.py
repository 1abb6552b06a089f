"""The files in a series' folder, which one rank looks after.

The snapshots are the series, and the index is made from them. The index may lag behind after a
kill, but never names a snapshot that is missing.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from ..claims import taking_turns
from ..hdf5 import snapshot as snapshot_file
from ..hdf5.opening import open_to_read
from ..hdf5.snapshot import Header
from ..replacing import Replacement, flush
from ..versions import ATTEMPTS, Seen
from . import xdmf

_INDEX = "series.xdmf"
_SNAPSHOT = re.compile(r"snapshot-([0-9]{6}|[1-9][0-9]{6,})\.h5")


def filename(number: int) -> str:
    return f"snapshot-{number:06}.h5"


class Snapshot(NamedTuple):
    """What every rank knows of a snapshot."""

    number: int
    time: float


class _Record(NamedTuple):
    snapshot: Snapshot
    seen: Seen
    step: xdmf.Step


class Folder:
    """The snapshots in the folder `path`, which is made if it is missing."""

    def __init__(self, path: str) -> None:
        self._path, self._index = path, os.path.join(path, _INDEX)
        self._records: list[_Record] = []
        self.last_header: Header | None = None
        if not os.path.isdir(path):
            os.makedirs(path, exist_ok=True)
            flush(os.path.dirname(path))
        for _ in range(ATTEMPTS):
            if self._scan():
                return
        raise OSError(f"{path} changed each of the {ATTEMPTS} times that it was read.")

    @property
    def snapshots(self) -> list[Snapshot]:
        return [record.snapshot for record in self._records]

    @property
    def next_number(self) -> int:
        return self._records[-1].snapshot.number + 1 if self._records else 0

    def path_of(self, number: int) -> str:
        return os.path.join(self._path, filename(number))

    def _scan(self) -> bool:
        """Read every header, unless another job removes a snapshot meanwhile."""
        self._records, self.last_header = [], None
        for number in self._numbers():
            seen = Seen.closed(self.path_of(number))
            try:
                with open_to_read(seen.path) as file:
                    header = snapshot_file.read_header(file)
            except FileNotFoundError:
                if os.path.lexists(seen.path):  # A link to nothing.
                    raise
                return False
            if self._records and header.time <= (last := self._records[-1]).snapshot.time:
                if not last.seen.is_current():
                    return False
                raise ValueError(
                    f"{seen.path} has the time {header.time}, which is not past that of "
                    f"{last.seen.path}. Are they from two runs? Move those of one elsewhere."
                )
            step = xdmf.step(filename(number), header)
            self._records.append(_Record(Snapshot(number, header.time), seen, step))
            self.last_header = header
        return True

    def _numbers(self) -> list[int]:
        matches = map(_SNAPSHOT.fullmatch, os.listdir(self._path))
        return sorted(int(match[1]) for match in matches if match)

    def repair_index(self) -> None:
        """Catch up after a kill. Reading needs no index, so a read-only folder is left alone."""
        text = xdmf.index([record.step for record in self._records])
        found = Seen.closed(self._index).version
        if (found.size if found else 0) != len(text):
            with contextlib.suppress(OSError, ValueError), self._changing():
                self._replace_index(text)

    def check_unchanged(self) -> None:
        """Raise if going on would mix two histories, or overwrite what is not ours."""
        was_cut = self._records and not self._records[-1].seen.is_current()
        if was_cut or os.path.lexists(self.path_of(self.next_number)):
            raise self._overtaken()
        with contextlib.suppress(FileNotFoundError), open(self._index, "rb") as file:
            if (start := file.read(512)) and xdmf.MARK not in start:
                message = "mpibridge.Series did not write this index. Rename or remove it"
                raise FileExistsError(errno.EEXIST, message, self._index)

    def _overtaken(self) -> ValueError:
        return ValueError(
            f"the series in {self._path} has changed since it was opened. Open it again, and let "
            "only one job write to it."
        )

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        with taking_turns(os.path.join(self._path, ".series.lock")):
            self.check_unchanged()
            yield

    def add(self, new: Replacement, header: Header) -> None:
        """Put a whole snapshot in its place, and then the index that names it."""
        number = self.next_number
        step = xdmf.step(filename(number), header)
        text = xdmf.index([*(record.step for record in self._records), step])
        # The index is written first, so that a full disk stops the append before anything changes.
        with self._changing(), self._new_index(text) as index:
            try:
                new.commit()
                if text:
                    index.commit()
            except OSError:
                if os.path.exists(index.partial) and not os.path.exists(new.partial):
                    os.unlink(new.path)
                raise
            self._records.append(
                _Record(Snapshot(number, header.time), Seen.closed(new.path), step)
            )

    def truncate(self, time: float) -> None:
        """Remove the later snapshots, the last one first, so that a kill leaves no gap."""
        with self._changing():
            if self._numbers() != [snapshot.number for snapshot in self.snapshots]:
                raise self._overtaken()
            kept = [record.step for record in self._records if record.snapshot.time <= time]
            self._replace_index(xdmf.index(kept))
            while len(self._records) > len(kept):
                os.unlink(self._records[-1].seen.path)
                self._records.pop()
            flush(self._path)

    def _replace_index(self, text: bytes) -> None:
        if text:
            with self._new_index(text) as index:
                index.commit()
        else:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._index)

    @contextlib.contextmanager
    def _new_index(self, text: bytes) -> Iterator[Replacement]:
        with contextlib.closing(Replacement(self._index)) as index:
            with open(index.partial, "xb") as file:
                file.write(text)
            flush(index.partial)
            yield index
