"""Snapshots of fields over time."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ... import _device, _runtime
from ..._array import DistArray
from ..._array.layout import Layout
from ..._base.choices import DeviceChoice
from ..._runtime import Collective
from ..hdf5 import attributes
from ..hdf5 import snapshot as snapshot_file
from ..hdf5.attributes import Attribute
from ..hdf5.fields import Dimension, Field, Lengths, describe, given_dimensions
from ..hdf5.opening import h5py, open_to_read
from ..hdf5.reading import held
from ..hdf5.snapshot import Header
from ..hdf5.values import Entry
from ..load import Path, communicator_for, layout_for, read_onto_device
from ..replacing import Replacement
from ..rounds import fill_in_rounds
from ..save import check_room, write_arrays
from ..versions import disputed
from .coordinates import (
    Coordinates,
    Points,
    check_same_points,
    checked_lengths,
    even_points,
    given_points,
    settled_lengths,
)
from .folder import Folder, Snapshot, filename

if TYPE_CHECKING:
    from h5py import File
    from mpi4py.MPI import Intracomm


class Series:
    """Snapshots over time, in a folder that xarray and ParaView read too. Collective.

    Each snapshot is one HDF5 file, and ``series.xdmf`` lists them. After a kill, the series is
    whole up to its last snapshot. Opening the folder again goes on with it.

    Parameters
    ----------
    folder : path-like
        A missing folder is made, and other files in the folder are left alone.
    lengths : float or sequence of float, optional
        The size of the box along x, y and z, which gives the even, periodic points of
        `mpibridge.coordinates`. These are a field's last axes, and any before them are its
        components.
    coordinates : tuple, optional
        In the place of `lengths`, the points along each axis of the grid: a 1-D array, or one of
        those that ``plan.coordinates()`` gives. Or a list of such arrays, such as faces and cells,
        of which a field takes the one of its length. A series that has snapshots keeps its lengths
        or coordinates. A new one with neither has the indices for coordinates.
    comm : mpi4py.MPI.Intracomm, optional
        The fields' communicator. The world by default.

    Examples
    --------
    >>> series = mb.Series("run", lengths=(2.0, 1.0))
    >>> for time in (0.0, 0.5, 1.0):
    ...     series.append(time, {"u": mb.full(mb.slab((4, 3)), time)}, {"viscosity": 0.01})
    >>> series.truncate(0.5)
    >>> series.times, float(series.load(-1, "u").max())
    ([0.0, 0.5], 0.5)
    """

    def __init__(
        self,
        folder: Path,
        *,
        lengths: Sequence[float] | float | None = None,
        coordinates: Coordinates | None = None,
        comm: Intracomm | None = None,
    ) -> None:
        self._comm = _runtime.communicator(comm)
        self._group = group = _runtime.group_of(self._comm)
        self._folder: Folder | None = None
        with Collective("mpibridge.Series", group) as call:
            h5py()
            given, wanted = os.fsdecode(folder), checked_lengths(lengths)
            if not given:
                raise ValueError("folder is empty. Use '.' for the current one.")
            if lengths is not None and coordinates is not None:
                raise ValueError("lengths and coordinates both place the points. Give only one.")
            self._path = os.path.realpath(given)
            call.agree(folder=os.path.normpath(given), lengths=wanted)
            self._points = given_points(coordinates, self._comm, call.name)
            found = None
            with group.agreeing(call.name):
                if group.rank == 0:
                    self._folder = files = Folder(self._path)
                    found = self._path, files.snapshots, files.last_header
                    files.repair_index()
            self._snapshots: list[Snapshot]
            self._path, self._snapshots, header = group.allgather(found)[0]
            self._lengths: Lengths = wanted
            if header:
                with group.agreeing(call.name):
                    self._lengths = settled_lengths(given, header.lengths, wanted)
                    stored = self._stored_points(header)
                    check_same_points(given, stored, self._points)
                self._points = stored

    def _stored_points(self, header: Header) -> Points:
        """This rank's part of the given coordinates in the last snapshot, which has `header`."""
        if not header.sizes:
            return []
        last = self._snapshots[-1]
        with open_to_read(os.path.join(self._path, filename(last.number))) as file:
            _header_of(file, last)

            def row(dimension: Dimension) -> DistArray:
                layout = layout_for(dimension.name, (dimension.size,), None, self._comm)
                return DistArray._wrap(file[dimension.name][layout.slices], layout)

            return [{d.size: row(d) for d in own} for own in given_dimensions(header.sizes)]

    def __repr__(self) -> str:
        return f"<Series of {len(self._snapshots)} snapshots in {self._path!r}>"

    @property
    def times(self) -> list[float]:
        """The times of the snapshots, which rise. What another job appends needs a new `Series`."""
        return [snapshot.time for snapshot in self._snapshots]

    def append(
        self,
        time: float,
        fields: Mapping[str, DistArray],
        attrs: Mapping[str, object] | None = None,
    ) -> None:
        """Add a snapshot. Collective.

        When it returns, the snapshot is on disk. The earlier ones are never written to.

        Parameters
        ----------
        time : float
        fields : dict of DistArray
            Booleans or numbers, of any shapes, layouts and devices. Halos are left out.
        attrs : dict, optional
            Strings, real numbers and flat lists of them, the same on every rank. They become the
            attributes of the file.

        Raises
        ------
        ValueError
            Unless `time` is past the last one. To restart from an earlier time, `truncate` first.

        Examples
        --------
        >>> velocity = mb.zeros(mb.slab((8, 6)).stacked(2))
        >>> mb.Series("flow", lengths=(4, 3)).append(0.0, {"velocity": velocity}, {"step": 0})
        """
        group = self._group
        with Collective("Series.append", group) as call, contextlib.ExitStack() as stack:
            time = self._next_time(time)
            sizes = [list(rows) for rows in self._points]
            given = given_dimensions(sizes)
            described, dimensions = describe(fields, self._lengths, given)
            header = Header(time, self._lengths, described, sizes)
            encoded = attributes.encode(attrs)
            entries = [self._stored(field, fields[field.name]) for field in described]
            entries += [
                Entry(dimension.name, self._points_of(dimension))
                for dimension in snapshot_file.all_dimensions(header, dimensions)
                if dimension.on_grid
            ]
            call.notes.update(folder=self._path, time=time, fields=described)
            call.notes["the layouts"] = [(u.layout, u.device) for u in fields.values()]
            call.agree(**{f"the attribute {a.name!r}": a.fingerprint() for a in encoded})
            begun = None
            with group.agreeing(call.name):
                if files := self._folder:
                    files.check_unchanged()
                    number = files.next_number
                    new = stack.enter_context(
                        contextlib.closing(Replacement(files.path_of(number)))
                    )
                    check_room(new.path, entries)
                    offsets = snapshot_file.create(new.partial, header, dimensions, encoded)
                    begun = number, new.partial, offsets
            number, partial, offsets = group.allgather(begun)[0]
            write_arrays(group, call.name, partial, entries, offsets)
            with group.agreeing(call.name):
                if files:
                    files.add(new, header)
            self._snapshots.append(Snapshot(number, time))

    def _next_time(self, time: float) -> float:
        time = _checked_time(time)
        if math.isinf(time):
            raise ValueError(f"time is {time}, but must be finite.")
        if self._snapshots and time <= (last := self._snapshots[-1].time):
            raise ValueError(
                f"time is {time}, but must be past that of the last snapshot, {last}. "
                "To restart from an earlier time, call truncate first."
            )
        return time

    def _stored(self, field: Field, u: DistArray) -> Entry:
        if u.layout._group is not self._group:
            raise ValueError(
                f"the field {field.name!r} lies on another communicator than the series. "
                "Open the series with comm= of the field's layout."
            )
        if u.dtype != field.carried_dtype:
            u = DistArray._wrap(u.local.astype(field.carried_dtype), u.layout)
        return Entry(field.dataset, _transposed(u, field))

    def _points_of(self, dimension: Dimension) -> DistArray:
        if dimension.given_axis is None:
            return even_points(dimension, self._comm)
        return self._points[dimension.given_axis][dimension.size]

    def load(
        self,
        index: int,
        name: str,
        layout: Layout | None = None,
        *,
        device: DeviceChoice | None = None,
    ) -> DistArray:
        """Read a field of a snapshot, with the values, shape and dtype it had. Collective.

        Parameters
        ----------
        index : int
            The snapshot's place in `times`. A negative one counts from the end.
        name : str
        layout : Layout, optional
            By default a slab on the axis x, stacked if the field has components. A field with no
            coordinates, such as particles' positions, is split along its longest axis.
        device : {"cpu", "gpu", "auto"}, optional
            By default ``MPIBRIDGE_DEVICE``, or else ``"cpu"``.

        Returns
        -------
        DistArray

        Examples
        --------
        >>> mb.Series("ones").append(0.0, {"u": mb.ones(mb.slab((4, 3)), "int16")})
        >>> mb.Series("ones").load(-1, "u", mb.pencil((4, 3))).dtype
        dtype('int16')
        """
        comm = communicator_for(layout, self._comm)
        group = _runtime.group_of(comm)
        with Collective("Series.load", group) as call, contextlib.ExitStack() as stack:
            snapshot, device = self._snapshot(index), _device.resolve(device)
            path = os.path.join(self._path, filename(snapshot.number))
            file = stack.enter_context(open_to_read(path))
            field, seen = _field_in(file, snapshot, name), held(file)
            read = functools.partial(
                snapshot_file.read, snapshot_file.dataset_of(file, field), field
            )
            axis = _default_split(field)
            layout = layout_for(repr(name), field.shape, layout, comm, axis)._in_c_order
            block = _device.namespace(device).empty(layout.local_shape, field.dtype)
            call.agree(path=path, name=name, layout=layout, device=device)
            if disputed(group, [seen]):
                raise _replaced(path)
            u = DistArray._wrap(block, layout)
            fill_in_rounds(
                _transposed(u, field), functools.partial(read_onto_device, read), call.name
            )
            with group.agreeing(call.name):
                seen.check_unchanged()
        return u

    def attrs(self, index: int) -> dict[str, Attribute]:
        """Read the attributes of a snapshot. Collective.

        Parameters
        ----------
        index : int
            As for `load`.

        Returns
        -------
        dict
            Python's strings, numbers and lists, on every rank. Booleans come back as 0 and 1.

        Examples
        --------
        >>> mb.Series("steps").append(0.5, {"u": mb.ones(mb.slab(4))}, {"step": 50})
        >>> mb.Series("steps").attrs(-1)
        {'step': 50}
        """
        group, found = self._group, None
        with Collective("Series.attrs", group) as call:
            snapshot = self._snapshot(index)
            call.notes.update(folder=self._path, snapshot=snapshot)
            if self._folder:
                with open_to_read(self._folder.path_of(snapshot.number)) as file:
                    _header_of(file, snapshot)
                    found = attributes.read(file)
            call.agree()
            attrs: dict[str, Attribute] = group.allgather(found)[0]
        return attrs

    def _snapshot(self, index: int) -> Snapshot:
        if isinstance(index, bool) or not isinstance(index, int | np.integer):
            raise TypeError(
                f"index must be an integer, not {index!r}. For a time, use times.index(time)."
            )
        count = len(self._snapshots)
        if not -count <= index < count:
            raise IndexError(f"index is {index}, but {self._path} has {count} snapshots.")
        return self._snapshots[operator.index(index)]

    def truncate(self, time: float) -> None:
        """Delete the snapshots that are later than a time. Collective.

        After a kill, some of those snapshots remain, with no gap. Call `truncate` again then.

        Parameters
        ----------
        time : float
            A snapshot at exactly this time stays. Rounding counts, so take it from `times`.

        Examples
        --------
        >>> series = mb.Series("restarted")
        >>> series.append(1.0, {"u": mb.ones(mb.slab(4))})
        >>> series.truncate(0.0)
        >>> series.times
        []
        """
        group = self._group
        with Collective("Series.truncate", group) as call:
            time = _checked_time(time)
            call.agree(folder=self._path, time=time)
            failure = None
            try:
                if self._folder:
                    self._folder.truncate(time)
            except Exception as error:  # All ranks have to know which snapshots are gone.
                failure = error
            count = group.allgather(self._folder and len(self._folder.snapshots))[0]
            del self._snapshots[count:]
            with group.agreeing(call.name):
                if failure:
                    raise failure


def _transposed(u: DistArray, field: Field) -> DistArray:
    """A view with the axes in the order of the dataset. No ranks communicate."""
    shape = tuple(u.shape[axis] for axis in field.axes)
    partition = u.layout._partition.renumber(shape, {old: i for i, old in enumerate(field.axes)})
    return DistArray._wrap(u.local.transpose(field.axes), u.layout._in_c_order._with(partition))


def _default_split(field: Field) -> int:
    return len(field.shape) - len(field.grid) if field.grid else int(np.argmax(field.shape))


def _header_of(file: File, snapshot: Snapshot) -> Header:
    """The file's header. Raise if the file is no longer `snapshot`."""
    header = snapshot_file.read_header(file)
    if header.time != snapshot.time:
        raise _replaced(file.filename)
    return header


def _field_in(file: File, snapshot: Snapshot, name: str) -> Field:
    header = _header_of(file, snapshot)
    for field in header.fields:
        if field.name == name:
            return field
    names = [field.name for field in header.fields]
    raise ValueError(f"{file.filename} has no field {name!r}. Its fields are {names}.")


def _replaced(path: str) -> ValueError:
    return ValueError(f"{path} has changed since the series was opened. Open it again.")


def _checked_time(time: object) -> float:
    value = None if isinstance(time, DistArray) else _device.put(_device.admit(time), "cpu")
    if value is None or value.ndim or value.dtype.kind not in "iuf":
        raise TypeError(f"time must be a real number, not {time!r}.")
    if math.isnan(value):
        raise ValueError("time is nan, but must be a number.")
    return float(value)
