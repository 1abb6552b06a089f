"""How the values of a checkpoint become HDF5 datasets and groups, and come back from them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ... import _device
from ..._array import DistArray, check_array
from ..nesting import check_nesting
from .opening import h5py

if TYPE_CHECKING:
    from h5py import Dataset, Group

KIND = "mpibridge_type"
"""The attribute that names a value's type, where HDF5's own type does not tell it."""

CONTAINERS = ("dict", "list", "tuple")
_NUMBERS = (bool, int, float, complex)
_KINDS = (*CONTAINERS, "ndarray", "bytes", *(kind.__name__ for kind in _NUMBERS))
_MOST_REPEATS = 1_000_000
"""How often in all a value may hold a dict, list or tuple that it holds elsewhere too."""


class Entry(NamedTuple):
    """A dataset, or a group if it has no `data`."""

    name: str
    data: DistArray | NDArray[np.generic] | None
    kind: str | None = None

    def fingerprint(self) -> str:
        """Only rank 0 writes a plain value, so one that differs between ranks would be lost."""
        data = self.data
        if data is None:
            return f"a {self.kind}"
        if isinstance(data, DistArray):
            return f"{data.dtype} on {data.layout!r}"
        if not data.ndim:
            return repr(data.item())
        return f"shape {data.shape}, checksum {_device.checksum_of_values(data)}"


def _is_container(value: object) -> bool:
    return isinstance(value, Mapping | list | tuple)


def _members(value: object) -> list[object]:
    if isinstance(value, Mapping):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else []


def leaves(value: object, into_dicts: bool = True) -> Iterator[object]:
    """The items of nested dicts, lists and tuples. A container is entered only once."""
    waiting, visited = [value], {}
    while waiting:
        item = waiting.pop()
        if not (isinstance(item, list | tuple) or (into_dicts and isinstance(item, Mapping))):
            yield item
        elif id(item) not in visited:
            visited[id(item)] = item
            waiting += reversed(_members(item))


def encode(values: Mapping[str, object], hdf5: bool) -> list[Entry]:
    """The entries, each group before its members. Raise for a value that would not come back."""
    if not all(isinstance(key, str) and key and "\0" not in key for key in values):
        raise TypeError(
            f"names must be strings that are not empty and hold no NUL, but are {list(values)}."
        )
    entries: list[Entry] = []
    for name, value in values.items():
        check_value(name, value)
        entries += _entries(name, value, nested=False)
    for name, data, _ in entries:
        if data is None:
            continue
        if not data.dtype.itemsize and (hdf5 or data.size):
            raise ValueError(f"{name!r} holds no data: its dtype {data.dtype} has item size 0.")
        if hdf5:
            _check_storable(name, data.dtype)
    return entries


def check_value(name: str, value: object) -> None:
    """Raise for nesting without bound, and for masked values and units, which no file keeps."""
    kept = []  # A mapping may make its members on demand, and a dead object's id is used again.

    def containers(item: object) -> list[object]:
        kept.append(found := [member for member in _members(item) if _is_container(member)])
        return found

    check_nesting(repr(name), value, containers, id, _MOST_REPEATS)
    for leaf in leaves(value):
        if not isinstance(leaf, DistArray):
            _device.bare(_device.fetched(leaf))


def _check_storable(name: str, dtype: np.dtype[np.generic]) -> None:
    try:
        h5py().h5t.py_create(dtype, logical=True)
    except TypeError:
        raise TypeError(
            f"{name!r} has the dtype {dtype}, which HDF5 lacks. Convert it with .astype, "
            "or an array of strings with .tolist()."
        ) from None


def _entries(name: str, value: object, nested: bool) -> Iterator[Entry]:
    """Unless `nested`, numbers and lists of numbers carry no `KIND`, and so load as NumPy's."""
    if isinstance(value, DistArray):
        yield Entry(name, check_array(value, repr(name)))
    elif isinstance(value, Mapping):
        yield Entry(name, None, "dict")
        for key, member in value.items():
            if not isinstance(key, str) or key in ("", ".") or "/" in key or "\0" in key:
                raise TypeError(
                    f"{name!r} has the key {key!r}, but keys must be strings with no '/' or NUL, "
                    "other than '' and '.'."
                )
            yield from _entries(f"{name}/{key}", member, nested=True)
    elif isinstance(value, list | tuple):
        entry = _sequence(name, value, nested)
        yield entry
        if entry.data is None:
            for index, member in enumerate(value):
                yield from _entries(f"{name}/{index}", member, nested=True)
    else:
        yield _single(name, value, nested)


def _sequence(name: str, value: Sequence[object], nested: bool) -> Entry:
    """One dataset if that can hold the items, else a group that is to get a member for each."""
    kind = "list" if isinstance(value, list) else "tuple"
    if nested:
        # The list has to come back exactly, and one array would give all items the same type.
        types = set(map(type, value))
        uniform = len(types) <= 1 and types <= {str, bytes, *_NUMBERS}
        array = as_one_array(name, value) if uniform else None
        ints_became_floats = array is not None and array.dtype.kind == "f" and int in types
        return Entry(name, None if ints_became_floats else array, kind)
    array = as_one_array(name, value)
    if array is None:
        return Entry(name, None, kind)
    is_text = array.dtype.hasobject  # Without a mark, that loads as a list.
    return Entry(name, array, kind if is_text and kind == "tuple" else None)


def _single(name: str, value: Any, nested: bool) -> Entry:
    """The dataset for a value that is no container."""
    if isinstance(value, str):
        return Entry(name, _text(name, [value], ()))
    if isinstance(value, bytes) and not isinstance(value, np.bytes_):
        # HDF5's strings end at the first NUL.
        data = np.frombuffer(value, np.uint8) if b"\0" in value else _text(name, [value], ())
        return Entry(name, data, "bytes")
    array = _device.put(value, "cpu")
    if array.dtype.hasobject:
        if isinstance(value, int):
            return Entry(name, _text(name, [hex(value)], ()), "int")
        raise TypeError(
            f"{name!r} is a {type(value).__name__}, but must be an array of a plain dtype, a "
            "number, a string or bytes, or a list, tuple or dict of those."
        )
    if array.dtype.kind == "S" and not array.ndim:
        return Entry(name, array, "bytes")
    if not nested or isinstance(value, np.generic):
        return Entry(name, array)
    kind = next((kind.__name__ for kind in _NUMBERS if isinstance(value, kind)), "ndarray")
    return Entry(name, array, kind)


def as_one_array(name: str, value: Sequence[object]) -> NDArray[np.generic] | None:
    """The array that holds a list's values unchanged, if there is one."""
    items = list(leaves(value, into_dicts=False))
    if any(isinstance(item, DistArray | Mapping) or _device.of(item) == "gpu" for item in items):
        return None
    try:
        array = np.asarray(value)
    except ValueError:  # The list is ragged.
        return None
    if array.dtype.kind in "SU":
        if all(isinstance(item, str) for item in items) or all(
            type(item) is bytes and b"\0" not in item for item in items
        ):
            return _text(name, list(np.array(value, object).flat), array.shape)
        if not all(isinstance(i, np.bytes_ | np.ndarray) and i.dtype.kind == "S" for i in items):
            return None
    rounded = array.dtype.kind in "fc" and any(
        isinstance(item, int | np.integer) and int(float(item)) != int(item) for item in items
    )
    return None if rounded or array.dtype.hasobject else array


def _text(name: str, items: Sequence[str | bytes], shape: tuple[int, ...]) -> NDArray[np.generic]:
    """Strings of any length, which HDF5 is told are UTF-8, or for bytes ASCII, as h5py does."""
    try:
        encoded = [item.encode() if isinstance(item, str) else bytes(item) for item in items]
    except UnicodeEncodeError as error:
        raise ValueError(f"{name!r} is no valid Unicode: {error}. Save it as bytes.") from None
    if any(b"\0" in item for item in encoded):
        raise ValueError(f"{name!r} holds a NUL, which HDF5's strings cannot. Save it as bytes.")
    dtype = h5py().string_dtype("utf-8" if isinstance(items[0], str) else "ascii")
    return np.array(encoded, dtype).reshape(shape)


def kind_of(item: Dataset | Group) -> str | None:
    """The type that `item` is marked with, if any."""
    kind: str | None = item.attrs.get(KIND)
    if kind is not None and kind not in _KINDS:
        raise ValueError(
            f"{item.name!r} in {item.file.filename} has the unknown {KIND} {kind!r}. "
            "Load it with the newer mpibridge that saved it."
        )
    return kind


def decode(data: NDArray[np.generic], kind: str | None, encoding: str | None) -> object:
    """The value of a dataset, whose `encoding` is None unless it holds strings."""
    if kind == "ndarray":
        return data
    if kind == "bytes":
        return data.item() if encoding else data.tobytes()
    if kind == "int" and encoding:
        return int(data.item(), 16)
    if encoding == "utf-8":
        strings = [item.decode() for item in data.ravel().tolist()]
        data = np.array(strings, object).reshape(data.shape)
    elif encoding and not data.ndim:
        # Most programs store their text as ASCII. What is not ASCII can only be bytes.
        with contextlib.suppress(UnicodeDecodeError):
            return data.item().decode("ascii")
    if kind == "tuple":
        return tuple(data.tolist())
    return data.tolist() if kind or encoding else data[()]


def decode_group(members: dict[str, object], kind: str | None) -> object:
    """The dict of a group's members, or their list or tuple in the order of their numbers."""
    if kind not in ("list", "tuple"):
        return members
    items = [members[index] for index in sorted(members, key=lambda index: (len(index), index))]
    return items if kind == "list" else tuple(items)
