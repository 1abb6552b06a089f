"""Sharing the rows of many files among ranks."""

from __future__ import annotations

import bisect
import contextlib
import glob
import itertools
import operator
import os
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from numpy.typing import NDArray

from .. import _device, _geometry, _runtime
from .._array import DistArray
from .._array.layout import Layout
from .._base.choices import DeviceChoice, Policy
from .._geometry.boxes import Partition, Shape
from .._runtime import Collective
from .load import Path, fill, open_source, open_together
from .source import Source
from .versions import Seen

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

BALANCED = 1.1
"""How many times an even share the fullest rank may get for "auto" to deal out whole files."""


@dataclass(frozen=True, eq=False)
class Shard:
    """This rank's share of the rows of some files. Made by `shard`.

    The methods are collective, and the attributes are not.

    Attributes
    ----------
    policy : {"file", "data", "off"}
    reason : str
        Why the rows are shared in that way.
    """

    policy: Policy
    reason: str
    _paths: list[str] = field(repr=False)
    _name: str | None = field(repr=False)
    _starts: list[int] = field(repr=False)
    _layout: Layout = field(repr=False)
    _dtype: np.dtype[Any] = field(repr=False)

    def _blocks(
        self, call: str, size: int, count: int, device: DeviceChoice | None
    ) -> Iterator[Any]:
        """This rank's rows in `count` blocks of up to `size`. Taking each is collective."""
        (start, stop), row = self._layout._box[0], self._layout.shape[1:]
        with self._files(call) as files:
            first = last = position = start
            for _ in range(count):
                corner, end = position, min(position + size, stop)
                with self._layout._group.agreeing(call) as notes:
                    notes["device"] = place = _device.resolve(device)
                    block = _device.namespace(place).empty((end - corner, *row), self._dtype)
                    while position < end:
                        if position == last:
                            source, first, last = next(files)
                        a, position = position, min(end, last)
                        box = ((a - first, position - first), *_geometry.whole(row))
                        fill(block[a - corner : position - corner], source, box)
                yield block

    @contextlib.contextmanager
    def _files(self, call: str) -> Iterator[Iterator[tuple[Source, int, int]]]:
        """This rank's files in turn, each with the range of its rows. Entering is collective.

        There may be too many to keep open. Only the first and the last can be another rank's too,
        so all ranks open these two together. Under "off", no other file may change from now on.
        """
        (start, stop), starts, paths = self._layout._box[0], self._starts, self._paths
        mine = [i for i in range(len(paths)) if max(start, starts[i]) < min(stop, starts[i + 1])]
        ends = sorted({*mine[:1], *mine[-1:]})
        shared = mine[1:-1] if self.policy == "off" else []

        def in_turn(
            held: dict[int, Source], seen: dict[int, Seen]
        ) -> Generator[tuple[Source, int, int], None, None]:
            for i in mine:
                with contextlib.ExitStack() as stack:
                    s = held.get(i) or stack.enter_context(open_source(paths[i], self._name))
                    shape = (starts[i + 1] - starts[i], *self._layout.shape[1:])
                    replaced = i in seen and not seen[i].is_current()
                    if replaced or (s.shape, s.dtype) != (shape, self._dtype):
                        raise ValueError(f"{paths[i]} has changed since it was shared out.")
                    yield s, starts[i], starts[i + 1]

        with open_together(
            self._layout._group,
            call,
            [paths[i] for i in ends],
            self._name,
            others=lambda: [Seen.closed(paths[i]) for i in shared],
        ) as (sources, seen):
            files = in_turn(
                dict(zip(ends, sources, strict=True)), dict(zip(shared, seen, strict=True))
            )
            with contextlib.closing(files):
                yield files

    def load(self, *, device: DeviceChoice | None = None) -> Any:
        """All rows, in the files' order. Collective.

        Parameters
        ----------
        device : {"cpu", "gpu", "auto"}, optional
            By default ``MPIBRIDGE_DEVICE``, or else ``"cpu"``.

        Returns
        -------
        DistArray
            Or a plain array, under the policy ``"off"``.
        """
        (block,) = self._blocks("load of a shard", self._layout.shape[0], 1, device)
        return block if self.policy == "off" else DistArray._wrap(block, self._layout)

    def batches(self, size: int, *, device: DeviceChoice | None = None) -> Iterator[NDArray[Any]]:
        """This rank's rows as plain arrays of `size` rows, read one at a time. Collective.

        Every rank gets the same number of batches. So the last ones may be short, or empty.
        Taking each is collective too.

        Parameters
        ----------
        size : int
        device : {"cpu", "gpu", "auto"}, optional
            By default ``MPIBRIDGE_DEVICE``, or else ``"cpu"``.
        """
        group, partition = self._layout._group, self._layout._partition
        with Collective("batches", group) as call:
            call.notes["size"] = size = operator.index(size)
            if size < 1:
                raise ValueError(f"size is {size}, but a batch needs at least one row.")
        most = max(_geometry.extent(partition.box(rank))[0] for rank in range(group.size))
        return self._blocks("the next batch", size, len(range(0, most, size)), device)


def _natural(path: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", path))]


def _listed(paths: Path | Iterable[Path]) -> list[str]:
    if not isinstance(paths, str | bytes | os.PathLike):
        found = [os.fsdecode(path) for path in paths]
        if not found:
            raise ValueError("paths is empty.")
        return found
    pattern = os.fsdecode(paths)
    found = [pattern] if os.path.isfile(pattern) else sorted(glob.glob(pattern, recursive=True))
    if not found:
        raise FileNotFoundError(f"no file matches {pattern}")
    return sorted(found, key=_natural)


def deal(starts: Sequence[int], ranks: int) -> Shape:
    """Edges that fall between files, give every rank a file, and make the largest share least."""
    cuts = sorted(set(starts))

    def edges_within(most: int) -> list[int]:
        chosen = [0]
        for left in reversed(range(ranks)):
            furthest = bisect.bisect_right(cuts, cuts[chosen[-1]] + most) - 1
            chosen.append(min(furthest, len(cuts) - 1 - left))
        return [cuts[i] for i in chosen]

    least = bisect.bisect_left(
        range(cuts[-1] + 1), True, key=lambda most: edges_within(most)[-1] == cuts[-1]
    )
    return tuple(edges_within(least))


def _choose(policy: Policy, starts: list[int], ranks: int) -> tuple[Policy, str, Shape]:
    """The policy, the reason for it, and the rows at which the ranks' shares start."""
    rows, files = starts[-1], len(set(starts)) - 1
    even = _geometry.even_edges(rows, ranks)
    if policy == "off":
        return policy, f"Every rank gets all {rows} rows, as asked.", ()
    if policy == "data":
        return policy, f"The {rows} rows are split evenly over {ranks} ranks, as asked.", even
    if files < ranks:
        shortage = f"{files} files with rows are too few for {ranks} ranks"
        if policy == "file":
            raise ValueError(f"policy 'file' cannot be met: {shortage}. Use 'data' or 'auto'.")
        return "data", f"The rows are split evenly, because {shortage}.", even
    edges = deal(starts, ranks)
    most = max(b - a for a, b in itertools.pairwise(edges))
    share = f"the fullest rank {most * ranks / rows:.2f} times an even share"
    if policy == "file" or most * ranks <= BALANCED * rows:
        return "file", f"Whole files are dealt out, which gives {share}.", edges
    return "data", f"The rows are split evenly, because whole files would give {share}.", even


def shard(
    paths: Path | Iterable[Path],
    *,
    name: str | None = None,
    policy: Policy = "auto",
    comm: Intracomm | None = None,
) -> Shard:
    """Share the rows of many files, of the formats that `load` reads, among the ranks. Collective.

    Parameters
    ----------
    paths : glob pattern or sequence of path-like
        A pattern's files are taken in natural order, so ``2`` comes before ``10``. Their arrays
        have the same dtype and the same shape of row.
    name : str, optional
        The dataset to take from each file. Files that hold only one need none.
    policy : {"auto", "file", "data", "off"}
        ``"file"`` deals out whole files, ``"data"`` splits the rows evenly, and ``"off"`` gives
        every rank everything. ``"auto"`` takes ``"file"`` if no rank then gets over 1.1 times an
        even share, and else ``"data"``.
    comm : mpi4py.MPI.Intracomm, optional
        The world by default.

    Returns
    -------
    Shard
        With ``policy``, ``reason``, ``load()`` and ``batches(size)``.
    """
    comm = _runtime.communicator(comm)
    group = _runtime.group_of(comm)
    with Collective("mpibridge.shard", group) as call:
        if policy not in get_args(Policy):
            raise ValueError(f"policy is {policy!r}. Use 'auto', 'file', 'data' or 'off'.")
        files = _listed(paths)
        call.notes.update(paths=files, name=name, policy=policy)
        first, last = _geometry.even_edges(len(files), group.size)[group.rank : group.rank + 2]
        mine = []
        for path in files[first:last]:
            with open_source(path, name) as source:
                mine.append((source.shape, source.dtype))
        call.agree()
        headers = [header for theirs in group.allgather(mine) for header in theirs]
    row, dtype = headers[0][0][1:], headers[0][1]
    for path, (shape, kind) in zip(files, headers, strict=True):
        if not shape or (shape[1:], kind) != (row, dtype):
            raise ValueError(
                f"{path} holds {kind} of shape {shape}, but rows must be {dtype} of shape {row}, "
                f"as in {files[0]}."
            )
    starts = [0, *itertools.accumulate(shape[0] for shape, _ in headers)]
    policy, reason, edges = _choose(policy, starts, group.size)
    partition = Partition((starts[-1], *row), (group.size,), (0 if edges else None,), (edges,))
    return Shard(
        policy,
        reason,
        [os.path.abspath(f) for f in files],
        name,
        starts,
        Layout(partition, comm, group),
        dtype,
    )
