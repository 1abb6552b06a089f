"""Data that HDF5 keeps outside a dataset: the sources of a virtual one, and external storage.

HDF5 reads a part that is missing as the fill value or as zeros, so we have to look for ourselves.
"""

from __future__ import annotations

import operator
import os
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

from ..._geometry.boxes import Shape
from ..nesting import DEEPEST, MOST_REPEATS_IN_FILES, too_deep
from .opening import h5py, open_to_read

if TYPE_CHECKING:
    from h5py import Dataset, h5s


_Place = tuple[str, tuple[int, int]]
"""A dataset, by the path of its file and its address in there."""


def other_files(dataset: Dataset) -> list[str]:
    """The files that hold data of `dataset`, apart from its own. Raise if data is missing."""
    paths = set()
    for part in with_sources(dataset):
        paths |= {part.file.filename, *_external_files(part)}
    return sorted(paths - {dataset.file.filename})


def _external_files(dataset: Dataset) -> Iterator[str]:
    if not dataset.external:
        return
    left = dataset.size * dataset.id.get_type().get_size()
    folder = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
    subject = f"{dataset.name!r} in {dataset.file.filename}"
    for name, offset, size in dataset.external:
        if not (used := min(size, left)):
            continue
        left -= used
        if not os.path.exists(path := os.path.join(folder, name)):
            raise FileNotFoundError(
                f"{subject} needs its external file {path}, which is missing. If that lies beside "
                "the HDF5 file, set HDF5_EXTFILE_PREFIX='${ORIGIN}'."
            )
        if (found := os.path.getsize(path)) < offset + used:
            raise OSError(
                f"{path} is cut off: {subject} needs {offset + used} bytes of it, not {found}."
            )
        yield path


def with_sources(dataset: Dataset) -> Iterator[Dataset]:
    """`dataset`, and once each dataset that it is made of. Each is open until the next is taken."""
    sizes: dict[_Place, int | None] = {}
    subject = f"the virtual dataset {dataset.name!r} in {dataset.file.filename}"

    def visit(part: Dataset, depth: int) -> Generator[Dataset, None, int]:
        """Return how many datasets HDF5 opens to read `part`."""
        place = os.path.realpath(part.file.filename), h5py().h5g.get_objinfo(part.id).objno
        if place in sizes:
            if (size := sizes[place]) is None:
                raise ValueError(f"{subject} is its own source, or has a source that is.")
            return size
        if depth > DEEPEST:
            raise too_deep(subject)
        yield part
        sizes[place], size = None, 1
        for source in _sources(part):
            size += yield from visit(source, depth + 1)
        if size - len(sizes) > MOST_REPEATS_IN_FILES:
            raise ValueError(
                f"{subject} reaches the same sources again over {MOST_REPEATS_IN_FILES:,} times. "
                "Map it onto the datasets that hold the data."
            )
        sizes[place] = size
        return size

    if dataset.is_virtual:
        yield from visit(dataset, 0)
    else:
        yield dataset


def _sources(dataset: Dataset) -> Iterator[Dataset]:
    """The datasets that `dataset` names as its sources. Each is open until the next is taken."""
    if not dataset.is_virtual:
        return
    holder = dataset.file.filename
    subject = f"the virtual dataset {dataset.name!r} in {holder}"
    for names, selections in _selections(dataset).items():
        if any("%b" in name.replace("%%", "") for name in names):
            continue  # A numbered series, which makes the dataset as long as what is found.
        filename, name = (name.replace("%%", "%") for name in names)
        if filename == ".":
            file = dataset.file
        elif path := next(filter(os.path.isfile, _places(filename, holder)), None):
            file = open_to_read(path)
        else:
            raise FileNotFoundError(
                f"{subject} needs its source file {filename}, which is missing."
            )
        try:
            if not isinstance(source := file.get(name), h5py().Dataset):
                raise OSError(f"{subject} needs the source {name!r}, missing in {file.filename}.")
            if not all(_fits(selection, source.shape) for selection in selections):
                raise OSError(
                    f"{subject} needs more of its source {name!r} in {file.filename}, "
                    f"which has only the shape {source.shape}."
                )
            yield source
        finally:
            if filename != ".":
                file.close()


def _selections(dataset: Dataset) -> dict[tuple[str, str], list[h5s.SpaceID]]:
    """The parts that a virtual dataset takes of each source, by the file's name and its own."""
    mappings = dataset.id.get_create_plist()
    found: dict[tuple[str, str], list[h5s.SpaceID]] = {}
    for i in range(mappings.get_virtual_count()):
        if mappings.get_virtual_vspace(i).get_select_type() != h5py().h5s.SEL_NONE:
            names = mappings.get_virtual_filename(i), mappings.get_virtual_dsetname(i)
            found.setdefault(names, []).append(mappings.get_virtual_srcspace(i))
    return found


def _fits(selection: h5s.SpaceID, shape: Shape) -> bool:
    """HDF5 checks a source that is taken whole. For a part, it reads whatever lies past the end."""
    if selection.get_select_type() != h5py().h5s.SEL_HYPERSLABS:
        return True
    if selection.is_regular_hyperslab():
        _, _, counts, blocks = selection.get_regular_hyperslab()
        if h5py().h5s.UNLIMITED in (*counts, *blocks):
            return True  # The selection takes as much as there is.
    _, last = selection.get_select_bounds()
    return len(last) == len(shape) and all(map(operator.lt, last, shape))


def _places(filename: str, holder: str) -> Iterator[str]:
    """Where HDF5 looks for a source of a dataset in the file `holder`, in its order."""
    if os.path.isabs(filename):
        yield filename
        filename = os.path.basename(filename)
    beside = os.path.dirname(os.path.abspath(holder))
    prefix = os.environ.get("HDF5_VDS_PREFIX", "")
    folders = [*filter(None, [*prefix.split(":"), prefix.replace("${ORIGIN}", beside + "/")])]
    for folder in (*folders, beside, "", os.path.dirname(os.path.realpath(holder))):
        yield os.path.join(folder, filename)
