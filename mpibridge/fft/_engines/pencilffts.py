"""The Julia engine: the whole transform, moves included, is PencilFFTs'."""

from __future__ import annotations

import math

from ... import _device, _geometry, _transport
from ..._array import DistArray
from ..._device import Array
from ..._geometry.boxes import Partition, Shape
from ...julia import _crossing
from ...julia._bridge import Value
from ...julia._calls import together
from ...julia._session import bridge, check_thread, julia_errors
from .._transform import Transform

_ALIGNMENT = 16
"""Bytes. FFTW insists on the alignment that it has planned for."""


def stages(physical: Shape, spectral: Shape, grid: Shape, order: list[int]) -> list[Partition]:
    """Where PencilFFTs has the array, from the input of a forward transform to its output.

    It transforms the axes from the last of `order` to the first. Before it comes to a split one,
    it moves that split on by one axis.
    """
    used = order[: len(grid) + 1]
    partitions = [Partition.even(physical, grid, used[:-1])]
    for whole in reversed(used):
        partitions.append(Partition.even(spectral, grid, [axis for axis in used if axis != whole]))
    largest = max(math.prod(p.largest) for p in partitions)
    if largest >= 2**31:
        raise ValueError(
            f"PencilFFTs counts in 32 bits, and a block would have {largest} elements. "
            "Use more ranks, or engine='native'."
        )
    return partitions


def _obstacle_on_gpus(transform: Transform, partitions: list[Partition]) -> str:
    """Why PencilFFTs cannot run a transform on a GPU, if it cannot. All ranks find the same."""
    if transform.trigs(True):
        return "PencilFFTs has cosine and sine transforms only on the CPU"
    for p in partitions:
        if any(a is not None and p.shape[a] < n for a, n in zip(p.axes, p.grid, strict=True)):
            # PencilFFTs would wrap the null pointer of an empty CuArray, which CUDA.jl refuses.
            return "a rank's block is empty at some stage, and PencilFFTs needs the CPU for that"
    return ""


class PencilFFTsEngine:
    """Both directions of one transform. Making one starts Julia, and does not communicate.

    PencilFFTs wants the first axes split evenly and the halved axis last, and moves each split on
    by one axis. Any other layout goes through our mover, before or after.
    """

    def __init__(self, transform: Transform) -> None:
        self._transform, self._group = transform, transform.physical._group
        given = transform.physical._partition
        ndim = len(given.shape)
        if ndim == 1:
            raise ValueError("PencilFFTs cannot transform a 1-D array. Use engine='native'.")
        self._order = sorted(range(ndim), key=lambda axis: axis == transform.halved)
        usable = len(given.grid) < ndim and None not in given.axes
        self._grid = given.grid if usable else (self._group.size,)
        partitions = stages(given.shape, transform.spectral.shape, self._grid, self._order)
        first, *_, last = partitions
        self._ends = {True: (first, last), False: (last, first)}
        self._bridge = bridge()
        obstacle = _obstacle_on_gpus(transform, partitions)
        self._device = _crossing.device_in_julia(transform.device, self._group, obstacle)
        self._plan: Value | None = None

    def prepare(self, forward: bool) -> None:
        """Plan both directions, if the process grid is there: only making that communicates."""
        if self._plan is None and _crossing.has_grid(self._group, self._grid, reverse=True):
            with julia_errors():
                self._make_plan()

    def connect(self) -> None:
        """Make the process grid and the plan, unless that is done. Collective.

        It goes by the grid, which all ranks have or lack alike. Their caches of engines can differ.
        """
        if not _crossing.has_grid(self._group, self._grid, reverse=True):
            with together(self._group, "planning with PencilFFTs"):
                self._make_plan()

    def _make_plan(self) -> None:
        transform = self._transform
        grid = _crossing.grid_of(self._group, self._grid, reverse=True)
        shape = tuple(transform.physical.shape[axis] for axis in self._order)
        kinds = ",".join(transform.kind_of(axis) for axis in self._order)
        gpu = _crossing.gpu_of(_device.namespace(self._device).empty(0))
        self._plan = bridge().plan(grid, shape, kinds, transform.dtype.name, transform.effort, gpu)

    def run(self, forward: bool, u: DistArray, out: DistArray | None) -> DistArray:
        """Transform checked arguments, in a prepared direction. Collective."""
        check_thread()
        # A wait inside Julia is out of our sight, so we make sure that every rank is coming.
        with self._group.agreeing("a transform with PencilFFTs"):
            self.prepare(forward)  # Another engine may have made the grid since.
        source = self._source(forward, u)
        target = None if out is None else self._target_in(out, forward, source)
        if out is not None and target is not None:
            self._execute(forward, source, target)
            return out
        sizes = _geometry.extent(self._ends[forward][1].box(self._group.rank))
        dtype = self._transform.result(forward)[1]
        target = _device.xp_of(source).empty(tuple(sizes[axis] for axis in self._order), dtype)
        return self._deliver(forward, self._execute(forward, source, target), out)

    def explain(self) -> list[str]:
        moved = [
            name
            for name, layout, theirs in zip(
                ("field", "spectrum"), self._transform[:2], self._ends[True], strict=True
            )
            if not theirs.same_boxes(layout._partition)
        ]
        return [
            f"Engine: PencilFFTs in Julia, on the {self._device} and the process grid {self._grid}."
            " Its stages, kernels and work space are its own.",
            "Transport: mpi, by MPI.jl.",
            *(
                f"The {name} is redistributed, because PencilFFTs splits it otherwise."
                for name in moved
            ),
            f"Effort: {self._transform.effort!r} was passed on to FFTW.",
        ]

    def _source(self, forward: bool, u: DistArray) -> Array:
        """`u` as PencilFFTs takes it: on its partition, with the axes in its order."""
        transform, start = self._transform, self._ends[forward][0]
        block = _device.put(u.local, self._device)
        if not start.same_boxes(u.layout._partition):
            block = _transport.moved(block, u.layout._partition, start, self._group)
        weighs = transform.orthogonal and bool(transform.trigs(forward))
        block = block.astype(transform.result(not forward)[1], copy=weighs)
        self._weigh(forward, block, output=False)
        return _crossing.plain(block.transpose(self._order), self._device, _ALIGNMENT)

    def _target_in(self, out: DistArray, forward: bool, source: Array) -> Array | None:
        """The block of `out` in PencilFFTs' order, if it can write straight into that."""
        target = out.local.transpose(self._order)
        fits = (
            self._ends[forward][1].same_boxes(out.layout._partition)
            and out.device == self._device
            and target.flags.c_contiguous
            and _device.address(target) % _ALIGNMENT == 0
            and not out.xp.may_share_memory(source, target)
        )
        return target if fits else None

    def _execute(self, forward: bool, source: Array, target: Array) -> Array:
        """Transform and scale. Give `target`, with its axes back in our order."""
        assert self._plan is not None
        _device.settle(source)
        physical, spectral = map(_device.address, (source, target) if forward else (target, source))
        with together(self._group, "a transform with PencilFFTs"):
            self._bridge.execute(self._plan, forward, physical, spectral)
        if (scale := self._transform.scale(forward)) != 1:
            values = target.reshape(-1).view(target.real.dtype)
            values *= scale
        block = target.transpose([self._order.index(axis) for axis in range(target.ndim)])
        self._weigh(forward, block, output=True)
        return block

    def _weigh(self, forward: bool, block: Array, output: bool) -> None:
        partition = self._ends[forward][output]
        for axis, trig in self._transform.trigs(forward).items():
            start, _ = partition.box(self._group.rank)[axis]
            trig.weigh_ends(block, axis, partition.shape[axis], output, start)

    def _deliver(self, forward: bool, block: Array, out: DistArray | None) -> DistArray:
        """Bring PencilFFTs' result onto the transform's own layout and device."""
        end, layout = self._ends[forward][1], self._transform.result(forward)[0]
        if end.same_boxes(layout._partition):
            block = _device.xp_of(block).ascontiguousarray(block)
        else:
            block = _transport.moved(block, end, layout._partition, self._group)
        block = _device.put(block, self._transform.device)
        if out is None:
            return DistArray._wrap(block, layout)
        out.local[...] = block
        return out
