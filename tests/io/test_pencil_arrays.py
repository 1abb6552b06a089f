"""The files of PencilArrays.jl, written here by its rules. tests/julia has its real drivers."""

import itertools
import json

import h5py
import numpy as np
import pytest
from support import refused, same, sample, spread, world

import mpibridge as mb

pytestmark = pytest.mark.ranks(1, 2, 3)
CUBE = sample((4, 4, 4))


def in_memory(a, permutation):
    """The array in C order, as Julia has it with this permutation."""
    return a.transpose([d - 1 for d in permutation or range(1, a.ndim + 1)]).T


def write_raw(path, a, permutation=None, grid=None, **changes):
    """With a `grid`, in chunks that split the dimensions 2 and 3."""
    edges = [
        [n * i // p for i in range(p + 1)] for n, p in zip(a.shape[1:], grid or (1, 1), strict=True)
    ]
    cuts = [[slice(*pair) for pair in itertools.pairwise(own)] for own in edges]
    blocks = [in_memory(a[:, y, z], permutation) for z in cuts[1] for y in cuts[0]]
    entry = {
        "permutation": permutation,
        "extra_dims": [],
        "decomposed_dims": [2, 3],
        "process_dims": grid or [1, 1],
        "little_endian": False,
        "element_type": "Float64",
        "dims_memory": in_memory(a, permutation).shape[::-1],
        "chunks": bool(grid),
        "offset_bytes": 8,
    }
    world().Barrier()
    if world().rank == 0:
        path.write_bytes(bytes(8) + b"".join(block.astype(">f8").tobytes() for block in blocks))
        contents = {"driver": {"type": "MPIIODriver"}, "datasets": {"u": entry | changes}}
        path.with_name(f"{path.name}.json").write_text(json.dumps(contents))
    world().Barrier()
    return path


@pytest.mark.parametrize("permutation", [None, (3, 2, 1), (2, 3, 1)])
def test_a_raw_file_keeps_its_indices(folder, permutation):
    for a, grid in itertools.product((CUBE, sample((3, 2, 7))), (None, (3, 2))):
        path = write_raw(folder / "u.bin", a, permutation, grid)
        same(mb.load(path, mb.pencil(a.shape, (2, 0)), name="u"), a)
        same(mb.load(path, region=np.s_[::-2, 1]), a[::-2, 1])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"offset_bytes": 16}, "cut off"),
        ({"dims_memory": [4, -4, 4]}, "no list of counts"),
        ({"element_type": "BigFloat"}, "no dtype for BigFloat"),
        ({"permutation": [1, 2, 3], "dims_memory": [8, 8]}, "no permutation"),
        ({"grid": (2, 2), "decomposed_dims": [1, 2]}, "one array or a tuple.*without chunks"),
    ],
)
def test_a_raw_file_that_cannot_be_read(folder, changes, cause):
    path = write_raw(folder / "u.bin", CUBE, **changes)
    with refused(ValueError, cause):
        mb.load(path)
    with refused(ValueError, r"no dataset 'v'.*\['u'\]"):
        mb.load(path, name="v")


@pytest.mark.parametrize("permutation", [None, (3, 2, 1), (2, 3, 1)])
def test_a_dataset_keeps_its_indices_also_when_it_is_replaced(folder, permutation):
    if world().rank == 0:
        with h5py.File(folder / "u.h5", "w") as file:
            file["u"] = in_memory(CUBE, permutation)
            file["u"].attrs.update(permutation=permutation or 0, extra_dims=0)
            file["u"].attrs.update(decomposed_dims=(2, 3), process_dims=(1, 1))
    world().Barrier()
    same(mb.load(folder / "u.h5"), CUBE)
    mb.save(folder / "u.h5", spread(2 * CUBE), name="u")
    same(mb.load(folder / "u.h5"), 2 * CUBE)
