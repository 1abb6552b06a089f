"""What loading needs to know of a stored array, whatever the format of its file."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Callable, Iterable

import numpy as np

from .._array import DistArray
from .._geometry.boxes import Box, Shape
from .region import Ranges, Region, Values
from .versions import Seen

_MOST_LISTED = 50


class Source(abc.ABC):
    """An array or another value in an open file. Only an array has a `shape` with axes."""

    shape: Shape = ()
    dtype: np.dtype[np.generic] = np.dtype(object)
    chunks: Shape | None = None
    """The shape of the parts that are best read whole."""
    seen: list[Seen]
    """The files that the values come from."""

    @abc.abstractmethod
    def take(self, ranges: Ranges) -> Values:
        """The values at `ranges`."""

    def read(self, box: Box, block: Values) -> None:
        """Fill `block` with `box` of the array."""
        whole = Region(None, self.shape)
        for place, values in whole.pieces(box, self.take, block.itemsize, self.chunks):
            block[place] = values

    def value(self, distributed: Callable[[Source], DistArray]) -> object:
        """All that is stored. `distributed` reads an array that the ranks are to share."""
        if self.shape:
            return distributed(self)
        self.read((), scalar := np.empty((), self.dtype))
        self.check_unchanged()
        return scalar[()]

    def check_unchanged(self) -> None:
        for file in self.seen:
            file.check_unchanged()


def not_found(path: str, name: str | None, names: Iterable[str]) -> ValueError:
    """The error for a `name` that is missing or wrong, with the first of the file's `names`."""
    listed = list(itertools.islice(names, _MOST_LISTED + 1))
    more = " and more" if len(listed) > _MOST_LISTED else ""
    fault = "needs name=" if name is None else f"has no dataset {name!r}"
    return ValueError(f"{path} {fault}. Its datasets are {listed[:_MOST_LISTED]}{more}.")
