"""NetCDF's variables load as netCDF4 reads them, and a save leaves a file that it can read."""

import os
import sys

import numpy as np
import pytest
from support import capped, refused, same, sample, spread

import mpibridge as mb

from .io_support import by_rank_0, edit, few_ranks, library

pytestmark = few_ranks
CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
A, NAN = sample((5, 3)), np.nan


def write(path, build, model="NETCDF4"):
    def action():
        with netcdf4.Dataset(path, "w", format=model) as file:
            file.createDimension("t", None)
            file.createDimension("x", 3)
            build(file)

    netcdf4 = library("netCDF4")
    by_rank_0(action)
    return path


def add(file, name, dtype, dimensions, stored=None, fill=None, **attributes):
    variable = file.createVariable(name, dtype, tuple(dimensions), fill_value=fill)
    if stored is not None:
        variable[: len(stored)] = stored
    variable.setncatts(attributes)


def varied(file):
    add(file, "u", "f8", "tx", A, units="K")
    add(file, "packed", "i2", "x", [0, 4, -1], -1, scale_factor=0.5, add_offset=0.0, units="K")
    add(file, "unsigned", "i1", "x", [-56, 0, 1], _Unsigned="true")
    add(file, "unwritten", "f4", "x")
    add(file, "low", "f4", "x", [-999, 0, 1], valid_min=np.float32(0))
    add(file, "counts", "i2", "x", [1, 2, -999], valid_min=np.int16(0))
    add(file, "whole", "i4", "x", [1, 2, 3], -1)
    add(file, "short", "f4", "t", [1, 2])
    add(file, "x", "f8", "tx", -A)
    file.createVariable("scalar", "i2")[...] = 4
    file["scalar"].scale_factor = 0.5
    file.createVariable("absent", "i4")
    add(file, "word", "S1", "x", np.array([b"a", b"b", b""]), _Encoding="ascii")


VARIED = {
    "u": A,
    "packed": np.array([0, 2, NAN]),
    "unsigned": np.uint8([200, 0, 1]),
    "unwritten": np.float32([NAN] * 3),
    "low": np.float32([NAN, 0, 1]),
    "counts": np.array([1, 2, NAN]),
    "whole": np.int32([1, 2, 3]),
    "short": np.float32([1, 2, NAN, NAN, NAN]),
    "x": -A,
}


@pytest.mark.parametrize("model", ["NETCDF4", "NETCDF4_CLASSIC", *CLASSIC])
def test_variables_have_netcdf4s_values(folder, model):
    path = write(folder / "no suffix", varied, model)
    with library("netCDF4").Dataset(path) as file:
        for name, expected in VARIED.items():
            np.testing.assert_array_equal(file[name][...].astype(float).filled(NAN), expected)
    for name, expected in VARIED.items():
        same(mb.load(path, mb.slab(expected.shape, -1), name=name), expected, 0)
        same(mb.load(path, name=name, region=np.s_[::-2]), expected[::-2], 0)
    scalars = [mb.load(path, name=name) for name in ("scalar", "absent", "word")]
    np.testing.assert_equal(scalars, [2, NAN, "ab"])
    same(mb.shard([path, path], name="packed").load(), np.tile(VARIED["packed"], 2), 0)
    with refused(ValueError, "no NaN.*Use mpibridge.load"), capped():
        mb.shard([path], name="counts").load()
    with refused(ValueError, r"no dataset 't'. Its datasets are \[(?!.*'t').*'x'"), capped():
        mb.load(path, name="t")


def test_groups_strings_and_files_with_no_mark_at_the_root(folder):
    def build(file):
        add(file.createGroup("inner"), "v", "f4", "x", [1])
        add(file, "names", str, "x", np.array(["a", "größe", ""], object))
        add(file, "large", "i8", "x", [2**53 + 1])

    path = write(folder / "old", build)
    edit(path, lambda file: file.attrs.pop("_NCProperties"))
    same(mb.load(path, name="inner/v"), np.float32([1, NAN, NAN]), 0)
    assert mb.load(path, name="names") == ["a", "größe", ""]
    with refused(ValueError, "floats would round"), capped():
        mb.load(path, name="large")
    edit(path, lambda file: file["inner"].update(again=file["inner"]))
    with refused(ValueError, "contains itself"), capped():
        mb.load(path, name="inner/v")


@pytest.mark.parametrize("engine", ["netcdf4", "scipy"])
def test_xarrays_files(folder, engine):
    xarray, path = library("xarray"), folder / "u.nc"
    holed = np.where(A > 0, A, NAN)
    dataset = xarray.Dataset({"packed": (("a", "b"), holed), "plain": (("a", "b"), holed)})
    encoding = {"packed": {"dtype": "i2", "scale_factor": 0.01, "add_offset": 1, "_FillValue": -99}}
    by_rank_0(lambda: dataset.to_netcdf(path, engine=engine, encoding=encoding))
    for name, variable in xarray.load_dataset(path).items():
        same(mb.load(path, name=name), variable.values, 0)
    if engine == "netcdf4":
        by_rank_0(lambda: xarray.DataArray(A + 1j).to_netcdf(path, auto_complex=True))
        same(mb.load(path), A + 1j, 0)


@pytest.mark.parametrize("model", CLASSIC)
@pytest.mark.parametrize("dimensions", [["x"], ["tx"], ["tx", "t", "x", "t"]])
def test_netcdf3_that_is_cut_off(folder, model, dimensions):
    def build(file):
        file.title = "odd"
        for i, own in enumerate(dimensions):
            add(file, f"v{i}", "i2", own, np.ones([5 if d == "t" else 3 for d in own]), unit="m")

    path = write(folder / "u.nc", build, model)
    assert mb.load(path, name="v0").min() == 1
    by_rank_0(lambda: os.truncate(path, path.stat().st_size - 3))  # Two bytes may be padding.
    with refused(ValueError, "u.nc is cut off"), capped():
        mb.load(path, name="v0")


def test_a_damaged_netcdf3_header(folder):
    path = write(folder / "u.nc", varied, CLASSIC[0])
    whole = path.read_bytes()
    for content in (whole[:60], whole[:12] + b"\x0f\xff\xff\xff" + whole[16:]):
        by_rank_0(lambda content=content: path.write_bytes(content))
        with refused(ValueError, "within its header"), capped():
            mb.load(path, name="u")


def test_a_variable_that_is_short_along_a_later_axis(folder):
    def build(file):
        file.createDimension("s", None)
        file.createVariable("full", "f8", ("s", "t"))[:5, :3] = A
        file.createVariable("short", "f8", ("s", "t"))[:3, :2] = A[:3, :2]

    path, expected = write(folder / "u.nc", build), np.full(A.shape, NAN)
    expected[:3, :2] = A[:3, :2]
    for axis in (0, 1):
        same(mb.load(path, mb.slab(A.shape, axis), name="short"), expected, 0)


def test_the_error_names_the_extra(folder, monkeypatch):
    paths = [write(folder / model, varied, model) for model in ("NETCDF4", CLASSIC[0])]
    monkeypatch.setitem(sys.modules, "netCDF4", None)
    for path in paths:
        with refused(RuntimeError, "extra netcdf"):
            mb.load(path, name="u")


def test_what_is_saved_over_a_variable_is_read_back(folder):
    path, xarray = write(folder / "u.nc", varied), library("xarray")
    stored = {
        "packed": np.array([300.0, -1, NAN]),
        "unsigned": np.int8([-56, 0, 1]),
        "low": np.float32([-999, 0, 1]),
        "whole": np.uint16([65535, 1, 2]),
        "short": np.arange(5.0),
        "x": 2 * A,
        "u": A[:4, :2],
        "new": np.array([9.969209968386869e36, 1]),
    }
    for name, a in stored.items():
        mb.save(path, spread(a), name=name)
    for name, a in stored.items():
        same(mb.load(path, name=name), a, 0)
    same(mb.load(path, name="counts"), VARIED["counts"], 0)
    with xarray.open_dataset(path) as dataset:
        for name, a in stored.items():
            same(dataset[name].values, a, 0)
        assert dataset.packed.attrs == dataset.u.attrs == {"units": "K"}
        assert (dataset.packed.dims, dataset.short.dims) == (("x",), ("t",))


def test_a_save_keeps_the_dimensions_whole(folder):
    path = write(folder / "u.nc", lambda file: add(file, "x", "f8", "x", [1, 2, 3]))
    before = path.read_bytes()
    for name, cause in [("t", "dimension with no variable"), ("x", "cannot become")]:
        with refused(ValueError, cause), capped():
            mb.save(path, spread(np.ones(4)), name=name)
    with refused(TypeError, "cannot hold float16"), capped():
        mb.save(path, spread(np.ones(3, "f2")), name="x")
    assert path.read_bytes() == before
    mb.save(path, spread(np.arange(3)), name="x")
    same(library("xarray").load_dataset(path).x.values, np.arange(3))


def test_new_coordinates_never_cut_the_records_off(folder):
    def build(file):
        add(file, "t", "f8", "t", [0, 1])
        add(file, "u", "f8", "tx", A)

    path = write(folder / "u.nc", build)
    with refused(ValueError, r"lengths are \[5\]"), capped():
        mb.save(path, spread(np.ones(2)), name="t")
    same(mb.load(path, name="u"), A, 0)
