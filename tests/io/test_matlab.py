"""The arrays of MATLAB's v7.3 files load as MATLAB shows them."""

import numpy as np
import pytest
from support import capped, refused, same, sample, spread

import mpibridge as mb

from .io_support import by_rank_0, edit, few_ranks, library

pytestmark = few_ranks
ARRAYS = {
    "matrix": sample((2, 3)),
    "cube": sample((40, 30, 20), "i2"),  # Large enough to be compressed.
    "complex": sample((2, 3), "c16"),
    "single": sample((4, 1), "c8"),
    "logical": sample((3, 4), "?"),
    "empty": np.zeros((0, 3)),
    "one": np.ones((1, 1), "u8"),
}


@pytest.fixture
def path(folder):
    savemat, path = library("hdf5storage").savemat, folder / "all.mat"
    others = {"text": "abc", "cell": [1, "a"], "struct": {"field": ARRAYS["matrix"]}}
    by_rank_0(lambda: savemat(str(path), ARRAYS | others, store_python_metadata=False))
    return path


def test_arrays(path):
    for name, a in (ARRAYS | {"struct/field": ARRAYS["matrix"]}).items():
        same(mb.load(path, name=name), a, 0)
        part = a[::-1, 1::2]
        same(mb.load(path, mb.slab(part.shape, 1), name=name, region=np.s_[::-1, 1::2]), part, 0)
    same(mb.shard([path, path], name="complex").load(), np.tile(ARRAYS["complex"], (2, 1)), 0)


def test_what_is_refused(path):
    def add_what_hdf5storage_does_not_write(file):
        file.create_group("sparse").attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=3)
        file["object"] = np.zeros((1, 6), "u4")
        file["object"].attrs.update(MATLAB_class=np.bytes_("datetime"), MATLAB_object_decode=3)

    edit(path, add_what_hdf5storage_does_not_write)
    for name, cause in [
        ("text", "MATLAB char"),
        ("cell", "MATLAB cell"),
        ("sparse", "MATLAB sparse"),
        ("object", "MATLAB datetime"),
        ("struct", "name='struct/FIELD'"),
        (None, r"Its datasets are \['cell', "),
    ]:
        with refused(ValueError, cause), capped():
            mb.load(path, name=name)
    with refused(ValueError, "is MATLAB's"), capped():
        mb.save(path, spread(ARRAYS["matrix"]), name="matrix")
