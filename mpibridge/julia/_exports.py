"""The blocks of one call as Julia gets them: their own memory, or copies that are written back."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from .. import _device
from .._base.choices import Device
from .._device import Array
from ._bridge import Value
from ._crossing import gpu_of
from ._memory import lend
from ._session import bridge
from ._strides import Slice, as_slice


class Block(NamedTuple):
    """An array whose axes are Julia's dimensions in reverse order, and how Julia is to get it."""

    array: Array
    place: str
    device: Device
    form: Literal["dense", "strided", "wrapped"]
    """As an ``Array`` or ``CuArray``; as that or a view of one; or as PythonCall's ``PyArray``."""


class Export:
    """A block with the `array` that Julia works on, which may be a copy."""

    def __init__(self, block: Block, array: Array, *, overlaps: bool = False) -> None:
        self.block, self.array, self._overlaps = block, array, overlaps

    @property
    def is_copy(self) -> bool:
        return self.array is not self.block.array

    @functools.cached_property
    def in_julia(self) -> Value:
        array = self.array
        is_dense = array.flags.c_contiguous
        if is_dense and self._overlaps and self.block.form != "dense":
            # Julia sees that two arrays overlap only if both are views from one address.
            is_dense = _device.address(array) == _device.address(_device.owner(array))
        return lend(array, None if is_dense else _slice_of(array))

    def write_back(self) -> None:
        original = self.block.array
        with _device.current(original):
            original[...] = _device.put(self.array, _device.of(original) or "cpu")


class Exports:
    """The exports of one call, by the argument whose memory each is.

    Arguments that overlap in Python overlap in Julia too, so a write through one is seen through
    the other. Where Julia needs a copy of its own for each, a write into either is refused.
    """

    def __init__(self) -> None:
        self._blocks: dict[int, Block] = {}
        self._groups: dict[int, list[int]] = {}
        """For each block, the blocks whose addresses overlap its own, directly or not."""
        self._exports: dict[int, Export] = {}
        self._separated: list[Sequence[Export]] = []
        """The groups that may overlap in Python, and do not in Julia."""

    def add(self, argument: object, block: Block) -> None:
        self._blocks.setdefault(id(argument), block)
        self._groups.setdefault(id(argument), [id(argument)])

    def __contains__(self, argument: object) -> bool:
        return id(argument) in self._blocks

    def device_of(self, argument: object) -> Device:
        return self._blocks[id(argument)].device

    def make_dense(self, argument: object) -> None:
        self._blocks[id(argument)] = self._blocks[id(argument)]._replace(form="dense")
        for key in self._groups[id(argument)]:
            self._exports.pop(key, None)

    def __getitem__(self, argument: object) -> Export:
        if id(argument) not in self._exports:
            keys = self._groups[id(argument)]
            self._exports.update(zip(keys, self._export(keys), strict=True))
        return self._exports[id(argument)]

    def find_overlaps(self) -> None:
        """Group the blocks that were added, before any is exported."""
        if len(self._blocks) < 2:
            return
        filled = ((key, block.array) for key, block in self._blocks.items() if block.array.size)
        group: list[int] = []
        end = (-1, 0)
        for gpu, (start, stop), key in sorted((gpu_of(a), _bounds(a), k) for k, a in filled):
            if (gpu, start) >= end:
                group = []
            group.append(key)
            self._groups[key], end = group, max(end, (gpu, stop))

    def _export(self, keys: Sequence[int]) -> Sequence[Export]:
        blocks = [self._blocks[key] for key in keys]
        if all(map(_can_share, blocks)):
            return [Export(block, block.array, overlaps=len(blocks) > 1) for block in blocks]
        if len(blocks) > 1 and (exports := _in_one_copy(blocks)):
            return exports
        exports = [Export(block, _dense_copy(block)) for block in blocks]
        self._separated.append(exports)
        return exports

    @contextlib.contextmanager
    def overlaps_known(self) -> Iterator[None]:
        """Tell Julia of the allocations in which a ``PyArray`` overlaps another argument."""
        bounds = {
            _bounds(_device.owner(export.array))
            for key, export in self._exports.items()
            if len(self._groups[key]) > 1 and _device.of(export.array) == "cpu"
        }
        if bounds:
            bridge().overlapping(*(address for pair in bounds for address in pair))
        try:
            yield
        finally:
            if bounds:
                bridge().overlapping()

    def write_back(self) -> None:
        """Give the originals what Julia has written into copies, or raise and give them nothing."""
        pending = [export for export in self._exports.values() if export.is_copy]
        for group in self._separated:
            for export in filter(pending.__contains__, group):
                if obstacle := _obstacle_to_writing(export, group):
                    if differ(export.block.array, export.array):
                        raise ValueError(f"Julia has written into {export.block.place}, {obstacle}")
                    pending.remove(export)
        for export in pending:
            export.write_back()


def differ(original: Array, copy: Array) -> bool:
    """Whether a copy has changed, by its bytes, since NaN equals nothing."""
    before = _device.put(original, "cpu").astype(copy.dtype, copy=False)
    as_bytes = f"V{before.itemsize}"
    return bool((_device.put(copy, "cpu").view(as_bytes) != before.view(as_bytes)).any())


def _obstacle_to_writing(export: Export, group: Sequence[Export]) -> str:
    array = export.block.array
    if not _device.writeable(array):
        return "which is read-only and stays as it was. Pass a .copy() of it."
    for other in group:
        if other is not export and _device.xp_of(array).shares_memory(array, other.block.array):
            return (
                f"which overlaps {other.block.place}. Julia needed a separate copy of each, so "
                "both stay as they were. Pass a .copy() of one, or the memory only once."
            )
    return ""


def _bounds(array: Array) -> tuple[int, int]:
    """The address of its first byte, and the one after its last."""
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    start = _device.address(array) + sum(reach for reach in reaches if reach < 0)
    return start, start + sum(map(abs, reaches)) + array.itemsize


def _slice_of(array: Array) -> Slice | None:
    allocation = _device.owner(array)
    size, offset = array.itemsize, _device.address(array) - _device.address(allocation)
    is_dense = allocation.flags.c_contiguous or allocation.flags.f_contiguous
    if not is_dense or any(n % size for n in (offset, *array.strides)):
        return None
    strides = [stride // size for stride in reversed(array.strides)]
    return as_slice(array.shape[::-1], strides, offset // size, allocation.nbytes // size)


def _can_share(block: Block) -> bool:
    array, _, device, form = block
    if form == "wrapped":
        return True
    if _device.of(array) != device or not (array.dtype.isnative and _device.writeable(array)):
        return False
    if device == "cpu" and not array.flags.aligned:
        return False
    return bool(array.flags.c_contiguous) or (form == "strided" and _slice_of(array) is not None)


def _dense_copy(block: Block) -> Array:
    with _device.current(block.array):
        moved = _device.put(block.array, block.device)
        return moved.astype(moved.dtype.newbyteorder("="), "C", copy=moved is block.array)


def _in_one_copy(blocks: Sequence[Block]) -> Sequence[Export]:
    """The blocks as views of one copy of their allocation on the host, if Julia can take those."""
    dtype = blocks[0].array.dtype
    for array, _, device, _ in blocks:
        if device != "cpu" or array.dtype != dtype or not _device.writeable(array):
            return ()
    starts, stops = zip(*(_bounds(_device.owner(block.array)) for block in blocks), strict=True)
    start = min(starts)
    memory = np.empty(max(stops) - start, np.uint8)
    views = [
        np.ndarray(a.shape, dtype.newbyteorder("="), memory, _device.address(a) - start, a.strides)
        for a, *_ in blocks
    ]
    pairs = list(zip(blocks, views, strict=True))
    if not all(_can_share(block._replace(array=view)) for block, view in pairs):
        return ()
    for block, view in pairs:
        view[...] = _device.put(block.array, "cpu")
    return [Export(block, view, overlaps=True) for block, view in pairs]
