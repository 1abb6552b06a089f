"""Files of PencilArrays' own drivers, which store an array as it lies in memory."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import same, sample, spread, world

import mpibridge as mb
from mpibridge.julia import call, eval

pytestmark = [pytest.mark.usefixtures("drivers"), pytest.mark.ranks(1, 2, 3, 4, timeout=900)]
SHAPE = (5, 6, 7)


@pytest.fixture
def drivers(functions):
    if not eval("isdefined(Main, :write_file)"):
        mb.julia.include(Path(__file__).with_name("files.jl"))


@pytest.fixture
def hdf5(drivers):
    if eval('Base.find_package("HDF5")') is None:
        pytest.skip("NOT RUN on HDF5.jl: run `mpibridge julia setup --add HDF5`")
    if not eval("import HDF5; HDF5.has_parallel()"):
        pytest.skip("NOT RUN on HDF5.jl: its library is not parallel")
    return eval("PHDF5Driver")


def in_julias_order(dtype):
    """An unpermuted PencilArray, as a Julia program has them."""
    make = eval("(comm, x) -> fill!(PencilArray{typeof(x)}(undef, Pencil((5, 6, 7), comm)), x)")
    return make(world(), dtype(0))


def read_raw(path):
    """The recipe of docs/julia.md."""
    entry = json.loads(Path(f"{path}.json").read_text())["datasets"]["u"]
    shape = tuple(entry["dims_memory"][::-1])
    return mb.from_array(np.memmap(path, "f8", "r", entry["offset_bytes"], shape))


@pytest.mark.parametrize("dtype", [float, complex])
def test_the_hdf5_driver(hdf5, folder, dtype):
    a, path = sample(SHAPE, dtype), str(folder / "u.h5")
    theirs = in_julias_order(dtype)
    theirs[...] = a
    for u, stored in [(spread(a, mb.pencil(SHAPE)), a), (theirs, a.T)]:
        call("write_file", hdf5(), path, u)
        same(mb.load(path, name="u"), stored)
        mb.save(path, {"u": spread(2 * stored)})
        call("read_file!", hdf5(), path, u)
        same(u, 2 * a)


def test_the_mpi_io_driver(folder):
    a, theirs = sample(SHAPE), in_julias_order(float)
    theirs[...] = a
    for name, u, stored in [("ours", spread(a, mb.pencil(SHAPE)), a), ("theirs", theirs, a.T)]:
        call("write_file", call("MPIIODriver"), str(folder / name), u)
        same(read_raw(folder / name), stored)
        mb.save(folder / "u.npy", spread(2 * stored))
        call("read_npy!", str(folder / "u.npy"), u)
        same(u, 2 * a)
