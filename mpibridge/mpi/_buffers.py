"""Turning an array into memory that MPI can be given, and what it receives back into the array."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .. import _device, _runtime
from .._device import Array
from ._footprint import Footprint
from ._spec import Spec
from ._table import Access

if TYPE_CHECKING:
    from mpi4py.MPI import Status


class Buffer:
    """An array in one MPI call. The message lists its elements in C order and native byte order.

    Up to two copies stand between the array and MPI: a contiguous one, and one on the host.

    Parameters
    ----------
    direct : bool
        Whether MPI can take GPU memory in this call.
    stream : cupy.cuda.Stream, optional
        The only one with work pending on the array.
    """

    def __init__(
        self, array: Array, spec: Spec, access: Access, direct: bool, stream: Any = None
    ) -> None:
        self.access, self._spec, self._array, self._stream = access, spec, array, stream
        self._on_gpu = _device.of(array) == "gpu"
        self._contiguous, self._host = array, None
        if not (array.flags.c_contiguous and array.dtype.isnative):
            with self._on_its_stream():
                xp = _device.xp_of(array)
                self._contiguous = xp.empty(array.shape, array.dtype.newbyteorder("="))
        block = self._contiguous
        staged = _device.on_gpu(block) and not (direct and _device.mpi_can_share(block))
        self._is_copied = staged or self._contiguous is not array
        self._is_delivered = self._is_copied and Access.WRITTEN in access
        if not self._is_copied:
            return
        self._whole = self._footprint(spec)
        # Where a short message would leave gaps that its status cannot place, the old values stay.
        self._is_loaded = Access.READ in access or not self._whole.in_order
        if staged:
            self._host = _device.pinned_bytes(self._whole.stop - self._whole.start)

    def _footprint(self, spec: Spec) -> Footprint:
        footprint = Footprint(spec.runs)
        if self._is_delivered:
            footprint.find_holes()
        return footprint

    @property
    def memory(self) -> object:
        """What mpi4py is given in the place of the array."""
        if self._host is None:
            is_number = self._contiguous.dtype.kind in "biufc"
            return self._contiguous if is_number else _device.as_bytes(self._contiguous)
        # The host holds only the bytes that the message touches, so the array's start may be out.
        start = _device.address(self._host) - self._whole.start
        return _runtime.mpi().buffer.fromaddress(start, self._array.nbytes)

    def partitions(self, count: int) -> list[Footprint | None]:
        """The buffer as so many equal parts, each for `load` and `deliver`."""
        if not (self._is_copied and self._spec.runs):
            return [None] * count
        (run,) = self._spec.runs
        length = run.length // count
        step = length * run.datatype.extent
        runs = (run._replace(offset=run.offset + i * step, length=length) for i in range(count))
        return [self._footprint(self._spec._replace(runs=[part])) for part in runs]

    @contextlib.contextmanager
    def _on_its_stream(self) -> Iterator[None]:
        with _device.current(self._array), (self._on_gpu and self._stream) or _NOTHING:
            yield

    def _host_bytes(self, start: int, stop: int) -> Array:
        assert self._host is not None
        return self._host[start - self._whole.start : stop - self._whole.start]

    def load(self, part: Footprint | None = None) -> None:
        """Before MPI starts: wait for the GPU, and fill the copies."""
        # mpi4py does not wait for CUDA streams, and an array does not know which one has it in use.
        if self._on_gpu:
            (self._stream or self._array.device).synchronize()  # type: ignore[union-attr]
        if not (self._is_copied and self._is_loaded):
            return
        with self._on_its_stream():
            if self._contiguous is not self._array:
                _device.assign(self._contiguous, self._array)
            if self._host is not None:
                for bounds in (part or self._whole).ranges:
                    source = _device.byte_range(self._contiguous, *bounds)
                    source.get(out=self._host_bytes(*bounds), blocking=False)  # type: ignore[union-attr]
            _device.settle(self._array)

    def deliver(self, status: Status | None = None, part: Footprint | None = None) -> None:
        """When MPI is done: put what has arrived into the array, for every stream to see."""
        if not self._is_delivered:
            return
        arrived = None
        if status is not None:
            arrived = 0 if status.Is_cancelled() else status.Get_elements(_runtime.mpi().BYTE)
        if arrived == 0:
            return
        footprint, array = part or self._whole, self._array
        received = functools.partial(_device.byte_range, self._contiguous)
        with self._on_its_stream():
            if self._host is not None:
                footprint.copy(self._host_bytes, received, arrived)
            if self._contiguous is not array:
                merged = self._contiguous
                fills_all = footprint.in_order and footprint.ranges == [(0, array.nbytes)]
                if not (fills_all and arrived in (None, array.nbytes)):
                    # The rest of the array is taken now: another message may have arrived in it.
                    merged = _device.xp_of(array).empty_like(merged)
                    _device.assign(merged, array)
                    footprint.copy(received, functools.partial(_device.byte_range, merged), arrived)
                _device.assign(array, merged)
            _device.settle(array)


_NOTHING = contextlib.nullcontext()
