"""Files keep their indices between the languages, whatever the order in memory."""

from pathlib import Path

import numpy as np
import pytest
from support import refused, same, sample, spread, world

import mpibridge as mb
from mpibridge.julia import call, eval

pytestmark = [pytest.mark.usefixtures("drivers"), pytest.mark.ranks(1, 2, 3, 4, timeout=900)]
SHAPES = [(4, 4, 4), (5, 6, 7)]


@pytest.fixture
def drivers(functions):
    if not eval("isdefined(Main, :write_file)"):
        mb.julia.include(Path(__file__).with_name("files.jl"))


@pytest.fixture
def hdf5(drivers):
    if eval('Base.find_package("HDF5")') is None:
        pytest.skip("NOT RUN on HDF5.jl: run `mpibridge julia setup --add HDF5`")
    eval("import HDF5")


def arrays(shape, dtype=float):
    """One of ours, an ordinary PencilArray, and one with a permutation that is not its inverse."""
    yield mb.zeros(mb.pencil(shape), dtype)
    for order in ((1, 2, 3), (2, 3, 1)):
        yield call("julias_array", world(), dtype(0), shape, order)


@pytest.fixture(params=["MPIIODriver", "PHDF5Driver"])
def driver(request, drivers):
    if request.param == "PHDF5Driver":
        request.getfixturevalue("hdf5")
        if not eval("HDF5.has_parallel()"):
            pytest.skip("NOT RUN on HDF5.jl: its library is not parallel")
    return eval(request.param)


def test_we_load_what_the_drivers_write(driver, folder):
    for shape in SHAPES:
        a = sample(shape)
        for number, u in enumerate(arrays(shape)):
            u[...] = a
            for chunks in (False, True):
                path = str(folder / f"{shape[0]}-{number}-{chunks}")
                call("write_file", driver(), path, u, chunks=chunks)
                same(mb.load(path, name="u"), a)
                same(mb.load(path, region=np.s_[::-2, 1, 1:]), a[::-2, 1, 1:])


def test_extra_dimensions_and_collections_are_the_last_axes(driver, folder):
    a = sample((4, 4, 4, 4, 2), complex)
    pair = [call("julias_array", world(), 0j, a.shape[:3], (2, 3, 1), 4)]
    pair.append(pair[0].copy())
    for index, u in enumerate(pair):
        u[...] = a[..., index]
    for chunks in (False, True):
        call("write_file", driver(), path := str(folder / str(chunks)), tuple(pair), chunks=chunks)
        same(mb.load(path), a)


def test_julia_loads_our_npy_files(folder):
    path = str(folder / "u.npy")
    for shape in [*SHAPES, (1, 1, 2)]:
        mb.save(path, spread(a := sample(shape)))
        for u in arrays(shape):
            same(call("MPIBridge.load!", u, path), a)
    with refused(RuntimeError, r"has the size \(1, 1, 2\)"):
        call("MPIBridge.load!", mb.zeros(mb.pencil((2, 1, 1))), path)
    with refused(RuntimeError, "holds Float64, which an array of Float32 would change"):
        call("MPIBridge.load!", mb.zeros(mb.pencil((1, 1, 2)), "f4"), path)


def test_julia_loads_our_hdf5_files(hdf5, folder):
    path = str(folder / "u.h5")
    for shape in [*SHAPES, (1, 1, 2)]:
        mb.save(path, {"state": {"u": spread(a := sample(shape))}})
        for u in arrays(shape):
            same(call("MPIBridge.load!", u, path, name="state/u"), a)
    with refused(RuntimeError, "no dataset .*data.*state"):
        call("MPIBridge.load!", u, path)


@pytest.mark.parametrize("dtype", [complex, bool])
def test_julia_loads_a_checkpoint_and_a_snapshot_of_a_vector_field(hdf5, folder, dtype):
    a = sample((3, 3, 3, 3), complex)
    a = a if dtype is complex else a.real > a.real.mean()
    u = spread(a, mb.slab(a.shape[1:]).stacked(3))
    mb.save(folder / "u.h5", {"u": u})
    mb.Series(folder / "run").append(0.0, {"u": u})
    for path in (folder / "u.h5", folder / "run" / "snapshot-000000.h5"):
        same(call("MPIBridge.load!", np.zeros_like(u), str(path), name="u"), a)
