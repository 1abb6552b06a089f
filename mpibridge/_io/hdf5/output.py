"""Opening an HDF5 file to write, so that a full disk gives one plain ``OSError``."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from .opening import h5py

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer
    from h5py import File


class _Output(io.FileIO):
    """A file that keeps its first error to itself.

    HDF5 writes when its objects are closed or collected. If that fails, h5py gives no ``errno``,
    or hands the error to ``sys.excepthook``, which ends the job.
    """

    failure: OSError | None = None

    def write(self, data: ReadableBuffer, /) -> int:
        rest = whole = memoryview(data).cast("B")
        with self._remembering():
            while rest:
                rest = rest[super().write(rest) :]
        return len(whole)

    def truncate(self, size: int | None = None, /) -> int:
        with self._remembering():
            super().truncate(size)
        return size or 0

    @contextlib.contextmanager
    def _remembering(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = self.failure or OSError(error.errno, error.strerror, self.name)


@contextlib.contextmanager
def open_to_write(path: str, mode: Literal["w", "r+"]) -> Iterator[File]:
    """The open file. Follow no external link: HDF5 would take this file for the target."""
    with _Output(path, "x+" if mode == "w" else "r+") as output:
        try:
            with h5py().File(output, mode) as file:
                yield file
        finally:
            if output.failure:
                raise output.failure
